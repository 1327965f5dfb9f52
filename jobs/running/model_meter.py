"""Turns what the actors and the replicas report of one model into that model's readings."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from duologue.config.models import LocalModel, ModelConfig, VllmModel
from duologue.serving.engine_stats import EngineStats
from duologue.serving.load import ModelLoad, RequestKind

# A tenth percentile of fewer calls would mostly show chance.
MIN_LATENCIES = 50
_TOKENS = ("prompt_tokens", "completion_tokens", "cached_tokens")


class ModelMeter:
    """Computes the fields of one model's `Reading`. Each method leaves out what it cannot know."""

    def __init__(self, config: ModelConfig) -> None:
        self._config = config
        self._reported: set[str] = set()
        self._latencies_s: dict[RequestKind, list[float]] = defaultdict(list)
        self._fastest_s: dict[RequestKind, float] = {}
        self._queue_s: float | None = None
        self._replicas: Mapping[str, EngineStats] = {}

    def of_config(self) -> dict[str, Any]:
        config = self._config
        fields: dict[str, Any] = {
            "backend": config.backend,
            "max_concurrency": config.concurrency_limit,
        }
        if isinstance(config, VllmModel):
            capacity = config.max_ongoing_requests * config.max_replicas
            return fields | {"replica_capacity": capacity, "autoscales": bool(config.autoscaling)}
        if isinstance(config, LocalModel):
            return fields | {"replica_capacity": config.max_batch_size * config.replicas}
        return fields

    def of_callers(self, loads: Sequence[tuple[ModelLoad, float]]) -> dict[str, Any]:
        """From every actor that calls the model, with the seconds that its report covers."""

        def rate(field: str) -> float:
            return sum((getattr(load, field) or 0) / seconds for load, seconds in loads)

        def waiting(cause: str) -> float:
            return sum(load.waiting_s.get(cause, 0) / seconds for load, seconds in loads)

        # A server that has reported a count before did no such work, if it reports none now.
        self._reported |= {f for f in _TOKENS for one, _ in loads if getattr(one, f) is not None}
        prompt, completion, cached = (rate(f) if f in self._reported else None for f in _TOKENS)
        self._add_latencies(load for load, _ in loads)
        return {
            "calls_per_s": rate("calls"),
            "prompt_tokens_per_s": prompt,
            "completion_tokens_per_s": completion,
            "cached_share": _ratio(cached, prompt),
            "calls_open": rate("open_s"),
            "calls_waiting": sum(sum(one.waiting_s.values()) / seconds for one, seconds in loads),
            "waiting_for_requests_per_minute": waiting("requests"),
            "waiting_for_tokens_per_minute": waiting("tokens"),
            "waiting_for_retry_after": waiting("pause"),
            "throttled_per_s": rate("throttled"),
            "faults_per_s": rate("faults"),
            "call_latency_s": _ratio(rate("latency_s"), rate("calls")),
            "server_queue_s": self._queue_s,
        }

    def _add_latencies(self, loads: Iterable[ModelLoad]) -> None:
        """A queue in a server delays even the quickest calls, and it is empty when a job begins."""
        for load in loads:
            for kind, latencies_s in load.latencies_s.items():
                self._latencies_s[kind] += latencies_s
        # The commonest kind comes last, and so decides.
        for kind, latencies_s in sorted(self._latencies_s.items(), key=lambda one: len(one[1])):
            if len(latencies_s) >= MIN_LATENCIES:
                fast_s = sorted(latencies_s)[len(latencies_s) // 10]
                self._fastest_s[kind] = min(self._fastest_s.get(kind, fast_s), fast_s)
                self._queue_s = fast_s - self._fastest_s[kind]
                latencies_s.clear()

    def of_replicas(self, replicas: Mapping[str, EngineStats], seconds: float) -> dict[str, Any]:
        """From the replicas that answered, `seconds` after the last call of this."""
        config, before, self._replicas = self._config, self._replicas, replicas
        if not isinstance(config, VllmModel | LocalModel):
            return {}

        def values(field: str) -> list[float]:
            return _known(getattr(one, field) for one in replicas.values())

        def total(field: str) -> float | None:
            return sum(values(field)) if values(field) else None

        def mean(field: str) -> float | None:
            return fmean(values(field)) if values(field) else None

        def rate(field: str) -> float | None:
            pairs = [
                _known([getattr(before[id], field), getattr(one, field)])
                for id, one in replicas.items()
                if id in before
            ]
            gains = [pair[1] - pair[0] for pair in pairs if len(pair) == 2]
            return sum(gains) / seconds if gains else None

        fields = {
            "replicas": len(replicas),
            "requests_running": total("num_running"),
            "requests_waiting": total("num_waiting"),
            "kv_cache_usage": mean("kv_cache_usage"),
            "prefix_hit_rate": _ratio(rate("prefix_cache_hits"), rate("prefix_cache_queries")),
            "preemptions_per_s": rate("num_preemptions"),
            "gpu_utilization": mean("gpu_utilization"),
            "gpu_memory_usage": _ratio(
                total("gpu_memory_used_bytes"), total("gpu_memory_total_bytes")
            ),
        }
        # If a replica is missing from either reading, the replies' own counts are the whole ones.
        expected = config.min_replicas if isinstance(config, VllmModel) else config.replicas
        if replicas.keys() == before.keys() and len(replicas) >= expected:
            fields["prompt_tokens_per_s"] = rate("prompt_tokens")
            fields["completion_tokens_per_s"] = rate("generation_tokens")
        return {name: value for name, value in fields.items() if value is not None}


def _known(values: Iterable[float | None]) -> list[float]:
    return [value for value in values if value is not None]


def _ratio(part: float | None, whole: float | None) -> float | None:
    return part / whole if part is not None and whole else None
