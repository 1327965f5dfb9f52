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
    prompt: Name = "toma"
    temperature: Temperature | None = 0.7
    top_p: Annotated[Positive, Field(le=1)] | None = 0.9
    max_tokens: Count = 200


class StateConfig(ThoughtConfig):
    max_tokens: Count = 512


class LookaheadConfig(FilterOptions):
    """`None` leaves a key to its default, which may depend on the others."""

    source: Annotated[Text | None, RUN_FOLDER] = None
    target: Annotated[RolloutPlayerConfig, shorthand("model")]
    partner: Annotated[RolloutPlayerConfig, shorthand("model")] | None = None
    judge: Annotated[RolloutJudgeConfig, shorthand("model")] | None = None
    thought: Annotated[StateConfig, shorthand("kind")] | None = StateConfig()
    contexts: Annotated[Count, Field(le=100_000_000)] | None = None
    per_scenario: Cap | None = None
    context_turns: Annotated[Count, Field(le=100)] = 4
    exclude: tuple[Annotated[TasksConfig, shorthand("source")], ...] = ()
    allow_evaluation_scenarios: bool = False
    states: Count | None = None
    utterances: Count = 2
    horizon: Annotated[Count, Field(le=100)] | None = None
    rollouts: Count | None = None
    keep: Literal["best", "random"] = "best"
    prune: bool = False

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


class SearchConfig(KnowsGame):
    """The keys of a policy's `search`. It defaults to the policy's model, and a game's rules."""

    samples: Annotated[Count, Field(le=MAX_BRANCHES)] = 4
    horizon: Annotated[Integer, Field(ge=0, le=100)] = 2
    rollouts: Count = 1
    judge: Annotated[RolloutJudgeConfig, shorthand("model")] | None = None
    partner: Annotated[PartnerConfig, shorthand("model")] | None = None
    oracle: bool = False
    prune: bool = False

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
