"""Counts what one actor sees of one model, for the job's readings."""

from msgspec import Struct

from duologue.core.model import ChatReply, ChatRequest
from duologue.serving.rate_limiter import RateLimiter

# Enough for a percentile, and few enough to send from hundreds of actors.
MAX_LATENCIES = 200

# A request's schema and max_tokens. A verdict takes longer than a turn, even on an idle server.
RequestKind = tuple[str, int]


class ModelLoad(Struct):
    """One actor's counts of its calls to a model, since they were last taken.

    The token counts are `None` until a reply reports them. `open_s` and `waiting_s` are calls
    times seconds, the latter by what `RateLimiter.blocked_by` gave.
    """

    calls: int = 0
    prompt_tokens: int | None = None
    completion_tokens: int | None = None
    cached_tokens: int | None = None
    throttled: int = 0
    faults: int = 0
    latency_s: float = 0.0
    latencies_s: dict[RequestKind, list[float]] = {}
    open_s: float = 0.0
    waiting_s: dict[str, float] = {}

    def add_reply(self, request: ChatRequest, reply: ChatReply, latency_s: float) -> None:
        self.calls += 1
        self.latency_s += latency_s
        alike = self.latencies_s.setdefault((request.schema.name, request.sampling.max_tokens), [])
        if len(alike) < MAX_LATENCIES:
            alike.append(latency_s)
        if reply.prompt_tokens is not None:
            self.prompt_tokens = (self.prompt_tokens or 0) + reply.prompt_tokens
        if reply.completion_tokens is not None:
            self.completion_tokens = (self.completion_tokens or 0) + reply.completion_tokens
        if reply.cached_tokens is not None:
            self.cached_tokens = (self.cached_tokens or 0) + reply.cached_tokens

    def add_waits(self, rate_limiter: RateLimiter, seconds: float) -> None:
        """Takes the rate limiter's present state for that of the last `seconds`."""
        self.open_s += rate_limiter.num_open * seconds
        if cause := rate_limiter.blocked_by():
            self.waiting_s[cause] = (
                self.waiting_s.get(cause, 0.0) + rate_limiter.num_waiting * seconds
            )
