"""Handles to actors. With `engine: inline` an actor is a plain object, and Ray is not imported."""

import asyncio
import sys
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


def own_actor_id() -> str | None:
    """Of the Ray actor that this code runs in, if it runs in one."""
    ray = sys.modules.get("ray")
    if ray and ray._private.worker.global_worker.mode == ray.WORKER_MODE:
        return ray.get_runtime_context().get_actor_id()
    return None


def ray_errors(*names: str) -> tuple[Any, ...]:
    """These classes of `ray.exceptions`, to catch. None can be raised unless Ray is imported."""
    module = sys.modules.get("ray.exceptions")
    return tuple(getattr(module, name) for name in names) if module else ()
