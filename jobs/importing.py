"""`duologue import`: makes a run folder of episodes that SOTOPIA or CaSiNo logged, without Ray."""

from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from duologue.agents.play import Play
from duologue.core.environment import Environment
from duologue.data.catalog import read_catalog
from duologue.data.credit import PUBLISHED_CREDIT
from duologue.data.imported.casino import holds_dialogues, read_dialogues
from duologue.data.imported.episodes import EpisodeSource, ImportedEpisode
from duologue.data.imported.rows import RowMaker
from duologue.data.imported.spool import Spool, spools
from duologue.data.ratings import public
from duologue.data.ratings.stored import PUBLIC, stored_ratings, write_ratings
from duologue.data.selection import locate_source
from duologue.envs.casino import dialogues as casino
from duologue.envs.game_environment import load_game
from duologue.envs.sotopia.environment import Sotopia
from duologue.errors import InputError
from duologue.jobs.running.run_folder import begin_job, finish
from duologue.judging.rules import RULES, RuleJudge
from duologue.kinds.players import describe_rules
from duologue.logs import log
from duologue.prompts import Prompts
from duologue.store.folder import Folder
from duologue.store.lock import locked
from duologue.store.manifest import (
    FILE,
    Fingerprint,
    Manifest,
    for_record,
    read_manifest,
    store_templates,
    write_manifest,
)
from duologue.store.parts import PartWriter, part_name, part_numbers, write_part
from duologue.store.run import count_units
from duologue.store.snapshot import Snapshot
from duologue.store.tables import TASKS, unit_tables

# As part of the folder's fingerprint, this also keeps a job from playing episodes into it.
IMPORTED = {"imported": True}
_SCHEMAS = {"tasks": TASKS} | {
    name: unit_tables()[name] for name in ("episodes", "scores", "outcomes", "units")
}


def import_episodes(source: str, out: str, tasks: str | None) -> None:
    """Imports a file or folder. The run folder is not touched until every record has been read."""
    path = _locate(source)
    if public.holds_ratings(path):
        if tasks:
            raise InputError("--tasks: rated episodes keep the text that was judged. Remove it.")
        import_ratings(source, out)
        return
    if holds_dialogues(path):
        if tasks:
            raise InputError("--tasks: CaSiNo's dialogues hold their own tasks. Remove it.")
        _import_dialogues(source, out)
        return
    catalog = read_catalog(locate_source(tasks, "--tasks")) if tasks else None
    episodes = EpisodeSource(path, catalog)
    folder = Folder(out)
    with locked(folder) as check_lock, spools(_SCHEMAS) as tables:
        pending = _Import(folder, episodes, tables)
        if not pending.maker.num_units and not pending.maker.num_known:
            advice = "Give episodes that SOTOPIA exported or logged. Profiles are a tasks.source."
            raise InputError("\n".join([f"{path}: holds no episodes. {advice}", *episodes.notes()]))
        check_lock()
        pending.commit(source=source, out=out, tasks=tasks)
    for line in [_summary(pending.maker), *(episodes.notes() if pending.maker.num_units else ())]:
        log.info(line)


def _import_dialogues(source: str, out: str) -> None:
    rules, folder = RuleJudge.of(load_game("casino", {}, None)), Folder(out)
    with locked(folder) as check_lock, spools(_SCHEMAS) as tables:
        pending = _Import(folder, read_dialogues(_locate(source), rules), tables, rules.env)
        check_lock()
        pending.manifest.credit = casino.CREDIT
        # As a job records it, so that people and models are ranked in one table.
        pending.maker.judges[RULES] = describe_rules(rules, prompts := Prompts.load())
        pending.commit(source=source, out=out)
        store_templates(folder, prompts.used_by(()))
    log.info(f"{_summary(pending.maker)} The rules give the points that the file records.")


def import_ratings(source: str, out: str) -> None:
    """Imports SOTOPIA-π's human ratings, with the episodes that they rate."""
    published, folder = public.read_published(_locate(source)), Folder(out)
    with locked(folder) as check_lock, spools(_SCHEMAS) as tables:
        pending = _Import(folder, published.episodes, tables)
        if pending.maker.num_renamed:
            raise InputError(
                f"--out: {folder.label} holds other transcripts under the ids of rated episodes. "
                "Choose a new folder."
            )
        check_lock()
        manifest = pending.manifest
        manifest.credit = public.CREDIT
        manifest.warnings = list(dict.fromkeys([*manifest.warnings, *published.warnings]))
        pending.commit(source=source, out=out)
        write_manifest(folder, manifest)
        own = [one for one in stored_ratings(folder).values() if one.source != PUBLIC]
        write_ratings(folder, [*published.ratings, *own])
    log.info(f"{_summary(pending.maker)} Scores by people: {len(published.ratings):,}.")


