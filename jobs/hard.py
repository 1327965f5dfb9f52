"""`duologue hard`: writes the scenarios and seats that are hardest for a policy as a split."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from rich.console import Console

from duologue.analysis.stats.flags import listed
from duologue.analysis.stats.hard import MIN_SCORES, difficulties
from duologue.analysis.stats.means import COUNTS
from duologue.analysis.stats.results import find_dimension, find_policy, require_judge
from duologue.analysis.study import Panel, Study
from duologue.config.tasks import SPLIT_SUFFIXES
from duologue.errors import InputError, suggest
from duologue.jobs.compare import print_frame
from duologue.terminal import printer


def write_hard_split(
    runs: Sequence[str],
    policy: str,
    out: str,
    size: int,
    dimension: str | None,
    judge: str | None,
    console: Console,
) -> None:
    path, echo = Path(out).expanduser(), printer(console)
    if "://" in out or path.suffix.lower() not in SPLIT_SUFFIXES:
        raise InputError(
            f"--out: {out} should be a file on this machine, ending in .yaml or .json."
        )
    panel = _choose_panel(Study.open(runs), judge)
    if not (name := find_policy(panel, policy)):
        known = panel.counts["policy"].unique(maintain_order=True)
        raise InputError(f"--policy: no scores count for '{policy}'. {suggest(policy, known)}")
    if not (score := find_dimension(panel, dimension)):
        raise InputError(
            f"--dimension: the judge does not score '{dimension}'. "
            + suggest(dimension, panel.score_names)
        )
    if (every := difficulties(panel, name, score)).is_empty():
        raise InputError(
            f"--policy: {name} has {MIN_SCORES} scores in no scenario and seat, and a difficulty "
            "needs their spread. Play more tasks of each scenario, or more repeats."
        )
    hardest = every.head(size)
    description = (
        f"The {hardest.height:,} hardest of {every.height:,} (scenario, seat) entries for {name}, "
        f"by {score} as {panel.label} judged it in {listed(run.name for run in panel.runs)}."
    )
    _write_new(path, {"description": description, "entries": hardest.to_dicts()})
    print_frame(hardest.rename(str.capitalize), console)
    planned, scored, failed = panel.counts.filter(policy=name).select(COUNTS).sum().row(0)
    echo(f"{description} Its seats: {planned:,} planned, {scored:,} scored, {failed:,} failed.")
    last = hardest["difficulty"][-1]
    if (num_tied := every.filter(difficulty=last).height) > hardest.filter(difficulty=last).height:
        echo(f"{num_tied:,} entries tie at the last difficulty. Those with lower means were kept.")
    echo(
        f"Wrote {path}. Use it as tasks.split={path} with a new out and seed: the scores that "
        "chose these entries are low partly by chance."
    )


def _choose_panel(study: Study, judge: str | None) -> Panel:
    require_judge(study)
    panels = {panel.name: panel for panel in study.panels}
    found = [one for one in study.panels if judge is None or judge in one.judge_names.values()]
    if len(found) == 1:
        return found[0]
    if judge in panels:
        return panels[judge]
    choices = "; ".join(f"{name} for {panel.label}" for name, panel in panels.items())
    raise InputError(f"--judge: different judges' scores are not pooled. Name one: {choices}.")


def _write_new(path: Path, split: dict[str, Any]) -> None:
    if path.suffix.lower() == ".json":
        text = json.dumps(split, ensure_ascii=False, indent=2) + "\n"
    else:
        # Quoted, so that an id such as 1e-4 is read back as text.
        entries = (json.dumps(entry, ensure_ascii=False) for entry in split["entries"])
        head = yaml.safe_dump({"description": split["description"]}, allow_unicode=True)
        text = head + "entries:\n" + "".join(f"  - {entry}\n" for entry in entries)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(text)
    except OSError as error:
        advice = "Choose another name, or delete it." if path.exists() else "Choose another."
        raise InputError(f"--out: {path} cannot be written ({error.strerror}). {advice}") from None
