"""One run folder's share of a job. A grid has several, which are worked on together."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from duologue.config.schema import Config
from duologue.core.units import Result, Unit
from duologue.core.usage import Usage
from duologue.errors import InputError, RunError
from duologue.jobs.running import run_folder
from duologue.jobs.running.histories import Histories
from duologue.jobs.running.preflight import check_templates
from duologue.kinds.base import JobKind
from duologue.kinds.groups import Survey
from duologue.logs import log
from duologue.store.folder import Folder
from duologue.store.id_set import IdSet
from duologue.store.live_compaction import CommitLog
from duologue.store.manifest import Manifest, update_manifest
from duologue.store.parts import PartWriter, tables_of
from duologue.store.snapshot import Snapshot
from duologue.store.tables import unit_tables


class Placed(NamedTuple):
    """A unit, and the number of its cell. Two cells may hold units of one id."""

    cell: int
    unit: Unit

    @property
    def models(self) -> tuple[str, ...]:
        """The unit holds one sequence on each."""
        return self.unit.models


class Cell:
    """One job and its run folder. It is planned when it is made, and written to from `begin` on.

    `coming` and `is_in_use` are as for `JobKind`. `make` replaces the config's own kind.
    """

    def __init__(
        self,
        config: Config,
        check_lock: Callable[[], None] = lambda: None,
        *,
        make: Callable[..., JobKind] | None = None,
        coming: Mapping[str, JobKind] | None = None,
        is_in_use: bool = False,
    ) -> None:
        self.config, self.check_lock, self.folder = config, check_lock, Folder(config.out)
        self._make = partial(make or config.KIND, config, coming=coming, is_in_use=is_in_use)
        self._is_in_use, self._is_begun = is_in_use, False
        self._plan()
        # What a job says of the stand-ins for its inputs would mislead.
        if not self.job.awaits:
            for message in filter(None, [self.job.credit, *self.job.messages]):
                log.info(message)
            for warning in self._warnings:
                log.warning(warning)

    def _plan(self) -> None:
        stored = Snapshot(self.folder)
        if self._is_in_use:
            stored.done = IdSet(stored.ids())
        job = self.job = self._make(stored=stored)
        self._warnings = [*job.warnings, *job.adapters.warnings]
        self.survey = Survey(job.groups, job.tasks, job.prompts)
        left = self.survey.left
        # The units that this job has yet to run, by kind, and the most calls that one makes.
        self.todo = {kind: n - job.waiting.get(kind, 0) for kind, n in left.num_units.items()}
        self.max_calls = {kind: left.max_calls[kind] for kind in self.todo}
        check_templates(job, self.survey.whole.samples)
        follow_ups = {kind: len(stored.ids("ok", kind)) + n for kind, n in self.todo.items()}
        self._manifest = run_folder.prepare_manifest(job, follow_ups | dict(job.planned))
        self._manifest.warnings = list(dict.fromkeys([*self._manifest.warnings, *self._warnings]))
        self.has_work = any(self.todo.values()) or job.needs_wrap_up
        if self.has_work and self._is_in_use:
            raise InputError(
                f"a later stage has begun with what {self.folder.label} holds, and this config "
                "would change that. Undo the change, or delete the later stages' folders."
            )
        self.histories = Histories(stored)

    def spent(self) -> dict[str, Usage]:
        """What earlier jobs spent on this job's kinds of unit, so a resume resets no budget."""
        return self.histories.spent(list(self.todo))

    @property
    def schemas(self) -> Mapping[str, pa.Schema]:
        return {**self.job.own_schemas, **unit_tables(self._manifest.has_fractions)}

    def streams(self) -> Sequence[Iterator[Unit]]:
        return self.job.streams(Snapshot(self.folder))

    def begin(self, served: Mapping[str, str]) -> None:
        """`served` names each model as its server does."""
        self._manifest = run_folder.begin(self.job, self._manifest, dict(served))
        self._is_begun = True
        self.histories.take_over_journal()
        self.commit_log = CommitLog(PartWriter(self.folder).next_number)
        todo = ", ".join(f"{kind} {count:,}" for kind, count in self.todo.items() if count)
        if todo:
            verb = "Resuming" if len(self._manifest.jobs) > 1 else "Writing to"
            log.info(f"{verb} {self.folder.label}. To do: {todo}.")

    def commit(self, results: Iterable[Result]) -> None:
        """For results that no runner holds."""
        schemas = self.schemas
        PartWriter(self.folder).commit(tables_of(results, schemas), schemas.__getitem__)

    def replanned(self) -> Manifest:
        return self.job.replanned_manifest(self._manifest)

    def record(self, replanned: Manifest) -> None:
        """Call it only once the results that changed the plan are stored."""
        update_manifest(self.folder, replanned)
        self._manifest = replanned

    def plan_more(self) -> bool:
        """Whether work follows from what has just been done. If so, it is now the plan."""
        if not (any(self.todo.values()) and self.job.has_another_round()):
            return False
        self.finish()
        self._plan()
        return self.has_work

    def finish(self, *, quietly: bool = False) -> bool:
        """Gives whether it had begun."""
        was_begun, self._is_begun = self._is_begun, False
        if was_begun:
            with suppress(*([RunError, OSError] if quietly else [])):
                self.check_lock()
                self.folder.apply(self.histories.journal.checkpoint())
                run_folder.finish(self.folder, self._manifest)
                self.job.after_finishing()
        return was_begun
