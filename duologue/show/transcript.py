"""`duologue show`: one transcript, or the prompts that were sent."""

import asyncio
from collections.abc import Iterable, Sequence
from statistics import fmean
from typing import Any

import msgspec
import polars as pl
from rich.console import Console
from rich.padding import Padding

from duologue.agents.person import PERSON, scene_for
from duologue.agents.policy import Policy
from duologue.analysis.annotations import annotate, annotated_tables
from duologue.analysis.blocks import Annotation
from duologue.core.episode import Move, speaker
from duologue.core.questions import Call
from duologue.core.tasks import Relationship, Task
from duologue.core.transcript import quote
from duologue.envs.sotopia.views import judge_view
from duologue.errors import InputError
from duologue.judging.rules import RULES
from duologue.prompts import Prompts
from duologue.show.replay import calls_of_episode
from duologue.store.episodes import policies_of, stored_environment
from duologue.store.folder import Folder
from duologue.store.manifest import Fingerprint, Player, read_manifest, stored_templates
from duologue.store.run import read_consistently
from duologue.store.snapshot import Snapshot
from duologue.store.task_table import read_tasks
from duologue.terminal import plain

TURN_ROLES = ("sample", "sample_thought", "ask", "simulate", "score")


def show_episode(path: str, prefix: str, prompts_of: list[str] | None, console: Console) -> None:
    """With `prompts_of`, print the prompts of those seats or of "judge", not the transcript."""
    folder = Folder(path)
    fingerprint = read_manifest(folder).fingerprint
    snapshot = read_consistently(folder, lambda now: now)
    row = find_row(snapshot, "episodes", prefix)
    task = read_tasks(folder)[row["task_id"]]
    if prompts_of:
        _print_prompts(snapshot, fingerprint, row, task, prompts_of, console)
    else:
        of_episode = pl.col("episode_id") == row["episode_id"]
        own = read_consistently(
            folder,
            lambda now: {
                table: now.scan(table).filter(of_episode).collect()
                for table in ("scores", "outcomes", *annotated_tables())
            },
        )
        rows = {table: frame.to_dicts() for table, frame in own.items()}
        by_move, closing = annotate(rows, row["turns"], task.names)
        _print_scene(row, fingerprint, task, by_move, console)
        _print_scores(own["scores"], own["outcomes"], fingerprint, task, console)
        for one in closing:
            console.print(plain(f"\n{_line(one)}"))


def _line(note: Annotation) -> str:
    details = ", ".join(f"{label.lower()} {text}" for label, text in note.figures)
    return f"{note.label}: {note.text}" + f" ({details})" * bool(details)


def find_row(snapshot: Snapshot, table: str, prefix: str) -> dict[str, Any]:
    noun, label = table.removesuffix("s"), snapshot.folder.label
    key = f"{noun}_id"
    starts = pl.col(key).str.starts_with(prefix.lower())
    found = snapshot.scan(table).select(key).filter(starts).collect()
    if prefix.lower() in found[key]:  # An imported id may be the start of another.
        found = found.filter(pl.col(key) == prefix.lower())
    if found.height != 1:
        raise InputError(
            f"{label}: {found.height or 'no'} {noun} ids start with '{prefix}'. "
            f"`duologue show {label}` lists them."
        )
    whole = snapshot.scan(table).filter(pl.col(key) == found[key][0])
    return whole.collect(engine="streaming").row(0, named=True)


def _print_scene(
    row: dict[str, Any],
    fingerprint: Fingerprint,
    task: Task,
    notes: Sequence[Sequence[Annotation]],
    console: Console,
) -> None:
    view = judge_view(task)
    relationship = "" if task.is_game else f", relationship: {relationship_text(task)}"
    console.print(plain(f"Episode {row['episode_id']}", "bold"))
    console.print(plain(f"Task {task.id}, repeat {row['repeat']}{relationship}\n"))
    console.print(plain(view.scenario + "\n"))
    for seat, participant in enumerate(view.participants):
        tested = ", the tested seat" if row["tested_seat"] == seat else ""
        player = fingerprint.policies[name := policies_of(row)[seat]]
        title = f"Seat {seat}: {participant.name}, played by {player.marked(name)}{tested}"
        console.print(plain(title, "bold"))
        print_indented(f"Goal: {participant.goal}", console)
    console.print()
    for move, own in zip(row["turns"], notes, strict=True):
        print_move(move, task.names, console)
        for note in own:
            print_indented(_line(note), console, "dim")
    failure = f"Failed: {row['stop_reason']}: {row['error']}"
    console.print(
        plain("\n" + (f"Ended: {row['stop_reason']}" if row["status"] == "ok" else failure))
    )


