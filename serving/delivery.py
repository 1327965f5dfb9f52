"""Gets a request to a model: within its limits, within a time limit, and again after a fault."""

import asyncio
import math
import time
from uuid import uuid4

from msgspec import structs

from duologue.core.model import REJECTED_BY_SERVER, ChatReply, ChatRequest, Delivery
from duologue.core.usage import FEWEST_CHARS_PER_TOKEN
from duologue.errors import ModelError
from duologue.serving.backend import Backend, TransientError
from duologue.serving.faults import THROTTLES, Health, Retries
from duologue.serving.load import ModelLoad
from duologue.serving.openai_errors import BAD_JSON, RAN_OUT
from duologue.serving.rate_limiter import RateLimiter
from duologue.serving.timeouts import Timeouts


class ManagedModel:
    """A back end behind its rate limits and retries.

    `probe` is a request that the model has answered before. Without one, a refusal is final.
    """

    def __init__(
        self,
        backend: Backend,
        rate_limiter: RateLimiter,
        timeout_s: float,
        outage_s: float,
        patience_s: float = math.inf,
        probe: ChatRequest | None = None,
    ) -> None:
        self.backend = backend
        self.rate_limiter = rate_limiter
        self.load = ModelLoad()
        self._timeouts = Timeouts(timeout_s)
        send_probe = (lambda: self._attempt(_uncached(probe))) if probe else None
        self._health = Health(lambda: rate_limiter.signs_of_life, send_probe, outage_s, patience_s)

    async def deliver(self, request: ChatRequest) -> Delivery:
        prompt_tokens = len(request.prompt) // FEWEST_CHARS_PER_TOKEN
        reserved = prompt_tokens + request.sampling.max_tokens * (request.sampling.n or 1)
        attempts, retries = 0, None
        while True:
            attempts += 1
            await self.rate_limiter.enter(reserved)
            used, began = prompt_tokens, time.monotonic()
            retries = retries or Retries(self._health)
            try:
                reply = await self._attempt(request)
                self.rate_limiter.note_answer()
                # The model is not shown what it wrote, so a first such reply costs it no try.
                if reply.finish_reason == REJECTED_BY_SERVER and attempts == 1:
                    continue
                used = (reply.prompt_tokens or prompt_tokens) + (
                    reply.completion_tokens or len(reply.content or "") // FEWEST_CHARS_PER_TOKEN
                )
                self.load.add_reply(request, reply, latency_s := time.monotonic() - began)
                return Delivery(reply, attempts, latency_s)
            except ModelError as fault:
                self._slow_down(fault)
                try:
                    # The permit is kept meanwhile, or every waiting call would meet the same fault.
                    await retries.wait_after(fault)
                except ModelError as error:
                    return Delivery(None, attempts, reason=error.reason, detail=error.detail)
            finally:
                self.rate_limiter.leave(reserved - used)

    async def _attempt(self, request: ChatRequest) -> ChatReply:
        try:
            async with asyncio.timeout(None) as timeout:
                self._timeouts.add(timeout)
                try:
                    return await self.backend.complete(request)
                finally:
                    self._timeouts.discard(timeout)
        except TimeoutError:
            detail = f"no reply within {self._timeouts.seconds:g} s"
            raise TransientError("timeout", detail) from None
        except ModelError as error:
            if error.reason not in (BAD_JSON, RAN_OUT):
                raise
            return ChatReply(None, "length" if error.reason == RAN_OUT else REJECTED_BY_SERVER)

    def _slow_down(self, fault: ModelError) -> None:
        if fault.reason in THROTTLES:
            self.load.throttled += 1
            self.rate_limiter.note_throttling()
        else:
            self.load.faults += 1
        wait_s = fault.retry_after_s if isinstance(fault, TransientError) else None
        if wait_s and wait_s <= self._health.limit_s(fault):
            self.rate_limiter.pause(wait_s)


def _uncached(probe: ChatRequest) -> ChatRequest:
    """A gateway that caches replies would answer the same request even with the model down."""
    return structs.replace(probe, prompt=f"{probe.prompt} ({uuid4().hex[:8]})")
