"""A file of topics for new scenarios: one on each line, a spreadsheet's column, or a list."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from duologue.data.literals import decode_literal
from duologue.errors import InputError
from duologue.files import read_document, read_text, suffix_of, user_path
from duologue.methods.omega.config import check_topic

_HEADINGS = ("topic", "topics", "topics:")
_NO_TOPIC = re.compile(r"# |```|sep=.$|[,;\s]*$")
_BULLET = re.compile(r"[-*\u2022]\s+")
_QUOTED_CELL = re.compile(r'"((?:[^"]|"")*+)"')


def read_topics(location: str) -> list[str]:
    path, topics = user_path(location), []
    try:
        for where, topic in _entries(path):
            try:
                topics.append(check_topic(topic))
            except ValueError as error:
                raise InputError(f"{path}, {where}: {error}") from None
        if topics and topics[0].lower() in _HEADINGS:
            del topics[0]
        if not topics:
            raise InputError(f"{path} is empty. Write a topic on each line.")
    except InputError as error:
        raise InputError(f"scenarios.topics: {error}") from None
    return topics


def _entries(path: Path) -> Iterator[tuple[str, Any]]:
    if suffix_of(path) in (".json", ".yaml", ".yml"):
        return _items(read_document(path), path)
    text = read_text(path)
    if re.match(r"\s*[\[(]\s*['\"]", text):
        try:
            listed = decode_literal(text)
        except ValueError as error:
            raise InputError(f"{path}: {error}") from None
        return _items(listed, path)
    lines = ((f"line {n}", line.strip()) for n, line in enumerate(text.split("\n"), start=1))
    return (
        (where, _only_cell(line, path, where)) for where, line in lines if not _NO_TOPIC.match(line)
    )


def _items(listed: Any, path: Path) -> Iterator[tuple[str, Any]]:
    if not isinstance(listed, list | tuple):
        raise InputError(f"{path}: should be a list of topics, with nothing above it.")
    return ((f"entry {number}", topic) for number, topic in enumerate(listed, start=1))


def _only_cell(line: str, path: Path, where: str) -> str:
    is_csv = suffix_of(path) == ".csv"
    line = line.strip(",; ") if is_csv else line
    if quoted := _QUOTED_CELL.fullmatch(line):
        return quoted[1].replace('""', '"')
    line = line[bullet.end() :] if (bullet := _BULLET.match(line)) else line
    if "\t" in line or (is_csv and re.search('[,;"]', line)):
        raise InputError(
            f"{path}, {where}: is not one whole cell. Keep one column, with a topic on each line."
        )
    return line
