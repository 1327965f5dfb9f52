"""One run folder's share of a job. A grid has several, which are worked on together."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import NamedTuple

from duologue.config.schema import Config
from duologue.engine.scope import History
from duologue.engine.units import Unit
from duologue.errors import RunError
from duologue.jobs.running import bookkeeping
from duologue.jobs.running.checks import Say, check_templates
from duologue.jobs.running.plan import Planner
from duologue.prompts import Prompts
from duologue.store.folder import Folder
from duologue.store.snapshot import Snapshot


class Placed(NamedTuple):
    """A unit, and the number of its cell. Two cells may hold units of one id."""

    cell: int
    unit: Unit

    @property
    def models(self) -> tuple[str, ...]:
        return self.unit.models


class Cell:
    """Planned and checked when it is made, and written to only from `begin` on.

    What a later stage has begun with (`is_in_use`) must not change.
    """

    def __init__(
        self,
        config: Config,
        planner: Planner,
        check_lock: Callable[[], None],
        say: Say,
        *,
        is_in_use: bool = False,
    ) -> None:
        self.config, self.check_lock = config, check_lock
        self.folder, self.prompts = Folder(config.out), Prompts.load(config.prompts)
        self._planner, self._say, self._is_in_use = planner, say, is_in_use
        self._is_begun = False
        self._make_plan()
        for note in filter(None, [self.plan.credit, *self.plan.notes]):
            say(note)
        for warning in self.plan.warnings:
            say(f"Warning: {warning}")

    def _make_plan(self) -> None:
        stored = open_snapshot(self.folder, is_in_use=self._is_in_use)
        plan = self.plan = self._planner(self.config, self.prompts, stored)
        check_templates(plan, self.prompts, self._say)
        self._manifest = bookkeeping.open_books(
            self.config, plan.meaning, plan.planned, stored, plan.tasks, plan.credit, plan.warnings
        )
        self.has_work = bool(any(plan.todo.values()) or plan.wrap_up or plan.then)
        if self.has_work and self._is_in_use:
            raise bookkeeping.refuse_more_work(self.folder)
        self.histories: dict[str, History] = (
            bookkeeping.read_histories(stored) if self.has_work else {}
        )
        has_budget = self.config.budget.tokens or self.config.budget.money
        self.spent = bookkeeping.spent_before(stored, plan, self.histories) if has_budget else {}

    def begin(self, served: Mapping[str, str]) -> None:
        """`served` names each model as its server does."""
        bookkeeping.begin(self.folder, self._manifest, self.plan, dict(served), self._say)
        self._is_begun = True
        todo = ", ".join(f"{kind} {count:,}" for kind, count in self.plan.todo.items() if count)
        if todo:
            verb = "Resuming" if len(self._manifest.jobs) > 1 else "Writing to"
            self._say(f"{verb} {self.folder.label}. To do: {todo}.")

    def plan_more(self) -> bool:
        """Whether work follows from what has just been done. If so, it is now the plan."""
        if not (self.plan.then and self.plan.then()):
            return False
        self.finish()
        self._make_plan()
        return self.has_work

    def finish(self, *, quietly: bool = False) -> bool:
        """Gives whether it had begun."""
        was_begun, self._is_begun = self._is_begun, False
        if was_begun:
            with suppress(*([RunError, OSError] if quietly else [])):
                self.check_lock()
                bookkeeping.finish(self.folder, self._manifest)
        return was_begun


def open_snapshot(folder: Folder, *, is_in_use: bool) -> Snapshot:
    stored = Snapshot(folder)
    if is_in_use:
        stored.done |= set(stored.ids("failed"))
    return stored
