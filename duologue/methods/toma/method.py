"""What ToMA adds: `job: lookahead`, a policy's `search`, their tables and their report section."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import polars as pl

from duologue.agents.policy import Policy
from duologue.analysis.blocks import Annotation, Section
from duologue.kinds.base import JobKind
from duologue.kinds.extension import Method
from duologue.methods.toma.config import SearchConfig
from duologue.methods.toma.export import collect_searches
from duologue.methods.toma.job import LookaheadJob
from duologue.methods.toma.search import PlaySearch, annotations_of
from duologue.methods.toma.stored import browser_items
from duologue.methods.toma.tables import TOMA_TABLES
from duologue.store.snapshot import Snapshot

if TYPE_CHECKING:
    from duologue.analysis.study import Study


class TomaMethod(Method):
    kinds = (LookaheadJob,)
    tables = TOMA_TABLES
    episode_tables = ("candidates",)
    policy_key, stored_policy_key = "search", PlaySearch

    def policy_key_config(self, data: Any) -> SearchConfig:
        if not (data is True or isinstance(data, Mapping | SearchConfig)):
            raise ValueError("Should be true, null, or a mapping such as {samples: 4}.")
        return SearchConfig.model_validate({} if data is True else data)

    def check_policies(self, job: JobKind, seatings: Collection[Sequence[Policy]]) -> None:
        searching = (one for seated in seatings for one in seated if one.search)
        for name in sorted(
            {one.name for one in searching if one.search and one.search.tools.oracle}
        ):
            job.warnings.append(
                f"policy {name} is an oracle: its search reads what its seat may not see, so its "
                "scores are an upper bound."
            )

    def annotations(
        self, rows: Mapping[str, Sequence[Mapping[str, Any]]], names: Sequence[str]
    ) -> Iterable[Annotation]:
        return annotations_of(rows["candidates"])

    def branch_index(self, snapshot: Snapshot) -> pl.LazyFrame:
        return snapshot.scan("contexts").select("unit_id", "status", id="context_id")

    branches = staticmethod(browser_items)
    training_examples = staticmethod(collect_searches)

    def report(self, study: "Study", baseline: str | None) -> Iterator[Section]:
        from duologue.analysis.frames import whole_panels
        from duologue.methods.toma.report.lookahead import lookahead_blocks
        from duologue.methods.toma.report.play_search import play_search_blocks
        from duologue.methods.toma.report.search import search_blocks

        search = (block for one in whole_panels(study) for block in search_blocks(study.runs, *one))
        blocks = [*search, *lookahead_blocks(study.runs), *play_search_blocks(study.runs)]
        yield Section("searches", "Lookahead", blocks)


METHOD = TomaMethod()