class _Import:
    """Episodes that have been read into `tables`. Only `commit` writes to the folder."""

    def __init__(
        self,
        folder: Folder,
        episodes: Iterable[ImportedEpisode],
        tables: Mapping[str, Spool],
        env: Environment | None = None,
    ) -> None:
        self.manifest = _manifest_so_far(folder, for_record((env or Sotopia()).for_record()))
        self._stored, self._tables = Snapshot(folder), tables
        self.maker = RowMaker(self._stored)
        for episode in episodes:
            for table, rows in self.maker.rows_of(episode).items():
                tables[table].add(rows)

    def commit(self, **arguments: str | None) -> None:
        manifest, folder = self.manifest, self._stored.folder
        if self.maker.num_units:
            _extend(manifest, {"job": "import"} | arguments, self.maker, self._stored)
            begin_job(folder, manifest, {})
            _store(folder, self._tables)
        if manifest.jobs[-1].ended is None and manifest.config.get("job") == "import":
            finish(folder, manifest)


def _locate(source: str) -> Path:
    path = Path(source).expanduser()
    if not source or not path.exists():
        raise InputError(f"There is no '{source}' on this machine. Give a file or a folder.")
    return path


def _manifest_so_far(folder: Folder, env: dict[str, Any]) -> Manifest:
    if folder.exists(FILE):
        manifest = read_manifest(folder)
        if manifest.fingerprint.method != IMPORTED:
            raise InputError(
                f"--out: {folder.label} holds what Duologue itself played or made, and imported "
                "episodes are kept apart from that. Choose another folder."
            )
        if manifest.fingerprint.env.get("game") != env.get("game"):
            raise InputError(
                f"--out: {folder.label} holds episodes of another environment. Choose a new folder."
            )
        return manifest
    if folder.names():
        raise InputError(
            f"--out: {folder.label} holds other files and is not a run folder. Choose a new folder."
        )
    fingerprint = Fingerprint(0, env, False, {}, {}, job="episodes", method=IMPORTED)
    return Manifest(config={}, counts={}, fingerprint=fingerprint, credit=PUBLISHED_CREDIT)


def _extend(manifest: Manifest, config: dict[str, Any], maker: RowMaker, stored: Snapshot) -> None:
    """The new units count as pending until they are stored, so a killed import looks unfinished."""
    fingerprint = manifest.fingerprint
    if taken := [
        name
        for name in maker.judges
        if name in fingerprint.judges and not fingerprint.judges[name].is_imported
        if not fingerprint.game
    ]:
        raise InputError(
            f"--out: {stored.folder.label} has a judge of yours called {taken[0]}, which is the "
            "name for imported scores. Choose another folder."
        )
    manifest.fingerprint = fingerprint = replace(
        fingerprint,
        policies=fingerprint.policies | maker.policies,
        judges=fingerprint.judges | maker.judges,
    )
    num_units = Counter(stored.units["kind"]) + maker.num_units
    planned = {Play.kind: num_units[Play.kind]}
    for name, judge in fingerprint.judges.items():
        kind = f"judge:{name}"
        planned[kind] = num_units[kind if judge.is_imported else Play.kind]
    manifest.counts = count_units(stored.units, planned.items())
    manifest.config = for_record(config)


def _store(folder: Folder, tables: Mapping[str, Spool]) -> None:
    if tables["tasks"].num_rows:
        number = max(part_numbers(folder, "tasks"), default=-1) + 1
        write_part(folder, part_name("tasks", number), TASKS, tables["tasks"].pieces())
    PartWriter(folder).commit(
        {
            name: spool.pieces()
            for name, spool in tables.items()
            if name != "tasks" and (name != "outcomes" or spool.num_rows)
        }
    )


def _summary(maker: RowMaker) -> str:
    summary = f"Episodes imported: {maker.num_units[Play.kind]:,}."
    if maker.num_known:
        summary += f" Already there: {maker.num_known:,}."
    if maker.num_renamed:
        summary += f" Given a new id, since another episode has theirs: {maker.num_renamed:,}."
    return summary
