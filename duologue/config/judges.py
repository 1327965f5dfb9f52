"""The keys of a judge."""

import re
from typing import Annotated, Any, ClassVar, Literal, Self

from msgspec import UNSET, structs
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    JsonValue,
    PlainSerializer,
    field_validator,
    model_validator,
)

from duologue.config.common import ImportPath, Name, Prompted, Temperature, refuse_repeats
from duologue.config.environment import KnowsGame
from duologue.core.model import Sampling
from duologue.errors import suggest
from duologue.judging.dimensions import SOTOPIA_EVAL, Dimension
from duologue.judging.judge import Judge
from duologue.judging.plugged import PluggedJudge
from duologue.judging.rules import RULES, RuleJudge
from duologue.plugin import find_plugin
from duologue.validation import Checked, Count, Number, Text

ModelIfAny = Annotated[str, BeforeValidator(lambda name: "" if name is None else name)]
ScoreBound = Annotated[
    Number,
    Field(ge=-1_000_000, le=1_000_000),
    AfterValidator(lambda bound: int(bound) if bound.is_integer() else bound),
    PlainSerializer(lambda bound: bound),
]
_OF_A_MODEL = (
    *("prompt", "temperature", "top_p", "max_tokens", "max_chars"),
    *("per_seat", "max_asks", "scoring"),
)
# The letters of two seats on seven dimensions take about 70 tokens, or twice that with indentation.
EXPECTED_MAX_TOKENS = 256


class DimensionConfig(Checked):
    """A scale that a judge scores. SOTOPIA's seven can be given by name alone: `believability`,
    `knowledge` and `goal` (0 to 10), `relationship` and `financial_and_material_benefits` (-5 to
    5), and `secret` and `social_rules` (-10 to 0).
    """

    name: Name
    """The value of `dimension` in `scores`."""
    low: ScoreBound
    """The lowest score."""
    high: ScoreBound
    """The highest score."""
    rubric: Text | None = None
    """The text that tells the judge what to score. A dimension of your own needs one."""
    fractional: bool = False
    """Allows any number in the range, and not only whole ones."""

    @model_validator(mode="after")
    def _usable(self) -> Self:
        built_in = SOTOPIA_EVAL.get(self.name)
        if self.name.lower() == "overall":
            raise ValueError("Overall is derived from the dimensions. Choose another name.")
        if built_in and (self.low, self.high) != (built_in.low, built_in.high):
            raise ValueError(f"'{self.name}' has a fixed range. Give yours another name.")
        if not built_in and self.rubric is None:
            raise ValueError("A custom dimension needs a rubric, the text that the judge reads.")
        if not (self.fractional or isinstance(self.low + self.high, int)):
            raise ValueError("low and high should be whole numbers, unless fractional is true.")
        if self.low >= self.high:
            raise ValueError("low should be less than high.")
        return self

    def build(self) -> Dimension:
        return Dimension(self.name, self.low, self.high, self.rubric, self.fractional or UNSET)


def _built_in_dimension(item: Any) -> Any:
    if isinstance(item, str) and item not in SOTOPIA_EVAL:
        raise ValueError(
            f"Unknown dimension '{item}'. {suggest(item, SOTOPIA_EVAL)} "
            "A custom one is a mapping with name, low, high and rubric."
        )
    fields = {"name": item} if isinstance(item, str) else item
    if isinstance(fields, dict) and (built_in := SOTOPIA_EVAL.get(str(fields.get("name")))):
        return {"low": built_in.low, "high": built_in.high} | fields
    return fields


Dimensions = Annotated[
    tuple[Annotated[DimensionConfig, BeforeValidator(_built_in_dimension)], ...],
    Field(min_length=1, validate_default=True),
]


class _ModelOrClass(Prompted, KnowsGame):
    """The keys that all judges share. `model` is empty for a user's class that needs none."""

    ROLES: ClassVar = ("judge",)

    model: ModelIfAny = ""
    """A name under `models`. It is optional with `kind`."""
    kind: ImportPath | None = None
    """Your own judge class, as `module:Class`."""
    options: dict[str, JsonValue] = Field(default_factory=dict)
    """Keyword arguments for that class."""
    max_asks: Count = 1
    """How often that class may call `ask_model` in one scoring."""
    # At its default it is left out of dumps, from which a training's recipe is hashed.
    scoring: Literal["reasoned", "expected"] = Field(
        default="reasoned", exclude_if=lambda scoring: scoring == "reasoned"
    )
    """`reasoned`, or `expected` to score from log-probabilities with no reasoning. `max_tokens`
    then defaults to 256.
    """

    @classmethod
    def respell(cls, data: dict[Any, Any]) -> dict[Any, Any]:
        is_expected = data.get("scoring") == "expected" and data.get("model")
        return {"max_tokens": EXPECTED_MAX_TOKENS} | data if is_expected else data

    @model_validator(mode="after")
    def _all_is_used(self) -> Self:
        if not (self.model or self.kind):
            raise ValueError("model: Missing. Add it.")
        unused_without = {
            "kind, your own class": () if self.kind else ("options", "max_asks"),
            "model": () if self.model else _OF_A_MODEL,
            "reasoning, and scoring: expected writes none": ("max_chars",) * self.is_expected,
        }
        fields = type(self).model_fields
        for lacking, keys in unused_without.items():
            for key in filter(fields.__contains__, keys):
                if getattr(self, key) != fields[key].get_default(call_default_factory=True):
                    raise ValueError(f"{key} does nothing without {lacking}. Remove it.")
        return self

    @property
    def is_rules(self) -> bool:
        return bool(self._game) and self.model == RULES

    @property
    def is_expected(self) -> bool:
        return self.scoring == "expected"

    def _with_class(self, judge: Judge, key: str) -> Judge:
        if self._game and self.is_rules:
            return RuleJudge.of(self._game, as_reward=True)
        if self.is_expected:
            judge = structs.replace(judge, scoring="expected")
        if not self.kind:
            return judge
        plugin = find_plugin(self.kind, self.options, f"{key}.kind", "score", "episode")
        plugged = structs.replace(PluggedJudge(**structs.asdict(judge)), plugin=plugin)
        if self.model:
            return structs.replace(plugged, max_asks=self.max_asks)
        return structs.replace(plugged, prompt="", sampling=Sampling(None, None, 0))


