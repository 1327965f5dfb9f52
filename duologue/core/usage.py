"""Calls and tokens, added up for each model."""

from collections.abc import Iterable

from msgspec import Struct

from duologue.core.questions import Call

CHARS_PER_TOKEN = 4
# Lower than English needs, so that a reservation or a bound is seldom too small.
FEWEST_CHARS_PER_TOKEN = 3


class Usage(Struct):
    """`cached_tokens` are among the `prompt_tokens`. What was not reported adds nothing."""

    calls: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    completion_tokens: int = 0

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.completion_tokens


def add_call(usage: dict[str, Usage], call: Call) -> None:
    total = usage.get(call.model) or usage.setdefault(call.model, Usage())
    total.calls += 1
    total.prompt_tokens += call.prompt_tokens or 0
    total.cached_tokens += call.cached_tokens or 0
    total.completion_tokens += call.completion_tokens or 0


def usage_of(calls: Iterable[Call]) -> dict[str, Usage]:
    usage: dict[str, Usage] = {}
    for call in calls:
        add_call(usage, call)
    return usage
