"""Gets a request to a model: within its limits, within a time limit, and again after a fault."""

import asyncio
import math
import random
import time

from duologue.engine.model import ChatReply, ChatRequest, Delivery
from duologue.engine.usage import FEWEST_CHARS_PER_TOKEN
from duologue.errors import ModelError
from serving.backend import Backend, PassingFault
from serving.gate import Gate
from serving.load import ModelLoad

FIRST_BACKOFF_S = 0.25
MAX_BACKOFF_S = 20.0
# A request that fails this often while others succeed is itself the cause.
MAX_OWN_FAULTS = 8


class ManagedModel:
    """`patience_s` shortens `outage_s`, except under rate limits, which show a live server."""

    def __init__(
        self,
        backend: Backend,
        gate: Gate,
        timeout_s: float,
        outage_s: float,
        patience_s: float = math.inf,
    ) -> None:
        self.backend = backend
        self.gate = gate
        self.load = ModelLoad()
        self._timeout_s = timeout_s
        self._outage_s = outage_s
        self._patience_s = min(patience_s, outage_s)
        self._failing_since = 0.0
        self._life_when_failing_began = -1

    async def deliver(self, request: ChatRequest) -> Delivery:
        attempts = own_faults = 0
        life_seen = self.gate.signs_of_life
        prompt_tokens = len(request.prompt) // FEWEST_CHARS_PER_TOKEN
        reserved = prompt_tokens + request.sampling.max_tokens * (request.sampling.n or 1)
        while True:
            attempts += 1
            await self.gate.enter(reserved)
            used = prompt_tokens
            try:
                began = time.monotonic()
                reply = await self._attempt(request)
                used = (reply.prompt_tokens or prompt_tokens) + (
                    reply.completion_tokens or len(reply.content or "") // FEWEST_CHARS_PER_TOKEN
                )
                self.load.add_reply(request, reply, latency_s := time.monotonic() - began)
                return Delivery(reply, attempts, latency_s)
            except PassingFault as fault:
                is_throttled = fault.reason == "rate_limited"
                self.load.throttled += is_throttled
                self.load.faults += not is_throttled
                own_faults += self.gate.signs_of_life > life_seen and not is_throttled
                life_seen = self.gate.signs_of_life
                if own_faults == MAX_OWN_FAULTS:
                    return Delivery(None, attempts, reason=fault.reason, detail=fault.detail)
                limit_s = self._outage_s if is_throttled else self._patience_s
                time_left_s = limit_s - self._time_failing()
                if time_left_s <= 0 or (fault.retry_after_s or 0) > limit_s:
                    cause = "no reply" if time_left_s <= 0 else "told to wait"
                    detail = f"{cause} for over {limit_s:g} s. The last fault: {fault}"
                    return Delivery(None, attempts, reason="outage", detail=detail)
                if is_throttled:
                    self.gate.note_throttling()
                if fault.retry_after_s:
                    self.gate.pause(fault.retry_after_s)
                # The permit is kept meanwhile, or every waiting call would meet the same fault.
                await asyncio.sleep(min(backoff_s(attempts), time_left_s))
            except ModelError as error:
                return Delivery(None, attempts, reason=error.reason, detail=error.detail)
            finally:
                self.gate.leave(reserved - used)

    async def _attempt(self, request: ChatRequest) -> ChatReply:
        try:
            async with asyncio.timeout(self._timeout_s):
                reply = await self.backend.complete(request)
        except TimeoutError:
            raise PassingFault("timeout", f"no reply within {self._timeout_s:g} s") from None
        self.gate.note_answer()
        return reply

    def _time_failing(self) -> float:
        now = time.monotonic()
        if self._life_when_failing_began != self.gate.signs_of_life:
            self._life_when_failing_began, self._failing_since = self.gate.signs_of_life, now
        return now - self._failing_since


def backoff_s(attempts: int) -> float:
    """Doubling, with jitter so that calls which failed together do not return together."""
    return min(MAX_BACKOFF_S, FIRST_BACKOFF_S * 2 ** min(attempts - 1, 16)) * random.uniform(0.5, 1)
