"""The keys of `job: label`."""

from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from duologue.config.common import LISTED, RoleConfig, Score, Temperature, TopP
from duologue.config.paths import RUN_FOLDER, PathKind
from duologue.methods.labels.files import MAX_REASON_LABELS, TYPES_FILE, reasons_file
from duologue.methods.labels.subjects import OUTCOMES, Outcomes
from duologue.validation import Count, Text

Analysis = Literal["scenario_types", "mental_states", "reasons"]


EDITABLE = (TYPES_FILE, *map(reasons_file, OUTCOMES))


def _label_files(folder: Path) -> list[Path]:
    return [folder / name for name in EDITABLE]


class LabelConfig(RoleConfig):
    """The settings of `job: label`. By default it does each analysis that it has data for."""

    ROLES: ClassVar = ("labeller",)

    temperature: Temperature | None = 0.0
    top_p: TopP | None = None
    max_tokens: Count = 4096
    max_chars: Count = 400
    source: Annotated[tuple[Text, ...], LISTED, RUN_FOLDER] = ()
    analyses: Annotated[tuple[Analysis, ...], LISTED] = ()
    reuse: Annotated[Text | None, PathKind("folder of labels", _label_files)] = None
    judge: Text | None = None
    success_from: Score = Outcomes().success_from
    failure_below: Score = Outcomes().failure_below
    num_reasons: Annotated[Count, Field(le=MAX_REASON_LABELS)] = 25

    @model_validator(mode="after")
    def _outcomes_are_apart(self) -> Self:
        if self.failure_below > self.success_from:
            raise ValueError("failure_below should be no more than success_from.")
        return self

    @property
    def outcomes(self) -> Outcomes:
        return Outcomes(self.judge, self.success_from, self.failure_below)
