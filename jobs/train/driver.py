"""Hands trials to trainer actors, stores their reports, and restarts a trial whose worker died."""

import math
import pickle
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import ray
from ray._private.state import state
from ray.exceptions import RayError, RayTaskError
from ray.util.queue import Empty, Queue
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from duologue.actors.trainer import WORKER_CPUS, TrainerActor, TrainRequest
from duologue.errors import DuologueError, RunError, last_line
from duologue.jobs.train.trials import Trials
from duologue.logs import log
from duologue.training.results import load_checkpoint
from duologue.training.trial import Trial

# The longest that Ctrl-C or a free actor goes unnoticed.
POLL_S = 0.25
# Workers wait when the driver falls behind, so that checkpoints do not pile up in memory.
MAX_QUEUED_REPORTS = 4
# With no new checkpoint between them. More would most likely end the same way.
MAX_DEATHS = 3


class TrialDriver(Trials):
    """Runs the trials on Ray actors, several at once."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # Each actor, by the call that it is busy with. One with no trial is starting, or idle.
        self._busy: dict[Any, tuple[Any, Trial | None]] = {}

    @contextmanager
    def actors(self) -> Iterator[None]:
        here = NodeAffinitySchedulingStrategy(ray.get_runtime_context().get_node_id(), soft=False)
        self._reports = Queue(MAX_QUEUED_REPORTS, {"num_cpus": 0, "scheduling_strategy": here})
        try:
            for _ in range(self._num_at_once):
                self._add_actor()
            yield
        finally:
            for actor, _ in self._busy.values():
                ray.kill(actor)
            self._reports.shutdown(force=True)

    def _add_actor(self) -> None:
        """With several workers, Ray Train reserves their resources, and the actor needs none."""
        is_worker = self._train.workers == 1
        remote: Any = ray.remote(TrainerActor)
        actor = remote.options(
            num_cpus=WORKER_CPUS * is_worker, num_gpus=self._placement.gpus * is_worker
        ).remote()
        self._busy[actor.__ray_ready__.remote()] = (actor, None)

    def prepare(self) -> None:
        began = time.monotonic()
        while not (up := ray.wait(list(self._busy), timeout=POLL_S)[0]):
            self._check_patience(began)
        actor, _ = self._busy[up[0]]
        preparing = actor.prepare.remote(self._waiting[0], self._plan.chats)
        while not ray.wait([preparing], timeout=POLL_S)[0]:
            pass
        try:
            examples = ray.get(preparing)
        except RayError as error:
            raise RunError(f"The data could not be tokenised: {last_line(str(error))}") from None
        if isinstance(examples, DuologueError):
            raise examples
        self._examples, self._examples_ref = examples, ray.put(examples)
        self._progress.begin(examples, self._train, self._placement.gpus, self._num_at_once)

    def run(self) -> int:
        last_active = time.monotonic()
        while self._unfinished:
            over = ray.wait(list(self._busy), num_returns=len(self._busy), timeout=0)[0]
            # First, since a call's last reports are queued before it returns.
            self._take_reports()
            for call in over:
                self._reassign(call)
            last_active = time.monotonic() if self._started else last_active
            self._check_patience(last_active)
        return self._num_failed

    def _check_patience(self, since: float) -> None:
        if time.monotonic() - since > self._timeout_s:
            raise RunError(
                f"No trainer got its resources within {self._timeout_s:g} s. Free some on the "
                "cluster, or raise cluster.startup_timeout_s."
            )

    def _take_reports(self) -> None:
        """At least all that were queued on entry, and not so many that a free actor waits."""
        for _ in range(MAX_QUEUED_REPORTS):
            try:
                trial_id, report = pickle.loads(self._reports.get(timeout=POLL_S))
            except Empty:
                return
            except RayError as error:
                raise RunError(f"Lost touch with the trainers: {last_line(str(error))}") from None
            if trial_id in self._unfinished:
                self._take(self._unfinished[trial_id], report)

    def _reassign(self, call: Any) -> None:
        actor, trial = self._busy[call]
        try:
            ray.get(call)
        except RayError as error:
            ray.kill(actor)
            del self._busy[call]
            self._recover(trial, error)
            self._add_actor()
            return
        if self._waiting and trial and self._train.method == "grpo":
            ray.kill(actor)  # vLLM frees its memory only when its process ends.
            self._add_actor()
        elif self._waiting:
            trial = self._waiting.popleft()
            self._busy[actor.train.remote(self._request(trial))] = (actor, trial)
        else:
            ray.kill(actor)
        del self._busy[call]

    def _recover(self, trial: Trial | None, error: RayError) -> None:
        """Ray Train reports a dead worker as an error of its own. Any other is a fault."""
        if trial and trial.id not in self._unfinished:
            return
        key, name = (trial.id, f"Trial {trial.point.name}") if trial else ("", "A trainer")
        self._deaths[key] += 1
        is_fault = isinstance(error, RayTaskError) and self._train.workers == 1
        if is_fault or self._deaths[key] == MAX_DEATHS:
            raise RunError(f"{name} stopped: {last_line(str(error))}") from None
        if trial:
            log.info(f"{name} lost a worker, and starts again from its last checkpoint.")
            self._started.discard(trial.id)
            self._waiting.appendleft(trial)

    def _request(self, trial: Trial) -> TrainRequest:
        checkpoint = load_checkpoint(self._folder, trial)
        self._progress.starting(trial, checkpoint)
        return TrainRequest(
            trial,
            self._examples_ref,
            ray.put(checkpoint),
            self._scoring(trial, checkpoint),
            self._placement.gpus,
            self._reports,
        )

    def _max_cpu_workers(self) -> float:
        autoscaler = state.get_cluster_config()
        if autoscaler and any(group.max_count for group in autoscaler.node_group_configs):
            return math.inf
        return ray.cluster_resources().get("CPU", 0) // WORKER_CPUS
