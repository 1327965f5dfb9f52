"""What a kind of job says about its stored runs, for `status`, `show`, `export` and `report`."""

from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import Any, ClassVar

import msgspec
import polars as pl
from rich.console import Console

from duologue import registry
from duologue.config.export import ExportConfig
from duologue.core.tasks import Task
from duologue.errors import InputError
from duologue.kinds.episode_examples import collect_turns
from duologue.kinds.examples import Collected, FilterCounts
from duologue.show import listing, transcript
from duologue.show.replay import RebuiltCall, replay_play
from duologue.store.folder import Folder
from duologue.store.manifest import Fingerprint, Manifest
from duologue.store.reading import damaged
from duologue.store.snapshot import Snapshot
from duologue.terminal import Printable, make_table

SUMMARY = "summary.json"


class StoredRunHooks:
    """The part of `JobKind` that needs no config. The defaults also read a user's own runs."""

    # Its own tables, which its folder has even while they are empty.
    tables: ClassVar[Mapping[str, Any]] = MappingProxyType({})
    """Your tables by name, each a dict from column to `str`, `int`, `float`, `bool` or a
    `list[...]` of one of these. The column `unit_id` is added.
    """
    has_episodes: ClassVar[bool] = True
    # The table whose rows `duologue show` lists, if there is one.
    transcript_table: ClassVar[str | None] = "episodes"

    @classmethod
    def first_tables(cls) -> list[str]:
        playing = (table for method in registry.methods() for table in method.play_tables)
        return [*(("episodes", "scores", *playing) if cls.has_episodes else ()), *cls.tables]

    @classmethod
    def status(cls, snapshot: Snapshot, manifest: Manifest) -> Iterable[Printable]:
        """What `duologue status` prints after the counts and the tokens."""
        for title, frame in read_summary(snapshot.folder).items():
            yield f"{title}:\n"
            yield make_table(frame.columns, frame.rows(), frame.select(pl.col(pl.String)).width)

    @classmethod
    def episodes_by_policy(cls, snapshot: Snapshot) -> pl.LazyFrame:
        """`episodes`, with the policies that their scores are grouped by."""
        return snapshot.scan("episodes")

    @classmethod
    def list_items(cls, path: str, wanted: listing.Wanted, console: Console) -> None:
        listing.list_episodes(path, wanted, console)

    @classmethod
    def show_item(
        cls, path: str, prefix: str, prompts_of: list[str] | None, console: Console
    ) -> None:
        transcript.show_episode(path, prefix, prompts_of, console)

    @classmethod
    async def replay_play(
        cls, snapshot: Snapshot, fingerprint: Fingerprint, row: Mapping[str, Any], task: Task
    ) -> list[RebuiltCall]:
        """The calls that played this row of `episodes`, with their prompts."""
        return await replay_play(snapshot, fingerprint, row, task)

    @classmethod
    def products(cls, folder: Folder) -> Iterable[str]:
        """For the report's overview: what the job left as files, as in "kept 10 scenarios"."""
        return ()

    @classmethod
    def training_examples(
        cls, snapshot: Snapshot, manifest: Manifest, wanted: ExportConfig, counts: FilterCounts
    ) -> Collected:
        fingerprint = manifest.fingerprint
        if not (cls.has_episodes and fingerprint.policies):
            raise InputError(
                f"{snapshot.folder.label}: is a run of job: {fingerprint.job}. Training examples "
                "come from episodes, job: lookahead and job: corpus."
            )
        for method in registry.methods():
            if found := method.training_examples(snapshot, manifest, wanted, counts):
                return found
        return collect_turns(snapshot, fingerprint, wanted, counts)


def write_summary(folder: Folder, frames: Mapping[str, pl.DataFrame]) -> None:
    columns = {title: frame.to_dict(as_series=False) for title, frame in frames.items()}
    folder.write(SUMMARY, msgspec.json.encode(columns, enc_hook=str))


def read_summary(folder: Folder) -> dict[str, pl.DataFrame]:
    """The tables that a user's kind of job gave when it last ended."""
    if not folder.exists(SUMMARY):
        return {}
    try:
        found = msgspec.json.decode(folder.read(SUMMARY), type=dict[str, dict[str, list[Any]]])
        return {title: pl.DataFrame(columns, strict=False) for title, columns in found.items()}
    except (OSError, msgspec.DecodeError, pl.exceptions.PolarsError) as error:
        raise damaged(folder, SUMMARY, str(error)) from None
