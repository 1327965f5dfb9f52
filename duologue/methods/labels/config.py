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
    """`job: label` has a model label the episodes of runs, for [ToMA's
    analyses](../papers/toma.md). The model, its prompts, `judge`, the thresholds and `num_reasons`
    cannot change once a folder is begun.

    You can edit the labels in `out`. `scenario_types.yaml` has lines of `SCENARIO_ID: TYPE`.
    `success_reasons.yaml` and `failure_reasons.yaml` have 1 to 100 lines of `LABEL: DESCRIPTION`,
    of up to 80 and 1,000 characters. Delete a file to get the model's version back.
    """

    ROLES: ClassVar = ("labeller",)

    temperature: Temperature | None = 0.0
    top_p: TopP | None = None
    max_tokens: Count = 4096
    max_chars: Count = 400
    source: Annotated[tuple[Text, ...], LISTED, RUN_FOLDER] = ()
    """Runs or pipelines on which no job is working. By default the folder that holds `out`."""
    analyses: Annotated[tuple[Analysis, ...], LISTED] = ()
    """By default all that there is data for. `scenario_types` takes a call for each scenario,
    `mental_states` one for each state, and `reasons` about two for each success or failure. For
    `reasons`, the model never sees a policy's name or thoughts.
    """
    reuse: Annotated[Text | None, PathKind("folder of labels", _label_files)] = None
    """An earlier label folder whose editable files to start from."""
    judge: Text | None = None
    """Whose Goal decides success and failure. By default each run's first judge that reads whole
    conversations.
    """
    success_from: Score = Outcomes().success_from
    """The least Goal of a success."""
    failure_below: Score = Outcomes().failure_below
    """A failure has a Goal under this."""
    num_reasons: Annotated[Count, Field(le=MAX_REASON_LABELS)] = 25
    """The most labels for each outcome. They are merged from up to 2,000 of the model's
    explanations, and each seat then gets 1 to 3.
    """

    @model_validator(mode="after")
    def _outcomes_are_apart(self) -> Self:
        if self.failure_below > self.success_from:
            raise ValueError("failure_below should be no more than success_from.")
        return self

    @property
    def outcomes(self) -> Outcomes:
        return Outcomes(self.judge, self.success_from, self.failure_below)
