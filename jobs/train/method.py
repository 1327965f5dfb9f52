"""`job: train` as a kind of job. `jobs/train/job.py` runs it, on trainer actors."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec import structs

from duologue.agents.policy import Policy
from duologue.analysis.blocks import Section
from duologue.config.policies import PlayerConfig, PolicyConfig
from duologue.config.schema import Config
from duologue.config.training import ConversationValidation, RewardValidation, TrainConfig
from duologue.core.cases import TEXT_CHARS, Case, filler
from duologue.core.questions import Question
from duologue.core.tasks import Task
from duologue.core.units import Unit
from duologue.core.usage import CHARS_PER_TOKEN
from duologue.errors import InputError
from duologue.hashing import digest
from duologue.jobs.train.plan import plan_training
from duologue.kinds.adapters import Adapters, check_adapters
from duologue.kinds.base import ONE_TASK, JobKind
from duologue.kinds.extension import Method
from duologue.kinds.groups import UnitGroup
from duologue.kinds.samples import spread
from duologue.store.adapter import Adapter
from duologue.store.dataset import DatasetManifest
from duologue.store.history import TurnHistory
from duologue.store.manifest import Manifest
from duologue.store.snapshot import Snapshot
from duologue.store.training_tables import TRAINING_TABLES
from duologue.terminal import Printable, make_table
from duologue.training.chats import Chat, TrainingData, read_training_data, wrong_format
from duologue.training.results import ranked_trials
from duologue.training.rewards import Drawn, TrialReward
from duologue.training.rollouts import IN_TRAINING
from duologue.training.trial import Trial

if TYPE_CHECKING:
    from duologue.analysis.study import Study


class TrainJob(JobKind):
    """Fits a LoRA adapter for each point of a grid, and keeps the best."""

    name = "train"
    Settings = TrainConfig
    tables = TRAINING_TABLES
    reads_policies = has_episodes = False
    transcript_table = None

    @classmethod
    def check_config(cls, config: Config) -> None:
        super().check_config(config)
        if config.engine == "inline" and config.settings.workers > 1:
            raise ValueError("train.workers: engine: inline has one. Use engine: ray.")
        if config.engine == "inline" and config.settings.use_vllm:
            raise ValueError("train.use_vllm: engine: inline cannot host vLLM. Use engine: ray.")

    @classmethod
    def shares_budget(cls, keys: Mapping[str, Any]) -> bool:
        return isinstance(train := keys.get("train"), dict) and train.get("method") == "grpo"

    @classmethod
    def adapter_users(cls, config: Config) -> dict[str, tuple[PlayerConfig, Policy]]:
        return {
            key: (one, one.build(key.rpartition(".")[2]))
            for key, one in config.sections()
            if key.startswith("train.") and isinstance(one, PolicyConfig) and one.adapter
        }

    @cached_property
    def adapters(self) -> Adapters:
        return check_adapters(self.config, self.adapter_users(self.config), self.prompts, ())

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
        self._num_steps = math.ceil(train.epochs * train.steps_per_epoch(self._num_examples))
        # With the one before any training.
        num_checks = 1 + len(plan.trials[0].check_steps(self._num_steps))
        counts, times = (len(plan.trials), len(self.todo)), num_checks * num_conversations
        self.groups = [UnitGroup(Trial.kind, *counts, self._conversations, times)]
        if plan.reward:
            replies = self._num_steps * train.examples_per_step * train.num_generations
            if isinstance(train.validation, RewardValidation):
                held_out = math.ceil(train.held_out * self._num_examples)
                replies += num_checks * held_out * train.validation.samples
            self.groups.append(
                UnitGroup(Trial.kind, *counts, self._rewards, replies, is_counted=False)
            )

    def _data(self) -> tuple[TrainingData, int]:
        """With its number of examples. Of data that is yet to be exported, only the style."""
        method = self.settings.method
        if not (earlier := self.awaited(self.settings.data)):
            return (data := read_training_data(self.settings.data, method)), len(data.chats)
        if not (coming := earlier.examples_to_come(None)):
            raise InputError("train.data: should name a stage of job: export.")
        if earlier.settings.format != method:
            raise InputError(f"train.data: {wrong_format(earlier.settings.format, method)}")
        return TrainingData([], "", DatasetManifest.of_style(coming[0], method)), coming[1]

    def _rewards(self, _: object, case: Case | None) -> list[Unit]:
        """The shortest history has the most turns to come, and the longest the largest prompts."""
        reward = self.plan.reward
        assert reward
        chats = sorted(self.plan.chats, key=lambda one: len(one.prompt[-1]["content"]))
        chats = [*chats[:1], *chats[-1:]] if case and case.is_bound else spread(chats)
        return [
            TrialReward(reward, Drawn(one, filler(TEXT_CHARS))) for one in chats or self._opening()
        ]

    def _opening(self) -> list[Chat]:
        """Stands for histories that an earlier stage has yet to export."""
        env, task = self.config.env, self.choose_tasks(ONE_TASK).distinct[0]
        start = env.restored(env.start(task, 0))
        history = msgspec.json.encode(TurnHistory.of(start, env.movers(start, 0)[0])).decode()
        row = {"history": history, "episode_id": "", "seat": 0, "turn": 0, "score": 0.0}
        return [Chat("", [{"role": "user", "content": filler(TEXT_CHARS)}], "", "", row=row)]

    def _conversations(self, tasks: Sequence[Task], _: object) -> list[Unit]:
        if not (setup := self.plan.conversations):
            return []
        first = structs.replace(setup.plays[0], judges=(setup.judge,))
        fitting = [task for task in tasks if task.num_seats == first.task.num_seats]
        return [structs.replace(first, task=task) for task in fitting or [first.task]]

    def streams(self, snapshot: Snapshot) -> list[Iterator[Unit]]:
        return []

    def to_serve(self, samples: Sequence[Question[Any]]) -> Sequence[Question[Any]]:
        """The model in training answers within its trainer."""
        users = (one for one in self.config.model_users() if one[0].startswith("train."))
        others = {name for key, name in users if key != "train.model"}
        return [x for x in samples if x.model in others and x.sampling.adapter != IN_TRAINING]

    def adapter_to_come(self) -> Adapter:
        record, largest = (
            self.plan.record,
            max((one.point for one in self.plan.trials), key=lambda one: one.rank),
        )
        return Adapter(
            digest(self.config.out), {}, largest.rank, record.base_model, record, largest.alpha
        )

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
        from duologue.analysis.rounds import rounds_blocks
        from duologue.jobs.train.report import training_blocks

        yield Section("rounds", "Rounds of training", list(rounds_blocks(study)))
        yield Section("training", "Training", list(training_blocks(study.runs)))


METHOD = TrainingMethod()
