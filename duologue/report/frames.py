"""Shapes the frames of the report's own tables."""

from collections.abc import Iterable, Mapping, Sized
from typing import Any

import polars as pl

from duologue.analysis.study import StudyRun


def frame_of(rows: Iterable[Mapping[str, Any]]) -> pl.DataFrame:
    """Without the columns that no row has a value for."""
    frame = pl.DataFrame(list(rows), infer_schema_length=None)
    return frame.drop(column.name for column in frame if column.null_count() == frame.height)


def policy_names(run: StudyRun) -> dict[str, str]:
    """What the statistics call the policies, since two runs may use one name for two."""
    own = {name: name for name in run.manifest.fingerprint.policies}
    return own | {name: entrant.name for name, entrant in run.entrants.items()}


def without_lone_run(frame: pl.DataFrame, runs: Sized) -> pl.DataFrame:
    return frame.drop("Run", strict=False) if len(runs) == 1 else frame
