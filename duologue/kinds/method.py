"""The kinds of job and the analyses that belong to no one method."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from duologue.analysis.blocks import Section, Table
from duologue.hashing import digest
from duologue.kinds.episodes import EpisodesJob
from duologue.kinds.export import ExportJob
from duologue.kinds.extension import Method
from duologue.kinds.judge import JudgeJob
from duologue.kinds.stored import read_summary

if TYPE_CHECKING:
    from duologue.analysis.study import Study


class Basics(Method):
    """The kinds of job that belong to no paper's method."""

    kinds = (EpisodesJob, JudgeJob, ExportJob)

    def report(self, study: "Study", baseline: str | None) -> Iterator[Section]:
        from duologue.analysis.frames import whole_panels
        from duologue.analysis.partner_study import partner_study
        from duologue.analysis.turn_budget import turn_budgets

        for run in study.runs:
            tables = read_summary(run.folder).items()
            caption = "As the job's own summary gave it when the job last ended."
            blocks = [Table(title, title, frame, caption) for title, frame in tables]
            yield Section(f"summary-{digest(run.name)[:6]}", f"Summary of {run.name}", blocks)
        yield Section("turns", "Turn budget", list(turn_budgets(study)))
        partners = [block for one in whole_panels(study) for block in partner_study(*one)]
        yield Section("partners", "Partner study", partners)


METHOD = Basics()
