"""What a method's package gives to the registry."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import polars as pl
import pyarrow as pa

from duologue.agents.policy import Policy
from duologue.analysis.blocks import Annotation, Section
from duologue.config.schema import Config
from duologue.kinds.base import JobKind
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
    # The types that its controllers and its metrics are read from run.json as.
    stored_controller: Any = None
    stored_metrics: Any = None

    def controller_config(self, data: Any) -> Any:
        """Validates `policies.NAME.controller`. The result has `build(key)`."""
        raise NotImplementedError

    def surrogate_engine(self) -> Any:
        """The class that does the work of the surrogate's deployment."""
        raise NotImplementedError

    def metric_configs(self, config: Config) -> Iterable[Any]:
        """The metrics that this config asks for. Each has a `name` and `build()`."""
        return ()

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

    def report(self, study: "Study", baseline: str | None) -> Iterable[Section]:
        """Its sections of the report. One with no blocks is left out."""
        return ()
