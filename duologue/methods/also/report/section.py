"""Gathers the analyses of the ALSO paper that a study has data for."""

from collections.abc import Iterator

from duologue.analysis.blocks import Block, Note
from duologue.analysis.frames import whole_panels
from duologue.analysis.study import Study
from duologue.methods.also.report.pairings import episode_differences, episode_means
from duologue.methods.also.report.rewards import reward_blocks
from duologue.methods.also.report.shared import shared_blocks
from duologue.methods.also.report.steps import most_frequent_strategies, read_steps
from duologue.methods.also.report.strategies import strategy_means, trajectories


def also_blocks(study: Study, baseline: str | None) -> Iterator[Block]:
    if not (steps := read_steps(study.runs)):
        return
    frequent = most_frequent_strategies(steps.frame)
    yield from map(Note, steps.notes)
    yield from shared_blocks(steps)
    yield from reward_blocks(steps)
    yield trajectories(steps, frequent)
    steered = set(frequent["run"])
    for panel, tag in whole_panels(study):
        if steered.intersection(panel.judge_names):
            yield from strategy_means(frequent, panel, tag)
            yield from episode_means(panel, tag)
            yield from episode_differences(panel, baseline, tag)
