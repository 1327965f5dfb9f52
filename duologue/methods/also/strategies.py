"""ALSO's arms: the built-in pools of strategies, and the reader of a user's own pool."""

import os
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import Struct
from pydantic import ValidationInfo, field_validator

from duologue.errors import InputError, suggest
from duologue.files import read_document, same_name, user_path
from duologue.validation import Checked, Text, validate

# Every arm is embedded and scored at every turn, and its text goes into a prompt.
MAX_STRATEGIES = 1_000
MAX_TEXT_CHARS = 10_000
# A name labels a row of a table.
MAX_NAME_CHARS = 64

_BUILT_IN_FILE = Path(__file__).with_name("strategies.yaml")
_SUFFIXES = (".yaml", ".yml", ".json")


class Strategy(Struct, frozen=True):
    """An instruction that is added to the agent's persona for one turn."""

    name: str
    text: str
    family: str | None = None


BARE = Strategy("none", "")


def _each(num_wordings: int, *names: str) -> dict[str, int]:
    return dict.fromkeys(names, num_wordings)


_TWELVE = (
    "integrative_negotiation",
    "reciprocity_trigger",
    "batna_leverage",
    "strategic_self_presentation",
    "tit_for_tat",
    "rational_choice",
    "face_saving",
    "constructive_controversy",
    "outcome_interdependence",
    "grit",
    "active_listening",
    "logrolling",
)

# How many wordings of each strategy a pool holds, the main one included. The released code counts
# arm 0 in a pool's size, so `released-24` has 23 strategies where `double` has 24.
POOLS: dict[str, dict[str, int]] = {
    "default": _each(1, *_TWELVE),
    "small": _each(
        1,
        "integrative_negotiation",
        "batna_leverage",
        "strategic_self_presentation",
        "rational_choice",
        "face_saving",
        "active_listening",
    ),
    "double": _each(2, *_TWELVE),
    "quadruple": _each(4, *_TWELVE),
    "two-families": _each(6, "batna_leverage", "face_saving"),
    "four-families": _each(
        3, "strategic_self_presentation", "rational_choice", "face_saving", "active_listening"
    ),
    "released-6": _each(1, *_TWELVE[:5]),
    "released-24": _each(1, *_TWELVE)
    | _each(5, "batna_leverage", "outcome_interdependence")
    | _each(4, "face_saving"),
    "released-48": _each(5, *_TWELVE)
    | _each(4, "integrative_negotiation")
    | _each(1, "tit_for_tat", "active_listening", "logrolling"),
}


def load_pool(source: str, key: str) -> tuple[Strategy, ...]:
    """The arms: `BARE`, then the built-in pool or the file that the config's `key` names."""
    if source in POOLS:
        return (BARE, *_built_in_pool(POOLS[source]))
    path = user_path(source)
    if os.path.isfile(path):  # Path.is_file raises for an overlong name.
        return (BARE, *_read_pool(path))
    if path.suffix.lower() in _SUFFIXES or len(path.parts) > 1:
        fix = same_name(path) or " Correct the path."
        raise InputError(f"{key}: there is no file at {path.absolute()}.{fix}")
    raise InputError(
        f"{key}: '{source}' is neither a built-in pool nor a file. {suggest(source, POOLS)}"
    )


def _built_in_pool(num_wordings: dict[str, int]) -> list[Strategy]:
    """All the main wordings, then all the second ones, and so on."""
    return [
        wordings[rank]
        for rank in range(max(num_wordings.values()))
        for name, wordings in _built_in_wordings().items()
        if rank < num_wordings.get(name, 0)
    ]


@cache
def _built_in_wordings() -> dict[str, list[Strategy]]:
    return {
        entry["name"]: [
            Strategy(entry["name"] + (f".{number}" if number > 1 else ""), text, entry["family"])
            for number, text in enumerate(entry["wordings"], start=1)
        ]
        for entry in read_document(_BUILT_IN_FILE)
    }


class _Entry(Checked):
    name: Text
    text: Text
    family: Text | None = None

    @classmethod
    def respell(cls, data: dict[Any, Any]) -> dict[Any, Any]:
        fields: dict[str, Any] = {}
        for written, value in data.items():
            key = str(written).strip().lower()
            if key in fields:
                raise ValueError(f"'{written}' gives {key} a second time. Keep one.")
            # YAML reads a key with nothing after it as null.
            fields[key] = "" if value is None else value
        return fields

    @field_validator("family", mode="before")
    @classmethod
    def _blank_is_absent(cls, family: Any) -> Any:
        return family if str(family).strip() else None

    @field_validator("name", "text")
    @classmethod
    def _within_limit(cls, value: str, info: ValidationInfo) -> str:
        limit = MAX_NAME_CHARS if info.field_name == "name" else MAX_TEXT_CHARS
        if len(value) > limit:
            raise ValueError(f"Has {len(value):,} characters. Shorten it to {limit:,} or fewer.")
        return value

    @field_validator("name")
    @classmethod
    def _can_label_an_arm(cls, name: str) -> str:
        if len(name.splitlines()) > 1:
            raise ValueError("Has a line break. Write the name on one line.")
        if name.casefold() == BARE.name:
            raise ValueError(
                f"'{BARE.name}' is reserved for the bare persona, which every pool already has. "
                "Rename or remove this entry."
            )
        return name


def _read_pool(path: Path) -> list[Strategy]:
    entries = read_document(path)
    if entries is None or entries == []:
        raise InputError(f"{path}: has no strategies. Add an entry with a name and a text.")
    if not isinstance(entries, list):
        raise InputError(
            f"{path}: should be a list with nothing above it, "
            "in which each entry has a name and a text."
        )
    if len(entries) > MAX_STRATEGIES:
        raise InputError(
            f"{path}: has {len(entries):,} strategies. Keep at most {MAX_STRATEGIES:,}."
        )
    pool = []
    first_use: dict[tuple[str, str], int] = {}
    for number, data in enumerate(entries, start=1):
        where = f"{path}, entry {number}"
        entry = validate(_Entry, data, where)
        for field, value in (("name", entry.name), ("text", entry.text)):
            first = first_use.setdefault((field, " ".join(value.split())), number)
            if first != number:
                raise InputError(
                    f"{where}: {field}: Same as in entry {first}. Give each entry its own {field}."
                )
        pool.append(Strategy(entry.name, entry.text, entry.family))
    return pool
