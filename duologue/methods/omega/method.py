"""What SOTOPIA-Ω adds: `job: corpus`, `job: scenarios`, and the key `metrics`."""

from collections.abc import Iterable, Iterator
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import polars as pl

from duologue.analysis.blocks import Section
from duologue.config.schema import Config
from duologue.kinds.base import JobKind
from duologue.kinds.extension import Method
from duologue.methods.omega.annotations import annotations_of
from duologue.methods.omega.config import MetricsConfig
from duologue.methods.omega.corpus_job import CorpusJob
from duologue.methods.omega.goal_curve import GoalCurve
from duologue.methods.omega.scenarios_job import ScenariosJob
from duologue.methods.omega.sif import Sif
from duologue.methods.omega.status import metric_parts
from duologue.methods.omega.tables import OMEGA_TABLES
from duologue.store.manifest import Manifest
from duologue.store.snapshot import Snapshot
from duologue.terminal import Printable

if TYPE_CHECKING:
    from duologue.analysis.study import Study


class OmegaMethod(Method):
    """Registers SOTOPIA-Ω's jobs and metrics."""

    kinds = (CorpusJob, ScenariosJob)
    tables = OMEGA_TABLES
    config_keys = MappingProxyType({"metrics": (MetricsConfig, MetricsConfig())})
    episode_tables = ("attempts", "sif", "actions", "ratings", "deadlocks")
    stored_metrics = Sif | GoalCurve

    def metric_configs(self, config: Config) -> Iterable[Any]:
        return dict(config)["metrics"].chosen.values()

    def check_tasks(self, job: JobKind) -> None:
        if any(isinstance(one, Sif | GoalCurve) for one in job.judges):
            job.require_pairs("metrics", "each of SOTOPIA-Ω's metrics")

    def status(
        self, snapshot: Snapshot, manifest: Manifest, episodes: pl.LazyFrame
    ) -> Iterator[Printable]:
        for name, judge in manifest.fingerprint.judges.items():
            yield from metric_parts(snapshot, episodes, name, judge) if judge.metric else ()

    annotations = staticmethod(annotations_of)

    def report(self, study: "Study", baseline: str | None) -> Iterator[Section]:
        from duologue.methods.omega.report import corpus_blocks, metric_blocks

        yield Section("metrics", "Goal curves, deadlocks and S-IF", list(metric_blocks(study.runs)))
        yield Section("corpora", "Corpus", list(corpus_blocks(study.runs)))


METHOD = OmegaMethod()
