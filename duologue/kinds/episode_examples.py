"""Training examples from stored episodes: a row for each turn of a chosen seat."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import cache
from statistics import fmean
from typing import Any, NamedTuple

import msgspec
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import structs

from duologue import registry
from duologue.agents.custom_play import CHANGES, Changes
from duologue.agents.guidance import Guidance
from duologue.agents.policy import Policy
from duologue.config.export import ExportConfig
from duologue.config.policies import PolicyConfig
from duologue.core.tasks import Task
from duologue.data.export import Row
from duologue.data.held_out import key_of
from duologue.data.sorted_rows import SortedRows
from duologue.errors import InputError
from duologue.hashing import digest
from duologue.kinds.chosen_seats import Seat, choose_seats, chosen_policies
from duologue.kinds.examples import (
    DIGITS,
    Collected,
    Example,
    FilterCounts,
    Start,
    refuse_options,
    style_of,
    variant_of,
)
from duologue.prompts import Prompts
from duologue.store.dataset import Style
from duologue.store.episodes import as_observed, policies_of, stored_environment, stored_episode
from duologue.store.history import TurnHistory
from duologue.store.manifest import Fingerprint, Player, differences, for_record, stored_templates
from duologue.store.snapshot import Snapshot
from duologue.store.task_table import read_tasks

# By episode, seat and turn.
Hints = Mapping[tuple[str, int, int], Guidance | None]


class Prompting(NamedTuple):
    """How a policy's turns are written. `built_in` is set if they are rendered in a new style."""

    policy: Policy
    style: Style
    built_in: Prompts | None


def collect_turns(
    snapshot: Snapshot, fingerprint: Fingerprint, wanted: ExportConfig, counts: FilterCounts
) -> Collected:
    folder, tasks = snapshot.folder, read_tasks(snapshot.folder)
    refuse_options([*wanted.filter_options, *wanted.changed("strict")], folder.label, "episodes")
    seats, source = choose_seats(snapshot, fingerprint, tasks, wanted, counts)
    folders = {task.template_folder for task in tasks.values()}
    style, promptings = prompting_of(fingerprint, folders, wanted, folder.label)
    prompts = {
        name: one.built_in or Prompts(stored_templates(folder, fingerprint.policies[name]))
        for name, one in promptings.items()
    }
    writer = _TurnWriter(fingerprint, tasks, promptings, prompts, wanted)
    rows = writer.rows(snapshot, seats)
    is_rendered = any(one.built_in or one.policy.plugin for one in promptings.values())
    source |= {"has_rendered_prompts": is_rendered}
    return Collected(
        style, source, _pairs(rows, wanted, counts) if wanted.format == "dpo" else rows
    )


def prompting_of(
    fingerprint: Fingerprint, folders: Collection[str], wanted: ExportConfig, label: str
) -> tuple[Style, dict[str, Prompting]]:
    """The one style of the chosen policies, and how each is prompted."""
    names = chosen_policies(fingerprint, wanted, label)
    each = {name: _prompting(name, fingerprint, folders, wanted, label) for name in names}
    style = each[names[0]].style
    for name, one in each.items():
        # A controller or a search brings templates of its own.
        both = [(style, one.style), (one.style, style)]
        first, own = (structs.replace(a, templates=b.templates | a.templates) for a, b in both)
        for change in differences(for_record(first), for_record(own), ""):
            raise InputError(
                f"{label}: {names[0]} and {name} are prompted differently ({change}). Give "
                f"--policy, as one of: {', '.join(names)}."
            )
        style = first
    return style, each


def _prompting(
    name: str, fingerprint: Fingerprint, folders: Collection[str], wanted: ExportConfig, label: str
) -> Prompting:
    player, built_in = fingerprint.policies[name], None
    if player.settings.get("model") and not wanted.prompt:
        policy = Policy.from_record(player.settings)
    else:  # An imported player, a person or a script was shown no prompt of ours.
        policy = PolicyConfig(model=name, prompt=wanted.prompt or "sotopia").build(name)
        texts = (built_in := Prompts.load()).used_by(policy.templates, folders)
        player = Player(for_record(policy), {}, {key: digest(one) for key, one in texts.items()})
    variant = variant_of(policy, wanted, f"{label}: {name}")
    thought = policy.thought.kind if policy.thought and variant != "utterance" else None
    return Prompting(policy, style_of(player, fingerprint, variant, thought), built_in)


