"""Validates users' mappings with pydantic, with errors that name the file and the field."""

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
    """A frozen pydantic model that refuses unknown keys."""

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
                raise ValueError(f"Unknown key {str(key)!r}. {suggest(key, cls.model_fields)}")
        return data


CheckedT = TypeVar("CheckedT", bound=Checked)


def validate(kind: type[CheckedT], data: Any, origin: str) -> CheckedT:
    """`data` as a `kind`. Messages never repeat a value, which could be a key pasted by mistake."""
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        problems = error.errors()
    # Pydantic also calls a list too short when one of its items is invalid.
    causes = [problem for problem in problems if problem["type"] != "too_short"] or problems
    lines = [
        ": ".join(filter(None, [origin, _field_path(problem, data, kind), _message(problem)]))
        for problem in causes[:MAX_PROBLEMS_SHOWN]
    ]
    raise InputError("\n".join(lines))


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


def _message(problem: ErrorDetails) -> str:
    if problem["type"] == "value_error":
        return str(problem["ctx"]["error"])
    if problem["type"] == "missing":
        return "Missing. Add it."
    return problem["msg"].replace("Input should", "Should") + "."
