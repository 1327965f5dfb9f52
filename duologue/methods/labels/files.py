"""The files of a label folder that its user may edit: scenario types, and the sets of reasons."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from textwrap import shorten
from typing import Any

import yaml

from duologue.errors import InputError, suggest
from duologue.files import parse_yaml, read_text
from duologue.hashing import digest
from duologue.store.folder import Folder

SCENARIO_TYPES = ("cooperation", "negotiation", "persuasion", "conflict")
TYPES_FILE = "scenario_types.yaml"
MAX_REASON_LABELS = 100
MAX_LABEL_CHARS = 80
MAX_DESCRIPTION_CHARS = 1000
HINT_CHARS = 300

_TYPES_HEADER = f"""\
# Model-labelled scenario types. Change any to: {", ".join(SCENARIO_TYPES)}.
# The report reads this file. A later job only adds the scenarios that it lacks.
"""
_REASONS_HEADER = """\
# Reasons for {outcome} that a model merged from its own explanations, as "label": "description".
# Reword, add or remove any, and then run the job again to classify against the new set.
"""


def reasons_file(outcome: str) -> str:
    return f"{outcome}_reasons.yaml"


def label_set_id(labels: Mapping[str, str]) -> str:
    """Their order does not count."""
    return digest(dict(labels))


def read_types(folder: Folder) -> dict[str, str]:
    origin = f"{folder.label}/{TYPES_FILE}"
    types = {}
    for scenario, given in _entries(_text(folder, TYPES_FILE), origin, "ID: TYPE").items():
        if (kind := str(given).strip().lower()) not in SCENARIO_TYPES:
            problem = f"Unknown type '{kind[:MAX_LABEL_CHARS]}'." if given else "Has no type."
            raise InputError(f"{origin}: {scenario}: {problem} {suggest(kind, SCENARIO_TYPES)}")
        types[scenario] = kind
    return types


def add_types(folder: Folder, types: Mapping[str, str], texts: Mapping[str, str]) -> None:
    """Adds those that the file lacks, each under its scenario's text, and keeps the user's own."""
    known = read_types(folder)
    if not (new := {id: kind for id, kind in types.items() if id not in known}):
        return

    def entries(types: Mapping[str, str]) -> str:
        return "".join(
            f"\n{_comment(texts.get(id, ''))}{_entry(id, kind)}" for id, kind in types.items()
        )

    text = _TYPES_HEADER + entries(known | new)
    if before := _text(folder, TYPES_FILE):
        with suppress(InputError):  # A file in braces, or indented, cannot be appended to.
            appended = before.rstrip("\n") + "\n" + entries(new)
            if _entries(appended, TYPES_FILE, "").keys() == (known | new).keys():
                text = appended
    folder.write(TYPES_FILE, text.encode())


def read_reasons(folder: Folder, outcome: str) -> dict[str, str]:
    """Each label's description. Empty if there is no file yet."""
    name = reasons_file(outcome)
    if not folder.exists(name):
        return {}
    origin, labels = f"{folder.label}/{name}", dict[str, str]()
    entries = _entries(_text(folder, name), origin, "LABEL: DESCRIPTION")
    if not 1 <= len(entries) <= MAX_REASON_LABELS:
        raise InputError(
            f"{origin}: has {len(entries):,} labels, and should have 1 to {MAX_REASON_LABELS}. "
            "To get the model's back, delete the file and run the job again."
        )
    for given, description in entries.items():
        label = " ".join(given.split())
        if not 1 <= len(label) <= MAX_LABEL_CHARS:
            problem = f"A label has 1 to {MAX_LABEL_CHARS} characters. Reword it."
        elif label.casefold() in map(str.casefold, labels):
            problem = "Appears twice. Keep one."
        elif not isinstance(description, str | None):
            problem = "Its description should be text. Put it in quotes."
        elif len(description or "") > MAX_DESCRIPTION_CHARS:
            problem = f"Its description is over {MAX_DESCRIPTION_CHARS:,} characters. Shorten it."
        else:
            labels[label] = " ".join((description or "").split())
            continue
        raise InputError(f"{origin}: '{label[:MAX_LABEL_CHARS]}': {problem}")
    return labels


def write_reasons_if_absent(folder: Folder, outcome: str, labels: Mapping[str, str]) -> None:
    """A file that exists is the user's, and is left alone."""
    if labels and not folder.exists(name := reasons_file(outcome)):
        entries = "".join(_entry(*one) for one in labels.items())
        folder.write(name, (_REASONS_HEADER.format(outcome=outcome) + entries).encode())


def _text(folder: Folder, name: str) -> str:
    if not folder.exists(name):
        return ""
    if folder.is_local:
        return read_text(Path(folder.path(name)))
    try:
        return folder.read(name).decode("utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise InputError(f"{folder.label}/{name}: cannot be read as UTF-8 ({error}).") from None


def _entries(text: str, origin: str, shape: str) -> dict[str, Any]:
    entries = parse_yaml(text, origin)
    if not isinstance(entries, dict | None):
        raise InputError(f"{origin}: Should have a line '{shape}' for each entry.")
    for key in entries or ():
        if isinstance(key, bool) or not isinstance(key, str | int):
            raise InputError(f"{origin}: The key {key} should be text. Put it in quotes.")
    return {str(key): value for key, value in (entries or {}).items()}


def _entry(key: str, value: str) -> str:
    return yaml.safe_dump({key: value}, default_style='"', allow_unicode=True, width=2**20)


def _comment(text: str) -> str:
    printable = "".join(one if one.isprintable() else " " for one in text)
    return f"# {shorten(printable, HINT_CHARS, placeholder=' ...')}\n" if text else ""
