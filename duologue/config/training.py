"""The keys under `train`."""

import math
from itertools import product
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from duologue.config.common import LISTED, Name, Temperature, refuse_repeats, shorthand
from duologue.config.judges import RolloutJudgeConfig
from duologue.config.paths import PathKind
from duologue.config.policies import AdapterConfig, ThoughtConfig
from duologue.config.rewards import Partner, RewardConfig, reward_keys
from duologue.config.tasks import TasksConfig
from duologue.errors import suggest
from duologue.store import dataset
from duologue.validation import Checked, Count, Integer, Number, Positive, Text

PROJECTIONS = ("q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj")
ALL_LINEAR = "all-linear"
VLLM_KEYS = ("use_vllm", "vllm_gpu_memory_utilization")
GRPO_KEYS = ("reward", "num_generations", "temperature", "max_tokens", "loss_type", *VLLM_KEYS)
# TRL turns dropout off for the other methods, which compare log-probabilities.
_OF_SFT = ("loss_on", "tokens", "dropout")

Rank = Annotated[Count, Field(le=4096)]
Share = Annotated[Positive, Field(le=1)]
BelowOne = Annotated[Number, Field(ge=0, lt=1)]


class GridPoint(NamedTuple):
    learning_rate: float
    rank: int
    alpha: int

    @property
    def name(self) -> str:
        return f"lr{self.learning_rate!r}-r{self.rank}-a{self.alpha}"


class GridConfig(Checked):
    """Each combination of these values is trained as one trial. If you extend the grid later, only
    the new trials are trained.
    """

    learning_rate: Annotated[tuple[Positive, ...], Field(min_length=1)] | None = None
    """A list of learning rates."""
    rank: Annotated[tuple[Rank, ...], Field(min_length=1)] | None = None
    """A list of LoRA ranks."""
    alpha: Annotated[tuple[Count, ...], Field(min_length=1)] | None = None
    """A list of LoRA alphas."""

    @field_validator("*")
    @classmethod
    def _distinct(cls, values: tuple[float, ...] | None) -> tuple[float, ...] | None:
        refuse_repeats(values or (), "List it once.")
        return values


class _Checks(Checked):
    """A check validates the adapter, if there is a way to, and saves a checkpoint."""

    checks: Count = 10
    """How many checks to spread evenly over the steps. Each validates the adapter and saves a
    checkpoint. One more runs before the first step, for comparison only.
    """
    every_steps: Count | None = None
    """The steps between checks, in place of `checks`. The last step is always checked."""

    @model_validator(mode="after")
    def _one_interval(self) -> Self:
        if self.every_steps and "checks" in self.model_fields_set:
            raise ValueError("Give checks or every_steps, not both.")
        return self


class NoValidation(_Checks):
    """Keeps the last step's adapter."""

    kind: Literal["none"]


class LossValidation(_Checks):
    """The loss on held-out examples. This is the default for SFT and DPO."""

    kind: Literal["loss"]
    patience: Count | None = 3
    """Stops after this many checks in a row with no better result. `null` never stops."""
    held_out: Annotated[Positive, Field(lt=1)] = 0.1
    """The least share of examples to hold out. Whole scenarios are held out together, or equal
    prompts in a file of your own.
    """


class RewardValidation(_Checks):
    """The mean reward of replies to held-out prompts. This is the default for GRPO."""

    kind: Literal["reward"]
    patience: Count | None = 3
    """Stops after this many checks in a row with no better result. `null` never stops."""
    held_out: Annotated[Positive, Field(lt=1)] = 0.1
    """The least share of examples to hold out. Whole scenarios are held out together, or equal
    prompts in a file of your own.
    """
    samples: Count = 1
    """The replies to draw for each held-out prompt."""
    min_scored: Share = 0.8
    """Failures are left out of the mean. A check that scores less than this share has no result,
    and counts against `patience`.
    """


class ValidationJudgeConfig(RolloutJudgeConfig):
    """The model that scores each seat's goal from 0 to 10, or `rules` for a game's first dimension.
    It cannot be a class.
    """

    temperature: Temperature | None = 0.7

    @model_validator(mode="after")
    def _is_a_model(self) -> Self:
        if self.kind:
            raise ValueError("kind: the judge of a validation cannot be a class. Name a model.")
        return self


