"""The label folders that belong to a study."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import msgspec
import polars as pl

from duologue.analysis.frames import Tag
from duologue.analysis.study import Study, StudyRun, of_job
from duologue.methods.labels.subjects import Outcomes, source_id
from duologue.store.folder import Folder, join_path, split_path
from duologue.store.manifest import FILE, Manifest, read_manifest
from duologue.store.pipeline import stages_if_ours
from duologue.store.run import read_consistently
from duologue.store.snapshot import Snapshot

# A folder of this name in a run's or a pipeline's is found without being named.
USUAL_NAME = "labels"


class Labels(NamedTuple):
    """A folder that `job: label` wrote, opened for the report."""

    folder: Folder
    manifest: Manifest
    tag: Tag

    @property
    def credit(self) -> str:
        (labeller,) = self.manifest.fingerprint.policies.values()
        return f"Model-labelled by {labeller.model['model']}."

    @property
    def outcomes(self) -> Outcomes:
        return msgspec.convert(self.manifest.fingerprint.method["outcomes"], Outcomes)

    def rows(self, table: str) -> pl.DataFrame:
        return read_consistently(self.folder, partial(_without_prose, table))

    def rows_of(self, table: str, runs: Sequence[StudyRun]) -> pl.DataFrame:
        """Those about these runs, with `run` for `source_id`."""
        ids = [(run.name, source_id(run.manifest)) for run in runs]
        sources = pl.DataFrame(ids, {"run": pl.String, "source_id": pl.String}, orient="row")
        return self.rows(table).join(sources, on="source_id").drop("source_id", "policy")


def label_folders(study: Study) -> list[Labels]:
    folders = {run.folder.root: run.folder for run in study.runs}
    for run in of_job(study.runs, "episodes"):
        parent, _ = split_path(run.folder.address)
        for holder in (run.folder, *([parent] if stages_if_ours(parent) else [])):
            inner = Folder(join_path(holder.address, USUAL_NAME))
            folders.setdefault(inner.root, inner)
    manifests = [(one, read_manifest(one)) for one in folders.values() if one.exists(FILE)]
    found = [(folder, one) for folder, one in manifests if one.fingerprint.job == "label"]
    return [
        Labels(folder, manifest, Tag.of(index, "/".join(folder.root.split("/")[-2:]), len(found)))
        for index, (folder, manifest) in enumerate(found)
    ]


def label_counts(planned: pl.DataFrame, rows: pl.DataFrame, on: Sequence[str]) -> pl.DataFrame:
    """By policy. `planned` has a row for each thing that could be labelled."""
    tried = rows.group_by(on).agg(has_failed=pl.col("error").is_not_null().any())
    failed = pl.col("has_failed")
    return (
        planned.join(tried, on=on, how="left")
        .group_by("policy")
        .agg(planned=pl.len(), labelled=(~failed).sum(), failed=failed.sum())
        .sort("policy")
    )


def _without_prose(table: str, snapshot: Snapshot) -> pl.DataFrame:
    return snapshot.scan(table).select(pl.exclude("reasoning", "sentence", "unit_id")).collect()
