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
    source: Annotated[Text, TASK_SOURCE] = "bundled"
    split: Annotated[
        Text, AfterValidator(_check_split), PathKind("split file", built_in=SPLITS)
    ] = "all"
    scenarios: Annotated[tuple[Text, ...], Field(min_length=1)] | None = None
    tested_seat: Annotated[Integer, Field(ge=0, lt=MAX_SEATS)] | None = None
    seats: Annotated[Integer, Field(ge=NUM_SEATS, le=MAX_SEATS)] | Literal["all"] | None = None
    per_scenario: Count | None = None
    limit: Count | None = None
    sample: Count | None = None
    sampler: Literal["constrained", "uniform"] = "constrained"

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
