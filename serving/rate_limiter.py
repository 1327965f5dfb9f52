"""The rate limiter, which holds one actor's calls to a model within its lease."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

from duologue.serving.limits import PACED_MINUTE_S, Lease, Limits, Report

# Credit that all callers together may hold beyond their next calls' costs. More could be spent in
# one burst, past the limit.
MAX_CREDIT_S = 1.0
TIMER_SLACK_S = 0.01


class RateLimiter:
    """Starts calls in order of arrival, within the lease. Each costs one request and its tokens."""

    def __init__(
        self,
        limits: Limits,
        num_callers: int = 1,
        permits: int = 0,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.num_open = 0
        # Changes whenever the model is known to have answered anyone in the job.
        self.signs_of_life = 0
        self._num_answered_in_job = 0
        self._num_callers = num_callers
        self._per_minute = limits.per_minute
        self._permits = permits
        self._clock = clock
        self._credit = dict.fromkeys(limits.per_minute, 0.0)
        self._waiting: deque[tuple[asyncio.Future[None], int]] = deque()
        self._paused_until = 0.0
        self._is_closed = False
        self._start_interval()

    def _start_interval(self) -> None:
        self._spent = dict.fromkeys(self._per_minute, 0)
        self._num_answered = self._num_throttled = 0
        self._pause_asked_until = 0.0

    async def enter(self, tokens: int) -> None:
        """`tokens` is the most that the call can use; `leave` gives back what it did not."""
        if not self._waiting and not self._obstacle(tokens):
            self._start(tokens)
            return
        turn = asyncio.get_running_loop().create_future()
        self._waiting.append((turn, tokens))
        try:
            await turn
        except asyncio.CancelledError:
            if not turn.cancelled():
                self.leave(tokens)
            raise

    def leave(self, unused_tokens: int) -> None:
        self.num_open -= 1
        if "tokens" in self._credit:
            self._credit["tokens"] += unused_tokens
        self._admit()

    def note_answer(self) -> None:
        self._num_answered += 1
        self.signs_of_life += 1

    def note_throttling(self) -> None:
        self._num_throttled += 1

    def pause(self, seconds: float) -> None:
        """Start no call for this long, here at once and elsewhere after the next report."""
        self._pause_asked_until = max(self._pause_asked_until, self._clock() + seconds)
        self._paused_until = max(self._paused_until, self._pause_asked_until)
        asyncio.get_running_loop().call_later(seconds + TIMER_SLACK_S, self._admit)

    def close(self) -> None:
        self._is_closed = True

    @property
    def num_waiting(self) -> int:
        return len(self._waiting)

    @property
    def is_limited(self) -> bool:
        """Whether its lease, or the server, holds it back. Otherwise its report can wait."""
        has_complaint = self._num_throttled or self._pause_asked_until
        return bool(self._waiting or self._per_minute or has_complaint or not self._permits)

    def blocked_by(self) -> str | None:
        """What the first waiting call waits for: `pause`, `permits`, `requests` or `tokens`."""
        return (self._obstacle(self._waiting[0][1]) or "permits") if self._waiting else None

    def report(self) -> Report:
        credit_wanted = {unit: self._needed(unit) - held for unit, held in self._credit.items()}
        for unit, amount in credit_wanted.items():
            self._credit[unit] += min(amount, 0)
        report = Report(
            holding=max(self._permits, self.num_open),
            wanted=self.num_open + len(self._waiting),
            credit_wanted=credit_wanted,
            num_answered=self._num_answered,
            num_throttled=self._num_throttled,
            pause_s=max(0.0, self._pause_asked_until - self._clock()),
            num_callers=self._num_callers,
        )
        self._start_interval()
        return report

    def accept(self, lease: Lease) -> None:
        self._permits, self._num_callers = lease.permits, lease.num_callers
        self.signs_of_life += lease.num_answered > self._num_answered_in_job
        self._num_answered_in_job = lease.num_answered
        for unit, amount in lease.credit.items():
            self._credit[unit] += amount
        self._paused_until = max(self._paused_until, self._clock() + lease.pause_s)
        self._admit()

    def _needed(self, unit: str) -> float:
        """Enough for the calls that wait, and for as many again as just went through."""
        costs = [_cost(unit, tokens) for _, tokens in self._waiting]
        credit_s = MAX_CREDIT_S / self._num_callers
        most = sum(costs[:1]) + self._per_minute[unit] / PACED_MINUTE_S * credit_s
        return min(most, sum(costs) + self._spent[unit])

    def _obstacle(self, tokens: int) -> str | None:
        if self._clock() < self._paused_until:
            return "pause"
        if self.num_open >= self._permits:
            return "permits"
        for unit, held in self._credit.items():
            if held < _cost(unit, tokens) - 1e-6:
                return unit
        return "permits" if self._is_closed else None

    def _start(self, tokens: int) -> None:
        self.num_open += 1
        for unit in self._credit:
            self._credit[unit] -= _cost(unit, tokens)
            self._spent[unit] += _cost(unit, tokens)

    def _admit(self) -> None:
        while self._waiting:
            turn, tokens = self._waiting[0]
            if not turn.cancelled():
                if self._obstacle(tokens):
                    return
                self._start(tokens)
                turn.set_result(None)
            self._waiting.popleft()


def _cost(unit: str, tokens: int) -> int:
    return tokens if unit == "tokens" else 1
