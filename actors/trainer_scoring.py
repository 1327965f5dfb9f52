"""Joins a trainer's rewards and conversations to the model in training and to the job's models."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import torch

from duologue.actors.caller import LEASE_INTERVAL_S, ModelAccess
from duologue.actors.trainer import ScoringSetup
from duologue.config.models import LocalModel
from duologue.core.model import ChatRequest, Model
from duologue.hashing import derive_seed
from duologue.plugin import TIMEOUT_S
from duologue.serving.limits import Allocator
from duologue.serving.local_engine import LocalEngine
from duologue.serving.rate_limiter import RateLimiter
from duologue.training.conversations import converse, record_score
from duologue.training.model import load_tokenizer
from duologue.training.rewards import Drawn, reward_replies
from duologue.training.rollouts import Rollouts
from duologue.training.trial import Report, Rewarded, Scored, Step, Trial
from duologue.training.workers import from_all_workers, own_share, rank

T = TypeVar("T")


class WorkerScoring:
    """One worker's scoring for one trial. Its rate limits last from step to step.

    Its event loop has a thread of its own, since the caller's may have a loop already.
    """

    def __init__(self, trial: Trial, setup: ScoringSetup, send: Callable[[Report], None]) -> None:
        self._trial, self._setup, self._send = trial, setup, send
        self._thread, self._runner = ThreadPoolExecutor(1), asyncio.Runner()
        self._engine: LocalEngine | None = None
        self._served: dict[str, Model] = {}
        self._leasing: list[asyncio.Task[None]] = []

    def converse(self, model: Any, check: Step) -> None:
        own = self._setup.conversations
        assert own
        plays = own_share(own.plays)
        scores = self._run(
            model,
            Scored(check.step, "conversations", []),
            own.batch_size,
            lambda rollouts: converse(own.judge, plays, rollouts, check.step),
        )
        every = [one for share in from_all_workers(scores) for one in share]
        record_score(check, every, own.min_scored)

    def reward(
        self, model: Any, replies: Sequence[Drawn], step: int, *, held_out: bool = False
    ) -> list[float | None]:
        """The replies to a prompt get matched draws, so equal ones share one rollout."""
        reward = self._setup.reward
        assert reward
        keys = [(one.chat.place, one.reply, one.is_cut) for one in replies]
        distinct = dict(zip(keys, replies, strict=True))
        report = Scored(step, f"{step}/{'held-out' if held_out else 'train'}-{rank()}", [], [])

        async def score(rollouts: Rollouts) -> list[float | None]:
            scopes = [
                rollouts.scope(
                    f"{report.place}/{number}/",
                    derive_seed(self._trial.seed, held_out or step, one.chat.prompt),
                )
                for number, one in enumerate(distinct.values())
            ]
            found = await reward_replies(reward, list(distinct.values()), scopes, rollouts)
            results = dict(zip(distinct, found, strict=True))
            for key, one in zip(keys, replies, strict=True):
                own = {"reply": one.reply, **results[key]._asdict(), **_source_of(one)}
                report.rewards.append(Rewarded(step=step, held_out=held_out, **own))
            return [one.reward for one in report.rewards]

        config = self._trial.config
        return self._run(model, report, config.batch_size * config.num_generations, score)

    def close(self) -> None:
        async def close_backends() -> None:
            for name in self._served:
                await self._setup.models[name].backend.close()

        self._thread.submit(self._runner.run, close_backends()).result()
        self._thread.submit(self._runner.close).result()
        self._thread.shutdown()

    def _run(
        self, model: Any, report: Scored, batch_size: int, work: Callable[[Rollouts], Awaitable[T]]
    ) -> T:
        """Reports the calls that were made, however the work ends."""
        setup = self._setup

        async def run() -> T:
            TIMEOUT_S.set(setup.plugin_timeout_s)
            if model.device.type == "cuda":
                torch.cuda.set_device(model.device)  # Each thread has a current device of its own.
            self._served = self._served or {k: self._limited(v) for k, v in setup.models.items()}
            rollouts = Rollouts(
                self._trial.config.model,
                lambda requests: self._generate(model, requests),
                self._served,
                setup.prompts,
                max_tries=setup.max_tries,
                batch_size=batch_size,
                recorded=setup.recorded.get(report.step, ()),
            )
            try:
                return await work(rollouts)
            finally:
                report.calls.extend(sorted(rollouts.calls, key=lambda call: call.place))

        try:
            return self._thread.submit(self._runner.run, run()).result()
        finally:
            self._send(report)

    def _generate(self, model: Any, requests: Sequence[ChatRequest]) -> Any:
        if not self._engine:
            base = self._trial.base
            config = LocalModel(
                backend="local", model=base.name, chat_template_kwargs=base.chat_template_kwargs
            )
            self._engine = LocalEngine.around(model, load_tokenizer(base), config)
        return self._engine.generate(requests)

    def _limited(self, access: ModelAccess) -> Model:
        """`access.limits` is this worker's own part, so it needs no limiter actor."""
        rate_limiter = RateLimiter(access.limits)
        allocator = Allocator(access.limits, 1, time.monotonic())

        async def lease_forever() -> None:
            while True:
                rate_limiter.accept(allocator.lease(0, rate_limiter.report(), time.monotonic()))
                await asyncio.sleep(LEASE_INTERVAL_S)

        self._leasing.append(asyncio.create_task(lease_forever()))
        return access.behind(rate_limiter)


def _source_of(drawn: Drawn) -> dict[str, Any]:
    """A user's own file may use these names for other things."""
    row, types = drawn.chat.row or {}, {"episode_id": str, "seat": int, "turn": int}
    return {key: row[key] if type(row.get(key)) is kind else None for key, kind in types.items()}
