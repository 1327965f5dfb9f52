"""`duologue show` on a lookahead run: its contexts, and one context's branches."""

import asyncio
from collections.abc import Mapping
from typing import Any

import polars as pl
from rich.console import Console

from duologue.core.tasks import Task
from duologue.core.transcript import quote
from duologue.envs.sotopia.views import judge_view
from duologue.errors import InputError
from duologue.methods.toma.stored import stored_lookahead, with_reasons
from duologue.show.listing import Wanted, footer, in_scenario, scenario_names
from duologue.show.replay import RebuiltCall, replay
from duologue.show.transcript import find_row, print_call, print_indented, print_move
from duologue.store.episodes import stored_episode
from duologue.store.folder import Folder
from duologue.store.manifest import Fingerprint, read_manifest
from duologue.store.run import read_consistently
from duologue.store.snapshot import Snapshot
from duologue.store.task_table import read_tasks
from duologue.terminal import make_table, plain, print_table, printer


def show_context(path: str, prefix: str, prompts_of: list[str] | None, console: Console) -> None:
    folder = Folder(path)
    snapshot = read_consistently(folder, lambda now: now)
    row = find_row(snapshot, "contexts", prefix)
    task = read_tasks(folder)[row["task_id"]]
    if prompts_of and len(prompts_of) == 1:
        raise InputError(
            "--seat is for episodes. A context's prompts are shown together: use --prompts."
        )
    if prompts_of:
        for call, prompt, _ in asyncio.run(
            calls_of_context(snapshot, read_manifest(folder).fingerprint, row, task)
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
    candidates = list(snapshot.rows_of("candidates", pl.Series([row["context_id"]])))
    for candidate in with_reasons(candidates, read_manifest(folder).fingerprint):
        _print_candidate(candidate, row, task, console)


def _print_candidate(
    candidate: dict[str, Any], context: dict[str, Any], task: Task, console: Console
) -> None:
    score = "no score" if candidate["score"] is None else f"score {candidate['score']:.2f}"
    title = f"State {candidate['state']}, utterance {candidate['utterance']}: {score}"
    title += ", kept" * candidate["kept"] + ", pruned" * bool(candidate["pruned"])
    console.print(plain(f"\n===== {title} =====", "bold"))
    console.print(plain(candidate["why"], "dim"))
    if candidate["action_type"]:
        place = {"turn": stored_episode(context, task).num_turns, "seat": context["target_seat"]}
        print_move(candidate | place | {"thought": candidate["mental_state"]}, task.names, console)
    for number, rollout in enumerate(candidate["rollouts"]):
        console.print(plain(f"--- Rollout {number} ---"))
        for move in rollout["turns"]:
            print_move(move, task.names, console)
        for role in ("target", "partner"):
            if rollout[f"{role}_score"] is not None:
                console.print(
                    plain(f"{rollout[f'{role}_score']:>2g}  for the {role}'s goal", "bold")
                )
                if reasoning := rollout[f"{role}_reasoning"]:
                    print_indented(quote(reasoning), console)
    if candidate["error"]:
        console.print(plain(f"Failed: {candidate['error']}"))


def list_contexts(path: str, wanted: Wanted, console: Console) -> None:
    if (
        wanted.policies
        or wanted.dimension
        or wanted.judge
        or wanted.status not in (None, "ok", "failed")
    ):
        raise InputError(
            f"{path} holds contexts, which are chosen by --scenario, and --status ok or failed. "
            "--sort goes by their best candidates."
        )
    folder = Folder(path)
    filters = [in_scenario(wanted.scenario, folder)]
    filters += [pl.col("status") == wanted.status] if wanted.status else []

    def read(now: Snapshot) -> pl.DataFrame:
        results = (
            now.scan("candidates")
            .group_by("context_id")
            .agg(pl.col("kept").sum(), pl.col("score").max())
        )
        contexts = now.scan("contexts").filter(filters).with_columns(pl.col("turns").list.len())
        return contexts.join(results, on="context_id").sort("task_id", "context_id").collect()

    contexts = read_consistently(folder, read)
    if wanted.sort:
        is_highest = wanted.sort == "highest"
        contexts = contexts.sort(
            "score", descending=is_highest, nulls_last=True, maintain_order=True
        )
    names = scenario_names(folder)
    rows = [
        [
            row["context_id"],
            names[row["task_id"]],
            *(row[key] for key in ("status", "turns", "target_seat", "kept", "score")),
        ]
        for row in contexts.slice(wanted.skip, wanted.limit).iter_rows(named=True)
    ]
    if rows:
        headers = ["Context", "Scenario", "Status", "Turns", "Target", "Kept", "Best"]
        print_table(make_table(headers, rows, 3), console)
    printer(console)(footer(path, "context", "its branches", rows, contexts.height, wanted))


async def calls_of_context(
    snapshot: Snapshot, fingerprint: Fingerprint, row: Mapping[str, Any], task: Task
) -> list[RebuiltCall]:
    """Every call made for this row of `contexts`, branch by branch."""
    unit = stored_lookahead(fingerprint, row, task)
    shown = await replay(
        snapshot, unit, unit.run, [*fingerprint.policies.values(), *fingerprint.judges.values()]
    )
    return sorted(
        shown,
        key=lambda one: [
            int(step) if step.isdecimal() else -1 for step in one.call.place.split("/")
        ],
    )
