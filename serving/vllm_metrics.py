"""Keeps the statistics that vLLM reports after each step, from which it makes its own metrics."""

from typing import Any

from vllm.v1.metrics.loggers import AggregateStatLoggerBase


class StepTotals(AggregateStatLoggerBase):
    """One of vLLM's stat loggers. It works with Ray's collection of metrics turned off.

    `readings` holds fields of `EngineStats`, counted as vLLM's Prometheus metrics count them.
    """

    def __init__(self) -> None:
        self.readings: dict[str, Any] = {
            "num_running": 0,
            "num_waiting": 0,
            "kv_cache_usage": 0.0,
            "prompt_tokens": 0,
            "generation_tokens": 0,
            "prefix_cache_queries": 0,
            "prefix_cache_hits": 0,
            "num_preemptions": 0,
        }

    def record(self, scheduler_stats: Any, iteration_stats: Any, *_: Any, **__: Any) -> None:
        readings = self.readings
        if scheduler := scheduler_stats:
            readings["num_running"] = scheduler.num_running_reqs
            readings["num_waiting"] = (
                scheduler.num_waiting_reqs + scheduler.num_skipped_waiting_reqs
            )
            readings["kv_cache_usage"] = scheduler.kv_cache_usage
            readings["prefix_cache_queries"] += scheduler.prefix_cache_stats.queries
            readings["prefix_cache_hits"] += scheduler.prefix_cache_stats.hits
        if step := iteration_stats:
            readings["prompt_tokens"] += step.num_prompt_tokens
            readings["generation_tokens"] += step.num_generation_tokens
            readings["num_preemptions"] += step.num_preempted_reqs

    def log_engine_initialized(self) -> None:
        pass
