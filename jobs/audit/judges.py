"""Runs judges over the public ratings' episodes, and prints how judges agree."""

import json
from collections.abc import Sequence

from rich.console import Console

from duologue.analysis.judges.sections import AUDIT, sections
from duologue.analysis.study import Study
from duologue.config.loading import load_config
from duologue.errors import InputError
from duologue.jobs.compare import print_block
from duologue.logs import log


def judge_rated(config: str, overrides: Sequence[str], ratings: str, out: str) -> int:
    """Judges the rated episodes, and gives the number that failed. A bad config writes nothing."""
    from duologue.jobs.importing import import_ratings
    from duologue.jobs.launch import launch

    quoted = json.dumps(out.replace("${", "\\${"), ensure_ascii=False)
    as_judging = [*overrides, "job=judge", "source=null", f"out={quoted}"]
    if not load_config(config, as_judging).judge:
        raise InputError(
            f"{config}: judge: Missing. Add the judge to audit: judge: {{model: NAME}}."
        )
    import_ratings(ratings, out)
    if num_failed := launch(config, as_judging).num_failed:
        log.warning(
            f"{num_failed:,} judgings failed. `duologue status {out}` says why, and the "
            "same command tries them again."
        )
    return num_failed


def print_agreement(
    runs: Sequence[str], console: Console, *, digits: int = 2, only_audit: bool = False
) -> None:
    found = [one for one in sections(Study.open(runs)) if one.name == AUDIT or not only_audit]
    if not found:
        raise InputError(
            f"{', '.join(runs)}: no judge has scored an episode there. Run job: judge."
        )
    for block in (block for section in found for block in section.blocks):
        print_block(block, console, digits)
