"""What a method's package gives to the registry."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import polars as pl
import pyarrow as pa

from duologue.agents.policy import Policy
from duologue.analysis.blocks import Annotation, Section
from duologue.config.export import ExportConfig
from duologue.config.schema import Config
from duologue.core.tasks import Task
from duologue.kinds.base import JobKind
from duologue.kinds.episode_examples import Hints
from duologue.kinds.examples import Collected, FilterCounts
from duologue.store.manifest import Manifest
from duologue.store.snapshot import Snapshot
from duologue.terminal import Printable

if TYPE_CHECKING:
    from duologue.analysis.study import Study


class Method:
    """A package's kinds of job, tables, config keys and analyses. It overrides what it has."""

    kinds: Sequence[type[JobKind]] = ()
    tables: Mapping[str, pa.Schema] = MappingProxyType({})
    # Top-level keys that any job may have, each with its type and default.
    config_keys: Mapping[str, tuple[Any, Any]] = MappingProxyType({})
    # Those of `tables` whose rows are about an episode, for `annotations`.
    episode_tables: Sequence[str] = ()
    # Those that any job which plays episodes may fill.
    play_tables: Sequence[str] = ()
    # The key that it adds to a policy, and the types that this and its metrics are stored as.
    policy_key: str | None = None
    stored_policy_key: Any = None
    stored_metrics: Any = None

    def policy_key_config(self, data: Any) -> Any:
        """Validates the value of `policy_key`. The result has a method `build`."""
        raise NotImplementedError

    def surrogate_engine(self) -> Any:
        """The class that does the work of the surrogate's deployment."""
        raise NotImplementedError

    def metric_configs(self, config: Config) -> Iterable[Any]:
        """The metrics that this config asks for. Each has a `name` and `build()`."""
        return ()

    def check_tasks(self, job: JobKind) -> None:
        """Refuses the job's tasks if a key of this method is not defined for them."""

    def check_policies(self, job: JobKind, seatings: Collection[Sequence[Policy]]) -> None:
        """Refuses or warns of these pairings, before any work."""

    def status(
        self, snapshot: Snapshot, manifest: Manifest, episodes: pl.LazyFrame
    ) -> Iterable[Printable]:
        """What `duologue status` says of any run of episodes."""
        return ()

    def annotations(
        self, rows: Mapping[str, Sequence[Mapping[str, Any]]], names: Sequence[str]
    ) -> Iterable[Annotation]:
        """For one episode's transcript, from its rows in `episode_tables`."""
        return ()

    def branch_index(self, snapshot: Snapshot) -> pl.LazyFrame | None:
        """The `id`, `unit_id` and `status` of each branching conversation, for the report."""
        return None

    def branches(
        self, snapshot: Snapshot, chosen: pl.DataFrame
    ) -> Iterable[tuple[Task, dict[str, Any]]]:
        """Some rows of `branch_index`, as the report's browser takes them."""
        return ()

    def training_examples(
        self, snapshot: Snapshot, manifest: Manifest, wanted: ExportConfig, counts: FilterCounts
    ) -> Collected | None:
        """Those that it made within a run of episodes, if any."""
        return None

    def hints(
        self,
        snapshot: Snapshot,
        episodes: Sequence[Mapping[str, Any]],
        policies: Mapping[str, Policy],
    ) -> Hints:
        """The advice that it gave these policies in these rows of `episodes`, for an export."""
        return {}

    def report(self, study: "Study", baseline: str | None) -> Iterable[Section]:
        """Its sections of the report. One with no blocks is left out."""
        return ()
