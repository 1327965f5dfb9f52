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
    learning_rate: Annotated[tuple[Positive, ...], Field(min_length=1)] | None = None
    rank: Annotated[tuple[Rank, ...], Field(min_length=1)] | None = None
    alpha: Annotated[tuple[Count, ...], Field(min_length=1)] | None = None

    @field_validator("*")
    @classmethod
    def _distinct(cls, values: tuple[float, ...] | None) -> tuple[float, ...] | None:
        refuse_repeats(values or (), "List it once.")
        return values


class _Checks(Checked):
    """A check validates the adapter, if there is a way to, and saves a checkpoint."""

    checks: Count = 10
    every_steps: Count | None = None

    @model_validator(mode="after")
    def _one_interval(self) -> Self:
        if self.every_steps and "checks" in self.model_fields_set:
            raise ValueError("Give checks or every_steps, not both.")
        return self


class NoValidation(_Checks):
    kind: Literal["none"]


class LossValidation(_Checks):
    kind: Literal["loss"]
    patience: Count | None = 3
    held_out: Annotated[Positive, Field(lt=1)] = 0.1


class RewardValidation(_Checks):
    kind: Literal["reward"]
    patience: Count | None = 3
    held_out: Annotated[Positive, Field(lt=1)] = 0.1
    samples: Count = 1
    min_scored: Share = 0.8


class ValidationJudgeConfig(RolloutJudgeConfig):
    temperature: Temperature | None = 0.7

    @model_validator(mode="after")
    def _is_a_model(self) -> Self:
        if self.kind:
            raise ValueError("kind: the judge of a validation cannot be a class. Name a model.")
        return self


class ConversationValidation(_Checks):
    """Without `prompt` or `thought`, the players follow the style of the training data."""

    kind: Literal["conversation"]
    patience: Count | None = 3
    tasks: TasksConfig
    judge: Annotated[ValidationJudgeConfig, shorthand("model")]
    partner: Partner | None = None
    max_turns: Count = 10
    min_scored: Share = 0.8
    batch_size: Count = 20
    prompt: Name | None = None
    thought: Annotated[ThoughtConfig, shorthand("kind")] | None = None
    temperature: Temperature = 0.7
    top_p: Share = 0.9
    max_tokens: Count = 200
    max_chars: Count = 2000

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
    data: Annotated[Text, PathKind("training data", _training_files)]
    model: Text
    method: Literal["sft", "dpo", "grpo"] = "sft"
    adapter: Annotated[AdapterConfig, shorthand("path")] | None = None
    rank: Rank = 32
    alpha: Count = 128
    dropout: BelowOne = 0.0
    target_modules: Annotated[tuple[Text, ...], LISTED, Field(min_length=1)] = PROJECTIONS
    learning_rate: Positive = 1e-4
    schedule: Literal["cosine", "linear", "constant"] = "cosine"
    warmup_steps: Annotated[Integer, Field(ge=0)] = 10
    epochs: Annotated[Positive, Field(le=10_000)] = 3.0
    batch_size: Count = 2
    gradient_accumulation: Count = 4
    adam_betas: tuple[BelowOne, BelowOne] = (0.9, 0.999)
    adam_epsilon: Positive = 1e-8
    weight_decay: Annotated[Number, Field(ge=0)] = 0.0
    max_grad_norm: Positive | None = 1.0
    max_length: Count = 4096
    too_long: Literal["drop", "cut_history"] = "drop"
    tokens: Annotated[Integer, Field(ge=1)] | None = None
    loss_on: Literal["reply", "chat"] = "reply"
    grid: GridConfig = GridConfig()
    validation: Annotated[Validation, Field(discriminator="kind"), BeforeValidator(_with_kind)] = (
        LossValidation(kind="loss")
    )
    workers: Count = 1
    device: Literal["auto", "cpu", "gpu"] = "auto"
    gpu_fraction: Share = 1
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    gradient_checkpointing: bool | None = None
    beta: Annotated[Number, Field(ge=0)] | None = None
    reward: Annotated[RewardConfig, BeforeValidator(reward_keys)] | None = None
    num_generations: Annotated[Integer, Field(ge=2, le=1024)] = 8
    temperature: Positive = 1.0
    max_tokens: Count = 256
    loss_type: Literal["dapo", "grpo", "dr_grpo"] = "dapo"
    use_vllm: bool | None = None
    vllm_gpu_memory_utilization: Annotated[Positive, Field(lt=1)] = 0.3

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
