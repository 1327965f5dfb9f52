"""A user's own class, named by import path: an agent, a controller, a judge or a kind of job."""

import asyncio
import inspect
import json
import pkgutil
import sys
import traceback
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from importlib.machinery import PathFinder
from pathlib import Path
from threading import current_thread, main_thread
from types import FrameType, ModuleType
from typing import Any, TypeVar

from msgspec import Struct

from duologue.core.places import Places
from duologue.errors import Failure, InputError
from duologue.files import read_text
from duologue.hashing import digest
from duologue.keys import masked_log
from duologue.live_classes import ByValue, class_named, source_of

T = TypeVar("T")

# The classes that a config may name by a word. A change to how one plays needs a new word.
BUILT_IN = {
    "casino": "duologue.envs.casino.game:Casino",
    "conceder": "duologue.envs.casino.opponents:Conceder",
    "threshold": "duologue.envs.casino.opponents:Threshold",
}
DEFAULT_TIMEOUT_S = 120.0
TICK_S = 0.25
MAX_ERROR_CHARS = 2000
# The limit on one call of a class's method. A runner sets it from the job's config.
TIMEOUT_S = ContextVar("plugin_timeout_s", default=DEFAULT_TIMEOUT_S)
_WAITS: "ContextVar[_Waits]" = ContextVar("plugin_waits")
_REFUSAL: ContextVar[Failure | None] = ContextVar("plugin_refusal", default=None)


class _Waits(Struct):
    """The model calls that the current method is waiting for, and whether it has returned."""

    count: int = 0
    is_closed: bool = False


class Plugin(Struct, frozen=True):
    """A class as a run folder knows it. `source` is a hash: nothing that is read there can run."""

    path: str
    source: str
    options: str

    @property
    def can_run(self) -> bool:
        return False

    @property
    def code(self) -> str:
        """The text that `source` is the hash of, where it is known."""
        return ""

    @property
    def was_edited(self) -> bool:
        """Whether what would run now is no longer what `source` is the hash of."""
        return False

    def is_own_frame(self, frame: FrameType) -> bool:
        return False

    def for_record(self) -> "Plugin":
        return Plugin(self.path, self.source, self.options)

    def load(self) -> Any:
        """The class itself."""
        raise Failure("not_recorded", f"a run folder holds only the hash of {self.path}")

    def create(self) -> Any:
        with self.blamed():
            return self.load()(**json.loads(self.options))

    async def call(self, method: Callable[[], Awaitable[T]]) -> T:
        """Runs the class's own code, for at most `TIMEOUT_S` apart from its waits for a model.

        It runs as a task of its own, so that it cannot cancel its unit or ignore the limit.
        """
        waits = _Waits()

        async def run() -> T | Failure:
            _WAITS.set(waits)
            Places.restart()
            try:
                with self.blamed():
                    return await method()
            except Failure as failure:
                return failure

        task, left_s = asyncio.create_task(run()), TIMEOUT_S.get()
        try:
            # Counted in ticks, so that a call is not charged for another's blocking the process.
            while not (await asyncio.wait([task], timeout=TICK_S))[0]:
                if (left_s := left_s - TICK_S * (not waits.count)) <= 0:
                    limit = f"plugin_timeout_s ({TIMEOUT_S.get():g} s)"
                    raise Failure("plugin_timeout", f"{self.path} did not return within {limit}.")
            # Branches that it left behind make no new call, but their replies are paid for.
            waits.is_closed = True
            while waits.count:
                await asyncio.sleep(TICK_S / 10)
        finally:
            waits.is_closed = True
            task.cancel()
        if task.cancelled():
            raise self.failure("cancelled its own task.")
        if isinstance(result := task.result(), Failure):
            raise result
        return result

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Around the class's own code. The failure of a model that it asked keeps its reason."""
        try:
            yield
        except Failure:
            raise
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and current_thread() is main_thread():
                raise
            frames = traceback.walk_tb(error.__traceback__)
            lines = [f", line {line}" for frame, line in frames if self.is_own_frame(frame)]
            kind = "" if isinstance(error, InputError) else f"{type(error).__name__}: "
            message = f"{self.path}{''.join(lines[-1:])}: {kind}{error}"
            detail = masked_log(message, ())[:MAX_ERROR_CHARS].encode(errors="replace").decode()
            raise Failure("plugin_error", detail) from None

    def failure(self, mistake: str) -> Failure:
        return Failure("plugin_error", f"{self.path} {mistake}")


