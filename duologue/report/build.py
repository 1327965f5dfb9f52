"""Reads runs into the sections and transcripts of a report."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from duologue import registry
from duologue.analysis.blocks import Note, Section, Table
from duologue.analysis.judges.sections import sections as judge_sections
from duologue.analysis.selection import PolicySelection
from duologue.analysis.stats.identity import unused
from duologue.analysis.stats.sections import sections as statistics
from duologue.analysis.study import Study
from duologue.errors import InputError
from duologue.report.failures import failures
from duologue.report.formats import file_stem
from duologue.report.overview import overview
from duologue.report.throughput import throughput
from duologue.report.transcripts import read_transcripts
from duologue.report.usage import usage
from duologue.store.run import MAX_READS, kept_merging
from duologue.store.snapshot import UNREADABLE


class Report(NamedTuple):
    """A report's contents. Each table's and chart's name is a unique file stem."""

    title: str
    sections: Sequence[Section]
    transcripts: dict[str, Any]
    study: Study


def build_report(
    paths: Sequence[str],
    num_transcripts: int,
    baseline: str | None,
    dimension: str | None,
    selection: PolicySelection | None = None,
) -> Report:
    """From one snapshot of each run, and again if a job compacted its parts away meanwhile."""
    for _ in range(MAX_READS):
        study = Study.open(paths, selection)
        try:
            sections = [
                overview(study),
                *statistics(study, baseline=baseline, dimension=dimension),
                *method_sections(study, baseline),
                *judge_sections(study),
                usage(study.runs),
                throughput(study.runs),
                failures(study.runs),
            ]
            transcripts = read_transcripts(study, num_transcripts, dimension)
        except UNREADABLE as error:
            if not all(run.snapshot.is_whole() for run in study.runs):
                continue
            if isinstance(error, InputError):
                raise
            for run in study.runs:
                run.snapshot.check_parts()
            raise
        named = list(_with_unique_names(_with_warnings(sections)))
        return Report(_title(study), named, transcripts, study)
    raise kept_merging(", ".join(paths))


def method_sections(study: Study, baseline: str | None = None) -> list[Section]:
    """The methods' analyses that this study has data for."""
    every = (one for method in registry.methods() for one in method.report(study, baseline))
    return [section for section in every if section.blocks]


def _title(study: Study) -> str:
    first, *others = (run.name for run in study.runs)
    return f"{first} and {len(others)} more runs" if others[2:] else ", ".join([first, *others])


def _with_warnings(sections: Sequence[Section]) -> Iterator[Section]:
    """Gives each table the warnings of its section, and those about the runs, which come first."""

    def warnings_in(section: Section) -> list[str]:
        return [one.text for one in section.blocks if isinstance(one, Note) and one.is_warning]

    for section in sections:
        general = [*warnings_in(sections[0]), *warnings_in(section)]
        blocks = [
            replace(one, warnings=list(dict.fromkeys([*general, *one.warnings])))
            if isinstance(one, Table)
            else one
            for one in section.blocks
        ]
        yield replace(section, blocks=blocks)


def _with_unique_names(sections: Iterable[Section]) -> Iterator[Section]:
    taken = {"contents", "transcripts"}
    for section in sections:
        if section.blocks:
            blocks = [
                one
                if isinstance(one, Note)
                else replace(one, name=unused(file_stem(one.name), taken))
                for one in section.blocks
            ]
            yield replace(section, blocks=blocks)
