"""Agent and judge actors: they render a question, call its model and validate the reply."""

import asyncio
import random
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from duologue.actors.handles import LocalActor, get_actor
from duologue.actors.limiter import Limiter
from duologue.actors.load import ActorLoad, CpuMeter
from duologue.actors.sizes import report_interval_s
from duologue.core.model import ChatRequest
from duologue.core.questions import Answer, Ask, answer
from duologue.prompts import Prompts
from duologue.serving.backend import Backend
from duologue.serving.channel import ChannelServer, ray_errors
from duologue.serving.delivery import ManagedModel
from duologue.serving.http_client import allow_many_sockets
from duologue.serving.limits import Lease, Limits, Report
from duologue.serving.load import ModelLoad
from duologue.serving.rate_limiter import RateLimiter

LEASE_INTERVAL_S = 0.2
# A large pool reports less often, to stay within what one limiter can answer.
MAX_REPORTS_PER_S = 300
# The share of the interval to wait while permits are changing hands, or a busy caller has none.
URGENT = 0.15
DRAIN_POLL_S = 0.05


class ModelAccess(NamedTuple):
    """All that a caller needs to reach a model."""

    backend: Backend
    limits: Limits
    timeout_s: float
    outage_s: float
    # A request that the model answered in its preflight check.
    probe: ChatRequest | None = None

    def behind(self, rate_limiter: RateLimiter) -> ManagedModel:
        return ManagedModel(
            self.backend, rate_limiter, self.timeout_s, self.outage_s, probe=self.probe
        )


class Caller(ChannelServer):
    """Holds only compiled templates, connections and permits: a restart loses its open calls."""

    role = "runner"

    def __init__(
        self,
        index: int,
        num_callers: int,
        prompts: Prompts,
        models: Mapping[str, ModelAccess],
        limiter: str | None,
    ) -> None:
        super().__init__(self.answer)
        allow_many_sockets()
        self._prompts, self._backends = prompts, [one.backend for one in models.values()]
        self._models = {
            name: one.behind(RateLimiter(one.limits, num_callers)) for name, one in models.items()
        }
        self._cpu, self._sampled_at = CpuMeter(), time.monotonic()
        # A job's only caller is its own limiter.
        limits = {name: one.limits for name, one in models.items()}
        self._limiter = get_actor(limiter or LocalActor(Limiter(limits, num_callers)))
        self._leasing = asyncio.ensure_future(self._lease_forever(index, num_callers))

    async def drain(self) -> None:
        """Start no more calls, and return when the open ones have been answered."""
        rate_limiters = [model.rate_limiter for model in self._models.values()]
        for rate_limiter in rate_limiters:
            rate_limiter.close()
        while any(rate_limiter.num_open for rate_limiter in rate_limiters):
            await asyncio.sleep(DRAIN_POLL_S)

    async def close(self) -> None:
        """For a caller whose process goes on."""
        self._leasing.cancel()
        for backend in self._backends:
            await backend.close()

    async def answer(self, ask: Ask) -> Answer:
        return await answer(ask, self._prompts, self._models)

    async def take_load(self) -> ActorLoad:
        """What has happened since this was last asked."""
        self._sample_rate_limiters()
        loads = {name: model.load for name, model in self._models.items()}
        for model in self._models.values():
            model.load = ModelLoad()
        return ActorLoad(self.role, *self._cpu.take(), loads)

    def _sample_rate_limiters(self) -> None:
        before, self._sampled_at = self._sampled_at, time.monotonic()
        for model in self._models.values():
            model.load.add_waits(model.rate_limiter, self._sampled_at - before)

    async def _lease_forever(self, index: int, num_callers: int) -> None:
        """A lease that holds no call back lasts longer, so the limiter hears little at any rate."""
        rate_limiters = {name: model.rate_limiter for name, model in self._models.items()}
        expires_at, is_urgent = 0.0, False
        while True:
            self._sample_rate_limiters()
            is_due = is_urgent or time.monotonic() >= expires_at
            reports = {
                name: one.report()
                for name, one in rate_limiters.items()
                if is_due or one.is_limited
            }
            if is_due:
                expires_at = time.monotonic() + report_interval_s(num_callers)
            is_urgent = False
            # Permits stay as they are while the limiter restarts.
            with suppress(*ray_errors("RayError")):
                leases = await self._limiter.lease.remote(index, reports) if reports else {}
                for name, lease in leases.items():
                    rate_limiters[name].accept(lease)
                    is_urgent |= _is_urgent(reports[name], lease)
                    num_callers = lease.num_callers
            wait_s = max(LEASE_INTERVAL_S, num_callers / MAX_REPORTS_PER_S)
            # Jitter, or whoever reports just after another would always find the credit gone.
            await asyncio.sleep(wait_s * (URGENT if is_urgent else 1) * random.uniform(0.5, 1.5))


class AgentActor(Caller):
    """Takes the players' questions."""

    role = "agent"


class JudgeActor(Caller):
    """Takes the judges' questions, whose long prompts and replies then delay no turn."""

    role = "judge"


def _is_urgent(report: Report, lease: Lease) -> bool:
    return lease.permits < report.holding // 2 or report.wanted > lease.permits == 0