class _WithCode(Plugin, frozen=True):
    """Carries its module's text, so that every node runs the very text that was hashed."""

    text: str
    # Where the text came from, for debuggers.
    file: str

    @property
    def can_run(self) -> bool:
        return True

    @property
    def code(self) -> str:
        return self.text

    def is_own_frame(self, frame: FrameType) -> bool:
        return frame.f_code.co_filename == self.file

    def load(self) -> Any:
        if refusal := _REFUSAL.get():
            raise refusal
        with self.blamed():
            return self._class()

    def _class(self) -> Any:
        return getattr(_load(self.file, self.text), self.path.partition(":")[2])


class _Live(_WithCode, frozen=True):
    """A class that the config held as an object. In this process, that very class is run."""

    cls: ByValue

    @property
    def was_edited(self) -> bool:
        return source_of(self.cls.get()) != self.text

    def is_own_frame(self, frame: FrameType) -> bool:
        return frame.f_globals.get("__name__") == self.path.partition(":")[0]

    def _class(self) -> Any:
        return self.cls.get()


class _BuiltIn(Plugin, frozen=True):
    """One of `BUILT_IN`. It has no hash, so an upgrade of Duologue does not count as an edit."""

    @property
    def can_run(self) -> bool:
        return True

    def load(self) -> Any:
        return pkgutil.resolve_name(BUILT_IN[self.path])


@contextmanager
def waiting_for_model() -> Iterator[None]:
    """Stops the clock of the method that asked, since a model has its own time limits."""
    if (waits := _WAITS.get(_Waits())).is_closed:
        raise asyncio.CancelledError
    waits.count += 1
    try:
        yield
    finally:
        waits.count -= 1


@contextmanager
def refusing_plugins(failure: Failure) -> Iterator[None]:
    """Within it, no class is loaded or run, and a unit that needs one ends with `failure`."""
    token = _REFUSAL.set(failure)
    try:
        yield
    finally:
        _REFUSAL.reset(token)


def _module_file(path: str, key: str) -> Path:
    """The file of `module:Class`, in the working directory or else on Python's path."""
    module, _, _ = path.partition(":")
    places: list[str] = [str(Path.cwd()), *sys.path]
    for name in module.split("."):
        spec = PathFinder.find_spec(name, places)
        if spec is None:
            break
        # A namespace package's own list cannot be read until its parent is imported.
        places = [str(Path(place, name)) for place in places]
    if spec is None or not (spec.origin or "").endswith(".py"):
        fix = " Leave out the .py." if module.endswith(".py") else ""
        raise InputError(f"{key}: no module '{module}' here or on Python's path.{fix}")
    return Path(str(spec.origin))


def read_plugin(path: str, options: dict[str, Any], key: str) -> Plugin:
    given = json.dumps(options, sort_keys=True)
    if path in BUILT_IN:
        return _BuiltIn(path, "built-in", given)
    if cls := class_named(path):
        text, held = source_of(cls), ByValue(cls, cls.__module__, path)
        return _Live(path.partition("@")[0], digest(text), given, text, "", held)
    if "@" in path:
        raise InputError(f"{key}: {path} was a class of another process. Give the class again.")
    text = read_text(file := _module_file(path, key))
    return _WithCode(path, digest(text), given, text, str(file))


def find_plugin(path: str, options: dict[str, Any], key: str, method: str, given: str) -> Plugin:
    """The class, if it takes its options and has `async def method(self, given)`."""
    plugin = read_plugin(path, options, key)
    try:
        found = getattr(plugin.create(), method, None)
    except Failure as failure:
        raise InputError(f"{key}: {failure.detail}") from None
    if not (inspect.iscoroutinefunction(found) and takes_arguments(found, 1)):
        raise InputError(
            f"{key}: {plugin.path} needs a method `async def {method}(self, {given})`."
        )
    return plugin


def plain(value: Any) -> Any:
    """A NumPy or torch value as Python's own."""
    return value.tolist() if hasattr(value, "tolist") else value


def takes_arguments(method: Callable[..., Any], count: int) -> bool:
    try:
        inspect.signature(method).bind(*range(count))
    except TypeError:
        return False
    return True


@lru_cache
def _load(file: str, source: str) -> ModuleType:
    module = ModuleType(f"duologue_plugin_{digest(source)}")
    sys.modules[module.__name__] = module  # Dataclasses look their module up there.
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.append(here)  # For what it imports. Last, so that it hides nothing.
    exec(compile(source, file, "exec"), module.__dict__)
    return module
