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
    """The settings of `job: corpus`."""

    expert: Annotated[ExpertConfig, shorthand("model")]
    rater: RoleField | None = None
    restyler: RoleField | None = None
    variant: Variant = "dsi"
    samples: Few = 3
    native_turns: Count = Routing().native_turns
    low: Score = Routing().low
    high: Score = Routing().high
    accept: Score = Routing().accept
    accept_negotiated: Score = Routing().accept_negotiated
    max_attempts: Few = DEFAULT_ATTEMPTS
    keep_best: bool = False
    max_matters: Few = 12
    allow_evaluation_scenarios: bool = False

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
    """The settings of `job: scenarios`."""

    writer: Annotated[WriterConfig, shorthand("model")]
    count: Annotated[Count, Field(le=1_000_000)]
    topics: Annotated[
        Annotated[tuple[str, ...] | str, BeforeValidator(_check_topics)] | None, FILE
    ] = None
    examples: Source | None = None
    num_examples: Few = 3
    characters: Annotated[Text, TASK_SOURCE] = "bundled"
    pairs: Count = 5
    avoid: tuple[Source, ...] = (TasksConfig(source="sotopia"),)
    similarity: Annotated[Positive, Field(le=1)] = 0.9

    @model_validator(mode="after")
    def _has_seeds(self) -> Self:
        if not (self.topics or self.examples):
            raise ValueError("Give topics, examples or both, for the writer to start from.")
        return self

    def role(self) -> Role:
        return self.writer.role("writer", scenarios.TEMPLATE)


class SifConfig(Checked):
    """The settings of S-IF. Without `model`, only the diversity is measured."""

    ROLES: ClassVar = ("judge",)

    model: Text | None = None
    name: Name = "s-if"
    alpha: Positive = 4
    temperature: Temperature | None = 0.0
    max_tokens: Count = 1024
    max_chars: Count = 600

    def build(self) -> sif.Sif:
        sampling = Sampling(self.temperature, None, self.max_tokens)
        if not self.model:
            return sif.Sif(self.name, None, self.alpha)
        judge = Role("judge", self.model, sampling, self.max_chars, (sif.TEMPLATE,))
        return sif.Sif(self.name, judge, self.alpha)


class GoalCurveConfig(RoleConfig):
    """The settings of the goal curve and its deadlock test."""

    ROLES: ClassVar = ("rater",)

    name: Name = "goal-curve"
    samples: Few = 3
    first_turn: Annotated[Integer, Field(ge=0)] = Deadlock().first_turn
    window: Count = Deadlock().window
    low: Score = Deadlock().low
    min_rise: Score = Deadlock().min_rise
    recovery: Score = Deadlock().recovery
    baseline_turn: Annotated[Integer, Field(ge=0)] = Deadlock().baseline_turn

    def build(self) -> GoalCurve:
        deadlock = Deadlock(**{key: getattr(self, key) for key in Deadlock.__struct_fields__})
        return GoalCurve(self.name, self.role("rater", rating.TEMPLATE), self.samples, deadlock)


class MetricsConfig(Checked):
    """The metrics to compute for each episode."""

    sif: Annotated[SifConfig, shorthand("model")] | None = None
    goal_curve: Annotated[GoalCurveConfig, shorthand("model")] | None = None

    @property
    def chosen(self) -> dict[str, Any]:
        return given(sif=self.sif, goal_curve=self.goal_curve)
