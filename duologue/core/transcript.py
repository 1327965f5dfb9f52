"""Moves as templates receive them, quoted so that nothing said can pose as anything else."""

import re
from collections.abc import Iterable, Sequence
from json.encoder import encode_basestring
from typing import NamedTuple

import msgspec

from duologue.core.episode import Move, speaker

# The line breaks that JSON leaves raw, and the first character of a chat template's control
# token, which a server's tokenizer would otherwise take for the start of another message.
_UNSAFE = re.compile(
    r"[\x85\u2028\u2029]"
    r"|<(?=[|\uff5c]|/?s>|(?:start|end)_of_turn>|<SYS>>|\w+[|\uff5c]>)"
    r"|\[(?=/?(?:INST|SYSTEM_PROMPT)\])"
)


class Line(NamedTuple):
    """A move, as a template is given it."""

    turn: int
    name: str
    action_type: str
    quoted: str


def quote(text: str) -> str:
    """`text` as one line that is a JSON string, and so decodes to exactly `text`."""
    if text.isascii() and "<" not in text and "[" not in text:  # Far quicker than the search.
        return msgspec.json.encode(text).decode()
    return _escape(encode_basestring(text))


def one_line(text: str) -> str:
    """A model's text that goes into a prompt unquoted, made unable to pose as a turn."""
    return _escape(" ".join(text.split()))


def _escape(text: str) -> str:
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def transcript(moves: Iterable[Move], names: Sequence[str]) -> list[Line]:
    return [
        Line(
            move.turn,
            speaker(move, names),
            move.action_type,
            quote(move.argument) if move.description is None else one_line(move.description),
        )
        for move in moves
    ]
