"""The pilot of a training stage: a few steps of its largest adapter, and two validations."""

import math
import time
from itertools import pairwise
from statistics import fmean

import polars as pl

from duologue.cluster.capacity import cluster_gpus
from duologue.config.schema import Config
from duologue.config.training import GridConfig, TrainConfig
from duologue.jobs.check.projection import Projection, scaled_usage
from duologue.jobs.check.throughput import Span
from duologue.jobs.check.units import reserved_gpus
from duologue.jobs.estimate.counting import Stage
from duologue.jobs.running.activity import Activity
from duologue.jobs.running.cell import Cell
from duologue.jobs.train.capacity import place_trials
from duologue.jobs.train.job import run_training
from duologue.jobs.train.plan import base_of
from duologue.jobs.train.progress import TrainingProgress
from duologue.store.run import Run
from duologue.training.chats import read_training_data
from duologue.training.examples import Examples
from duologue.training.trial import Stepped, Trial

# The first step warms up, and the last ends with a validation. Those between are timed.
PILOT_STEPS = 6
MAX_HELD_OUT = 64


class _TimedProgress(TrainingProgress):
    """Notes when each step ended, and what the cluster has room for."""

    def __init__(self, stage: Stage, train: TrainConfig) -> None:
        super().__init__(Activity(), ())
        self._hosted, self._train = stage.demand.to_host(stage.config), train
        self._engine = stage.config.engine
        self.times: list[float] = []

    def begin(self, examples: Examples, train: TrainConfig, gpus: float, num_at_once: int) -> None:
        super().begin(examples, train, gpus, num_at_once)
        room = place_trials(
            self._train, self._hosted, cluster_gpus(self._engine), math.inf, is_checked=False
        )
        self.examples = examples
        self.num_at_once = min(room.num_at_once, len(self._train.points()))
        self.gpus = (
            reserved_gpus(self._hosted, self._engine) + self.num_at_once * train.workers * gpus
        )

    def stepped(self, trial: Trial, report: Stepped) -> None:
        super().stepped(trial, report)
        del self.times[report.step.step :]  # A trial that lost a worker starts again.
        self.times.append(time.monotonic())


def pilot_training(stage: Stage, config: Config, growth: float) -> Projection:
    """Pilots one cell. The job's training data will be `growth` times what `config` names."""
    train, began = config.settings, time.monotonic()
    short = config.model_copy(update={"train": _shortened(train)})
    progress = _TimedProgress(stage, train)
    num_failed = run_training(Cell(short), lambda: None, progress=progress)
    result = Projection(stage.name, stage.config, [Run(config.out)], gpus=progress.gpus)
    times, examples = progress.times, progress.examples
    if num_failed:
        result.is_whole = False
        return result

    steps_s = [later - earlier for earlier, later in pairwise(times)]
    step_s = fmean(steps_s[1:-1] or steps_s)
    check_s = max(0.0, steps_s[-1] - step_s)
    overhead_s = max(0.0, time.monotonic() - began - len(steps_s) * step_s - 2 * check_s)
    num_examples = growth * (len(examples.training) + len(examples.held_out))
    num_held_out = train.held_out * num_examples
    num_trained = num_examples - num_held_out
    if train.tokens:
        num_trained = train.tokens / fmean(len(one.ids) for one in examples.training)
    num_steps = math.ceil(train.epochs * train.steps_per_epoch(num_trained))
    trial = Trial(train.points()[0], train, base_of(config, train), config.seed)
    num_checks = 1 + len(trial.check_steps(num_steps))
    if examples.held_out:
        check_s *= num_held_out / len(examples.held_out)
    # By the example, since the pilot's data may be too little to fill a step.
    example_s = step_s * train.steps_per_epoch(len(examples.training)) / len(examples.training)
    trial_s = example_s * train.epochs * num_trained + num_checks * check_s
    num_trials = len(train.points())
    result.wall = Span.exactly(overhead_s + math.ceil(num_trials / progress.num_at_once) * trial_s)
    # A reward's calls grow with the steps, and a validation's with the checks.
    is_reward = pl.col("place").str.contains(r"^\d+/train-\d+/")
    per_check = num_checks / 2 * (num_held_out / len(examples.held_out) if examples.held_out else 1)
    weight = num_trials * pl.when(is_reward).then(num_steps / len(steps_s)).otherwise(per_check)
    result.usage = scaled_usage(result.table("calls").with_columns(weight=weight))
    result.notes.append(
        f"A step took {step_s:,.2f} s. The job has {num_trials:,} trial(s) of about "
        f"{num_steps:,} steps, and takes less time if they stop early."
    )
    return result


def _shortened(train: TrainConfig) -> TrainConfig:
    num_examples = len(read_training_data(train.data, train.method).chats)
    validation: dict[str, float | None] = {"checks": 1, "every_steps": None}
    if share := train.held_out:
        validation |= {"held_out": min(share, MAX_HELD_OUT / num_examples)}
    largest = max(train.points(), key=lambda point: point.rank)
    changes = {
        "grid": GridConfig(),
        "tokens": None,
        "warmup_steps": 0,
        "epochs": PILOT_STEPS / train.steps_per_epoch(num_examples),
        "validation": train.validation.model_copy(update=validation),
    }
    return train.model_copy(update=changes | largest._asdict())
