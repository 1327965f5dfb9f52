"""What labelling adds: `job: label`, its tables and its sections of the report."""

from typing import TYPE_CHECKING

from duologue.analysis.blocks import Section
from duologue.kinds.extension import Method
from duologue.methods.labels.job import LabelJob
from duologue.methods.labels.tables import LABEL_TABLES

if TYPE_CHECKING:
    from duologue.analysis.study import Study


class LabelsMethod(Method):
    """Registers `job: label` and its report sections."""

    kinds = (LabelJob,)
    tables = LABEL_TABLES

    def report(self, study: "Study", baseline: str | None) -> list[Section]:
        from duologue.methods.labels.report.sections import label_sections

        return label_sections(study, baseline)


METHOD = LabelsMethod()
