"""Decides, from how a model behaves, whether a fault is transient, the request's or the model's.

A status code cannot tell these apart. Providers answer 403 both to a revoked key and to one prompt
that their moderation blocks, and 400 both to a bad request and to an empty account. So before it
blames either side, Duologue sends a probe: a short request that is known to be good.
"""

import asyncio
import math
import random
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from duologue.core.model import MODEL_DOWN_REASONS
from duologue.errors import ModelError
from duologue.serving.backend import TransientError

FIRST_BACKOFF_S = 0.25
MAX_BACKOFF_S = 20.0
# A request that fails this often while the model works is itself the cause.
MAX_TRANSIENT_FAULTS, MAX_REFUSALS = 8, 3
# Sending these again would change nothing, and a provider may count blocked prompts.
_FINAL_REFUSALS = ("context_overflow", "refusal")
THROTTLES = ("rate_limited", "quota")
# How long a model may refuse every request, as with HTTP 401, before that stops the job.
REFUSING_S = 10.0


class Health:
    """What one process knows of whether a model works.

    `num_answers` counts its answers to the job's requests, and `probe` raises `ModelError` if the
    model does not answer. `patience_s` shortens `outage_s`, except under a rate limit.
    """

    def __init__(
        self,
        num_answers: Callable[[], int],
        probe: Callable[[], Awaitable[object]] | None,
        outage_s: float,
        patience_s: float = math.inf,
    ) -> None:
        self.num_answers = num_answers
        self.can_probe = probe is not None
        self._probe = probe
        self._outage_s, self._patience_s = outage_s, min(patience_s, outage_s)
        self._probing: asyncio.Task[bool] | None = None
        self._failing_since, self._answers_then = 0.0, -1

    def limit_s(self, fault: ModelError) -> float:
        """How long the model may do nothing but fail like this."""
        if not isinstance(fault, TransientError):
            return min(self._patience_s, REFUSING_S)
        is_rate_limit = fault.reason == "rate_limited" or fault.retry_after_s is not None
        return self._outage_s if is_rate_limit else self._patience_s

    def seconds_failing(self) -> float:
        """Since the first fault after the last answer. Call it at each fault."""
        now = time.monotonic()
        if self._answers_then != self.num_answers():
            self._answers_then, self._failing_since = self.num_answers(), now
        return now - self._failing_since

    async def answers_a_probe(self) -> bool:
        """The requests that fail while a probe is under way share it."""
        if self._probing is None or self._probing.done():
            self._probing = asyncio.create_task(self._send_probe())
        return await asyncio.shield(self._probing)

    async def _send_probe(self) -> bool:
        if self._probe:
            with suppress(ModelError):
                await self._probe()
                self._answers_then = -1
                return True
        return False


class Retries:
    """The retry policy of one request. Make it just before the request's first attempt."""

    def __init__(self, health: Health) -> None:
        self._health = health
        self._answers_seen, self._quiet_since = health.num_answers(), time.monotonic()
        self._num_faults = self._num_own_faults = 0
        self._was_working = True

    async def wait_after(self, fault: ModelError) -> None:
        """Returns when the request should be sent again, or raises why it should not be."""
        health, limit_s = self._health, self._health.limit_s(fault)
        is_transient, is_throttle = isinstance(fault, TransientError), fault.reason in THROTTLES
        if not (is_transient or health.can_probe):
            raise fault
        self._num_faults += 1
        health.seconds_failing()
        if others_succeed := health.num_answers() > self._answers_seen:
            self._answers_seen, self._quiet_since = health.num_answers(), time.monotonic()
        is_told_to_wait = (getattr(fault, "retry_after_s", None) or 0) > limit_s
        is_overdue = time.monotonic() - self._quiet_since >= limit_s or is_told_to_wait

        # Answers to others prove nothing after a refusal: they may have been accepted before it.
        if is_transient and others_succeed and not is_told_to_wait:
            is_working = True
        elif is_overdue or not is_transient or (self._num_faults > 1 and not is_throttle):
            is_working = await health.answers_a_probe()
        else:
            is_working = False
        # Only a fault between two successes is certainly not part of a short outage.
        is_own, self._was_working = is_working and self._was_working, is_working
        self._num_own_faults += is_own and not is_throttle
        has_waited = is_told_to_wait or (is_overdue and self._num_faults > 1)
        if is_own and (has_waited or self._num_own_faults >= _max_faults(fault)):
            reason = fault.reason
            if reason in MODEL_DOWN_REASONS:
                reason = "rate_limited" if is_throttle else "bad_request"
            raise ModelError(reason, fault.detail)

        time_left_s = limit_s - health.seconds_failing()
        if is_overdue and not is_working and (time_left_s <= 0 or is_told_to_wait):
            reason = fault.reason if fault.reason in MODEL_DOWN_REASONS else "outage"
            cause = "told to wait" if is_told_to_wait else "no request has succeeded"
            raise ModelError(reason, f"{cause} for over {limit_s:g} s. The last fault: {fault}")
        wait_s = backoff_s(self._num_faults)
        await asyncio.sleep(min(wait_s, time_left_s) if time_left_s > 0 else min(wait_s, limit_s))


def _max_faults(fault: ModelError) -> int:
    if isinstance(fault, TransientError):
        return MAX_TRANSIENT_FAULTS
    return 1 if fault.reason in _FINAL_REFUSALS else MAX_REFUSALS


def backoff_s(attempts: int) -> float:
    """Doubling, with jitter so that calls which failed together do not return together."""
    return min(MAX_BACKOFF_S, FIRST_BACKOFF_S * 2 ** min(attempts - 1, 16)) * random.uniform(0.5, 1)
