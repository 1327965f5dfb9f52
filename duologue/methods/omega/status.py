"""What `duologue status` says of a corpus, of written scenarios, and of the metrics."""

from collections import Counter
from collections.abc import Iterable

import polars as pl

from duologue.methods.omega import statistics
from duologue.methods.omega.task_source import read_selected
from duologue.store.folder import Folder
from duologue.store.manifest import Player
from duologue.store.snapshot import Snapshot
from duologue.terminal import Printable, make_table

TURNS_SHOWN = (0, 1, 5, 10, 15, 19)


def corpus_parts(snapshot: Snapshot, *, is_complete: bool) -> Iterable[Printable]:
    attempts = statistics.finished_attempts(snapshot)
    report = statistics.corpus_report(attempts, snapshot.scan("calls"))
    if not report["attempts"]:
        return
    verdicts = attempts.group_by("verdict").len().sort("verdict").collect().rows()
    cost = report["tokens_per_example"]
    rows = [
        ("Tasks", report["tasks"]),
        ("Tasks with no dialogue kept", report["tasks"] - report["kept"]),
        ("Attempts", report["attempts"]),
        *((f"  {verdict}", count) for verdict, count in verdicts),
        ("Accepted, of those that did not fail", _percent(report["accepted"] / report["judged"])),
        ("Kept though not accepted", report["kept"] - report["accepted"]),
        ("Examples, one for each kept turn", report["examples"]),
        ("Mean turn on which a kept negotiation began", report["entry_turn"]),
        (f"Mean final rating, of {report['num_final']:,} kept", report["final_score"]),
        ("Kept turns that could not be restyled", report["not_restyled"]),
        ("Requests", report["requests"]),
        ("Tokens for each example", cost and round(cost)),
    ]
    if not is_complete:
        yield "So far. Easy tasks finish first, so these figures flatter the corpus:\n"
    yield make_table(["Corpus", ""], rows, 1)
    if shares := statistics.strategy_shares(attempts).rows():
        lines = [(name, *map(_percent, figures)) for name, *figures in shares]
        yield make_table(["Strategy", "Of kept turns", "Of kept dialogues"], lines, 1)


def scenario_parts(folder: Folder) -> Iterable[Printable]:
    if not (selected := read_selected(folder)):
        yield "The drafts have not been compared yet. Run the job again.\n"
        return
    reasons = Counter(one.reason for one in selected.dropped)
    counts = {
        "Drafts": selected.num_drafts,
        "Like another": reasons["duplicate"],
        "Like an avoided one": reasons["avoided"],
        "Scenarios": selected.num_scenarios,
        "Tasks": selected.num_tasks,
    }
    yield make_table(list(counts), [tuple(counts.values())], 0)
    if selected.num_tasks:
        yield f"These scenarios are model-written. To play them: tasks.source={folder.label}\n"


def metric_parts(
    snapshot: Snapshot, episodes: pl.LazyFrame, name: str, metric: Player
) -> Iterable[Printable]:
    version = metric.settings["version"]
    title = f"{name}, by Duologue's own definition ({version}), not comparable with the paper:\n"
    if metric.metric == "sif":
        if rows := statistics.mean_sif(episodes, snapshot.scan("sif"), name).rows():
            yield title
            counts = ["Policy", "Partner", "Seats", "Unreadable", "Actions"]
            lines = [(*row[:5], *map(_mean_of, row[5::2], row[6::2])) for row in rows]
            yield make_table([*counts, "S_div (n)", "S_rel (n)", "S_sif (n)"], lines, 2)
    elif rates := statistics.deadlock_rates(episodes, snapshot.scan("deadlocks"), name).rows():
        yield title
        curves = statistics.goal_curves(episodes, snapshot.scan("ratings"), name)
        points = {
            (first, second, turn): f"{mean:.2f} ({count:,})"
            for first, second, turn, mean, count in curves.rows()
        }
        turns = [turn for turn in TURNS_SHOWN if turn in curves["turn"]]
        yield "The mean rating after a turn, and how many dialogues were still running:\n"
        lines = [
            (*row[:2], *(points.get((row[0], row[1], turn)) for turn in turns)) for row in rates
        ]
        yield make_table(["Policy", "Partner", *(f"Turn {turn}" for turn in turns)], lines, 2)
        gain = f"Gain after turn {metric.settings['deadlock']['baseline_turn']}"
        lines = [
            (*row[:3], _percent(row[3]), _percent(row[4]), _mean_of(*row[5:])) for row in rates
        ]
        yield make_table(
            ["Policy", "Partner", "Episodes", "Deadlocked", "Of those, recovered", gain], lines, 2
        )


def _percent(share: float | None) -> str | None:
    return None if share is None else f"{share:.1%}"


def _mean_of(mean: float | None, count: int) -> str | None:
    return None if mean is None else f"{mean:z.3f} ({count:,})"
