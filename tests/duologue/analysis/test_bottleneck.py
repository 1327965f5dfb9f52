from datetime import UTC, datetime, timedelta

import pytest

from duologue.analysis.bottleneck import bottleneck_shares, find_bottleneck, run_bottleneck
from duologue.store.folder import Folder
from duologue.store.readings import to_frame, write_readings
from tests.helpers.readings import reading

# Every limit before the true bottleneck is full too, as it is in a real job.
QUEUED = {"calls_open": 250, "calls_waiting": 700, "held_by_concurrency": 1}
VLLM = {"backend": "vllm", "replica_capacity": 256, "requests_running": 250, "requests_waiting": 0}
ENGINE_QUEUE = QUEUED | VLLM | {"requests_running": 100, "requests_waiting": 150}
LOCAL = {"backend": "local", "max_concurrency": 16, "replica_capacity": 8, "calls_waiting": 20}


@pytest.mark.parametrize(
    ("fields", "cause", "key"),
    [
        ({"held_by_concurrency": 0.9, "nothing_to_start": 0.1}, "concurrency", "concurrency"),
        ({"held_by_seats": 1}, "max_seats", "models.m.max_seats"),
        (VLLM | {"held_by_seats": 1}, "max_seats", "models.m.replicas"),
        ({"held_by_budget": 1}, "budget", "budget.money"),
        (QUEUED, "max_concurrency", "models.m.max_concurrency"),
        (QUEUED | {"server_queue_s": 0.1}, "max_concurrency", "models.m.max_concurrency"),
        (QUEUED | {"throttled_per_s": 1}, "max_concurrency", "models.m.max_concurrency"),
        (QUEUED | {"server_queue_s": 0.6}, "server", "models.m.base_url"),
        ({"server_queue_s": 0.6, "held_by_concurrency": 1}, "server", "models.m.base_url"),
        (
            QUEUED | {"calls_open": 5, "waiting_for_requests_per_minute": 690},
            "requests_per_minute",
            "models.m.requests_per_minute",
        ),
        (
            QUEUED | {"calls_open": 5, "waiting_for_tokens_per_minute": 690, "throttled_per_s": 1},
            "tokens_per_minute",
            "models.m.tokens_per_minute",
        ),
        (QUEUED | {"throttled_per_s": 20}, "throttling", "models.m.requests_per_minute"),
        (QUEUED | {"throttled_per_s": 1, "calls_open": 30}, "throttling", None),
        (QUEUED | {"waiting_for_retry_after": 600, "calls_open": 0}, "throttling", None),
        (QUEUED | {"faults_per_s": 50}, "faults", "models.m.max_concurrency"),
        (QUEUED | VLLM, "max_ongoing_requests", "models.m.max_ongoing_requests"),
        (QUEUED | VLLM | {"replica_capacity": 512}, "max_concurrency", "models.m.max_concurrency"),
        (ENGINE_QUEUE | {"kv_cache_usage": 0.5}, "replicas", "models.m.replicas"),
        (ENGINE_QUEUE | {"autoscales": True}, "replicas", "models.m.autoscaling.max_replicas"),
        (ENGINE_QUEUE | {"kv_cache_usage": 0.98}, "KV cache", "models.m.tensor_parallel_size"),
        (QUEUED | VLLM | {"kv_cache_usage": 0.98, "preemptions_per_s": 2}, "KV cache", None),
        (LOCAL | {"calls_open": 16}, "replicas", "models.m.max_batch_size"),
        (LOCAL | {"calls_open": 4, "max_concurrency": 4}, "max_concurrency", None),
        (QUEUED | {"runner_cpu": 0.95}, "runner CPU", "cluster.runners"),
        (QUEUED | {"runner_cpu": 0.95, "agent_cpu": 0.4}, "runner CPU", "cluster.runners"),
        (QUEUED | {"runner_cpu": 0.85, "agent_cpu": 0.99}, "agent CPU", "cluster.agents"),
        (QUEUED | {"judge_cpu": 0.9, "server_queue_s": 0.6}, "judge CPU", "cluster.judges"),
        (QUEUED | {"driver_cpu": 0.9}, "driver CPU", "tasks"),
        (QUEUED | {"held_by_writer": 0.8}, "writer", "out"),
        ({"units_running": 900, "units_in_controllers": 800}, "controllers", "embedder.replicas"),
        ({"nothing_to_start": 1}, "tail", None),
    ],
)
def test_each_cause_is_found_and_names_its_key(fields, cause, key):
    found = find_bottleneck([reading(**fields)])
    assert found.cause == cause
    assert key is None or f"`{key}`" in found.sentence


def test_the_model_that_holds_the_calls_is_blamed():
    limited = {"calls_open": 1, "calls_waiting": 30, "waiting_for_requests_per_minute": 30}
    judge = reading(model="judge", **limited)
    assert find_bottleneck([judge, reading(model="agent", **QUEUED)]).model == "agent"
    assert find_bottleneck([reading(model="agent", calls_open=40), judge]).model == "judge"


def test_no_cause_is_named_without_evidence():
    assert find_bottleneck([]) is None
    assert find_bottleneck([reading(calls_open=None, held_by_concurrency=1)]) is None
    # The first second, in which the limiter has yet to hand out its permits.
    assert find_bottleneck([reading(calls_open=60, calls_waiting=119, nothing_to_start=1)]) is None


def test_a_folders_bottleneck_is_the_longest_of_its_latest_job(tmp_path):
    assert run_bottleneck(tmp_path) is None
    earlier = datetime(2020, 1, 1, tzinfo=UTC)
    rows = [
        reading(0, job_started=earlier - timedelta(days=1), seconds=60, held_by_seats=1),
        reading(1, seconds=5, **QUEUED),
        reading(2, seconds=5, **QUEUED | {"calls_waiting": 300}),
        reading(3, seconds=30, nothing_to_start=1),
    ]
    write_readings(Folder(tmp_path), to_frame(rows))
    assert run_bottleneck(tmp_path).startswith("Every unit that can run has started")
    assert run_bottleneck(tmp_path, with_tail=False).startswith("500 calls are waiting")
    shares = [(found.cause, share) for found, share in bottleneck_shares(to_frame(rows))]
    assert shares == [("max_seats", 0.6), ("tail", 0.3), ("max_concurrency", 0.1)]
