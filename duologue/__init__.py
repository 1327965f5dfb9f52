"""Plays and judges goal-driven conversations between language models.

The names in `__all__` are the public Python interface. They import their machinery when called,
so that importing the package stays quick.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from duologue.errors import DuologueError, InputError, RunError

if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from os import PathLike

    from polars import DataFrame

    from duologue.agents.policy import Policy
    from duologue.agents.turn import Future, Turn
    from duologue.core.episode import Episode, Move
    from duologue.core.tasks import Task
    from duologue.core.views import View
    from duologue.envs.game import Choice, Game
    from duologue.jobs.session.results import SessionEpisode, Verdict
    from duologue.jobs.session.session import Session
    from duologue.judging.judge import Score
    from duologue.judging.plugged import Finished
    from duologue.kinds.base import JobKind
    from duologue.kinds.context import UnitContext
    from duologue.kinds.user_kind import Settings
    from duologue.store.run import Run
    from duologue.training.rewards import Rollout

__all__ = [
    "Choice",
    "DuologueError",
    "Episode",
    "Finished",
    "Future",
    "Game",
    "InputError",
    "JobKind",
    "Move",
    "Policy",
    "Rollout",
    "Run",
    "RunError",
    "Score",
    "Session",
    "SessionEpisode",
    "Settings",
    "Task",
    "Turn",
    "UnitContext",
    "Verdict",
    "View",
    "compare",
    "open_run",
    "run",
]
# The module of each public class that is imported when it is first used.
_CLASSES = {
    "Choice": "envs.game",
    "Episode": "core.episode",
    "Finished": "judging.plugged",
    "Future": "agents.turn",
    "Game": "envs.game",
    "JobKind": "kinds.base",
    "Move": "core.episode",
    "Policy": "agents.policy",
    "Rollout": "training.rewards",
    "Run": "store.run",
    "Score": "judging.judge",
    "Session": "jobs.session.session",
    "SessionEpisode": "jobs.session.results",
    "Settings": "kinds.user_kind",
    "Task": "core.tasks",
    "Turn": "agents.turn",
    "UnitContext": "kinds.context",
    "Verdict": "jobs.session.results",
    "View": "core.views",
}


def __getattr__(name: str) -> Any:
    if name not in _CLASSES:
        raise AttributeError(f"module 'duologue' has no attribute '{name}'")
    return getattr(import_module(f"duologue.{_CLASSES[name]}"), name)


def run(
    config: str | PathLike[str] | Mapping[str, Any],
    overrides: Sequence[str] | Mapping[str, Any] = (),
) -> Run:
    """Runs or resumes a job, and returns its `Run`.

    `config` is a YAML file, a preset or a dict. `overrides` is a list of `key=value` strings, or a
    dict with the same dotted keys. Either dict may hold a class in place of `module:Class`. A class
    alone as `judge` or `evaluator` is short for `{"kind": Class}`. If this process is already
    connected to Ray, the job runs there. Failed episodes raise no exception, so check the result's
    `counts`.
    """
    from duologue.config.loading import as_override_texts
    from duologue.jobs.launch import launch

    return launch(config, as_override_texts(overrides)).run


def open_run(path: str | PathLike[str]) -> Run:
    """Opens a run folder, finished or not, and returns its `Run`."""
    from duologue.store.run import Run

    return Run(path)


def compare(
    *runs: str | PathLike[str] | Run,
    baseline: str | None = None,
    dimension: str | None = None,
    drop: str | Sequence[str] = (),
    labels: Mapping[str, str] | None = None,
) -> dict[str, DataFrame]:
    """Returns the statistics of `duologue compare`, as a dict of polars frames.

    It takes paths or opened runs. `drop` and `labels` are the command's `--drop` and `--label`.
    Every frame but `stopping` has `judge`, and rows of different judges are not comparable. `low`
    and `high` are the ends of an interval. `planned`, `scored` and `failed` count seats, and are in
    `means`, `pairings`, `leaderboard`, `effects`, `differences` and `benchmark`.

    `means` has `policy`, `dimension`, `mean`, `low`, `high`, `worst` and `best`. `pairings` adds
    `partner`. `leaderboard` has `rank`, `policy`, `dimension`, `mean`, `low`, `high`,
    `shared_mean`, `shared_low` and `shared_high`. `effects` has `role` (`policy` or `partner`),
    `name`, `dimension`, `effect`, `low` and `high`.

    `differences` has `policy`, `baseline`, `match` (`same partner`, `self-play` or `head to head`),
    `dimension`, `difference`, `low`, `high`, `p`, `p_holm`, `p_holm_all`, `detectable`, `pairs`,
    `scenarios`, `worst`, `best`, `baseline_planned`, `baseline_scored` and `baseline_failed`.

    `benchmark` has `policy`, `partner`, `dimension`, `mean`, `half_width`, `groups` and `n`. A
    game's `outcomes` has `players`, `outcome`, `mean`, `low`, `high` and `n`. `notes` has `text`
    and `is_warning`.

    A run with early stopping adds `stopping`, with `run`, `policy`, `baseline`, `dimension`,
    `match`, `outcome`, `look`, `slots` (the episodes of each pairing up to that look),
    `difference`, `low`, `high`, `p` (corrected for the looks), `pairs`, `failed` and `scenarios`.
    `outcome` is `better`, `worse`, `equivalent`, `undecided` (played to the end), `open` (not
    decided yet) or `unfollowed` (played on without `stopping`).
    """
    from duologue.analysis.selection import PolicySelection
    from duologue.analysis.stats.results import frames
    from duologue.analysis.study import Study

    selection = PolicySelection([drop] if isinstance(drop, str) else drop, labels or {})
    study = Study.open([getattr(one, "path", one) for one in runs], selection)
    return frames(study, baseline, dimension)
