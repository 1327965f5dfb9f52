"""The manual's tables of config keys, each after a `<!-- keys: SECTION -->`, against the schema."""

import re
from collections import defaultdict
from pathlib import Path
from typing import get_args

import pytest
import yaml

from duologue.config.pipeline import PipelineConfig
from duologue.config.schema import config_class
from duologue.kinds.episodes import EpisodesJob
from duologue.methods.also.config import ControllerConfig
from duologue.methods.toma.config import SearchConfig
from duologue.validation import Checked

DOCS = Path(__file__).parents[1] / "docs"
# Read before the schema is.
EXPANDED = {"substitutes", "extends", "grid", "rounds"}
# A policy's keys that a method validates.
OF_METHODS = {"controller": ControllerConfig, "search": SearchConfig}
TOP = (config_class(EpisodesJob), PipelineConfig)


def sections_in(annotation):
    if isinstance(annotation, type) and issubclass(annotation, Checked):
        return [annotation]
    return [section for inner in get_args(annotation) for section in sections_in(inner)]


def real_sections(path="top", kinds=TOP):
    """Each section's path without names, such as `policies.thought`, and its classes."""
    yield path, kinds
    inner = defaultdict(list)
    for kind in kinds:
        for key, field in kind.model_fields.items():
            inner[key] += sections_in(OF_METHODS.get(key, field.annotation))
    for key, found in inner.items():
        if found:
            yield from real_sections(f"{path}.{key}".removeprefix("top."), found)


def documented_rows():
    for page in DOCS.glob("*.md"):
        for path, table in re.findall(r"<!-- keys: (\S+) -->\n\n((?:\|.*\n)+)", page.read_text()):
            headers, _, *rows = (re.split(r"(?<!\\)\|", line) for line in table.splitlines())
            for row in rows:
                cells = {
                    name.strip().partition(" ")[0]: cell.strip()
                    for name, cell in zip(headers, row, strict=True)
                }
                yield path, re.findall(r"`(\w+)`", cells["Key"]), cells


SECTIONS, ROWS = dict(real_sections()), list(documented_rows())


def declared(kind, key):
    """Sections share a base's keys, and the manual explains those once."""
    return next(
        one for one in kind.__mro__[::-1] if key in getattr(one, "__annotations__", {})
    ), key


def test_every_documented_key_is_real():
    for path, keys, _ in ROWS:
        real = {key for kind in SECTIONS[path] for key in kind.model_fields}
        assert set(keys) - real - (EXPANDED if path == "top" else set()) == set(), path


def test_every_real_key_is_documented():
    """In its section's table, or, for a small section, in the row that holds it."""
    tabled, in_a_row = defaultdict(set), defaultdict(set)
    for path, keys, cells in ROWS:
        tabled[path].update(keys)
        for key in keys:
            words = re.findall(r"`(\w+)`", " ".join(cells.values()))
            in_a_row[f"{path}.{key}".removeprefix("top.")].update(words)
    real = [
        (path, kind, key)
        for path, kinds in SECTIONS.items()
        for kind in kinds
        for key in kind.model_fields
    ]
    explained = {
        declared(kind, key) for path, kind, key in real if key in tabled.get(path, in_a_row[path])
    }
    missing = {
        f"{path}.{key}"
        for path, kind, key in real
        if not (key in tabled[path] if path in tabled else declared(kind, key) in explained)
    }
    assert not missing, " ".join(sorted(missing))


def test_documented_defaults_are_real():
    """Those that are one plain value for each of a row's keys."""
    num_checked = 0
    for path, keys, cells in ROWS:
        texts = cells.get("Default", "").split(", ")
        if len(texts) == len(keys) and all(re.fullmatch(r"`[^` ]+`|[\d.]+", one) for one in texts):
            for key, text in zip(keys, texts, strict=True):
                fields = (kind.model_fields.get(key) for kind in SECTIONS[path])
                real = [
                    one.default
                    for one in fields
                    if one and isinstance(one.default, int | float | str)
                ]
                if real:
                    assert any(
                        yaml.safe_load(text.strip("`")) == pytest.approx(one) for one in real
                    ), (path, key)
                    num_checked += 1
    assert num_checked > 80
