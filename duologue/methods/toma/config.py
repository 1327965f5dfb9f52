"""The keys of `job: lookahead`, and of a policy's `search`."""

from typing import Annotated, Any, Literal, Self

from msgspec import structs
from pydantic import Field, model_validator

from duologue.agents.policy import Policy
from duologue.config.common import Name, Temperature, given, shorthand
from duologue.config.environment import KnowsGame
from duologue.config.export import Cap, FilterOptions
from duologue.config.judges import RolloutJudgeConfig
from duologue.config.paths import RUN_FOLDER
from duologue.config.policies import PlayerConfig, ThoughtConfig
from duologue.config.tasks import TasksConfig
from duologue.errors import InputError
from duologue.judging.judge import rollout_judge
from duologue.judging.rules import RuleJudge
from duologue.methods.toma.filtering import FilterRule
from duologue.methods.toma.lookahead import Search
from duologue.methods.toma.search import PlaySearch
from duologue.validation import Checked, Count, Integer, Positive, Text

MAX_BRANCHES = 1024


def _check_pruning(prune: bool, rollouts: int) -> None:
    if prune and rollouts == 1:
        raise ValueError("prune does nothing with one rollout. Raise rollouts, or remove it.")


class RolloutPlayerConfig(PlayerConfig):
    """A player in a lookahead. A model's name is enough."""

    prompt: Name = "toma"
    temperature: Temperature | None = 0.7
    top_p: Annotated[Positive, Field(le=1)] | None = 0.9
    max_tokens: Count = 200


class StateConfig(ThoughtConfig):
    """What the target writes before each candidate action."""

    max_tokens: Count = 512


class LookaheadConfig(FilterOptions):
    """`job: lookahead` makes training data as in [ToMA](../papers/toma.md). It also reads `tasks`
    and `action_types`.

    The target is the seat that moves next after the context. Nobody writes a thought in a rollout.
    In a group, the partner's score is the mean of the other seats'.
    """

    source: Annotated[Text | None, RUN_FOLDER] = None
    """A run whose finished episodes give the contexts, in a seeded order. Without it, the players
    first play fresh openings of `tasks`.
    """
    target: Annotated[RolloutPlayerConfig, shorthand("model")]
    """The model that the data is for."""
    partner: Annotated[RolloutPlayerConfig, shorthand("model")] | None = None
    """By default the target."""
    judge: Annotated[RolloutJudgeConfig, shorthand("model")] | None = None
    """Scores each rollout. By default a game's rules, or else the model of the top-level `judge`,
    or else the partner's.
    """
    thought: Annotated[StateConfig, shorthand("kind")] | None = StateConfig()
    """By default a mental state. With `null`, only actions are drawn, as in the paper's
    utterance-only variant. `utterances: 4` then draws as many as ToMA does.
    """
    contexts: Annotated[Count, Field(le=100_000_000)] | None = None
    """How many openings to look ahead from. By default as many as there are, up to 1,000. Raising
    it later adds only the new ones.
    """
    per_scenario: Cap | None = None
    """The most contexts from one scenario, or `all`. By default 2 with `source`, and otherwise
    `all`.
    """
    context_turns: Annotated[Count, Field(le=100)] = 4
    """The most actions in a context."""
    exclude: tuple[Annotated[TasksConfig, shorthand("source")], ...] = ()
    """Task sources whose scenarios are left out. They are recognised by id or by text, but a
    paraphrase is not.
    """
    allow_evaluation_scenarios: bool = False
    """Keeps SOTOPIA's 90 scenarios, which are otherwise left out."""
    states: Count | None = None
    """The paper's K: mental states for each context. By default 2."""
    utterances: Count = 2
    """The paper's J: actions for each mental state."""
    horizon: Annotated[Count, Field(le=100)] | None = None
    """Turns in a rollout, unless a pass or a leave ends it. By default 4."""
    rollouts: Count | None = None
    """Rollouts of each action, whose scores are averaged. By default 1. `states` x `utterances` x
    `rollouts` may be up to 1,024.
    """
    keep: Literal["best", "random"] = "best"
    """`best` keeps by score. `random` is the control without lookahead: it keeps one candidate, and
    plays and judges none.
    """
    prune: bool = False
    """Spends the rollouts by successive halving. With `rollouts: 4`, 16 candidates get one rollout,
    the best 8 reach two, the best 4 reach four and the best 2 reach six. That takes 36 rollouts,
    not 64. A pruned candidate is never kept, and its score is biased low, which overstates the
    margin of a `dpo` pair. Leave it off to keep every good candidate, or to export by another
    `goal`.
    """

    @classmethod
    def respell(cls, data: dict[Any, Any]) -> dict[Any, Any]:
        if data.get("horizon") == 0:
            raise ValueError("horizon: 0 is the control without lookahead. Name it: keep: random.")
        return data

    @model_validator(mode="after")
    def _all_is_used(self) -> Self:
        if self.states and not self.thought:
            raise ValueError("states does nothing with thought: null. Raise utterances instead.")
        if self.keep == "random":
            unused = given(horizon=self.horizon, rollouts=self.rollouts, judge=self.judge)
            for key in unused | self.filter_options:
                raise ValueError(f"{key} does nothing with keep: random. Set it to null.")
        search = self.search
        _check_pruning(self.prune, search.rollouts)
        if search.states * search.utterances * search.rollouts > MAX_BRANCHES:
            raise ValueError(f"states x utterances x rollouts is over {MAX_BRANCHES:,}. Lower one.")
        return self

    @property
    def search(self) -> Search:
        looks = self.keep == "best"
        return Search(
            states=(self.states or 2) if self.thought else 1,
            utterances=self.utterances,
            horizon=(self.horizon or 4) * looks,
            rollouts=self.rollouts or 1,
            keep=FilterRule(**self.filter_options) if looks else None,
            prune=self.prune,
        )

    def players(self) -> tuple[Policy, Policy]:
        """Without a partner of its own, the target meets itself."""
        target = self.target.build_player("target", "lookahead.target")
        partner = (self.partner or self.target).build_player("partner", "lookahead.partner")
        return structs.replace(
            target, thought=self.thought.build() if self.thought else None
        ), partner


