"""What several sections of the config share."""

import re
from collections.abc import Callable, Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from duologue.core.model import Sampling
from duologue.core.roles import Role
from duologue.validation import Checked, Count, Number, Positive, Text

# A class that a config holds as an object also has a hash: see `duologue.live_classes`.
IMPORT_PATH = r"\w+(\.\w+)*:\w+(@\w+)?"


def _check_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.+-]{0,63}", name):
        raise ValueError("A name is up to 64 letters, digits and the marks _ . + -")
    return name


def class_path(*words: str) -> Callable[[str], str]:
    """Checks a class's import path. `words` are the built-in ones that may stand in its place."""

    def check(path: str) -> str:
        if path not in words and not re.fullmatch(IMPORT_PATH, path):
            others = f", or one of: {', '.join(words)}" * bool(words)
            raise ValueError(f"Should be an import path such as my_module:MyClass{others}.")
        return path

    return check


def refuse_repeats(items: Iterable[Any], advice: str) -> None:
    seen = set()
    for item in items:
        if item in seen:
            raise ValueError(f"{item!r} appears twice. {advice}")
        seen.add(item)


def shorthand(key: str) -> BeforeValidator:
    """Lets a section be written as the value of its main key alone."""
    return BeforeValidator(lambda data: {key: data} if isinstance(data, str) else data)


# Lets a list of one text be written as that text.
LISTED = BeforeValidator(lambda value: [value] if isinstance(value, str) else value)


def given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


Name = Annotated[str, AfterValidator(_check_name)]
ImportPath = Annotated[str, AfterValidator(class_path())]
Temperature = Annotated[Number, Field(ge=0)]


class Prompted(Checked):
    """The keys of a model that is asked through a template."""

    model: Text
    """A name under `models`."""
    prompt: Name = "sotopia"
    """The name of the prompt template."""
    temperature: Temperature | None
    """The sampling temperature. `null` sends none."""
    top_p: Annotated[Positive, Field(le=1)] | None = None
    """The cut-off for nucleus sampling."""
    max_tokens: Count
    """A reply that reaches this length is rejected and asked for again."""
    max_chars: Count
    """Each text in a reply is cut off at this length."""

    @property
    def sampling(self) -> Sampling:
        return Sampling(self.temperature, self.top_p, self.max_tokens)


Score = Annotated[Number, Field(ge=0, le=10)]


TopP = Annotated[Positive, Field(le=1)]


class RoleConfig(Checked):
    """A model that helps with a job, such as a rater. Its name alone will do."""

    model: Text
    """A name under `models`."""
    temperature: Temperature | None = 1.0
    """The sampling temperature. `null` sends none."""
    top_p: TopP | None = 0.95
    """The cut-off for nucleus sampling."""
    max_tokens: Count = 8192
    """A reply that reaches this length is rejected and asked for again."""
    max_chars: Count = 2000
    """Each text in a reply is cut off at this length."""

    def role(self, name: str, *templates: str) -> Role:
        sampling = Sampling(self.temperature, self.top_p, self.max_tokens)
        return Role(name, self.model, sampling, self.max_chars, templates)


RoleField = Annotated[RoleConfig, shorthand("model")]