class _TurnWriter:
    """Rebuilds the prompts of the chosen seats' turns, a few episodes at a time."""

    def __init__(
        self,
        fingerprint: Fingerprint,
        tasks: Mapping[str, Task],
        promptings: Mapping[str, Prompting],
        prompts: Mapping[str, Prompts],
        wanted: ExportConfig,
    ) -> None:
        self._env, self._tasks, self._wanted = stored_environment(fingerprint), tasks, wanted
        self._promptings, self._prompts, self._key_of = promptings, prompts, cache(key_of)

    def rows(self, snapshot: Snapshot, seats: SortedRows[Seat]) -> Iterator[Row]:
        keeps_hints = self._wanted.hints == "keep"
        policies = {name: one.policy for name, one in self._promptings.items() if keeps_hints}
        changes = _changes(snapshot) if keeps_hints else {}
        for piece in snapshot.pieces("episodes"):
            own = [one for id in piece["unit_id"].unique().to_pylist() for one in seats.get(id)]
            chosen = pa.array([one.episode_id for one in own], pa.string())
            piece = piece.filter(pc.is_in(piece["episode_id"], chosen))
            rows = {row["episode_id"]: row for row in piece.to_pylist()}
            hints: dict[Any, Any] = {}
            for method in registry.methods() if rows else ():
                hints |= method.hints(snapshot, list(rows.values()), policies)
            for id, _, seat, score, *_ in (one for one in own if one.episode_id in rows):
                yield from self._turns(rows[id], seat, score, hints, changes.get(id, Changes()))

    def _turns(
        self, row: Mapping[str, Any], seat: int, score: float | None, hints: Hints, changes: Changes
    ) -> Iterator[Row]:
        id, task, name = row["episode_id"], self._tasks[row["task_id"]], policies_of(row)[seat]
        policy, style, _ = self._promptings[name]
        episode, agent = stored_episode(row, task), policy.take_seat(task, seat, self._env)
        for move, stored in zip(episode.moves, row["turns"], strict=True):
            if move.seat != seat:
                continue
            before, guidance = episode.before(move.turn), hints.get((id, seat, move.turn))
            seen = as_observed(before, stored["observation"])
            start = Start(agent, seen, changes.with_notes(guidance, seat))
            thought, examples = stored["thought"] if style.thought else None, []
            if thought:
                examples.append(Example(start.thinking(), thought, score))
            if style.variant != "mental-state":
                question = start.question(thought)
                examples.append(Example(question, question.as_reply(move.action), score))
            for example in examples:
                made = example.row(self._prompts[name], self._key_of(task.scenario), id)
                # A reply that was played twice is learnt twice, but a prompt is drawn from once.
                own = (id, made.reply) if self._wanted.format == "sft" else ()
                made = structs.replace(made, key=digest(task.id, made.prompt, *own))
                if self._wanted.format == "grpo":
                    history = msgspec.json.encode(TurnHistory.of(before, seat)).decode()
                    made = structs.replace(made, history=history)
                yield made


def _changes(snapshot: Snapshot) -> dict[str, Changes]:
    """By episode. Within a user's unit, a place begins with the episode's id."""
    own = f"{CHANGES}/{CHANGES}"
    found = snapshot.scan("decisions").filter(pl.col("place").str.ends_with(own))
    rows = found.select("unit_id", "place", "value").collect().iter_rows()
    return {
        place.removesuffix(own).rstrip("/") or unit_id: msgspec.json.decode(value, type=Changes)
        for unit_id, place, value in rows
    }


def _pairs(rows: Iterable[Row], wanted: ExportConfig, counts: FilterCounts) -> Iterator[Row]:
    """The best and the worst reply to each prompt, by the mean score of the episodes with it."""
    for group in SortedRows(Row, map(Row.ranked, rows)).groups():
        by_reply = defaultdict(list)
        for row in group:
            by_reply[row.reply].append(row)
        counts.add("with different replies", "prompts", 1, len(by_reply) > 1)
        if len(by_reply) == 1:
            continue
        means = {
            reply: round(fmean(one.score or 0 for one in own), DIGITS)
            for reply, own in by_reply.items()
        }
        best, *_, worst = sorted(means, key=lambda reply: -means[reply])
        margin = round(means[best] - means[worst], DIGITS)
        is_clear = margin > 0 and margin >= (wanted.min_margin or 0)
        is_clear &= wanted.min_score is None or means[best] >= wanted.min_score
        counts.add("margin", "pairs", 1, is_clear)
        if is_clear:
            pair = {"score": means[best], "rejected": worst, "rejected_score": means[worst]}
            yield structs.replace(by_reply[best][0], **pair)
