"""The page of config keys."""

from collections.abc import Iterator
from typing import Any

from docs.generate.sections import Sections
from docs.generate.source import paragraphs
from duologue.config import loading
from duologue.config.rounds import RoundsConfig
from duologue.config.schema import config_class
from duologue.kinds.episodes import EpisodesJob
from duologue.methods.also.config import ControllerConfig
from duologue.methods.toma.config import SearchConfig
from duologue.validation import Checked


class _Expanded(Checked):
    """The keys that are expanded before a job's config is validated."""

    extends: str | None = None
    grid: dict[str, list[Any]] | None = None
    stages: dict[str, Any] | None = None
    max_failed: float = 0.05
    rounds: RoundsConfig | None = None
    substitutes: dict[str, Any] | None = None


def page() -> Iterator[str]:
    yield "# Config keys"
    yield from paragraphs(loading.__doc__)
    sections = Sections({"controller": ControllerConfig, "search": SearchConfig})
    yield from sections.describe("Top level", "", (config_class(EpisodesJob), _Expanded))
