"""Runs a job's trials in this process, and stores what they report."""

from collections import Counter, defaultdict, deque
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from duologue.actors.caller import ModelAccess
from duologue.actors.trainer import ScoringSetup, run_trial
from duologue.cluster.capacity import cluster_gpus
from duologue.config.models import EndpointModel
from duologue.config.schema import Config
from duologue.core.questions import Call
from duologue.core.usage import usage_of
from duologue.errors import DuologueError, RunError
from duologue.jobs.running.budget import Budget
from duologue.jobs.running.cell import Cell
from duologue.jobs.running.models import Ready
from duologue.jobs.train.capacity import place_trials
from duologue.jobs.train.method import TrainJob
from duologue.jobs.train.progress import TrainingProgress
from duologue.serving.limits import Limits
from duologue.training.results import (
    append_to_journal,
    load_checkpoint,
    read_journal,
    save_checkpoint,
    store_trial,
)
from duologue.training.trial import Checkpoint, Ended, Report, Scored, Started, Stepped, Trial


class Trials:
    """Runs the trials, as the folder's only writer. Call `prepare` and `run` inside `actors`."""

    def __init__(
        self, cell: Cell, job: TrainJob, ready: Ready, budget: Budget, progress: TrainingProgress
    ) -> None:
        config, plan, todo = cell.config, job.plan, job.todo
        self._plan, self._folder, self._check_lock = plan, cell.folder, cell.check_lock
        self._train, self._timeout_s = todo[0].config, config.cluster.startup_timeout_s
        hosted = {
            name: model
            for name in ready.models
            if not isinstance(model := config.models[name], EndpointModel)
        }
        self._placement = place_trials(
            self._train,
            hosted,
            cluster_gpus(config.engine),
            self._max_cpu_workers(),
            is_checked=config.cluster.check_capacity,
        )
        self._num_at_once = min(len(todo), self._placement.num_at_once)
        self._config, self._models, self._budget = config, self._own_parts(ready, config), budget
        self._waiting = deque(todo)
        self._unfinished = {trial.id: trial for trial in todo}
        self._started: set[str] = set()
        self._deaths = Counter[str]()
        self._progress = progress
        self._num_failed = 0

    def actors(self) -> AbstractContextManager[None]:
        return nullcontext()

    def prepare(self) -> None:
        """Tokenises the data, once for all trials."""
        from duologue.training.model import prepare_examples

        self._examples = prepare_examples(self._waiting[0], self._plan.chats)
        self._progress.begin(self._examples, self._train, self._placement.gpus, 1)

    def run(self) -> int:
        """Gives the number of trials that failed."""
        for trial in self._waiting:
            self._progress.starting(trial, checkpoint := load_checkpoint(self._folder, trial))
            send, gpus = partial(self._take, trial), self._placement.gpus
            run_trial(
                trial, self._examples, checkpoint, self._scoring(trial, checkpoint), send, gpus
            )
        return self._num_failed

    def _max_cpu_workers(self) -> float:
        return 1

    def _own_parts(self, ready: Ready, config: Config) -> dict[str, ModelAccess]:
        """Each worker keeps to an equal part of each model's limits."""
        parts, models = self._num_at_once * self._train.workers, {}
        for name, access in ready.access(config).items():
            model = config.models[name]
            per_minute = {unit: max(1, limit // parts) for unit, limit in model.per_minute.items()}
            limits = Limits(max(1, model.concurrency_limit // parts), per_minute)
            models[name] = access._replace(limits=limits)
        return models

    def _scoring(self, trial: Trial, checkpoint: Checkpoint | None) -> ScoringSetup | None:
        """With the calls that were made after the checkpoint, so that none is paid for twice."""
        plan, config, recorded = self._plan, self._config, defaultdict[int, list[Call]](list)
        if not (plan.conversations or plan.reward):
            return None
        done = checkpoint.progress.steps[-1].step if checkpoint else -1
        for scored in read_journal(self._folder, trial, done):
            recorded[scored.step] += scored.calls
        limits = config.max_tries, config.plugin_timeout_s
        return ScoringSetup(
            plan.conversations, plan.reward, self._models, plan.prompts, *limits, recorded
        )

    def _take(self, trial: Trial, report: Report | DuologueError) -> None:
        match report:
            case DuologueError():
                raise report
            case Started():
                self._started.add(trial.id)
            case Stepped():
                self._progress.stepped(trial, report)
            case Scored():
                self._check_lock()
                append_to_journal(self._folder, trial, report)
                self._progress.scored(trial, report)
                self._budget.spend(usage_of(report.calls))
                if exhaustion := self._budget.exhaustion():
                    raise RunError(exhaustion)
            case Checkpoint():
                self._check_lock()
                save_checkpoint(self._folder, trial, report)
                self._deaths[trial.id] = 0
            case Ended():
                self._check_lock()
                store_trial(self._folder, trial, report, self._examples, self._plan.record)
                self._progress.ended(trial, report)
                self._num_failed += bool(report.error)
                self._started.discard(trial.id)
                del self._unfinished[trial.id]
