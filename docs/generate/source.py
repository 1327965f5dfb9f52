"""Reads docstrings from the source, where those of attributes are too, and lays out Markdown."""

import re
from collections.abc import Iterable, Sequence
from functools import cache
from importlib import import_module
from pathlib import Path

import griffe

# Stands for a docstring that is lacking. A test refuses it.
MISSING = "UNDOCUMENTED"


@cache
def module_source(name: str) -> griffe.Module:
    path = Path(str(import_module(name).__file__))
    return griffe.visit(name, path, path.read_text())


def member_doc(cls: type, name: str) -> str:
    """The docstring of an attribute or a method, from the nearest class that gives it one."""
    for base in cls.__mro__:
        if base.__module__.startswith(("duologue.", "docs.")):
            owner = module_source(base.__module__).members.get(base.__name__)
            if owner and (member := owner.members.get(name)) and member.docstring:
                return member.docstring.value
    return ""


def paragraphs(docstring: str | None) -> list[str]:
    """Without the line breaks that only keep the source narrow."""
    return [" ".join(one.split()) for one in re.split(r"\n\s*\n", docstring or "") if one.strip()]


def table(headers: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    def line(cells: Sequence[str]) -> str:
        return (
            f"| {' | '.join(' '.join(one.split()).replace('|', chr(92) + '|') for one in cells)} |"
        )

    return "\n".join([line(headers), "|---" * len(headers) + "|", *map(line, rows)])


def link(heading: str) -> str:
    """To a heading on the same page."""
    anchor = re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
    return f"[{heading}](#{anchor})"
