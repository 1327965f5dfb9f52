"""ALSO on both seats of 70 tasks, on Ray against the mock, with the real embedder and surrogate."""

import os
import tempfile
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest.mock import patch

import duologue
from benchmarks.endpoint_jobs import distinct_tasks
from benchmarks.harness import mock_endpoint, mock_stats
from duologue.cluster.connection import Cluster

NUM_TASKS = 70


class Steered(NamedTuple):
    cached_share: float
    # How many batches there were of each size, by service.
    batch_sizes: dict[str, Counter[int]]


def measure_steered(placements: tuple[str, ...] = ("persona", "end")) -> dict[str, Steered]:
    cluster = Cluster("local")
    with cluster.settings(), cluster.connected():
        return {placement: _run(placement) for placement in placements}


def _run(placement: str) -> Steered:
    from ray import serve

    from duologue.serving.hosting import hosted

    sizes: dict[str, Counter[int]] = {}

    @contextmanager
    def asking_at_the_end(*arguments: Any) -> Iterator[Any]:
        with hosted(*arguments) as backends:
            yield backends
            for section, backend in backends.items():
                handle: Any = serve.get_app_handle(backend.application)
                sizes[section.removeprefix("cluster.")] = handle.batch_sizes.remote().result()

    split = {"split": "hard"} if os.environ.get("DUOLOGUE_SOTOPIA_DATA") else {}
    controller = {
        "kind": "also",
        "evaluator": "judge",
        "surrogate": "compact",
        "placement": placement,
    }
    with (
        mock_endpoint("--prefix-cache") as url,
        tempfile.TemporaryDirectory() as out,
        patch("duologue.serving.hosting.hosted", asking_at_the_end),
    ):
        config = {
            "out": out,
            "tasks": distinct_tasks(NUM_TASKS) | split,
            "models": {
                name: {"backend": "openai", "model": name, "base_url": url}
                for name in ("agent", "judge")
            },
            "policies": {"also": {"model": "agent", "controller": controller}},
        }
        if duologue.run(config).steps.height != NUM_TASKS * 20:
            raise SystemExit("The job did not store every step.")
        stats = mock_stats(url)
    return Steered(stats["cached_chars:agent"] / stats["prompt_chars:agent"], sizes)
