"""Turns the line that a person typed into an action, under the rules that a model's reply meets."""

from collections.abc import Sequence
from typing import NamedTuple

from duologue.core.episode import WORDLESS_TYPES, Action, ActionType
from duologue.core.replies import expect_speech
from duologue.errors import BadReply
from duologue.terminal import escape_controls


class Command(NamedTuple):
    """What a person types for one type of action, and its line of help."""

    word: str
    help: str


COMMANDS: dict[ActionType, Command] = {
    "speak": Command("/speak", "say these words; you may leave out /speak"),
    "non-verbal communication": Command("/gesture", "describe a gesture or an expression"),
    "action": Command("/action", "describe something that you physically do"),
    "none": Command("/pass", "let the turn pass"),
    "leave": Command("/leave", "walk away from the conversation, for any reason"),
}


class NotAMove(Exception):
    """A line that is no valid move. The message tells the person what to type instead."""


def menu(allowed: Sequence[ActionType]) -> list[str]:
    return [
        f"{COMMANDS[kind].word + ('' if kind in WORDLESS_TYPES else ' TEXT'):<15}"
        + COMMANDS[kind].help
        for kind in allowed
    ]


def parse_move(line: str, allowed: Sequence[ActionType], max_chars: int) -> Action:
    line = line.strip()
    if not line:
        how = " To let the turn pass, type /pass." if "none" in allowed else ""
        raise NotAMove(f"Nothing was sent.{how}")
    if escape_controls(line) != line:
        raise NotAMove("That holds control codes, or is not UTF-8. Type it again.")
    word, *rest = line.split(maxsplit=1) if line.startswith("/") else ("/speak", line)
    text = "".join(rest)
    kinds = {COMMANDS[kind].word: kind for kind in allowed}
    if (kind := kinds.get(word.lower())) is None:
        raise NotAMove(f"That is not one of your moves. Begin with: {', '.join(kinds)}.")
    if kind in WORDLESS_TYPES:
        if text:
            raise NotAMove(f"{word} takes no words. Type it alone, or say them first.")
        return Action(kind)
    if not text:
        raise NotAMove(f"Put your text after {word}.")
    if len(text) > max_chars:
        raise NotAMove(
            f"That is too long, and was not sent. The limit is {max_chars:,} characters."
        )
    try:
        return Action(kind, expect_speech(text, "Your text"))
    except BadReply:
        raise NotAMove("Your text must hold no tag such as <think>. Type it again.") from None