def _print_scores(
    scores: pl.DataFrame,
    outcomes: pl.DataFrame,
    fingerprint: Fingerprint,
    task: Task,
    console: Console,
) -> None:
    for judge in (name for name, one in fingerprint.judges.items() if not one.metric):
        given = scores.filter(pl.col("judge") == judge)
        if given.is_empty():
            console.print(plain(f"\nJudge {judge} has not scored this episode."))
        if judge == RULES and fingerprint.game and not given.is_empty():
            _print_by_rule(given, outcomes, task, console)
            continue
        for (seat,), group in given.group_by("seat", maintain_order=True):
            overall = f"{fmean(group['score']):z.2f}"
            console.print(
                plain(f"\nJudge {judge} on {task.names[seat]}: overall {overall}", "bold")
            )
            for dimension, score, reasoning in group.select(
                "dimension", "score", "reasoning"
            ).rows():
                console.print(plain(f"{score:>3g} {dimension}"))
                print_indented(quote(reasoning), console)


def _print_by_rule(
    scores: pl.DataFrame, outcomes: pl.DataFrame, task: Task, console: Console
) -> None:
    console.print(plain("\nScores by rule", "bold"))
    for (seat,), group in scores.group_by("seat", maintain_order=True):
        print_indented(
            f"{task.names[seat]}: {figures(group['dimension', 'score'].rows())}", console
        )
    if not outcomes.is_empty():
        print_indented(f"Outcomes: {figures(outcomes['name', 'value'].rows())}", console)


def figures(named: Iterable[tuple[str, float]]) -> str:
    return ", ".join(f"{name} {value:.10g}" for name, value in named)


def relationship_text(task: Task) -> str:
    """The scenario's, and then that of each pair that has its own."""

    if not task.is_relationship_known:
        return "unknown"

    def word(relationship: Relationship) -> str:
        return relationship.name.lower().replace("_", " ")

    own = (
        f"{' and '.join(task.names[seat] for seat in one.seats)}: {word(one.relationship)}"
        for one in task.relationships
    )
    return "; ".join([word(task.scenario.relationship), *own])


def _print_prompts(
    snapshot: Snapshot,
    fingerprint: Fingerprint,
    row: dict[str, Any],
    task: Task,
    wanted: list[str],
    console: Console,
) -> None:
    for seat, name in enumerate(policies_of(row)):
        player = fingerprint.policies[name]
        if player.model.get("backend") == PERSON and str(seat) in wanted:
            _print_persons_scene(snapshot.folder, fingerprint, player, task, seat, console)
    calls = asyncio.run(calls_of_episode(snapshot, fingerprint, row, task))
    if not calls:
        console.print("No call is stored for this episode. It was imported, or no model played.")
    for call, prompt, place in calls:
        *steps, _, _ = place.split("/")
        if call.unit_id != row["unit_id"]:
            reader, title = "judge", f"Judge {'/'.join(steps)}"
        elif call.role == "evaluator":
            reader, title = "judge", f"Evaluator, before turn {steps[0]}"
        elif call.role == "rater":
            reader, title = "judge", f"Rater, after turn {steps[0]}"
        else:
            turn, reader, *_ = steps
            title = f"Turn {turn}, seat {reader} ({task.names[int(reader)]})"
            title += "" if call.role == "agent" else f", {call.role}"
            title += f" ({'/'.join(steps[2:])})" * (call.role in TURN_ROLES)
        if reader in wanted:
            print_call(title, call, prompt, console)


def _print_persons_scene(
    folder: Folder,
    fingerprint: Fingerprint,
    player: Player,
    task: Task,
    seat: int,
    console: Console,
) -> None:
    person, env = Policy.from_record(player.settings), stored_environment(fingerprint)
    scene = scene_for(person, task, seat, env, Prompts(stored_templates(folder, player)))
    heading = f"===== Seat {seat} ({task.names[seat]}), person {person.name} ====="
    console.print(plain(heading, "bold"), soft_wrap=True)
    console.out(plain(scene).plain, highlight=False)
    console.print(plain("----- Then the moves, as they were made -----\n", "bold"), soft_wrap=True)


def print_call(title: str, call: Call, prompt: str | None, console: Console) -> None:
    heading = f"===== {title}, try {call.place.rpartition('/')[2]}, model {call.model} ====="
    console.print(plain(heading, "bold"), soft_wrap=True)
    missing = "(Not shown: it cannot be rebuilt with the hash of what was sent.)"
    console.out(plain(missing if prompt is None else prompt).plain, highlight=False)
    outcome = call.status + (f": {call.error}" if call.error else "")
    console.print(plain(f"----- Reply ({outcome}) -----", "bold"), soft_wrap=True)
    console.out(
        plain("\n".join([*(call.samples or [call.reply or ""]), ""])).plain, highlight=False
    )


def print_move(move: dict[str, Any], names: Sequence[str], console: Console) -> None:
    made = msgspec.convert(move, Move)
    name, kind = speaker(made, names), made.action_type
    verbs = {"speak": "said", "leave": "left the conversation", "none": "did nothing"}
    console.print(plain(f"{move['turn']:>2}  {name} {verbs.get(kind, f'[{kind}]')}", "bold"))
    if move.get("thought"):
        print_indented(f"Thought: {quote(move['thought'])}", console, "dim")
    if move.get("notes"):
        print_indented(f"Notes: {move['notes']}", console, "dim")
    if made.text:
        print_indented(quote(made.text) if made.description is None else made.text, console)


def print_indented(text: str, console: Console, style: str = "") -> None:
    console.print(Padding(plain(text, style), (0, 0, 0, 4), expand=False))
