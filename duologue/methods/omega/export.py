"""A corpus's examples: each turn of a kept attempt, under the native prompt and with no guidance.

They are made from the `episodes` table alone, which holds only what was said.
"""

import msgspec
import polars as pl

from duologue.agents.policy import Policy
from duologue.config.export import ExportConfig
from duologue.core.episode import Episode
from duologue.core.tasks import NUM_SEATS
from duologue.data.held_out import key_of
from duologue.envs.sotopia.environment import Sotopia
from duologue.errors import InputError
from duologue.kinds.examples import Collected, Example, FilterCounts, style_of
from duologue.store.episodes import episode_rows, stored_episode
from duologue.store.manifest import Manifest
from duologue.store.snapshot import Snapshot
from duologue.store.task_table import read_tasks


def turn_examples(expert: Policy, env: Sotopia, episode: Episode) -> list[Example]:
    agents = [expert.take_seat(episode.task, seat, env) for seat in range(NUM_SEATS)]
    return [
        Example(
            agents[move.seat].question(episode.before(move.turn)),
            agents[move.seat].question(episode.before(move.turn)).as_reply(move.action),
        )
        for move in episode.moves
    ]


def collect_examples(
    snapshot: Snapshot, manifest: Manifest, wanted: ExportConfig, counts: FilterCounts
) -> Collected:
    fingerprint, num_planned = manifest.fingerprint, manifest.counts["corpus"].planned
    label = snapshot.folder.label
    if wanted.format != "sft" or wanted.variant or wanted.filter_options:
        raise InputError(
            f"{label}: a corpus is exported as plain sft. Remove the options that are for "
            "lookahead."
        )
    attempts = snapshot.scan("attempts").select("episode_id", "unit_id", "kept").collect()
    kept = attempts.filter(pl.col("kept"))
    if kept.is_empty():
        raise InputError(f"{label}: no attempt was accepted. `duologue status {label}` says why.")
    counts.add("finished", "tasks", num_planned, len(snapshot.ids("ok", "corpus")))
    counts.add("kept", "attempts", attempts.height, kept.height)

    player, tasks, examples = fingerprint.policies["expert"], read_tasks(snapshot.folder), []
    expert, env = (Policy.from_record(player.settings), msgspec.convert(fingerprint.env, Sotopia))
    for row in episode_rows(snapshot, kept):
        task = tasks[row["task_id"]]
        key = key_of(task.scenario)
        examples += [(key, one) for one in turn_examples(expert, env, stored_episode(row, task))]
    style = style_of(player, fingerprint, fingerprint.method["routing"]["variant"], None)
    return Collected(player, style, fingerprint.method, examples)
