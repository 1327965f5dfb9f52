"""Gathers what the methods show beside the moves of a transcript."""

from collections.abc import Mapping, Sequence
from typing import Any

from duologue import registry
from duologue.analysis.blocks import Annotation

Rows = Mapping[str, Sequence[Mapping[str, Any]]]


def annotated_tables() -> list[str]:
    return [table for method in registry.methods() for table in method.episode_tables]


def annotate(
    rows: Rows, moves: Sequence[Mapping[str, Any]], names: Sequence[str]
) -> tuple[list[list[Annotation]], list[Annotation]]:
    """Those of each move, and those of the whole episode. `rows` are its own, by table."""
    places = {(move["turn"], move["seat"]): number for number, move in enumerate(moves)}
    first_of_turn = {move["turn"]: n for n, move in reversed(list(enumerate(moves)))}
    by_move: list[list[Annotation]] = [[] for _ in moves]
    closing = []
    for one in (one for method in registry.methods() for one in method.annotations(rows, names)):
        if one.turn is None:
            closing.append(one)
        elif (one.turn, one.seat) in places:
            by_move[places[one.turn, one.seat]].append(one)
        elif one.turn in first_of_turn:
            label = one.label if one.seat is None else f"{one.label} of {names[one.seat]}, waiting"
            by_move[first_of_turn[one.turn]].append(one._replace(label=label))
    return by_move, closing