class JudgeConfig(_ModelOrClass):
    """A judge scores every seat of each finished episode. See [Choose and check a
    judge](../how-to/judges.md).

    Its template is `judges/PROMPT.j2`, where `prompt` is `sotopia`, `toma` or your own. With
    `scoring: expected` it is `judges/expected/PROMPT.j2`, and one of your own must include
    `judges/expected/scales.j2` and `judges/expected/reply.j2`.

    With `scoring: expected`, each whole score has a letter. A dimension that is fractional or has
    over 20 scores gets 11 evenly spaced letters. The server is asked for its top 20
    log-probabilities; if it allows fewer, set the model's `extra_body: {top_logprobs: 5}`. If it
    applies temperature to them, set `temperature: 1`. A reply is rejected if it has none
    (`no_logprobs`), or if unlisted letters could hold over 10% of the probability (`few_logprobs`).
    That happens where the judge is least sure, so the remaining scores are not a random sample.
    Each score is conditional on the letters before it in the reply.
    """

    name: Name | None = None
    """The value of `judge` in `scores`. By default it is the model's or the class's name, followed
    by `-expected` with `scoring: expected` and by `-first-N` with `first_turns`.
    """
    temperature: Temperature | None = 0.0
    max_tokens: Count = 4096
    max_chars: Count = 1000
    """The most characters in each piece of reasoning."""
    per_seat: bool | None = None
    """Makes one call for each seat, which shows only that seat's goal. It is on by default with the
    prompts `toma` and `rollout`.
    """
    view: Literal["omniscient", "no_bios"] | None = None
    """`omniscient`, or `no_bios` to hide bios and secrets, which is the default with the prompts
    `toma` and `rollout`.
    """
    first_turns: Count | None = None
    """Reads only this many turns, and is not told that there were more. `agreement` leaves such a
    judge out.
    """
    dimensions: Dimensions = tuple(SOTOPIA_EVAL)  # type: ignore[arg-type]
    """What to score. By default, SOTOPIA's seven."""

    @field_validator("dimensions")
    @classmethod
    def _distinct(cls, dimensions: tuple[DimensionConfig, ...]) -> tuple[DimensionConfig, ...]:
        refuse_repeats((dimension.name for dimension in dimensions), "List it once.")
        return dimensions

    @model_validator(mode="after")
    def _only_final_judges_stop_early(self) -> Self:
        if self.first_turns and type(self) is not JudgeConfig:
            raise ValueError("first_turns: an evaluator reads all that has been said. Remove it.")
        return self

    @property
    def label(self) -> str:
        """The value of `judge` in `scores`."""
        cut = f"-first-{self.first_turns}" if self.first_turns else ""
        source = re.split("[:@]", self.kind)[1] if self.kind else self.model
        return self.name or source + "-expected" * self.is_expected + cut

    def build(self, key: str = "judge") -> Judge:
        return self._with_class(self._prompted(), key)

    def _prompted(self) -> Judge:
        dimensions = tuple(one.build() for one in self.dimensions)
        is_tomas = self.prompt in ("toma", "rollout")
        per_seat = is_tomas if self.per_seat is None else self.per_seat
        sees_bios = not is_tomas if self.view is None else self.view == "omniscient"
        return Judge(
            self.label,
            self.model,
            self.prompt,
            dimensions,
            self.sampling,
            self.max_chars,
            per_seat,
            sees_bios,
            self.first_turns,
        )


class RolloutJudgeConfig(_ModelOrClass):
    """A judge that scores one seat's goal in each call.

    A class under `kind` gets a new instance for each scoring, and returns `goal` for every seat. In
    a search, it sees no bios, and sees the partner's goal only with `oracle`.
    """

    prompt: Name = "rollout"
    temperature: Temperature | None = 1.0
    max_tokens: Count = 500
    max_chars: Count = 1000
    """The most characters in its reasoning."""

    def build(self, key: str = "judge") -> Judge:
        goal = (SOTOPIA_EVAL["goal"],)
        fields = (self.model, self.prompt, goal, self.sampling, self.max_chars)
        return self._with_class(Judge("rollout", *fields, per_seat=True, sees_bios=False), key)