class PartnerConfig(Checked):
    """The model that plays a search's simulated partner."""

    model: Text
    """A name under `models`."""


class SearchConfig(KnowsGame):
    """Before each action, the policy draws several, simulates what follows each, and plays the one
    that scores best for its own goal. A tie goes to the first drawn. `search: true` takes the
    defaults.

    A candidate whose replies are unusable is dropped. A server's fault fails the episode, so that
    it never picks the action.
    """

    samples: Annotated[Count, Field(le=MAX_BRANCHES)] = 4
    """Actions drawn in each turn."""
    horizon: Annotated[Integer, Field(ge=0, le=100)] = 2
    """Turns simulated after each action. With 0, the action is scored as it stands."""
    rollouts: Count = 1
    """Simulations of each action, whose scores are averaged. `samples` x `rollouts` may be up to
    1,024.
    """
    judge: Annotated[RolloutJudgeConfig, shorthand("model")] | None = None
    """By default the policy's model without its adapter, or a game's rules. It reads only the
    searching seat's goal.
    """
    partner: Annotated[PartnerConfig, shorthand("model")] | None = None
    """By default the policy's model, with its adapter. It has to infer its goal from the scenario
    and the conversation.
    """
    oracle: bool = False
    """Gives the simulated partner its real goal and bio, and the judge those of both seats. The
    score is then an upper bound, and the policy is shown as `NAME (oracle)`.
    """
    prune: bool = False
    """Drops the worse actions early, as `lookahead.prune` does."""

    @model_validator(mode="after")
    def _is_bounded(self) -> Self:
        _check_pruning(self.prune, self.rollouts)
        if self.samples * self.rollouts > MAX_BRANCHES:
            raise ValueError(f"samples x rollouts is over {MAX_BRANCHES:,}. Lower one.")
        return self

    def build(self, key: str, model: str) -> PlaySearch:
        if (game := self._game) and not (self.oracle or game.has("imagine")):
            raise InputError(
                f"{key}: {game.game.path} has no method `imagine`, so a search would read what its "
                "seat may not see. Add one, or set oracle: true."
            )
        default = RuleJudge.of(game, as_reward=True) if game else rollout_judge(model)
        judge = self.judge.build(f"{key}.judge") if self.judge else default
        partner = self.partner.model if self.partner else None
        return PlaySearch(
            self.samples, self.horizon, self.rollouts, judge, partner, self.oracle, self.prune
        )
