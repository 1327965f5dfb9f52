"""What earlier jobs and dead runners left of a run's unfinished units, for them to replay."""

from collections.abc import Collection

import polars as pl
import pyarrow as pa

from duologue.core.questions import Call
from duologue.core.scope import History
from duologue.core.usage import Usage, add_call
from duologue.store.episodes import stored_entries
from duologue.store.folder import Changes
from duologue.store.journal import JournalShard, new_shard_name
from duologue.store.snapshot import Snapshot


class Histories:
    """Holds the journal, which has only what was in flight.

    Failed units can be any number, so their calls are read when they start again.
    """

    def __init__(self, stored: Snapshot) -> None:
        self._stored, self.failed = stored, set(stored.ids("failed"))
        # The driver's own shard. Its units leave it as they are committed.
        self.journal = JournalShard(new_shard_name())
        self._journalled = self.journal.entries = dict(stored.journal.entries)

    def take_over_journal(self) -> None:
        """Replaces the files of earlier jobs with one, without reading them again."""
        folder, checkpoint = self._stored.folder, self.journal.checkpoint()
        folder.apply(Changes(checkpoint.files, [*checkpoint.obsolete, *self._stored.journal.files]))
        # A killed job's runners may have written more since this job was planned.
        self.journal.adopt(folder, lambda id: id not in self._stored.done)

    def __contains__(self, unit_id: str) -> bool:
        return unit_id in self.failed or unit_id in self._journalled

    def read(self, unit_ids: Collection[str]) -> dict[str, History]:
        found = {id: History(journalled=[*self._journalled.get(id, ())]) for id in unit_ids}
        if failed := self.failed.intersection(unit_ids):
            for unit in self._stored.rows_of("units", ids := pl.Series(list(failed))):
                latest = f"{unit['reason']}: {unit['error']}"
                found[unit["unit_id"]].errors = [*unit["earlier_errors"], latest]
            for entry in stored_entries(self._stored, ids):
                found[entry.unit_id].stored.append(entry)
            # Or each thread that this runs on would keep the buffers of a whole row group.
            pa.default_memory_pool().release_unused()
        return found

    def spent(self, kinds: list[str]) -> dict[str, Usage]:
        """The usage of the finished units of these kinds, and of all unfinished ones."""
        is_counted = pl.col("kind").is_in(kinds) | (pl.col("status") == "failed")
        totals = (
            self._stored.scan("calls")
            .join(self._stored.index.filter(is_counted).lazy(), on="unit_id", how="semi")
            .group_by("model")
            .agg(pl.len(), pl.col("prompt_tokens", "cached_tokens", "completion_tokens").sum())
        )
        usage = {model: Usage(*counts) for model, *counts in totals.collect().rows()}
        for history in self.read(self._journalled).values():
            for entry in set(history.journalled).difference(history.stored):
                if isinstance(entry, Call):
                    add_call(usage, entry)
        return usage
