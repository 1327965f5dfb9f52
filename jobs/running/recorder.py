"""Stores a job's readings in its run folders, and hands the latest to `duologue status`."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from functools import cached_property

import polars as pl

from duologue.errors import DuologueError
from duologue.jobs.running.activity import Activity
from duologue.jobs.running.cell import Cell
from duologue.jobs.running.progress import RATE_WINDOW_S
from duologue.logs import log
from duologue.store.readings import (
    Reading,
    from_frame,
    merged,
    read_readings,
    thinned,
    to_frame,
    write_readings,
)


class Recorder:
    """Writes a job's readings to its cells, which share their models and so their readings.

    While the job runs, only the first cell's file is written, so a grid of hundreds of cells costs
    what one does. The others get the readings when the job ends.
    """

    def __init__(self, cells: Sequence[Cell], activity: Activity) -> None:
        self.job_started = datetime.now(UTC)
        self._cells, self._activity = cells, activity
        self._own = self._recent = to_frame([])
        self._has_warned = False

    def add(self, readings: Sequence[Reading]) -> None:
        new, first = to_frame(readings), self._cells[0]
        self._own = thinned(pl.concat([self._own, new], rechunk=True))
        # In a job's first minute, the window leaves out the first half, when nothing was steady.
        window = min(timedelta(seconds=RATE_WINDOW_S), (readings[0].time - self.job_started) / 2)
        self._recent = pl.concat([self._recent, new], rechunk=True).filter(
            pl.col("time") >= readings[0].time - window,
            pl.col("model").is_in(new["model"].implode()),
        )
        self._activity.show(from_frame(merged(self._recent)))
        first.check_lock()
        write_readings(first.folder, pl.concat([self._earlier, self._own]))

    @cached_property
    def _earlier(self) -> pl.DataFrame:
        return read_readings(self._cells[0].folder)

    def copy_to_other_cells(self) -> None:
        for cell in self._cells[1:] if self._own.height else ():
            try:
                cell.check_lock()
                write_readings(cell.folder, pl.concat([read_readings(cell.folder), self._own]))
            except DuologueError as error:
                self.warn(error)

    def warn(self, error: Exception) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.info(f"Warning: a reading of the job's load was lost, and the job goes on: {error}")
