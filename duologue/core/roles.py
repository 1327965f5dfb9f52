"""A model at work behind the scenes, such as a rater, with its settings and its templates."""

from msgspec import Struct

from duologue.core.model import Sampling


class Role(Struct, frozen=True):
    """A model and its settings, for work other than playing or judging."""

    name: str
    model: str
    sampling: Sampling
    max_chars: int
    templates: tuple[str, ...]
