"""Exports a job's counters through Ray's metrics, for a cluster's Prometheus to collect.

The names and tags are public, and docs/how-to/monitoring.md lists them.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from duologue.actors.tally import Tally
from duologue.core.units import Totals
from duologue.hashing import digest

MAX_TAG_CHARS = 100
HASH_CHARS = 8

_UNITS = {
    "planned": "Units that this job has to run.",
    "ok": "Units that this job has finished.",
    "failed": "Units that have failed in this job.",
    "in_flight": "Units that are running, or wait for their commit.",
}
# By the field of a tally that each adds up.
_COUNTERS = {
    "calls": ("calls", "Model calls, answered or not."),
    "rejected": ("rejected_replies", "Replies that could not be used."),
    "prompt_tokens": ("prompt_tokens", "Prompt tokens, as the models report them."),
    "cached_tokens": ("cached_tokens", "Prompt tokens that came from a cache."),
    "completion_tokens": ("completion_tokens", "Completion tokens, as the models report them."),
}


class Metrics:
    """A job's gauges and counters, by run folder. Tags come from the config, so series are few."""

    def __init__(self, *, is_exported: bool = True) -> None:
        self._units: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self._gauges: dict[str, Any] = {}
        self._counters: dict[str, Any] = {}
        if not is_exported:
            return
        from ray.util import metrics

        self._gauges = {
            state: metrics.Gauge(f"duologue_units_{state}", text, ("run", "kind"))
            for state, text in _UNITS.items()
        }
        self._counters = {
            field: metrics.Counter(f"duologue_{name}", text, ("run", "model"))
            for field, (name, text) in _COUNTERS.items()
        }

    def plan(self, run: str, todo: Mapping[str, int]) -> None:
        """A job that is planned again keeps what it has done."""
        for kind, count in todo.items():
            units = self._units[run, kind]
            units["planned"] = units["ok"] + units["failed"] + count

    def skip(self, run: str, kinds: Iterable[str], count: int) -> None:
        for kind in kinds:
            self._units[run, kind]["planned"] -= count

    def start(self, run: str, kinds: Iterable[str]) -> None:
        for kind, count in Counter(kinds).items():
            self._units[run, kind]["in_flight"] += count

    def finish(self, run: str, totals: Totals) -> None:
        self._units[run, totals.kind].update(
            in_flight=-totals.num_units, ok=totals.num_ok, failed=totals.num_failed
        )

    def halt(self) -> None:
        for units in self._units.values():
            units["in_flight"] = 0

    def add_calls(self, run: str, tallies: Mapping[str, Tally]) -> None:
        for model, tally in tallies.items():
            tags = {"run": tag(run), "model": tag(model)}
            for field, counter in self._counters.items():
                if amount := getattr(tally, field):
                    counter.inc(amount, tags)

    def publish(self) -> None:
        """Call often: a node drops a gauge that it has not been told of lately."""
        for (run, kind), units in self._units.items():
            tags = {"run": tag(run), "kind": tag(kind)}
            for state, gauge in self._gauges.items():
                gauge.set(units[state], tags)


@cache
def tag(text: str) -> str:
    """Short, printable ASCII. A text that had to change ends in its hash, and so stays distinct."""
    # An object store's options are no part of its name.
    printable = re.sub(r"[^ -~]", "_", text.partition("?")[0])
    if printable == text and len(text) <= MAX_TAG_CHARS:
        return text
    return f"{printable[HASH_CHARS + 1 - MAX_TAG_CHARS :]}~{digest(ascii(text))[:HASH_CHARS]}"
