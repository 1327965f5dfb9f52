"""`job: judge` scores stored episodes without playing them again.

It adds the scores to `out`. With `source`, it first copies that run's episodes there, and leaves
the source as it is.
"""

import msgspec
import polars as pl

from duologue.config.schema import Config
from duologue.errors import InputError
from duologue.hashing import digest
from duologue.jobs.running.meaning import describe, templates_of
from duologue.jobs.running.plan import Plan, count_unjudged, judge_rehearsals, unjudged
from duologue.judging.judging import judging_kind
from duologue.methods.play import Play
from duologue.prompts import Prompts
from duologue.store.episodes import episode_rows, finished_episodes
from duologue.store.folder import Folder
from duologue.store.manifest import read_manifest, store_templates, stored_templates
from duologue.store.parts import PartWriter
from duologue.store.run import read_consistently
from duologue.store.snapshot import Snapshot
from duologue.store.task_table import read_tasks
from duologue.world.episode import Rules, sample_episode

_COPIED = ("episodes", "steps", "attempts", "decisions", "calls", "units")


def plan_judging(config: Config, prompts: Prompts, stored: Snapshot) -> Plan:
    out = stored.folder
    origin = Folder(config.source or config.out)
    manifest = read_manifest(origin)
    source = stored if origin.address == out.address else read_consistently(origin, lambda now: now)
    if (finished := finished_episodes(source)).is_empty():
        raise InputError(f"{origin.label}: holds no finished episode to judge. Play some first.")
    if source is not stored:
        _refuse_other_transcripts(source, stored)
    judges, tasks = config.judges(), list(read_tasks(origin).values())
    played = {*finished["episode_id"], *finished_episodes(stored)["episode_id"]}
    # The kind of unit that played the episodes.
    kind = Play.kind if manifest.meaning.job == "episodes" else manifest.meaning.job
    known = {*source.ids(kind=kind), *stored.ids(kind=kind)}

    def copy_episodes() -> None:
        if source is stored:
            return
        for player in manifest.meaning.policies.values():
            store_templates(out, stored_templates(origin, player))
        ids = pl.Series(
            [id for id in source.ids(kind=kind) if id not in stored.done], dtype=pl.String
        )
        if not ids.is_empty():
            tables = [table for table in _COPIED if origin.names(table)]
            pieces = {table: source.pieces_of(table, ids) for table in tables}
            PartWriter(out).commit(pieces, source.schema)

    meaning = msgspec.structs.replace(manifest.meaning, judges=describe(judges, config, prompts))
    kinds = {judging_kind(judge.name): judge for judge in judges}
    max_moves = msgspec.convert(meaning.rules, Rules).max_moves
    return Plan(
        meaning=meaning,
        templates=templates_of(judges, prompts),
        tasks=tasks,
        credit=manifest.credit,
        planned={kind: max(manifest.counts[kind].planned, len(known))}
        | dict.fromkeys(kinds, len(played)),
        todo={kind: count_unjudged(played, judge, stored) for kind, judge in kinds.items()},
        max_calls={kind: judge.max_calls(max_moves) for kind, judge in kinds.items()},
        rehearsals=judge_rehearsals(judges, tasks),
        samples=[one for judge in judges for one in judge.rehearsals(sample_episode(tasks[0]))],
        streams=lambda snapshot: unjudged(snapshot, judges, meaning.seed),
        warnings=manifest.warnings if source is not stored else (),
        embeds=any(judge.uses_embedder for judge in judges),
        set_up=copy_episodes,
    )


def _refuse_other_transcripts(source: Snapshot, stored: Snapshot) -> None:
    """Two runs of one config have the same episode ids, whatever was said in them."""

    def transcripts(snapshot: Snapshot) -> dict[str, str]:
        rows = episode_rows(snapshot, finished_episodes(snapshot))
        return {row["episode_id"]: digest(row["turns"]) for row in rows}

    if stored.done and not transcripts(stored).items() <= transcripts(source).items():
        raise InputError(
            f"out: {stored.folder.label} holds episodes that are not those of "
            f"{source.folder.label}. Choose another out."
        )
