"""The keys of `job: corpus`, of `job: scenarios`, and of `metrics`."""

import re
from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, model_validator

from duologue.config.common import (
    Name,
    RoleConfig,
    RoleField,
    Score,
    Temperature,
    TopP,
    given,
    shorthand,
)
from duologue.config.paths import FILE, TASK_SOURCE
from duologue.config.policies import PlayerConfig
from duologue.config.tasks import TasksConfig
from duologue.core.model import Sampling
from duologue.core.roles import Role
from duologue.methods.omega import questions, rating, scenarios, sif
from duologue.methods.omega.attempt import CorpusPlayers, Recipe
from duologue.methods.omega.goal_curve import Deadlock, GoalCurve
from duologue.methods.omega.routing import Routing, Variant
from duologue.validation import Checked, Count, Integer, Positive, Text

Few = Annotated[Count, Field(le=64)]
Source = Annotated[TasksConfig, shorthand("source")]
DEFAULT_ATTEMPTS = 4
MAX_TOPIC_CHARS = 2000


class ExpertConfig(PlayerConfig):
    """The model that plays both seats of a corpus."""

    top_p: TopP | None = 0.95
    max_tokens: Count = 8192


class CorpusConfig(Checked):
    """`job: corpus` makes training data as in [SOTOPIA-Ω](../papers/omega.md). It also reads
    `tasks`, `repeats`, `max_turns` and `action_types`, which must include `speak` and `leave`. An
    export has one example for each turn of a kept attempt, under the prompt without guidance.
    """

    expert: Annotated[ExpertConfig, shorthand("model")]
    rater: RoleField | None = None
    """Rates the dialogue. By default the expert's model."""
    restyler: RoleField | None = None
    """Puts a negotiation turn into the character's voice. By default the expert's model."""
    variant: Variant = "dsi"
    """`dsi` is the full method. `native`, `simple` and `negotiation` always use that strategy after
    `native_turns`. `no_negotiation` gives the hint in place of a negotiation, and `no_simple` gives
    no hints. `no_filter` accepts the first attempt that does not fail.
    """
    samples: Few = 3
    """Ratings that are averaged. Both seats leave if any one finds that the talk is over."""
    native_turns: Count = Routing().native_turns
    """Turns played before the first rating."""
    low: Score = Routing().low
    """The current goal score at or below which the expert gets help."""
    high: Score = Routing().high
    """The goal score that counts as going well."""
    accept: Score = Routing().accept
    """The final score that an attempt needs."""
    accept_negotiated: Score = Routing().accept_negotiated
    """The same, after a negotiation."""
    max_attempts: Few = DEFAULT_ATTEMPTS
    """Attempts at each task."""
    keep_best: bool = False
    """Keeps a task's best finished attempt if none passed."""
    max_matters: Few = 12
    """The longest list of interests in a negotiation."""
    allow_evaluation_scenarios: bool = False
    """Allows tasks of SOTOPIA's 90 scenarios, which are otherwise refused."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.low >= self.high:
            raise ValueError("low should be less than high.")
        if self.expert.view == "omniscient":
            raise ValueError(
                "With view: omniscient, each example would hold the partner's goal. Remove it."
            )
        if self.keep_best and self.variant == "no_filter":
            raise ValueError("keep_best does nothing with variant: no_filter. Remove it.")
        return self

    @property
    def inherited_models(self) -> dict[str, str]:
        """The keys that are left out, and so take the expert's model without its adapter."""
        helpers = {"rater.model": self.rater, "restyler.model": self.restyler}
        return {key: self.expert.model for key, one in helpers.items() if not one}

    @property
    def recipe(self) -> Recipe:
        routing = Routing(**{key: getattr(self, key) for key in Routing.__struct_fields__})
        return Recipe(routing, self.samples, self.max_matters, self.max_attempts, self.keep_best)

    def players(self) -> CorpusPlayers:
        default = RoleConfig(model=self.expert.model)
        return CorpusPlayers(
            self.expert.build_player("expert", "corpus.expert"),
            (self.rater or default).role("rater", rating.TEMPLATE),
            (self.restyler or default).role("restyler", questions.RESTYLE),
        )


class WriterConfig(RoleConfig):
    """The model that writes scenarios."""

    max_tokens: Count = 2048
    max_chars: Count = 1000


def check_topic(topic: Any) -> str:
    if not isinstance(topic, str) or not topic.strip():
        raise ValueError("A topic is some words of text. If it holds ': ', put it in quotes.")
    words = " ".join(topic.split())
    if len(words) > MAX_TOPIC_CHARS or re.search(r"[\x00-\x1f\x7f-\x9f]", words):
        raise ValueError(
            f"A topic is up to {MAX_TOPIC_CHARS:,} characters of plain text, with no control codes."
        )
    return words


