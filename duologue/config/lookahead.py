"""The keys of `job: lookahead` and of `job: export`."""

import re
from typing import Annotated, Any, Literal, Self

from msgspec import structs
from pydantic import BeforeValidator, Field, model_validator

from duologue.config.common import Name, Temperature, given, shorthand
from duologue.config.judges import RolloutJudgeConfig
from duologue.config.policies import PlayerConfig, ThoughtConfig
from duologue.config.tasks import TasksConfig
from duologue.methods.policy import Policy
from duologue.methods.toma.examples import Variant
from duologue.methods.toma.keeping import Goal, KeepRule
from duologue.methods.toma.lookahead import Search
from duologue.validation import Checked, Count, Number, Positive, Text

MAX_BRANCHES = 1024


def _count_or_all(value: Any) -> Any:
    if value != "all" and not re.fullmatch(r"[1-9][0-9]{0,8}", str(value)):
        raise ValueError("Should be a whole number from 1, or all.")
    return value


Cap = Annotated[int | Literal["all"], BeforeValidator(_count_or_all)]
Threshold = Annotated[Number, Field(ge=0, le=10)]


class RolloutPlayerConfig(PlayerConfig):
    prompt: Name = "toma"
    temperature: Temperature | None = 0.7
    top_p: Annotated[Positive, Field(le=1)] | None = 0.9
    max_tokens: Count = 200


class StateConfig(ThoughtConfig):
    max_tokens: Count = 512


class _Keeping(Checked):
    threshold: Threshold | None = None
    goal: Goal | None = None
    max_states: Cap | None = None
    max_actions: Cap | None = None

    @property
    def keeping(self) -> dict[str, Any]:
        """The parts of the keep rule that were given."""
        keys = given(**{key: getattr(self, key) for key in _Keeping.model_fields})
        return {key: None if value == "all" else value for key, value in keys.items()}


class LookaheadConfig(_Keeping):
    """`None` leaves a key to its default, which may depend on the others."""

    source: Text | None = None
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
            for key in unused | self.keeping:
                raise ValueError(f"{key} does nothing with keep: random. Set it to null.")
        search = self.search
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
            keep=KeepRule(**self.keeping) if looks else None,
        )

    @property
    def users(self) -> dict[str, str]:
        users = given(target=self.target, partner=self.partner, judge=self.judge)
        return {f"{key}.model": one.model for key, one in users.items()}

    def players(self) -> tuple[Policy, Policy]:
        """Without a partner of its own, the target meets itself."""
        target = self.target.build_player("target", "lookahead.target")
        partner = (self.partner or self.target).build_player("partner", "lookahead.partner")
        return structs.replace(
            target, thought=self.thought.build() if self.thought else None
        ), partner


def _listed(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


class ExportConfig(_Keeping):
    source: Annotated[tuple[Text, ...], BeforeValidator(_listed), Field(min_length=1)]
    format: Literal["sft", "dpo"] = "sft"
    variant: Variant | None = None
    min_margin: Annotated[Number, Field(ge=0)] | None = None
    fraction: Annotated[Positive, Field(le=1)] = 1
    file_type: Literal["jsonl", "parquet"] = "jsonl"

    @model_validator(mode="after")
    def _all_is_used(self) -> Self:
        unused = given(min_margin=self.min_margin)
        if self.format == "dpo":
            unused = {key: None for key in self.keeping if key != "goal"}
        for key in unused:
            raise ValueError(f"{key} does nothing with format {self.format}. Remove it.")
        return self
