"""Loads `job: module:Class`, and gives the user's plain units what the engine needs of them."""

import dataclasses
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from functools import cache
from inspect import iscoroutinefunction
from typing import Any, ClassVar, get_args, get_origin

import pyarrow as pa
from msgspec import Struct
from pydantic import BaseModel

from duologue import registry
from duologue.agents.play import Play, models_of
from duologue.agents.policy import Policy
from duologue.config.common import IMPORT_PATH
from duologue.config.schema import config_class
from duologue.core.scope import Scope
from duologue.core.tasks import Task
from duologue.core.units import Outcome, Unit
from duologue.errors import Failure, InputError
from duologue.hashing import derive_seed, digest
from duologue.kinds.base import JobKind
from duologue.kinds.context import Shared, UnitContext
from duologue.kinds.groups import UnitGroup
from duologue.kinds.stored import write_summary
from duologue.live_classes import ByValue
from duologue.logs import log
from duologue.plugin import Plugin, read_plugin, takes_arguments
from duologue.store.reserved import reserved_names
from duologue.store.run import Run
from duologue.validation import Checked

_ARROW_TYPES = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
# A class's own attributes of these names would hide what the engine relies on.
_PUBLIC = {"name", "Settings", "tables", "units", "summary"}


_INSTANCE_MEMBERS = ("config", "settings", "stored", "prompts", "coming", "messages", "warnings")
_LAYOUT_KEYS = ("extends", "grid", "stages", "rounds", "max_failed", "substitutes")
_FOLDERS = ("prompts", "readings", "surrogates")


class Settings(Checked):
    """The pydantic base class of a method's config section, or of a game's task.

    In a method's section, a key `model` at any depth names one of the config's `models`.
    """


class UserUnit(Struct, frozen=True):
    """A user's unit, with the id, seed and models that were worked out from its fields."""

    id: str
    kind: str
    seed: int
    models: tuple[str, ...]
    plugin: Plugin
    unit: ByValue
    shared: Shared

    async def run(self, scope: Scope) -> Outcome:
        context = UnitContext(scope, self.shared, self.plugin, self.models)

        async def run() -> None:
            self.plugin.load()
            await self.unit.get().run(context)

        try:
            await self.plugin.call(run)
        except Failure as failure:
            return context.outcome(failure)
        return context.outcome(None)


class UserKind(JobKind):
    """Comes before the user's class among the bases of the kind that is run."""

    plugin: ClassVar[Plugin]

    def prepare(self) -> None:
        super().prepare()
        config = self.config
        if config.pairings != "self":
            self.warnings.append(f"pairings has no effect: {self.plugin.path} pairs the policies.")
        own = {key: name for key, name in config.model_users() if key.startswith(f"{self.name}.")}
        self._models = tuple(dict.fromkeys(own.values()))
        self._shared = Shared(config.seed, config.env, tuple(self.judges), self.own_schemas)
        method = {
            "settings": self.settings and self.settings.model_dump(mode="json"),
            "models": {key: config.models[name].fingerprint() for key, name in own.items()},
            "source": self.plugin.source,
        }
        players = self.policies.values()
        self.fingerprint = self.describe(players, self.judges, env=config.env, method=method)
        if any(one.uses_embedder for one in players):  # A dry run may miss the branch that steers.
            self.services = frozenset({"embedder", "surrogate"})
        ids = Counter(unit.id for unit in self.tracked_units())
        if not ids or ids.most_common(1)[0][1] > 1:
            problem = "two units with the same fields. Add a field that tells them apart"
            raise InputError(f"job: {self.plugin.path} gives {problem if ids else 'no unit'}.")

    def tracked_units(self) -> Iterator[Unit]:
        try:
            with self.plugin.blamed():
                units = iter(self.units())
            while True:
                with self.plugin.blamed():
                    if (unit := next(units, None)) is None:
                        return
                    tracked = self._tracked(unit)
                yield tracked
        except Failure as failure:
            raise InputError(f"job: {failure.detail}") from None

    def _tracked(self, unit: Any) -> UserUnit:
        """The id comes from the fields. The seed leaves out the policies, so draws are matched."""
        if not (dataclasses.is_dataclass(unit) and iscoroutinefunction(getattr(unit, "run", None))):
            raise self.plugin.failure("must give dataclasses with `async def run(self, context)`.")
        policies: list[Policy] = []

        def key(value: Any, names: bool) -> Any:
            if isinstance(value, Policy):
                policies.extend([value] * names)
                return value.name if names else None
            if isinstance(value, tuple | list):
                return [key(one, names) for one in value]
            if isinstance(value, dict):
                return {name: key(one, names) for name, one in value.items()}
            if isinstance(value, Task):
                return value.id
            return value.model_dump(mode="json") if isinstance(value, BaseModel) else value

        fields = {one.name: getattr(unit, one.name) for one in dataclasses.fields(unit)}
        seed = self.config.seed
        id = digest(self.name, seed, type(unit).__name__, key(fields, True))
        models = models_of(policies) + tuple(
            one.model for one in self._shared.judges[:1] if one.model
        )
        models += tuple(one for one in self._models if one not in models)
        # A module that was loaded from its text is loaded again on the runner.
        module = self.plugin.path.partition(":")[0]
        unit_seed = derive_seed(seed, key(fields, False))
        held = ByValue(unit, module if type(unit).__module__ == module else "")
        return UserUnit(id, self.name, unit_seed, models, self.plugin, held, self._shared)

    def judging_groups(self, num_others: int = 0) -> list[UnitGroup]:
        """A dry run may miss the branch that plays an episode."""
        return [one._replace(may_follow=True) for one in super().judging_groups(num_others)]

    def plan_notes(self) -> list[str]:
        return [
            f"These figures come from dry runs of a few units of {self.plugin.path}. They are no "
            "bounds if its other units are larger, or if its calls depend on the replies."
        ]

    def after_finishing(self) -> None:
        """Stores the summary, so that `status` and the report show it without the user's code."""
        try:
            with self.plugin.blamed():
                if frames := self.summary(Run(self.stored.folder.address)):
                    write_summary(self.stored.folder, frames)
        except Failure as failure:
            log.warning(f"the results are stored, but their summary failed. {failure.detail}")

    def explain_changes(self, changes: list[str]) -> tuple[list[str], str]:
        def in_users_terms(line: str) -> str:
            if line.startswith("method.source:"):
                return f"{self.plugin.path}: its file has been edited"
            return line.removeprefix("method.models.").replace("method.", f"{self.name}.", 1)

        return list(map(in_users_terms, changes)), "Choose another out, or undo the change."


