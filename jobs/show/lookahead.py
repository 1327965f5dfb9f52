"""`duologue show` on a lookahead run: one context's branches."""

import asyncio
from typing import Any

import polars as pl
from rich.console import Console

from duologue.analysis.shown import shown_in_context
from duologue.errors import InputError
from duologue.jobs.show.transcript import find_row, print_call, print_indented, print_move
from duologue.jobs.terminal import plain
from duologue.store.folder import Folder
from duologue.store.manifest import read_manifest
from duologue.store.run import read_consistently
from duologue.store.task_table import read_tasks
from duologue.world.tasks import Task
from duologue.world.transcript import quote
from duologue.world.views import judge_view

_ALL_READERS = 3


def show_context(path: str, prefix: str, prompts_of: list[str] | None, console: Console) -> None:
    folder = Folder(path)
    snapshot = read_consistently(folder, lambda now: now)
    row = find_row(snapshot, "contexts", prefix)
    task = read_tasks(folder)[row["task_id"]]
    if prompts_of and len(prompts_of) < _ALL_READERS:
        raise InputError(
            "--seat is for episodes. A context's prompts are shown together: use --prompts."
        )
    if prompts_of:
        for call, prompt in asyncio.run(
            shown_in_context(snapshot, read_manifest(folder).meaning, row, task)
        ):
            print_call(call.place.rpartition("/")[0], call, prompt, console)
        return

    view = judge_view(task)
    origin = f"episode {row['episode_id']}" if row["episode_id"] else "a fresh opening"
    console.print(plain(f"Context {row['context_id']}", "bold"))
    console.print(plain(f"Task {task.id}, from {origin}\n\n{view.scenario}\n"))
    for seat, participant in enumerate(view.participants):
        role = "target" if seat == row["target_seat"] else "partner"
        console.print(plain(f"Seat {seat}: {participant.name}, the {role}", "bold"))
        print_indented(f"Goal: {participant.goal}", console)
    console.print()
    for move in row["turns"]:
        print_move(move, task.names, console)
    for piece in snapshot.pieces_of("candidates", pl.Series([row["context_id"]])):
        for candidate in piece.to_pylist():
            _print_candidate(candidate, row, task, console)


def _print_candidate(
    candidate: dict[str, Any], context: dict[str, Any], task: Task, console: Console
) -> None:
    score = "no score" if candidate["score"] is None else f"score {candidate['score']:.2f}"
    title = f"State {candidate['state']}, utterance {candidate['utterance']}: {score}"
    console.print(plain(f"\n===== {title}{', kept' * candidate['kept']} =====", "bold"))
    if candidate["action_type"]:
        place = {"turn": len(context["turns"]), "seat": context["target_seat"]}
        print_move(candidate | place | {"thought": candidate["mental_state"]}, task.names, console)
    for number, rollout in enumerate(candidate["rollouts"]):
        console.print(plain(f"--- Rollout {number} ---"))
        for move in rollout["turns"]:
            print_move(move, task.names, console)
        for role in ("target", "partner"):
            if rollout[f"{role}_score"] is not None:
                console.print(
                    plain(f"{rollout[f'{role}_score']:>2}  for the {role}'s goal", "bold")
                )
                print_indented(quote(rollout[f"{role}_reasoning"]), console)
    if candidate["error"]:
        console.print(plain(f"Failed: {candidate['error']}"))
