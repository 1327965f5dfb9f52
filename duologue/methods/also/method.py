"""What ALSO and its baselines add: controllers, the table `steps` and `job: surrogate`."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache
from itertools import chain
from typing import TYPE_CHECKING, Any

import polars as pl
from pydantic import TypeAdapter

from duologue.agents.policy import Policy
from duologue.analysis.blocks import Annotation, Section
from duologue.kinds.base import JobKind
from duologue.kinds.episode_examples import Hints
from duologue.kinds.extension import Method
from duologue.methods.also.checks import check_sharing, load_transfers, refuse_idle_optimisers
from duologue.methods.also.config import ControllerConfig
from duologue.methods.also.controller import StrategyController
from duologue.methods.also.status import annotations_of, status_parts
from duologue.methods.also.surrogate_job import SurrogateJob
from duologue.methods.also.tables import ALSO_TABLES
from duologue.store.episodes import policies_of
from duologue.store.manifest import Manifest
from duologue.store.snapshot import Snapshot
from duologue.terminal import Printable

if TYPE_CHECKING:
    from duologue.analysis.study import Study


class AlsoMethod(Method):
    """Registers ALSO and its baselines."""

    kinds = (SurrogateJob,)
    tables = ALSO_TABLES
    episode_tables = play_tables = ("steps",)
    policy_key, stored_policy_key = "controller", StrategyController

    def policy_key_config(self, data: Any) -> Any:
        return _controller_configs().validate_python(data)

    def surrogate_engine(self) -> Any:
        from duologue.methods.also.surrogate.engine import SurrogateEngine

        return SurrogateEngine

    def check_policies(self, job: JobKind, seatings: Collection[Sequence[Policy]]) -> None:
        refuse_idle_optimisers(seatings, job.config.env)
        load_transfers(job, seatings)
        check_sharing(job, seatings)

    def status(
        self, snapshot: Snapshot, manifest: Manifest, episodes: pl.LazyFrame
    ) -> Iterable[Printable]:
        return status_parts(episodes, snapshot.scan("steps"))

    def annotations(
        self, rows: Mapping[str, Sequence[Mapping[str, Any]]], names: Sequence[str]
    ) -> Iterable[Annotation]:
        return chain.from_iterable(map(annotations_of, rows["steps"]))

    def hints(
        self,
        snapshot: Snapshot,
        episodes: Sequence[Mapping[str, Any]],
        policies: Mapping[str, Policy],
    ) -> Hints:
        steered = {
            (row["episode_id"], seat): controller
            for row in episodes
            for seat, name in enumerate(policies_of(row))
            if name in policies
            and isinstance(controller := policies[name].controller, StrategyController)
        }
        units = pl.Series([row["unit_id"] for row in episodes])
        return {
            (*key, step["turn"]): steered[key].guidance(step["text"])
            for step in (snapshot.rows_of("steps", units) if steered else ())
            if (key := (step["episode_id"], step["seat"])) in steered
        }

    def report(self, study: "Study", baseline: str | None) -> Iterator[Section]:
        from duologue.methods.also.report.section import also_blocks

        yield Section("also", "Strategies and rewards", list(also_blocks(study, baseline)))


@cache
def _controller_configs() -> TypeAdapter[Any]:
    return TypeAdapter(ControllerConfig)


METHOD = AlsoMethod()
