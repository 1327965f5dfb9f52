"""Turns the `Choice` that a game declares into the plain data that players are given."""

import re
import reprlib
from collections.abc import Mapping
from typing import Any

from duologue.core.observation import JsonSchema, LegalAction
from duologue.core.tasks import NUM_SEATS
from duologue.envs.game import Choice

MAX_ARGUMENT_DEPTH = 4


def legal_actions(choices: Any, seat: int, num_seats: int) -> tuple[LegalAction, ...]:
    """Raises `ValueError` for a mistake in the game."""
    if not (isinstance(choices, Mapping) and choices):
        raise ValueError(
            f"actions must give seat {seat} a dict with at least one Choice, not "
            f"{reprlib.repr(choices)}. Leave a seat that cannot move out of movers"
        )
    return tuple(_legal_action(*pair, seat, num_seats) for pair in choices.items())


def _legal_action(name: Any, choice: Any, seat: int, num_seats: int) -> LegalAction:
    if not (isinstance(name, str) and re.fullmatch(r"\w{1,64}", name)) or name in ("none", "leave"):
        raise ValueError(
            f"{name!r} cannot be an action_type. Use letters, digits and _, and not the words "
            "none or leave"
        )
    if not (isinstance(choice, Choice) and isinstance(choice.help, str)):
        raise ValueError(f"actions must give a duologue.Choice(help, argument) for '{name}'")
    argument = None if choice.argument is None else _schema(choice.argument, name, 0)
    if choice.to in ("all", "chosen"):
        can_be_private = choice.to == "chosen" and num_seats > NUM_SEATS
        return LegalAction(name, choice.help, argument, None, can_be_private)
    if isinstance(choice.to, str | int | None) or not set(choice.to) <= set(range(num_seats)):
        raise ValueError(f'the `to` of \'{name}\' must be "all", "chosen" or a list of seats')
    to = tuple(other for other in range(num_seats) if other in choice.to and other != seat)
    return LegalAction(name, choice.help, argument, to)


def _schema(kind: Any, name: str, depth: int) -> JsonSchema:
    match kind:
        case type() if kind in (str, bool):
            return {"type": "string" if kind is str else "boolean"}
        case range() if kind and kind.step == 1:
            return {"type": "integer", "minimum": kind[0], "maximum": kind[-1]}
        case tuple([int() | float() as low, int() | float() as high]) if low <= high:
            return {"type": "number", "minimum": float(low), "maximum": float(high)}
        case range() | list() if (types := set(map(type, kind))) in ({str}, {int}):
            return {"type": "string" if str in types else "integer", "enum": list(kind)}
        case dict() if kind and depth < MAX_ARGUMENT_DEPTH:
            fields = {str(key): _schema(one, name, depth + 1) for key, one in kind.items()}
            return {"type": "object", "properties": fields}
    raise ValueError(
        f"the argument of '{name}' cannot be {reprlib.repr(kind)}. Give str, bool, a range, "
        f"(low, high), a list of texts or whole numbers, or dicts of these up to "
        f"{MAX_ARGUMENT_DEPTH} deep, none of them empty"
    )
