"""The keys that choose tasks."""

from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from duologue.config.paths import TASK_SOURCE, PathKind
from duologue.core.tasks import MAX_SEATS, NUM_SEATS
from duologue.validation import Checked, Count, Integer, Text

SPLITS = ("all", "train", "test", "hard", "hard-14", "hard-70", "hard-100", "hard-140")
SPLIT_SUFFIXES = (".yaml", ".yml", ".json")


def _check_split(split: str) -> str:
    if split not in SPLITS and not split.lower().endswith(SPLIT_SUFFIXES):
        names = ", ".join(f"'{name}'" for name in SPLITS)
        raise ValueError(f"Should be {names}, or the path of a .yaml or .json file.")
    return split


class TasksConfig(Checked):
    """Which tasks are played. See [Choose or write tasks](../how-to/tasks.md)."""

    source: Annotated[Text, TASK_SOURCE] = "bundled"
    """`bundled`, `sotopia` for the official tasks, or the path of a [task file, folder or database
    dump](files.md#task-files). A folder may be on S3.
    """
    split: Annotated[
        Text, AfterValidator(_check_split), PathKind("split file", built_in=SPLITS)
    ] = "all"
    """`all`; `train`, which leaves out SOTOPIA's 90 evaluation scenarios; a [hard
    split](../how-to/tasks.md#use-a-hard-split) (`hard`, `hard-14`, `hard-70`, `hard-100` or
    `hard-140`); or the path of a [split file](files.md#split-files). A game has the splits `train`
    and `test`.
    """
    scenarios: Annotated[tuple[Text, ...], Field(min_length=1)] | None = None
    """Keeps only the scenarios with these ids or codenames."""
    tested_seat: Annotated[Integer, Field(ge=0, lt=MAX_SEATS)] | None = None
    """Only this seat's scores count, and a pairing then means `[tested, partner]`."""
    seats: Annotated[Integer, Field(ge=NUM_SEATS, le=MAX_SEATS)] | Literal["all"] | None = None
    """Keeps only the scenarios with this many seats. The default is `all`, except that a database
    dump with two-seat scenarios gives only those.
    """
    per_scenario: Count | None = None
    """Keeps the first this many tasks of each scenario, before `limit` applies."""
    limit: Count | None = None
    """Keeps the first this many tasks, in the source's order. Each is played in all of its tested
    seats.
    """
    sample: Count | None = None
    """Draws this many sets of characters for each scenario, in place of the listed tasks. With the
    same seed, a larger sample contains a smaller one.
    """
    sampler: Literal["constrained", "uniform"] = "constrained"
    """`uniform` draws any characters, and is needed for groups. `constrained` draws from the pairs
    under `relationships` that have the scenario's relationship and fit its `age_constraint`, in
    their listed order. As in SOTOPIA, occupation constraints are not enforced.
    """

    @property
    def is_split_a_file(self) -> bool:
        return self.split not in SPLITS

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.sampler != "constrained" and self.sample is None:
            raise ValueError("sampler does nothing without sample, the pairs for each scenario.")
        has_seats = self.split in ("hard-100", "hard-140") or self.is_split_a_file
        if self.tested_seat is not None and has_seats:
            raise ValueError(f"{self.split} has tested seats of its own. Remove tested_seat.")
        if self.sample and self.split == "hard-14":
            raise ValueError("hard-14 is one listed task for each scenario. Use split: hard.")
        return self
