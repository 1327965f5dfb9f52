"""A corpus's examples: each turn of a kept attempt, under the native prompt and with no guidance.

They are made from the `episodes` table alone, which holds only what was said.
"""

from collections.abc import Iterator

import msgspec
import polars as pl

from duologue.agents.policy import Policy
from duologue.config.export import EPISODE_KEYS, ExportConfig
from duologue.core.episode import Episode
from duologue.core.tasks import NUM_SEATS
from duologue.data.export import Row
from duologue.data.held_out import key_of
from duologue.envs.sotopia.environment import Sotopia
from duologue.errors import InputError
from duologue.kinds.examples import Collected, Example, FilterCounts, refuse_options, style_of
from duologue.prompts import Prompts
from duologue.store.episodes import episode_rows, stored_episode
from duologue.store.manifest import Manifest, stored_templates
from duologue.store.snapshot import Snapshot
from duologue.store.task_table import read_tasks


def turn_examples(
    expert: Policy, env: Sotopia, episode: Episode, score: float | None = None
) -> Iterator[Example]:
    agents = [expert.take_seat(episode.task, seat, env) for seat in range(NUM_SEATS)]
    for move in episode.moves:
        question = agents[move.seat].question(episode.before(move.turn))
        yield Example(question, question.as_reply(move.action), score)


def collect_examples(
    snapshot: Snapshot, manifest: Manifest, wanted: ExportConfig, counts: FilterCounts
) -> Collected:
    fingerprint, num_planned = manifest.fingerprint, manifest.counts["corpus"].planned
    label = snapshot.folder.label
    refuse_options(wanted.changed(*EPISODE_KEYS), label, "corpus")
    if wanted.changed("format", "variant", "strict") or wanted.filter_options:
        raise InputError(
            f"{label}: a corpus is exported as plain sft. Remove the options that are for "
            "lookahead."
        )
    columns = ("episode_id", "unit_id", "kept", "final_score")
    kept = (attempts := snapshot.scan("attempts").select(columns).collect()).filter("kept")
    if kept.is_empty():
        raise InputError(f"{label}: no attempt was accepted. `duologue status {label}` says why.")
    counts.add("finished", "tasks", num_planned, len(snapshot.ids("ok", "corpus")))
    counts.add("kept", "attempts", attempts.height, kept.height)
    if wanted.min_score is not None:
        before, kept = kept.height, kept.filter(pl.col("final_score") >= wanted.min_score)
        counts.add("at the least score", "attempts", before, kept.height)
    player, tasks = fingerprint.policies["expert"], read_tasks(snapshot.folder)

    def rows() -> Iterator[Row]:
        expert, env = Policy.from_record(player.settings), msgspec.convert(fingerprint.env, Sotopia)
        prompts = Prompts(stored_templates(snapshot.folder, player))
        scores = dict(kept.select("episode_id", "final_score").iter_rows())
        for row in episode_rows(snapshot, kept):
            id, task = row["episode_id"], tasks[row["task_id"]]
            key, episode = key_of(task.scenario), stored_episode(row, task)
            own = turn_examples(expert, env, episode, scores[id])
            yield from (one.row(prompts, key, id) for one in own)

    style = style_of(player, fingerprint, fingerprint.method["routing"]["variant"], None)
    return Collected(style, {"method": fingerprint.method}, rows())
