"""Gathers the analyses of a study's label folders."""

from duologue.analysis.blocks import Block, Section
from duologue.analysis.frames import whole_panels
from duologue.analysis.study import Study
from duologue.methods.labels.report.labelled import label_folders
from duologue.methods.labels.report.mental_states import state_blocks
from duologue.methods.labels.report.reasons import reason_blocks
from duologue.methods.labels.report.scenario_types import type_counts, type_scores, types_of


def label_sections(study: Study, baseline: str | None) -> list[Section]:
    types: list[Block] = []
    states: list[Block] = []
    reasons: list[Block] = []
    for labels in label_folders(study):
        typed = types_of(labels)
        types += type_counts(study, labels, typed)
        states += state_blocks(study, labels, typed)
        for panel, tag in whole_panels(study):
            types += type_scores(panel, labels, typed, baseline, labels.tag.plus(tag))
            reasons += reason_blocks(panel, labels, labels.tag.plus(tag))
    return [
        Section("types", "Scenario types (model-labelled)", types),
        Section("states", "Mental states (model-labelled)", states),
        Section("reasons", "Reasons for success and failure (model-labelled)", reasons),
    ]
