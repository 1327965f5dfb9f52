"""Joins validation by conversation to the engine that samples and to the judge's back end."""

import asyncio
import time
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager
from typing import Any

import torch

from duologue.actors.caller import LEASE_INTERVAL_S, ModelAccess
from duologue.config.models import LocalModel
from duologue.core.questions import Call
from duologue.serving.delivery import ManagedModel
from duologue.serving.limits import Allocator
from duologue.serving.local_engine import LocalEngine
from duologue.serving.rate_limiter import RateLimiter
from duologue.training.conversations import Conversations, Played, converse, record_score
from duologue.training.fit import Validate, from_all_workers, own_share
from duologue.training.model import load_tokenizer
from duologue.training.trial import Base, Step


def by_conversation(setup: Conversations, base: Base, judge: ModelAccess) -> Validate:
    tokenizer = load_tokenizer(base)
    config = LocalModel(
        backend="local", model=base.name, chat_template_kwargs=base.chat_template_kwargs
    )

    async def play(model: Any, step: int) -> list[Played]:
        if model.device.type == "cuda":
            torch.cuda.set_device(model.device)  # Each thread has a current device of its own.
        engine = LocalEngine.around(model, tokenizer, config)
        async with _within_limits(judge) as judge_model:
            return await converse(setup, own_share(setup.plays), engine.generate, judge_model, step)

    def validate(model: Any, check: Step) -> Sequence[Call]:
        # On a thread of its own, since the caller's may have an event loop already.
        with ThreadPoolExecutor(1) as thread:
            own = thread.submit(asyncio.run, play(model, check.step)).result()
        played = [one for share in from_all_workers(own) for one in share]
        record_score(check, played, setup.min_scored)
        return [call for one in played for call in one.calls]

    return validate


@asynccontextmanager
async def _within_limits(access: ModelAccess) -> AsyncIterator[ManagedModel]:
    """`access.limits` is this worker's own part of the model's, so it needs no limiter actor."""
    rate_limiter = RateLimiter(access.limits)
    allocator = Allocator(access.limits, 1, time.monotonic())

    async def lease_forever() -> None:
        while True:
            rate_limiter.accept(allocator.lease(0, rate_limiter.report(), time.monotonic()))
            await asyncio.sleep(LEASE_INTERVAL_S)

    leasing = asyncio.create_task(lease_forever())
    try:
        yield access.behind(rate_limiter)
    finally:
        leasing.cancel()
        await access.backend.close()
