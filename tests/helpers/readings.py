"""Readings of a job that nothing holds back, for a test to change."""

from datetime import UTC, datetime, timedelta

from duologue.store.readings import Reading

STARTED = datetime(2026, 1, 1, tzinfo=UTC)


def reading(number=0, **fields):
    usual = {
        "job_started": STARTED,
        "time": STARTED + timedelta(seconds=10 * number),
        "seconds": 10,
        "model": "m",
        "backend": "openai",
        "concurrency": 1000,
        "max_concurrency": 256,
        "max_seats": 4096,
        "calls_per_s": 100,
        "calls_open": 50,
        "calls_waiting": 0,
        "call_latency_s": 1,
    }
    return Reading(**usual | fields)
