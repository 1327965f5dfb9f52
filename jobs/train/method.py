"""`job: train` as a kind of job. `jobs/train/job.py` runs it, on trainer actors."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from msgspec import structs

from duologue.analysis.blocks import Section
from duologue.config.schema import BudgetConfig, Config
from duologue.config.training import ConversationValidation, TrainConfig
from duologue.core.questions import Question
from duologue.core.tasks import Task
from duologue.core.units import Unit
from duologue.core.usage import CHARS_PER_TOKEN
from duologue.errors import InputError
from duologue.hashing import digest
from duologue.jobs.train.plan import plan_training, steps_per_epoch
from duologue.kinds.base import JobKind
from duologue.kinds.extension import Method
from duologue.kinds.groups import UnitGroup
from duologue.store.adapter import Adapter
from duologue.store.dataset import DatasetManifest
from duologue.store.manifest import Manifest
from duologue.store.snapshot import Snapshot
from duologue.store.training_tables import TRAINING_TABLES
from duologue.terminal import Printable, make_table
from duologue.training.chats import TrainingData, read_training_data
from duologue.training.results import ranked_trials
from duologue.training.trial import Trial

if TYPE_CHECKING:
    from duologue.analysis.study import Study


class TrainJob(JobKind):
    """Fits a LoRA adapter for each point of a grid, and keeps the best."""

    name = "train"
    Settings = TrainConfig
    tables = TRAINING_TABLES
    reads_policies = keeps_budget = has_episodes = False
    transcript_table = None

    @classmethod
    def check_config(cls, config: Config) -> None:
        super().check_config(config)
        if config.budget != BudgetConfig():
            raise ValueError("budget: job: train cannot keep to one. Remove it.")
        if config.engine == "inline" and config.settings.workers > 1:
            raise ValueError("train.workers: engine: inline has one. Use engine: ray.")

    def prepare(self) -> None:
        train, stored, tasks, self.sample_tasks = self.settings, self.stored, list[Task](), None
        num_conversations = 0
        if isinstance(train.validation, ConversationValidation):
            try:
                chosen = self.choose_tasks(train.validation.tasks)
            except InputError as error:
                key = "train.validation." * str(error).startswith("tasks.")
                raise InputError(f"{key}{error}") from None
            tasks, self.sample_tasks = (
                [task for task, _ in chosen.selection.assignments],
                chosen.samples,
            )
            num_conversations = len(tasks) * chosen.scale
        data, self._num_examples = self._data()
        plan = self.plan = plan_training(self, data, tasks)
        self.tasks, self.fingerprint, self.credit = (), plan.fingerprint, plan.credit
        self.warnings += plan.warnings
        self.todo = [trial for trial in plan.trials if trial.id not in stored.done]
        self.planned = {Trial.kind: len({*stored.ids(), *(trial.id for trial in plan.trials)})}
        self._num_steps = math.ceil(train.epochs * steps_per_epoch(train, self._num_examples))
        # With the one before any training.
        num_checks = 1 + len(plan.trials[0].check_steps(self._num_steps))
        counts, times = (len(plan.trials), len(self.todo)), num_checks * num_conversations
        self.groups = [UnitGroup(Trial.kind, *counts, self._conversations, times)]

    def _data(self) -> tuple[TrainingData, int]:
        """With its number of examples. Of data that is yet to be exported, only the style."""
        if not (earlier := self.awaited(self.settings.data)):
            return (data := read_training_data(self.settings.data)), len(data.chats)
        if not (coming := earlier.examples_to_come(None)):
            raise InputError("train.data: should name a stage of job: export with format: sft.")
        return TrainingData([], "", DatasetManifest.of_style(coming[0])), coming[1]

    def _conversations(self, tasks: Sequence[Task], _: object) -> list[Unit]:
        if not (setup := self.plan.conversations):
            return []
        first = structs.replace(setup.plays[0], judges=(setup.judge,))
        return [structs.replace(first, task=task) for task in tasks or [first.task]]

    def streams(self, snapshot: Snapshot) -> list[Iterator[Unit]]:
        return []

    def to_serve(self, samples: Sequence[Question[Any]]) -> Sequence[Question[Any]]:
        """The model in training answers within its trainer."""
        return [one for one in samples if one.role == "judge"]

    def adapter_to_come(self) -> Adapter:
        record, rank = self.plan.record, max(one.rank for one in self.settings.points())
        return Adapter(digest(self.config.out), {}, rank, record.base_model, record)

    def plan_notes(self) -> Iterator[str]:
        if self.settings.device == "auto":
            yield "On a cluster with no GPU, it trains on the CPU."
        size = f"At most {self._num_examples:,} examples"
        if chats := self.plan.chats:
            chars = sum(
                len(one.reply) + sum(len(m["content"]) for m in one.prompt) for one in chats
            )
            size = f"{len(chats):,} examples of about {chars // CHARS_PER_TOKEN:,} tokens in all"
        yield f"{size}, for at most {self._num_steps:,} steps a trial."

    @classmethod
    def status(cls, snapshot: Snapshot, manifest: Manifest) -> Iterator[Printable]:
        if (trials := ranked_trials(snapshot)).is_empty():
            return
        metric = "Score" if "score" in trials["metric"] else "Held-out loss"
        headers = ["Trial", "Ended by", "Steps", "Kept step", f"{metric} before", f"{metric} kept"]
        rows = []
        for one in trials.iter_rows(named=True):
            steps = f"{one['num_steps']:,}/{one['planned_steps']:,}"
            values = (one["initial_value"], one["best_value"])
            shown = (None if value is None else f"{value:.4f}" for value in values)
            rows.append([one["trial"], one["stop_reason"], steps, one["best_step"], *shown])
        yield make_table(headers, rows, 2)


class TrainingMethod(Method):
    """Registers `job: train`, with its tables and its section of the report."""

    kinds = (TrainJob,)
    tables = TRAINING_TABLES

    def report(self, study: "Study", baseline: str | None) -> Iterator[Section]:
        from duologue.jobs.train.report import training_blocks

        yield Section("training", "Training", list(training_blocks(study.runs)))


METHOD = TrainingMethod()
