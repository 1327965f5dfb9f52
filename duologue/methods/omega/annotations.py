"""What a transcript shows of a corpus attempt's strategies, and of the metrics."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from duologue.analysis.blocks import Annotation
from duologue.core.transcript import quote

Row = Mapping[str, Any]


def annotations_of(rows: Mapping[str, Sequence[Row]], names: Sequence[str]) -> Iterator[Annotation]:
    closing = partial(Annotation, None, None)
    for attempt in rows["attempts"]:
        yield from (one for turn in attempt["trace"] for one in _of_turn(turn))
        outcome = "in the corpus" if attempt["kept"] else "not in the corpus"
        yield closing(f"Attempt {attempt['attempt']}", f"{attempt['verdict']}, {outcome}")
    for action in rows["actions"]:
        figures = [] if action["similarity"] is None else [f"similarity {action['similarity']:.2f}"]
        figures += {0: ["not relevant"], 1: ["relevant"], None: []}[action["relevant"]]
        if figures:
            why = [("Reasoning", action["reasoning"])] if action["reasoning"] else []
            text = ", ".join(figures)
            yield Annotation(action["turn"], action["seat"], action["judge"], text, details=why)
    for rating in rows["ratings"]:
        yield _of_rating(rating["turn"], None, rating["judge"], rating)
    for row in rows["sif"]:
        keys = [key for key in ("diversity", "relevance", "sif") if row[key] is not None]
        text = ", ".join(f"{key} {row[key]:.3f}" for key in keys)
        yield closing(f"{row['judge']} on {names[row['seat']]}", text or "no value")
    for row in rows["deadlocks"]:
        outcome = "recovered" if row["recovered"] else "never recovered"
        after = f"deadlock at turn {row['deadlock_turn']}, {outcome}"
        yield closing(row["judge"], "no deadlock" if row["deadlock_turn"] is None else after)


def _of_turn(turn: Row) -> Iterator[Annotation]:
    text, figures = turn["strategy"], []
    details = [(one["part"], one["text"]) for one in turn["reasoning"] or ()]
    if turn["step"]:
        text += f", step {turn['step']}, utility {turn['utility']:g}"
        text += f", {turn['proposal']}" if turn["proposal"] else ""
        for key, label in (("own_list", "Matters to me"), ("other_list", "Matters to them")):
            details += [
                (label, f"{one['matter']} (value {one['value']}, weight {one['weight']})")
                for one in turn[key] or ()
            ]
        figures = [
            ("Before restyling", quote(turn["speech"]) if turn["restyled"] else "It failed.")
        ]
    yield Annotation(turn["turn"], turn["seat"], "Strategy", text, None, figures, details)
    if turn["rating"]:
        yield _of_rating(turn["turn"], turn["seat"], "Rating", turn["rating"])


def _of_rating(turn: int, seat: int | None, label: str, rating: Row) -> Annotation:
    spent = ", spent" if rating["spent"] else ""
    text = f"{rating['current']:.2f} now, {rating['predicted']:.2f} predicted{spent}"
    return Annotation(turn, seat, label, text, rating["current"] / 10)