class ConversationValidation(_Checks):
    """The mean goal score of whole episodes, which the model plays with the same seeds at every
    check. Seats alternate.
    """

    kind: Literal["conversation"]
    patience: Count | None = 3
    """Stops after this many checks in a row with no better result. `null` never stops."""
    tasks: TasksConfig
    """The tasks to play. Scenarios of the training data or of SOTOPIA's evaluation are refused."""
    judge: Annotated[ValidationJudgeConfig, shorthand("model")]
    partner: Partner | None = None
    """A model's name, or the keys of a policy, for the other seats. Only the trained model's score
    then counts. By default it plays every seat.
    """
    max_turns: Count = 10
    """The turns of an episode. A game uses the top-level `max_turns` instead."""
    min_scored: Share = 0.8
    """Failures are left out of the mean. A check that scores less than this share has no result,
    and counts against `patience`.
    """
    batch_size: Count = 20
    """The replies that a worker generates at once."""
    prompt: Name | None = None
    """The players' prompt style. By default the training data's, or else `toma`."""
    thought: Annotated[ThoughtConfig, shorthand("kind")] | None = None
    """Seat 0's thought. Exported data decides its kind, and then only its limits can change."""
    temperature: Temperature = 0.7
    """The players' sampling temperature."""
    top_p: Share = 0.9
    """The players' nucleus sampling."""
    max_tokens: Count = 200
    """The most tokens in a player's reply."""
    max_chars: Count = 2000
    """The most characters in a player's move."""

    @field_validator("tasks")
    @classmethod
    def _both_seats(cls, tasks: TasksConfig) -> TasksConfig:
        if tasks.tested_seat is not None:
            raise ValueError("tested_seat does nothing here. Remove it.")
        return tasks


def _with_kind(data: Any) -> Any:
    fields = {"kind": data} if isinstance(data, str) else data
    if not isinstance(fields, dict):
        return fields
    kind, kinds = fields.get("kind", "loss"), ("loss", "reward", "conversation", "none")
    if kind not in kinds:
        raise ValueError(f"Unknown kind '{kind}'. {suggest(kind, kinds)}")
    return fields | {"kind": kind}


Validation = LossValidation | RewardValidation | ConversationValidation | NoValidation


def _training_files(path: Path) -> list[Path]:
    found = [path / name for name in dataset.DEFAULT_NAMES if (path / name).exists()]
    data = found[0] if found else path
    return [data, Path(f"{data}{dataset.SUFFIX}")]


