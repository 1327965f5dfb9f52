"""A reply of named fields: one description gives both its JSON schema and its check."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from duologue.core.observation import strict_object
from duologue.core.replies import expect_number, expect_object, expect_speech, expect_whole
from duologue.errors import BadReply


class Words(NamedTuple):
    """A text field of a reply."""

    max_chars: int
    may_be_empty: bool = False


class Whole(NamedTuple):
    """An integer field of a reply, with its range."""

    low: float
    high: float


class Real(NamedTuple):
    """A field of a reply that may be a fraction, with its range."""

    low: float
    high: float


class OneOf(NamedTuple):
    """A field of a reply that holds one of some options."""

    options: tuple[str, ...]


class Rows(NamedTuple):
    """A list field of a reply, with at most `most` items."""

    form: "Form"
    most: int


Form = Words | Whole | Real | OneOf | Rows | Mapping[str, Any]


def schema_of(form: Form) -> dict[str, Any]:
    match form:
        case Words(max_chars, may_be_empty):
            least = {} if may_be_empty else {"minLength": 1}
            return {"type": "string", **least, "maxLength": max_chars}
        case Whole(low, high):
            return {"type": "integer", "minimum": low, "maximum": high}
        case Real(low, high):
            return {"type": "number", "minimum": low, "maximum": high}
        case OneOf(options):
            return {"type": "string", "enum": list(options)}
        case Rows(row, most):
            return {"type": "array", "items": schema_of(row), "minItems": 1, "maxItems": most}
    return strict_object({name: schema_of(field) for name, field in form.items()})


def filled_in(form: Form, value: Any, label: str = "") -> Any:
    """`value` with only the form's fields, in the form's order. Raises `BadReply`."""
    match form:
        case Words():
            return expect_speech(value, label)
        case Whole(low, high):
            return expect_whole(value, low, high, label)
        case Real(low, high):
            return expect_number(value, low, high, label)
        case OneOf(options):
            if value not in options:
                raise BadReply("invalid_reply", f"{label} must be one of: {', '.join(options)}.")
            return value
        case Rows(row, most):
            if not (isinstance(value, list) and 1 <= len(value) <= most):
                raise BadReply("invalid_reply", f"{label} must be a list of 1 to {most} items.")
            return [filled_in(row, item, f"{label}.{index}") for index, item in enumerate(value)]
    fields = expect_object(value, list(form), label or "The reply")
    return {
        name: filled_in(one, fields[name], f"{label}.{name}".lstrip("."))
        for name, one in form.items()
    }
