"""One training trial: its settings, its progress and the events that it reports."""

import math
from typing import Any, ClassVar, NamedTuple

from msgspec import Struct

from duologue.config.training import GridPoint, TrainConfig
from duologue.core.questions import Call
from duologue.hashing import digest

Files = dict[str, bytes]


class Base(NamedTuple):
    """The base model. `name` is the config's, and `location` finds it from any directory."""

    name: str
    location: str
    revision: str | None
    chat_template_kwargs: dict[str, Any]


class Trial(Struct, frozen=True):
    """The unit that trains one point of the grid. All trials see the data in one order."""

    kind: ClassVar[str] = "train"

    point: GridPoint
    config: TrainConfig
    base: Base
    seed: int
    # The adapter that it goes on from, if there is one.
    initial: Files = {}

    @property
    def id(self) -> str:
        return digest(self.kind, self.point.name)

    def check_steps(self, planned_steps: int) -> set[int]:
        validation = self.config.validation
        if every := validation.every_steps:
            return {*range(every, planned_steps, every), planned_steps}
        checks = min(validation.checks, planned_steps)
        return {math.ceil(planned_steps * (index + 1) / checks) for index in range(checks)}


class Step(Struct, kw_only=True):
    """A row of `losses`. Step 0 is the check before any training."""

    step: int
    epoch: float
    learning_rate: float | None = None
    loss: float | None = None
    grad_norm: float | None = None
    held_out_loss: float | None = None
    score: float | None = None
    num_scored: int | None = None
    margin: float | None = None
    reward: float | None = None
    kl: float | None = None

    @property
    def value(self) -> float | None:
        return self.score if self.held_out_loss is None else self.held_out_loss

    @property
    def merit(self) -> float | None:
        """Higher is better."""
        return self.score if self.held_out_loss is None else -self.held_out_loss


class Progress(Struct):
    """A trial's steps so far. `misses` counts checks since the best.

    Only a checkpoint of the first release has `calls`. They now go to the trial's journal.
    """

    planned_steps: int = 0
    steps: list[Step] = []
    best: Step | None = None
    misses: int = 0
    calls: list[Call] = []

    def consider(self, check: Step) -> bool:
        """Whether a check is the new best. One with no value, or that only ties, is not."""
        best = self.best.merit if self.best else None
        is_best = check.merit is not None and (best is None or check.merit > best)
        self.best, self.misses = (check, 0) if is_best else (self.best, self.misses + 1)
        return is_best


class Started(Struct, frozen=True):
    """Reports that the trial has its workers."""


class Stepped(Struct, frozen=True):
    """Reports one optimiser step."""

    step: Step
    planned_steps: int


class Rewarded(Struct, frozen=True, kw_only=True):
    """A row of `rewards`: one reply that GRPO drew."""

    step: int
    held_out: bool
    episode_id: str | None
    seat: int | None
    turn: int | None
    reply: str
    reward: float | None
    error: str | None


class Scored(Struct, frozen=True):
    """Reports one worker's new calls for a step or a check, and the replies that it rewarded.

    A later report of the same `place` replaces its rewards, as when a step is taken again.
    """

    step: int
    place: str
    calls: list[Call]
    rewards: list[Rewarded] = []


class Checkpoint(Struct, frozen=True):
    """All that a trial needs to go on: Trainer's own files, and the best adapter so far."""

    progress: Progress
    files: Files
    best_adapter: Files


class Ended(Struct, frozen=True):
    """Reports that the trial is over. One that failed has an `error`, and no adapter."""

    progress: Progress
    stop_reason: str
    best_adapter: Files = {}
    error: str | None = None


Report = Started | Stepped | Scored | Checkpoint | Ended
