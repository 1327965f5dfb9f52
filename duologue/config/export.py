"""The keys of `job: export`."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from duologue.config.common import LISTED, Name, given
from duologue.config.paths import RUN_FOLDER
from duologue.validation import Checked, Integer, Number, Positive, Text

Goal = Literal["joint", "target", "partner"]
Variant = Literal["joint", "mental-state", "utterance"]


def _count_or_all(value: Any) -> Any:
    if value != "all" and not re.fullmatch(r"[1-9][0-9]{0,8}", str(value)):
        raise ValueError("Should be a whole number from 1, or all.")
    return value


Cap = Annotated[int | Literal["all"], BeforeValidator(_count_or_all)]


class FilterOptions(Checked):
    """Which scored candidates become training examples."""

    threshold: Number | None = None
    """The least score at which a lookahead's candidate is kept. If none reaches it, the best one is
    kept. The default is 9, or in a game 90% of the way up its first dimension's range. An export
    defaults to the run's own.
    """
    goal: Goal | None = None
    """Whose goal score ranks a lookahead's candidates: the `target`'s, the `partner`'s, or by
    default their mean, `joint`.
    """
    max_states: Cap | None = None
    """The most mental states to keep for one context, or `all`. The default is 3."""
    max_actions: Cap | None = None
    """The most actions to keep for one mental state, or `all`. The default is 3."""

    @property
    def filter_options(self) -> dict[str, Any]:
        """The parts of the keep rule that were given."""
        keys = given(**{key: getattr(self, key) for key in FilterOptions.model_fields})
        return {key: None if value == "all" else value for key, value in keys.items()}


# The keys that choose among whole episodes, and those that say how their turns are written.
EPISODE_KEYS: tuple[str, ...] = ("policy", "seat", "judge", "dimension", "top", "choose")
EPISODE_KEYS += ("allow_evaluation_scenarios", "hints", "prompt")


class ExportConfig(FilterOptions):
    """`job: export` writes stored runs as training rows, to `OUT/data.jsonl`. The command `duologue
    export` takes the same keys as options. See [Fine-tune on a model's own
    episodes](../how-to/training.md).

    Beside the file, `FILE.manifest.json` and `FILE.card.md` record its sources, its settings, what
    each filter left, and the data's credit. The manifest's `llama_factory` is an entry for
    LLaMA-Factory's `dataset_info.json`; that program has never loaded an export. Equal examples
    from a lookahead or a corpus are written once.
    """

    source: Annotated[tuple[Text, ...], LISTED, RUN_FOLDER, Field(min_length=1)]
    """One run folder, or a list."""
    format: Literal["sft", "dpo", "grpo"] = "sft"
    """`sft`, `dpo` or `grpo`, with [these columns](tables.md#exported-training-data). From a
    lookahead or a search, `dpo` pairs the best and the worst reply to one prompt. A mental state
    scores as its best action, and `variant: joint` pairs the mental states and then the actions of
    the best one. If each thought has only one action, as in a search, pair actions with `variant:
    utterance`.
    """
    policy: Annotated[tuple[Text, ...], LISTED] = ()
    """Whose turns to take: one name, or a list of policies that are prompted alike. By default,
    those that search, or else those with a model.
    """
    seat: Annotated[Integer, Field(ge=0)] | None = None
    """Takes only this seat, counted from 0. By default a policy's seat counts whether or not it was
    the tested one.
    """
    judge: Text | None = None
    """Whose scores count. By default a game's rules, or the first judge."""
    dimension: Text | None = None
    """Which score counts, or `overall`. By default `goal`, or the judge's first."""
    min_score: Number | None = None
    """Leaves out what scored less, after `top`. For `dpo`, it applies to the chosen reply."""
    top: Annotated[Positive, Field(le=1)] | None = None
    """Keeps this share of the best episodes of each scenario and seat. It rounds up, and breaks
    ties by a seeded draw.
    """
    choose: Literal["best", "random"] = "best"
    """`random` takes as many seats of each scenario as `best` would, by chance, as a control."""
    allow_evaluation_scenarios: bool = False
    """Keeps SOTOPIA's 90 evaluation scenarios and a game's `test` split."""
    hints: Literal["keep", "drop"] = "keep"
    """`drop` removes a controller's strategy and a method's notes from the prompts, so that the
    model learns to play without them. `keep` leaves them.
    """
    prompt: Name | None = None
    """Renders every prompt in this built-in style, with no thought. By default prompts are as
    played. Those of imported players, people, scripts and agent classes are rebuilt from the task
    and the moves.
    """
    strict: bool = False
    """Keeps nothing of a context where no candidate reaches `threshold`."""
    variant: Variant | None = None
    """For a policy that thinks: `joint`, the default, writes a row for the thought and one for the
    action. `mental-state` writes only the first. `utterance` writes only the action, under a prompt
    with no thought.
    """
    min_margin: Annotated[Number, Field(ge=0)] | None = None
    """For `dpo`: the least gap between the two scores."""
    fraction: Annotated[Positive, Field(le=1)] = 1
    """The share of the scenarios to take. A larger share includes a smaller one's."""
    file_type: Literal["jsonl", "parquet"] = "jsonl"
    """`jsonl` or `parquet`. The command goes by the name of `--out`."""

    @classmethod
    def respell(cls, data: dict[Any, Any]) -> dict[Any, Any]:
        return data | {"policy": ()} if data.get("policy", ()) is None else data

    def changed(self, *keys: str) -> list[str]:
        """Those of these keys that do not have their default values."""
        return [key for key in keys if getattr(self, key) != ExportConfig.model_fields[key].default]

    @property
    def chooses_by_score(self) -> bool:
        return self.top is not None or self.min_score is not None

    @model_validator(mode="after")
    def _all_is_used(self) -> Self:
        of_sft = ("threshold", "max_states", "max_actions", "strict")
        unused = {
            "sft": ("min_margin",),
            "dpo": (*of_sft, "top", "choose"),
            "grpo": (*of_sft, "goal", "min_margin"),
        }
        for key in self.changed(*unused[self.format]):
            raise ValueError(f"{key} does nothing with format {self.format}. Remove it.")
        if self.format == "grpo" and self.variant not in (None, "utterance"):
            raise ValueError("variant: format grpo holds the prompts of actions only. Remove it.")
        if self.choose == "random" and not self.chooses_by_score:
            raise ValueError("choose: random takes as many as top or min_score would. Give one.")
        return self