def _check_topics(topics: Any) -> Any:
    if isinstance(topics, list | tuple):
        return tuple(map(check_topic, topics))
    if not isinstance(topics, str):
        raise ValueError("Should be a list of topics, or the path of a file with one on each line.")
    return topics


class ScenariosConfig(Checked):
    """`job: scenarios` has a model write scenarios, and makes `out` a task source. Give `topics`,
    `examples` or both.

    It writes `scenarios.jsonl`, `characters.jsonl`, `relationships.jsonl` and `tasks.jsonl`.
    Near-duplicates are dropped, so expect fewer than `count`. `selection.json` says what each
    dropped draft resembled.
    """

    writer: Annotated[WriterConfig, shorthand("model")]
    count: Annotated[Count, Field(le=1_000_000)]
    """Drafts to write. Raising it writes only the new ones."""
    topics: Annotated[
        Annotated[tuple[str, ...] | str, BeforeValidator(_check_topics)] | None, FILE
    ] = None
    """A list, or a file: text with one on each line, one CSV column, or a JSON or YAML list. Each
    has up to 2,000 characters.
    """
    examples: Source | None = None
    """A task source whose scenarios are shown to the writer, except for evaluation and avoided
    ones.
    """
    num_examples: Few = 3
    """Examples shown for each draft."""
    characters: Annotated[Text, TASK_SOURCE] = "bundled"
    """The task source whose characters and relationships are used."""
    pairs: Count = 5
    """The most tasks for each scenario."""
    avoid: tuple[Source, ...] = (TasksConfig(source="sotopia"),)
    """Task sources that drafts must not resemble."""
    similarity: Annotated[Positive, Field(le=1)] = 0.9
    """A draft is dropped if its embedding has this cosine with an avoided scenario or an earlier
    draft.
    """

    @model_validator(mode="after")
    def _has_seeds(self) -> Self:
        if not (self.topics or self.examples):
            raise ValueError("Give topics, examples or both, for the writer to start from.")
        return self

    def role(self) -> Role:
        return self.writer.role("writer", scenarios.TEMPLATE)


class SifConfig(Checked):
    """S-IF, as [Duologue defines it](../papers/omega.md)."""

    ROLES: ClassVar = ("judge",)

    model: Text | None = None
    """Judges each action's relevance. Without it, only diversity is measured."""
    name: Name = "s-if"
    """Its name in the tables."""
    alpha: Positive = 4
    """The exponent in the diversity. It is not calibrated."""
    temperature: Temperature | None = 0.0
    """The judge's temperature."""
    max_tokens: Count = 1024
    """The longest reply."""
    max_chars: Count = 600
    """The longest reasoning in a reply."""

    def build(self) -> sif.Sif:
        sampling = Sampling(self.temperature, None, self.max_tokens)
        if not self.model:
            return sif.Sif(self.name, None, self.alpha)
        judge = Role("judge", self.model, sampling, self.max_chars, (sif.TEMPLATE,))
        return sif.Sif(self.name, judge, self.alpha)


class GoalCurveConfig(RoleConfig):
    """Rates both goals after every turn, as `corpus.rater` does, and looks for deadlocks. The mean
    curve carries an ended dialogue's last rating forward.
    """

    ROLES: ClassVar = ("rater",)

    name: Name = "goal-curve"
    """Its name in the tables."""
    samples: Few = 3
    """Ratings that are averaged."""
    first_turn: Annotated[Integer, Field(ge=0)] = Deadlock().first_turn
    """The first turn at which a deadlock can be found."""
    window: Count = Deadlock().window
    """The turns without a rise that make a deadlock."""
    low: Score = Deadlock().low
    """The highest rating in a deadlock."""
    min_rise: Score = Deadlock().min_rise
    """The least gain over the turn before the window that counts as a rise."""
    recovery: Score = Deadlock().recovery
    """The final rating at which a deadlock counts as recovered."""
    baseline_turn: Annotated[Integer, Field(ge=0)] = Deadlock().baseline_turn
    """The turn from which `gain` is measured."""

    def build(self) -> GoalCurve:
        deadlock = Deadlock(**{key: getattr(self, key) for key in Deadlock.__struct_fields__})
        return GoalCurve(self.name, self.role("rater", rating.TEMPLATE), self.samples, deadlock)


class MetricsConfig(Checked):
    """SOTOPIA-Ω's metrics, for `job: episodes` or `job: judge`. Each takes a model's name."""

    sif: Annotated[SifConfig, shorthand("model")] | None = None
    goal_curve: Annotated[GoalCurveConfig, shorthand("model")] | None = None

    @property
    def chosen(self) -> dict[str, Any]:
        return given(sif=self.sif, goal_curve=self.goal_curve)
