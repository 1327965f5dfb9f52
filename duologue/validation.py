"""Turns users' mappings into typed records, with errors that name the field and the fix."""

import re
from contextlib import suppress
from typing import Annotated, Any, TypeVar

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)
from pydantic_core import ErrorDetails

from duologue.errors import InputError, suggest

MAX_PROBLEMS_SHOWN = 5
_NOT_YAML = re.compile(r"\.(jsonl?|ndjson|[ct]sv|rdb|txt)\b", re.I)


def _refuse_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("Give a number, not true or false.")
    return value


def _refuse_float(value: Any) -> Any:
    if isinstance(value, float):
        raise ValueError("Should be text. Put it in quotes, or 1.10 would be read as 1.1.")
    return value


Integer = Annotated[int, BeforeValidator(_refuse_bool)]
Count = Annotated[Integer, Field(ge=1, le=2**31 - 1)]
Number = Annotated[float, BeforeValidator(_refuse_bool), Field(allow_inf_nan=False)]
Positive = Annotated[Number, Field(gt=0)]
Text = Annotated[str, Field(min_length=1), BeforeValidator(_refuse_float)]


class Checked(BaseModel):
    """A frozen record that refuses keys it does not know."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True)

    @classmethod
    def respell(cls, data: dict[Any, Any]) -> dict[Any, Any]:
        """Map other accepted spellings of the keys to the fields' names."""
        return data

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        data = cls.respell(data)
        for key in data:
            if key not in cls.model_fields:
                raise ValueError(f"Unknown key '{key}'. {suggest(key, cls.model_fields)}")
        return data


CheckedT = TypeVar("CheckedT", bound=Checked)


def validate(kind: type[CheckedT], data: Any, origin: str) -> CheckedT:
    """`data` as a `kind`. Messages never repeat a value, which could be a key pasted by mistake."""
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        problems = error.errors()
    causes = [p for p in problems if not _only_follows_from(p, problems)]
    lines = [
        ": ".join(
            filter(None, [origin, _field_path(problem, data, kind), _explain(problem, origin)])
        )
        for problem in causes[:MAX_PROBLEMS_SHOWN]
    ]
    raise InputError("\n".join(map(_visible, lines)))


def _visible(text: str) -> str:
    """Or a key with a no-break space in it would look just like the right one."""
    return re.sub("[\xa0\u2000-\u200b\u202f\u2060\ufeff]", lambda one: ascii(one[0])[1:-1], text)


def _only_follows_from(problem: ErrorDetails, problems: list[ErrorDetails]) -> bool:
    """Pydantic also calls a list too short when one of its items is invalid."""
    place = problem["loc"]
    return problem["type"] == "too_short" and any(
        other is not problem and other["loc"][: len(place)] == place for other in problems
    )


def _as_written(field: int | str, data: Any, kind: type[Checked]) -> int | str:
    """The user's own key for a field, if `kind` takes it in another spelling."""
    for key in data if isinstance(data, dict) and field not in data else ():
        with suppress(ValueError):
            if field in kind.respell({key: data[key]}):
                return key
    return field


def _field_path(problem: ErrorDetails, data: Any, kind: type[Checked]) -> str:
    """The path as the user wrote it, without the steps that pydantic adds for unions."""
    steps, place = [], problem["loc"]
    for step in (*(_as_written(first, data, kind) for first in place[:1]), *place[1:]):
        in_mapping = isinstance(data, dict) and step in data
        if in_mapping or (isinstance(data, list) and isinstance(step, int) and step < len(data)):
            data = data[step]
            steps.append(step)
    # A field that is absent, or that the user spelt another way, goes by its own name.
    is_a_field = problem["type"] == "missing" or not isinstance(problem["input"], dict)
    if is_a_field and isinstance(data, dict):
        steps += [step for step in problem["loc"] if isinstance(step, str)][-1:]
    if not steps:
        steps = list(place[:1])
    return ".".join(str(step) for step in steps if step != "[key]")


def _explain(problem: ErrorDetails, origin: str) -> str:
    if problem["type"] == "string_type" and isinstance(problem["input"], dict | list):
        found = "a mapping" if isinstance(problem["input"], dict) else "a list"
        if _NOT_YAML.search(origin):
            return f"Should be text, and is {found}. Give only the text."
    written = problem["input"].strip().lower() if isinstance(problem["input"], str) else None
    if problem["type"] == "literal_error" and f"'{written}'" in problem["msg"]:
        return f"Did you mean '{written}'? Write it in lower case, with no spaces round it."
    return _problem(problem) + (" For no value, write null." if written == "none" else "")


def _problem(problem: ErrorDetails) -> str:
    context = problem.get("ctx", {})
    match problem["type"]:
        case "value_error":
            return str(context["error"])
        case "missing":
            return "Missing. Add it."
        case "model_type" | "dict_type" | "model_attributes_type":
            return "Should be a mapping of keys to values."
        case "tuple_type" | "list_type":
            return "Should be a list, in square brackets."
        case "string_type" if problem["input"] is None:
            return "Has no value. Give it some text."
        case "string_type" if isinstance(problem["input"], bool):
            return "Should be text. Put it in quotes."
        case "string_type":
            return "Should be text. If it holds ': ' or starts with a bracket, put it in quotes."
        case "string_too_short":
            return "Should not be empty."
        case "too_short":
            return f"Should have at least {context['min_length']} item(s)."
        case "too_long":
            return f"Should have at most {context['max_length']} item(s)."
    return problem["msg"].removeprefix("Input ").replace("should", "Should", 1) + "."
