"""Uploads adapters from the driver to replicas on any node, through Ray's object store."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple
from uuid import uuid4

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from duologue.store.adapter import Adapter


class UploadedAdapters(NamedTuple):
    """A handle to a model's adapters. It is small, since Serve checkpoints replicas' arguments."""

    ids: tuple[str, ...] = ()
    max_rank: int = 0
    actor_name: str = ""
    namespace: str = ""

    def fetch(self) -> Iterator[Adapter]:
        """One at a time, as each may be large."""
        if self.ids:
            store = ray.get_actor(self.actor_name, self.namespace)
            yield from map(ray.get, ray.get(store.references.remote()))


NO_ADAPTERS = UploadedAdapters()


@contextmanager
def uploaded_adapters(adapters: Sequence[Adapter]) -> Iterator[UploadedAdapters]:
    """Uploads the adapters, so that any replica that starts before the exit can fetch them."""
    distinct = {adapter.id: adapter for adapter in adapters}
    if not distinct:
        yield NO_ADAPTERS
        return

    # Defined here so that it is sent by value, and its process imports nothing of ours.
    class AdapterStore:
        """A reference in Serve's own arguments would stay pinned as long as the driver lives."""

        def __init__(self, references: list[Any]) -> None:
            self._references = references

        def references(self) -> list[Any]:
            return self._references

    context, name = ray.get_runtime_context(), f"duologue-adapters-{uuid4().hex}"
    references = [ray.put(adapter) for adapter in distinct.values()]
    options = {
        "name": name,
        "num_cpus": 0,
        # The one node that the job cannot outlive.
        "scheduling_strategy": NodeAffinitySchedulingStrategy(context.get_node_id(), soft=False),
    }
    store: Any = ray.remote(AdapterStore).options(**options).remote(references)
    try:
        max_rank = max(adapter.rank for adapter in adapters)
        yield UploadedAdapters(tuple(distinct), max_rank, name, context.namespace)
    finally:
        ray.kill(store)
