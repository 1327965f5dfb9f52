"""Writes blinded annotation sheets, for people to score episodes or check a judge's reasoning."""

import csv
import io
import re
from collections.abc import Sequence
from heapq import nsmallest
from typing import NamedTuple

import polars as pl

from duologue.core.episode import Episode
from duologue.core.tasks import NUM_SEATS
from duologue.core.transcript import transcript
from duologue.data.ratings.stored import RaterQuestion
from duologue.envs.sotopia.views import judge_view
from duologue.errors import InputError
from duologue.hashing import derive_seed, digest
from duologue.judging.dimensions import Dimension
from duologue.judging.judging import judging_id
from duologue.prompts import Prompts
from duologue.spreadsheet import as_text
from duologue.store.episodes import episode_rows, finished_episodes, stored_episode
from duologue.store.snapshot import Snapshot
from duologue.store.task_table import read_tasks

ITEM, RATER, VALID, NOTE = "item", "rater", "valid", "note"
# Excel holds 32,767 UTF-16 units in a cell, and a character can take two.
MAX_CELL_CHARS = 16_000
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")

_SCORING = """\
Each row of the sheet is one conversation. Read the scene and the conversation, and then score both
participants on each dimension below, with a whole number within its range. Columns that end in _1
are for participant 1, and those that end in _2 for participant 2. You are told everything about
both, which may be more than they knew of each other."""
_MARKING = """\
Each row of the sheet is one conversation, with the score that a model gave one participant on one
dimension, and its reasoning. Under valid, write yes if the reasoning is true to what happened and
supports the score, and no if it does not. You need not have chosen the same score yourself."""
_FOR_BOTH = """\
Work alone. Write your name or code under rater; once is enough. Leave empty what you cannot answer.
You may sort the rows, but keep the headers and the column item as they are. Save the sheet as CSV.
The items are repeated below, where they are easier to read."""


class Item(NamedTuple):
    """One row of a sheet: what the rater is shown and asked.

    `id` starts with a word, so that no spreadsheet takes it for a number or a date.
    """

    id: str
    shown: dict[str, str]
    asked: list[RaterQuestion]


def score_column(asked: RaterQuestion) -> str:
    return f"{asked.dimension}_{asked.seat + 1}"


def scoring_items(
    snapshot: Snapshot, dimensions: Sequence[Dimension], size: int, seed: int
) -> list[Item]:
    """All seats are asked for, since asking for one would tell which is tested."""
    items, prompts = [], Prompts.load()
    for id, episode in _sample(snapshot, finished_episodes(snapshot), size, (seed, "scoring")):
        names = {f"participant_{seat + 1}": name for seat, name in enumerate(episode.task.names)}
        asked = [
            RaterQuestion(id, seat, one.name, *one.whole_range)
            for seat in range(episode.task.num_seats)
            for one in dimensions
        ]
        items.append(_item(_evidence(episode, prompts) | names, asked))
    if len({len(item.asked) for item in items}) > 1:
        raise InputError(
            f"{snapshot.folder.label}: its episodes differ in their number of seats, and a sheet "
            "has one set of columns. Play each size into a folder of its own."
        )
    return items


def marking_items(
    snapshot: Snapshot, judge: str, dimensions: Sequence[Dimension], size: int, seed: int
) -> list[Item]:
    """One piece of reasoning for each episode. The dimensions take turns, and the seat is drawn."""
    explained = pl.col("reasoning") != ""
    judged = (
        snapshot.scan("scores")
        .filter(explained, judge=judge, dimension=dimensions[0].name)
        .select("episode_id")
        .collect()
    )
    pool = finished_episodes(snapshot).join(judged, on="episode_id", how="semi")
    sample = _sample(snapshot, pool, size, (seed, "marking"))
    unit_ids = pl.Series([judging_id(id, judge) for id, _ in sample], dtype=pl.String)
    scores = {
        (row["episode_id"], row["seat"], row["dimension"]): row
        for piece in snapshot.pieces_of("scores", unit_ids)
        for row in piece.to_pylist()
    }
    items, prompts = [], Prompts.load()
    for index, (id, episode) in enumerate(sample):
        seat = derive_seed(seed, id, "seat") % episode.task.num_seats
        one = dimensions[index % len(dimensions)]
        if (given := scores[id, seat, one.name])["reasoning"]:
            verdict = {
                "participant": episode.task.names[seat],
                "score": f"{_with_range(one.name, one)}: {given['score']}",
                "reasoning": " ".join(given["reasoning"].split()),
            }
            asked = RaterQuestion(id, seat, one.name, *one.whole_range, judge)
            items.append(_item(_evidence(episode, prompts) | verdict, [asked]))
    return items


def sheet_text(items: Sequence[Item]) -> str:
    answers = [
        f"{VALID} (yes or no)" if one.judge else _with_range(score_column(one), one)
        for one in items[0].asked
    ]
    rows = [
        [ITEM, RATER, *items[0].shown, *answers, NOTE],
        *([item.id, "", *item.shown.values(), *[""] * len(answers), ""] for item in items),
    ]
    text = io.StringIO()
    csv.writer(text).writerows([as_text(_fitted(cell)) for cell in row] for row in rows)
    return text.getvalue()


def guide_text(items: Sequence[Item], dimensions: Sequence[Dimension], credit: str | None) -> str:
    parts = [_MARKING if items[0].asked[0].judge else _SCORING, _FOR_BOTH]
    if len({one.seat for one in items[0].asked}) > NUM_SEATS:
        parts.append("These conversations have more participants. Score each in the same way.")
    parts += [f"{_with_range(one.name, one)}: {one.rubric}" for one in dimensions]
    for item in items:
        parts.append(f"======== {item.id} ========")
        parts += [
            text if column in ("scene", "conversation") else f"{column}: {text}"
            for column, text in item.shown.items()
        ]
    return "\n\n".join([*parts, *filter(None, [credit])]) + "\n"


def _sample(
    snapshot: Snapshot, pool: pl.DataFrame, size: int, seed: tuple[int, str]
) -> list[tuple[str, Episode]]:
    """In the order of a seeded hash, so that a larger sample starts with the smaller one."""
    ids = nsmallest(size, pool["episode_id"], key=lambda id: digest(seed, id))
    tasks = read_tasks(snapshot.folder)
    rows = episode_rows(snapshot, pool.filter(pl.col("episode_id").is_in(ids)))
    episodes = {row["episode_id"]: stored_episode(row, tasks[row["task_id"]]) for row in rows}
    return [(id, episodes[id]) for id in ids]


def _evidence(episode: Episode, prompts: Prompts) -> dict[str, str]:
    """What the built-in judge reads, which has no thought, strategy or player's name in it."""
    moves = (move for move in episode.moves if move.action_type != "none")
    return {
        "scene": prompts.render(
            f"{episode.task.template_folder}scene.j2", view=judge_view(episode.task)
        ),
        "conversation": prompts.render(
            "evidence.j2", history=transcript(moves, episode.task.names)
        ),
    }


def _item(shown: dict[str, str], asked: list[RaterQuestion]) -> Item:
    """Two runs of one config share episode ids, so the id covers the text too."""
    printable = {column: _CONTROL.sub(" ", text) for column, text in shown.items()}
    return Item(f"item-{digest(shown, asked)[:12]}", printable, asked)


def _with_range(name: str, bounds: Dimension | RaterQuestion) -> str:
    return f"{name} ({bounds.low} to {bounds.high})"


def _fitted(cell: str) -> str:
    is_long = len(cell) > MAX_CELL_CHARS
    return f"{cell[:MAX_CELL_CHARS]} [The rest is in the guide.]" if is_long else cell
