"""What ToMA adds: `job: lookahead`, its tables and its section of the report."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from duologue.analysis.blocks import Section
from duologue.kinds.extension import Method
from duologue.methods.toma.job import LookaheadJob
from duologue.methods.toma.tables import TOMA_TABLES

if TYPE_CHECKING:
    from duologue.analysis.study import Study


class TomaMethod(Method):
    kinds = (LookaheadJob,)
    tables = TOMA_TABLES

    def report(self, study: "Study", baseline: str | None) -> Iterator[Section]:
        from duologue.analysis.frames import whole_panels
        from duologue.methods.toma.report.lookahead import lookahead_blocks
        from duologue.methods.toma.report.search import search_blocks

        search = (block for one in whole_panels(study) for block in search_blocks(study.runs, *one))
        yield Section("searches", "Lookahead", [*search, *lookahead_blocks(study.runs)])


METHOD = TomaMethod()
