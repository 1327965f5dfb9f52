"""Turns the line that a person typed into an action, under the rules that a model's reply meets."""

import json
import shlex
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from duologue.agents.seat_questions import ChooseAction
from duologue.core.episode import WORDLESS_TYPES, Action
from duologue.core.observation import JsonSchema, LegalAction, Observation, placeholder
from duologue.core.reasoning import holds_reasoning
from duologue.core.tasks import NUM_SEATS
from duologue.errors import BadReply
from duologue.terminal import escape_controls


class Command(NamedTuple):
    """What a person types for one type of action, and its line of help."""

    word: str
    help: str


_TEXT = {"type": "string"}
_PRIVATE_HELP = f"{'/to NAMES:':<15}put this before a move that only they are to see"
COMMANDS: dict[str, Command] = {
    "speak": Command("/speak", "say these words; you may leave out /speak"),
    "non-verbal communication": Command("/gesture", "describe a gesture or an expression"),
    "action": Command("/action", "describe something that you physically do"),
    "none": Command("/pass", "let the turn pass"),
    "leave": Command("/leave", "walk away from the conversation, for any reason"),
}


class NotAMove(Exception):
    """A line that is no valid move. The message tells the person what to type instead."""


def menu(allowed: Sequence[str], *, is_group: bool = False) -> list[str]:
    lines = [
        f"{COMMANDS[kind].word + ('' if kind in WORDLESS_TYPES else ' TEXT'):<15}"
        + COMMANDS[kind].help
        for kind in allowed
    ]
    return lines + [_PRIVATE_HELP] * is_group


def game_menu(observation: Observation) -> list[str]:
    def usage(one: LegalAction) -> str:
        if not one.argument:
            return f"/{one.action_type}"
        fields = one.argument.get("properties")
        values = [f"{key}={placeholder(x)}" for key, x in (fields or {}).items()]
        plain = "TEXT" if one.takes_free_text else placeholder(one.argument)
        return f"/{one.action_type} {' '.join(values) or plain}"

    lines = [f"{usage(one)}   {one.help}" for one in observation.actions]
    return lines + [_PRIVATE_HELP] * any(one.can_be_private for one in observation.actions)


def parse_move(line: str, question: ChooseAction) -> Action:
    line, seen, max_chars = line.strip(), question.observation, question.agent.policy.max_chars
    if not line:
        how = " To let the turn pass, type /pass." if "none" in question.allowed else ""
        raise NotAMove(f"Nothing was sent.{how}")
    if escape_controls(line) != line:
        raise NotAMove("That holds control codes, or is not UTF-8. Type it again.")
    to, line = _addressed(line, question.agent.view.names)
    word, *rest = line.split(maxsplit=1) if line.startswith("/") else ("/speak", line)
    text = "".join(rest)
    kinds = {COMMANDS[kind].word: kind for kind in question.allowed}
    kinds |= (
        {f"/{one.action_type.lower()}": one.action_type for one in seen.actions} if seen else {}
    )
    if (kind := kinds.get(word.lower())) is None:
        raise NotAMove(f"That is not one of your moves. Begin with: {', '.join(kinds)}.")
    schema = seen.find(kind).argument if seen else None if kind in WORDLESS_TYPES else _TEXT
    if text and not schema:
        raise NotAMove(f"{word} takes no words. Type it alone, or say them first.")
    if schema and not text:
        raise NotAMove(f"Put your {'text' if schema == _TEXT else 'values'} after {word}.")
    if len(text) > max_chars:
        raise NotAMove(
            f"That is too long, and was not sent. The limit is {max_chars:,} characters."
        )
    if holds_reasoning(text):
        raise NotAMove("Your text must hold no tag such as <think>. Type it again.")
    try:
        argument = schema and _typed(text, schema)
        action = question.parse({"action_type": kind, "argument": argument, "to": to})
    except BadReply as bad:
        raise NotAMove(f"That was not sent: {bad.detail}") from None
    if to and not action.to:
        raise NotAMove(f"{word} cannot be private here. Type it without /to.")
    return action


def _addressed(line: str, names: Sequence[str]) -> tuple[list[str], str]:
    """Takes "/to Bo, Cy:" off the start. A first name will do, if only one player has it."""
    if not line.lower().startswith("/to ") or len(names) <= NUM_SEATS:
        return [], line
    typed, colon, rest = line[len("/to ") :].partition(":")
    if not (colon and rest.strip()):
        raise NotAMove("Type /to, the names, a colon, and then your move.")

    def full(name: str) -> str:
        found = [one for one in names if name in (one.casefold(), one.casefold().split()[0])]
        return found[0] if len(found) == 1 else name

    return [full(one.strip().casefold()) for one in typed.split(",")], rest.strip()


def _typed(text: str, schema: JsonSchema) -> Any:
    """The values of a dict are typed in order, or as name=value. What is wrong is left as text."""
    if schema["type"] == "string":
        options = {one.casefold(): one for one in schema.get("enum", ())}
        return options.get(text.casefold(), text)
    if not (fields := schema.get("properties")) or text.startswith("{"):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
        return text
    try:
        words = [word.rstrip(",") for word in shlex.split(text)]
    except ValueError:
        raise NotAMove("A quotation mark is not closed. Type it again.") from None
    if len(words) != len(fields):
        raise NotAMove(f"Give {len(fields)} values: {', '.join(fields)}. Put a text in quotes.")
    names, values = {key.casefold(): key for key in fields}, {}
    for key, word in zip(fields, words, strict=True):
        name, equals, value = word.partition("=")
        if equals and name.casefold() in names:
            key, word = names[name.casefold()], value
        values[key] = _typed(word, fields[key])
    return values
