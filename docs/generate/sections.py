"""A table of keys for each pydantic class, and for each class below it."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel
from pydantic.fields import FieldInfo

from docs.generate.source import MISSING, link, member_doc, paragraphs, table

Classes = tuple[type[BaseModel], ...]
# The keys by which the classes of one section are told apart.
SELECTORS = ("backend", "kind")
# Larger bounds only keep a number within a machine word.
LARGEST_SHOWN_BOUND = 10**9
# Other sections refer to these.
FIRST_SECTIONS = ("tasks", "models.NAME", "judge")
MIN_SHARED_KEYS = 3


class Sections:
    """Describes each class once. `validated_by` has the classes of keys that are typed as `Any`."""

    def __init__(self, validated_by: Mapping[str, Any] | None = None) -> None:
        self._validated_by = validated_by or {}
        self._headings: dict[Classes, str] = {}
        # The heading under which each row first stood.
        self._shown: dict[tuple[str, ...], str] = {}

    def describe(self, heading: str, path: str, classes: Classes) -> Iterator[str]:
        self._headings[classes] = heading
        below: list[tuple[str, str, Classes]] = []
        owners: dict[tuple[str, ...], list[type[BaseModel]]] = defaultdict(list)
        for cls in classes:
            for key, field in cls.model_fields.items():
                meaning = self._meaning(cls, key, field, f"{path}.{key}".lstrip("."), below)
                owners[f"`{key}`", _default(field), meaning].append(cls)
        groups: dict[Classes, list[tuple[str, ...]]] = {classes: []}
        for row, having in owners.items():
            if not (path and len(classes) > 1 and row[0].strip("`") == _selector(classes)):
                groups.setdefault(tuple(having) if path else classes, []).append(row)
        yield f"{'###' if '.' in path.replace('.NAME', '') else '##'} {heading}"
        if path and len(classes) > 1:
            yield from _variants(classes)
        elif path:
            yield from paragraphs(classes[0].__doc__)
        for group, rows in sorted(groups.items(), key=lambda one: one[0] != classes):
            if group != classes:
                yield f"With {_labels(group, _selector(classes))}:"
            yield from self._rows(heading, rows)
        for section in sorted(below, key=lambda one: one[1] not in FIRST_SECTIONS):
            yield from self.describe(*section)

    def _rows(self, heading: str, rows: list[tuple[str, ...]]) -> Iterator[str]:
        """Keys that an earlier section has too, with the same meaning, are only named."""
        earlier: dict[str, list[tuple[str, ...]]] = defaultdict(list)
        for row in rows:
            earlier[self._shown.setdefault(row, heading)].append(row)
        shared = {
            other: same
            for other, same in earlier.items()
            if other != heading and len(same) >= MIN_SHARED_KEYS
        }
        if own := [row for row in rows if self._shown[row] not in shared]:
            yield table(("Key", "Default", "Meaning"), own)
        for other, same in shared.items():
            yield f"As in {link(other)}: {', '.join(row[0] for row in same)}."

    def _meaning(
        self,
        cls: type[BaseModel],
        key: str,
        field: FieldInfo,
        path: str,
        below: list[tuple[str, str, Classes]],
    ) -> str:
        parts = list(_parts(self._validated_by.get(key, field.annotation), *field.metadata))
        inner = tuple(dict.fromkeys(filter(_is_section, parts)))
        doc = member_doc(cls, key)
        sentences = [doc or ("" if inner else MISSING)]
        choices = [one for part in parts if get_origin(part) is Literal for one in get_args(part)]
        if len(choices) > 1 and (unnamed := [one for one in choices if f"`{one}`" not in doc]):
            sentences.append(
                f"{'Also' if len(unnamed) < len(choices) else 'One of'} {_or(unnamed)}."
            )
        bounds = [bound for part in parts if (bound := getattr(part, "le", None))]
        if bounds and min(bounds) <= LARGEST_SHOWN_BOUND:
            sentences.append(f"At most {min(bounds):,}.")
        if inner and inner not in self._headings:
            path += ".NAME" * (get_origin(field.annotation) is dict)
            self._headings[inner] = f"`{path}`"
            below.append((f"`{path}`", path, inner))
        if inner:
            sentences.append(f"See {link(self._headings[inner])}.")
        return " ".join(sentences)


def _parts(*annotations: Any) -> Iterator[Any]:
    """Each type and constraint that an annotation is made of."""
    for one in annotations:
        yield one
        if isinstance(one, FieldInfo):
            yield from one.metadata
        elif get_origin(one) is not Literal:
            yield from _parts(*get_args(one))


def classes_in(annotation: Any) -> Classes:
    return tuple(dict.fromkeys(filter(_is_section, _parts(annotation))))


def _is_section(part: Any) -> bool:
    return isinstance(part, type) and not get_origin(part) and issubclass(part, BaseModel)


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if isinstance(value, BaseModel) or value in (None, "", (), {}, []):
        return ""
    text = value if isinstance(value, str) else json.dumps(value, default=_given).replace('"', "")
    return f"`{text}`"


def _given(section: BaseModel) -> dict[str, Any]:
    return section.model_dump(exclude_unset=True)


def _selector(classes: Classes) -> str:
    return next((key for key in SELECTORS if all(key in one.model_fields for one in classes)), "")


def _variants(classes: Classes) -> Iterator[str]:
    key = _selector(classes)
    rows = [(_or(_values(one, key)), one.__doc__ or MISSING) for one in classes]
    yield table((f"`{key}`", "Meaning"), rows)


def _values(cls: type[BaseModel], key: str) -> Sequence[str]:
    return get_args(cls.model_fields[key].annotation) or ["module:Class"]


def _labels(classes: Classes, key: str) -> str:
    return f"`{key}` {_or([value for one in classes for value in _values(one, key)])}"


def _or(values: Sequence[object]) -> str:
    *others, last = (f"`{one}`" for one in values)
    return f"{', '.join(others)} or {last}" if others else last