def load_kind(path: str, key: str) -> type[JobKind]:
    if not re.fullmatch(IMPORT_PATH, path):
        raise InputError(f"{key}: Should be an import path such as my_module:MyClass.")
    try:
        return _kind_of(read_plugin(path, {}, key))
    except Failure as failure:
        raise InputError(f"{key}: {failure.detail}") from None


@cache
def _kind_of(plugin: Plugin) -> type[JobKind]:
    own = plugin.load()
    if not (isinstance(own, type) and issubclass(own, JobKind) and own.units is not JobKind.units):
        raise plugin.failure("must extend duologue.JobKind, and have a method `units`.")
    members = {name for name in (*dir(UserKind), *_INSTANCE_MEMBERS) if name[:2] != "__"}
    for taken in sorted(vars(own).keys() & members - _PUBLIC):
        raise plugin.failure(f"defines `{taken}`, which JobKind uses itself. Rename yours.")
    if own.__init__ is not JobKind.__init__:
        raise plugin.failure("defines `__init__`. Read `self.settings` in `units` instead.")
    if not takes_arguments(own.summary, 2):
        raise plugin.failure("must define its summary as `def summary(self, run)`.")
    name = own.name or re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", own.__name__).lower()
    any_kind: Any = registry.kind_named(None, "")
    keys = {*config_class(any_kind).model_fields, *registry.built_in_kinds()}
    if name in (*keys, *_LAYOUT_KEYS, Play.kind) or not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", name):
        raise plugin.failure(f"cannot be called '{name}'. Give the class another `name`.")
    if own.Settings and not (isinstance(own.Settings, type) and issubclass(own.Settings, Settings)):
        raise plugin.failure("must have Settings that extend duologue.Settings.")
    with plugin.blamed():
        schemas = {table: _schema(table, columns, plugin) for table, columns in own.tables.items()}
    attributes = {"name": name, "plugin": plugin, "own_schemas": schemas}
    return type(own.__name__, (UserKind, own), attributes)


def _schema(table: str, columns: Mapping[str, Any], plugin: Plugin) -> pa.Schema:
    if not re.fullmatch(r"[a-z][a-z0-9_]{0,63}", table) or table in {*reserved_names(), *_FOLDERS}:
        raise plugin.failure(f"cannot have a table called '{table}'. Give it another name.")

    def arrow_type(column: str, kind: Any) -> pa.DataType:
        if get_origin(kind) is list:
            return pa.list_(arrow_type(column, *get_args(kind)))
        if column == "unit_id" or kind not in _ARROW_TYPES:
            raise plugin.failure(
                f"cannot have the column {table}.{column}. A column is a str, an int, a float, a "
                "bool or a list of one of these, and unit_id is added for you."
            )
        return _ARROW_TYPES[kind]

    types = {column: arrow_type(column, kind) for column, kind in columns.items()}
    return pa.schema(types | {"unit_id": pa.string()})
