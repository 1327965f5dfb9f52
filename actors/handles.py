"""Handles to actors. With `engine: inline` an actor is a plain object, and Ray is not imported."""

import asyncio
from collections.abc import Callable
from inspect import isawaitable
from typing import Any, NamedTuple


class LocalActor:
    """Calls an object of this process in the way that Ray calls an actor."""

    def __init__(self, instance: object) -> None:
        self._instance = instance

    def __getattr__(self, method: str) -> "_Method":
        return _Method(getattr(self._instance, method))


class _Method(NamedTuple):
    call: Callable[..., Any]

    def options(self, **_: object) -> "_Method":
        return self

    def remote(self, *arguments: object) -> asyncio.Future[Any]:
        result = self.call(*arguments)
        return asyncio.ensure_future(result if isawaitable(result) else asyncio.sleep(0, result))


# A Ray actor goes by its name: Ray cannot restart an actor that was built with a handle.
ActorRef = str | LocalActor


def get_actor(actor: ActorRef) -> Any:
    if isinstance(actor, LocalActor):
        return actor
    import ray

    return ray.get_actor(actor)
