"""The page of config keys."""

from collections.abc import Iterator
from typing import Any

from pydantic import create_model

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
    """A preset, or a file relative to this one, to build on, up to 8 deep. Sections are merged one
    level down: `tasks.limit` is added to the base's `tasks`, but a model or policy replaces the
    base's whole, and `null` removes it. An `embedder` with another `backend` starts afresh.
    """
    grid: dict[str, list[Any]] | None = None
    """Maps keys, written as in an override, to lists of values. Every combination is run. A
    policy's key makes variants of the policy in the same run, and `policies.*.KEY` varies all
    policies. Any other key makes a run folder for each combination. At most 256 folders, and 256
    variants of a policy.
    """
    stages: dict[str, Any] | None = None
    """Jobs by name that run in order, or a list of jobs that each have a `name`. A stage's keys are
    merged over the top level's, as with `extends`. It writes to `OUT/NAME`, which later stages read
    as `${stages.NAME.out}`. Its name is a letter and up to 63 letters, digits, `_` and `-`. Without
    `job`, a stage that has a section such as `train`, or that name, is that kind of job.
    """
    max_failed: float = 0.05
    """A pipeline stops if a larger share of a stage's units fail and a later stage needs it."""
    rounds: RoundsConfig | None = None
    substitutes: dict[str, Any] | None = None
    """Models by name that stand in for retired ones. Each has a model's keys and `replaces`. It
    takes over the first entry under `models` whose `model` is its `replaces` and whose `backend`
    and `base_url` are its own. That entry, and a policy or judge named after it, get the new name.
    Overrides may use either name, but `grid` and references need the old one. `null` restores the
    originals.
    """


def page() -> Iterator[str]:
    yield "# Config keys"
    yield from paragraphs(loading.__doc__)
    yield (
        "The public interface is what these reference pages list, with the "
        "[served routes](../how-to/serving.md) and the [metrics](../how-to/monitoring.md). "
        "All else may change."
    )
    sections = Sections({"controller": ControllerConfig, "search": SearchConfig})
    # Loading fills in `out`, so a user may leave it out.
    top = create_model("Top", __base__=config_class(EpisodesJob), out=(str, "runs/NAME-DATE-TIME"))
    yield from sections.describe("Top level", "", (top, _Expanded))
