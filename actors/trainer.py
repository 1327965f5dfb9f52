"""The trainer actor. The driver imports this module too, so torch loads only inside functions."""

import gc
import pickle
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from duologue.actors.caller import ModelAccess
from duologue.core.questions import Call
from duologue.errors import DuologueError
from duologue.prompts import Prompts
from duologue.serving.device import Device
from duologue.training.chats import Chat
from duologue.training.conversations import Conversations
from duologue.training.examples import Examples
from duologue.training.rewards import Reward
from duologue.training.trial import Checkpoint, Report, Started, Trial

# A fraction, so that workers fit beside a judge even on 2 cores.
WORKER_CPUS = 0.25


class ScoringSetup(NamedTuple):
    """What rewards and conversations need. `recorded` has the calls to replay, by step."""

    conversations: Conversations | None
    reward: Reward | None
    models: Mapping[str, ModelAccess]
    prompts: Prompts
    max_tries: int
    plugin_timeout_s: float
    recorded: Mapping[int, Sequence[Call]]


class TrainRequest(NamedTuple):
    """All that a worker needs to run a trial. It reads no run folder, and writes only to `reports`.

    `examples` and `checkpoint` refer to the object store, and `reports` is a Ray queue. `gpus` is
    each worker's share of one.
    """

    trial: Trial
    examples: Any
    checkpoint: Any
    scoring: ScoringSetup | None
    gpus: float
    reports: Any

    def send(self, report: Report | DuologueError) -> None:
        """Packed, so that the queue's actor need not import what a report is made of."""
        self.reports.put(pickle.dumps((self.trial.id, report)))


class TrainerActor:
    """Runs one trial, itself or through Ray Train. A death loses the steps since the last check."""

    def prepare(self, trial: Trial, chats: Sequence[Chat]) -> Examples | DuologueError:
        from duologue.training.model import prepare_examples

        try:
            return prepare_examples(trial, chats)
        except DuologueError as error:
            return error

    def train(self, request: TrainRequest) -> None:
        import torch

        if (num_workers := request.trial.config.workers) == 1:
            work(request)
        else:
            from duologue.actors.trainer_group import run_on_workers

            run_on_workers(lambda: work(request), num_workers, request.gpus, WORKER_CPUS)
        gc.collect()
        torch.cuda.empty_cache()


def work(request: TrainRequest) -> None:
    """One worker's part of a trial. An error that is meant for the user travels as a report."""
    import ray

    request.send(Started())
    Device(request.gpus, num_on_cpu=request.trial.config.workers).claim()
    examples, checkpoint = ray.get([request.examples, request.checkpoint])
    try:
        run_trial(request.trial, examples, checkpoint, request.scoring, request.send, request.gpus)
    except DuologueError as error:
        request.send(error)


def run_trial(
    trial: Trial,
    examples: Examples,
    checkpoint: Checkpoint | None,
    setup: ScoringSetup | None,
    send: Callable[[Report], None],
    gpus: float,
) -> None:
    from duologue.training.fit import fit

    if not setup:
        fit(trial, examples, checkpoint, send, on_gpu=bool(gpus))
        return
    from duologue.actors.trainer_scoring import WorkerScoring

    with closing(WorkerScoring(trial, setup, send)) as scoring:
        fit(trial, examples, checkpoint, send, scoring, on_gpu=bool(gpus))