class TrainConfig(Checked):
    """`job: train` fits a LoRA adapter, and leaves the best one in `OUT/adapter`. See the pages on
    [SFT](../how-to/training.md) and on [DPO and GRPO](../how-to/rl.md). The defaults are those of
    the 3B run that ToMA's authors document.
    """

    data: Annotated[Text, PathKind("training data", _training_files)]
    """A JSON Lines or Parquet file, or an export's folder, locally or on S3. It is read into
    memory. An export that has been edited is refused.
    """
    model: Text
    """The base model: a `local` or `vllm` entry under `models`. Only its `model`, `revision` and
    `chat_template_kwargs` are used.
    """
    method: Literal["sft", "dpo", "grpo"] = "sft"
    """`sft`, `dpo` or `grpo`."""
    adapter: Annotated[AdapterConfig, shorthand("path")] | None = None
    """A `job: train` folder or any LoRA adapter, to train further. It keeps its rank, alpha and
    layers.
    """
    rank: Rank = 32
    """LoRA's rank."""
    alpha: Count = 128
    """LoRA's alpha."""
    dropout: BelowOne = 0.0
    """LoRA's dropout, for SFT only."""
    target_modules: Annotated[tuple[Text, ...], LISTED, Field(min_length=1)] = PROJECTIONS
    """Names of linear layers, or `all-linear`. A multimodal model's vision and audio layers are
    left out; this has been run only on a tiny Gemma 3 with random weights.
    """
    learning_rate: Positive = 1e-4
    """The peak learning rate. For DPO and GRPO the default is 1e-5."""
    schedule: Literal["cosine", "linear", "constant"] = "cosine"
    """How the learning rate changes after the warm-up."""
    warmup_steps: Annotated[Integer, Field(ge=0)] = 10
    """The optimiser steps of the warm-up."""
    epochs: Annotated[Positive, Field(le=10_000)] = 3.0
    """Passes over the data. It may be a fraction."""
    batch_size: Count = 2
    """Examples that a worker takes at once."""
    gradient_accumulation: Count = 4
    """A step takes `batch_size` times this times `workers` examples, and all its target tokens
    weigh the same. GRPO leaves out prompts that do not fill a last step.
    """
    adam_betas: tuple[BelowOne, BelowOne] = (0.9, 0.999)
    """AdamW's betas."""
    adam_epsilon: Positive = 1e-8
    """AdamW's epsilon."""
    weight_decay: Annotated[Number, Field(ge=0)] = 0.0
    """AdamW's weight decay."""
    max_grad_norm: Positive | None = 1.0
    """Clips the gradient to this norm. `null` turns clipping off."""
    max_length: Count = 4096
    """The most tokens in an example, within the model's own window. For GRPO, this includes
    `max_tokens`.
    """
    too_long: Literal["drop", "cut_history"] = "drop"
    """`drop` leaves out a longer example and counts it. `cut_history` first removes its oldest
    turns, which are the lines that begin `Turn #N:`. A reply is never cut.
    """
    tokens: Annotated[Integer, Field(ge=1)] | None = None
    """For SFT: trains on a seeded sample with this many tokens, prompts included, so that two
    corpora can be compared at one size.
    """
    loss_on: Literal["reply", "chat"] = "reply"
    """For SFT: `reply`, or `chat` to include the prompt's tokens, in the held-out loss too."""
    grid: GridConfig = GridConfig()
    validation: Annotated[Validation, Field(discriminator="kind"), BeforeValidator(_with_kind)] = (
        LossValidation(kind="loss")
    )
    """How the best checkpoint and trial are chosen."""
    workers: Count = 1
    """Data-parallel workers for each trial, under Ray Train. Each loads the whole model, and gets
    an equal part of a judge's rate limits.
    """
    device: Literal["auto", "cpu", "gpu"] = "auto"
    """`auto` is `gpu` if the cluster has one, and otherwise `cpu`. Trials run side by side on GPUs,
    and one at a time on CPUs.
    """
    gpu_fraction: Share = 1
    """The share of a GPU that a single worker reserves. Less lets trials share one."""
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """`auto` is `bfloat16` on a GPU that has it, `float16` on other GPUs, and `float32` on a CPU.
    The adapter is always `float32`.
    """
    gradient_checkpointing: bool | None = None
    """Saves memory and costs time. By default it is on for a GPU."""
    beta: Annotated[Number, Field(ge=0)] | None = None
    """How strongly the model is held near its starting point. The default is 0.1 for DPO and 0.04
    for GRPO, where 0 removes the KL term.
    """
    reward: Annotated[RewardConfig, BeforeValidator(reward_keys)] | None = None
    """Required for GRPO."""
    num_generations: Annotated[Integer, Field(ge=2, le=1024)] = 8
    """For GRPO: the replies to draw for each prompt."""
    temperature: Positive = 1.0
    """For GRPO: the temperature of those replies."""
    max_tokens: Count = 256
    """For GRPO: the most tokens in a reply."""
    loss_type: Literal["dapo", "grpo", "dr_grpo"] = "dapo"
    """For GRPO: TRL's option of this name."""
    use_vllm: bool | None = None
    """For GRPO: draws replies with vLLM, and not transformers. By default it is on for a GPU with
    `engine: ray`. vLLM's draws differ after a resume.
    """
    vllm_gpu_memory_utilization: Annotated[Positive, Field(lt=1)] = 0.3
    """The share of the GPU's memory that vLLM then takes."""

    @classmethod
    def respell(cls, data: dict[Any, Any]) -> dict[Any, Any]:
        """Fills in the defaults that depend on the method, so that run.json records them."""
        if (method := data.get("method")) not in ("dpo", "grpo"):
            return data
        defaults: dict[str, Any] = {"beta": 0.1 if method == "dpo" else 0.04}
        if not (isinstance(grid := data.get("grid"), dict) and grid.get("learning_rate")):
            defaults["learning_rate"] = 1e-5
        if method == "grpo" and isinstance(validation := data.get("validation", {}), dict):
            data = data | {"validation": {"kind": "reward"} | validation}
        return defaults | data

    @property
    def held_out(self) -> float:
        """The share of the examples that is kept for validation."""
        return getattr(self.validation, "held_out", 0.0)

    @property
    def examples_per_step(self) -> int:
        return self.batch_size * self.workers * self.gradient_accumulation

    def steps_per_epoch(self, num_examples: float) -> int:
        """GRPO leaves out the examples that do not fill a last step."""
        rounded = math.floor if self.method == "grpo" else math.ceil
        return max(1, rounded(num_examples / self.examples_per_step))

    def points(self) -> list[GridPoint]:
        axes = (getattr(self.grid, key) or (getattr(self, key),) for key in GridPoint._fields)
        return [GridPoint(*values) for values in product(*axes)]

    @model_validator(mode="after")
    def _fits_the_method(self) -> Self:
        unused = {
            "sft": ("beta", *GRPO_KEYS),
            "dpo": (*_OF_SFT, *GRPO_KEYS),
            "grpo": _OF_SFT,
        }
        for key in unused[self.method]:
            if getattr(self, key) != TrainConfig.model_fields[key].default:
                raise ValueError(f"{key} does nothing with method: {self.method}. Remove it.")
        if self.method == "grpo" and not self.reward:
            raise ValueError("reward: Missing. Give rules, a judge's model, or module:function.")
        if self.method != "sft" and (self.beta is None or (self.method, self.beta) == ("dpo", 0)):
            raise ValueError("beta: Should be above 0 for dpo, and from 0 for grpo.")
        fitting = "reward" if self.method == "grpo" else "loss"
        if self.held_out and self.validation.kind != fitting:
            raise ValueError(f"validation.kind: With method: {self.method}, use {fitting}.")
        return self

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for key in GridPoint._fields:
            if getattr(self.grid, key) and key in self.model_fields_set:
                raise ValueError(f"{key} does nothing beside grid.{key}. Remove one of them.")
        if len(self.points()) > 1 and isinstance(self.validation, NoValidation):
            raise ValueError("A grid needs a validation to choose by. Remove validation: none.")
        if ALL_LINEAR in self.target_modules and len(self.target_modules) > 1:
            raise ValueError(f"target_modules: {ALL_LINEAR} covers the others. Give it alone.")
        if self.gpu_fraction < 1 and (self.workers > 1 or self.device == "cpu"):
            raise ValueError("gpu_fraction is for one worker on a GPU. Remove it.")
        if self.device == "cpu" and self.dtype == "float16":
            raise ValueError("dtype: float16 needs a GPU. Remove it, or device: cpu.")
        return self
