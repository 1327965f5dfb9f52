"""Places a study's policies in the groups and the rows of the main table."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import msgspec
import polars as pl

from duologue.analysis.study import Panel, Study, StudyRun
from duologue.errors import InputError, suggest

# The tags that are used where no key is named. Without them, a policy's model and its name are.
GROUP_TAG, ROW_TAG, NO_GROUPS = "model", "method", "none"
_ABSENT = object()


class Group(NamedTuple):
    """Policies that are compared with each other. `rows` gives each one's label, by its name."""

    label: str
    panel: Panel
    rows: dict[str, str]


def groups_of(study: Study, judge: str | None, by: str | None, rows_by: str | None) -> list[Group]:
    """In the order of the runs, and of the policies in their configs."""
    if by is not None:
        return _groups_by(study, judge, by, rows_by)
    groups = _groups_by(study, judge, GROUP_TAG, rows_by)
    # Where each model has one policy, groups would leave nothing to compare.
    rows = [row for group in groups for row in group.rows.values()]
    is_one_each = len(set(rows)) == len(rows) == len(groups) > 1
    is_tagged = any(GROUP_TAG in _tags(run, own) for run in study.runs for own in run.policies)
    if is_one_each and not is_tagged and len(_panels_of(study, judge)) == 1:
        return _groups_by(study, judge, NO_GROUPS, rows_by)
    return groups


def _groups_by(study: Study, judge: str | None, by: str, rows_by: str | None) -> list[Group]:
    panels = _panels_of(study, judge)
    for option, key in (("groups", by), ("rows", rows_by)):
        if key not in (None, GROUP_TAG, NO_GROUPS):
            _check_key(option, key or "", study)
    groups: dict[str, Group] = {}
    for panel in panels:
        for policy, places in _members(panel).items():
            label = "" if by == NO_GROUPS else _value("groups", by, policy, places)
            is_labelled = any(run.policies[own].is_labelled for run, own in places)
            if rows_by or (all(ROW_TAG in _tags(*place) for place in places) and not is_labelled):
                row = _value("rows", rows_by or ROW_TAG, policy, places)
            else:
                row = _plain_name(policy, by, places)
            group = groups.setdefault(label, Group(label, panel, {}))
            if group.panel is not panel:
                raise InputError(
                    f"groups: {group.panel.runs[0].name} and {panel.runs[0].name} differ in their "
                    "rules or their judge, so their scores cannot share a group. Name the key in "
                    "which they differ, as with --groups max_turns, or make a table for each."
                )
            for other in (name for name, taken in group.rows.items() if taken == row):
                raise InputError(
                    f"rows: {other} and {policy} would both be the row '{row}' of one group. Name "
                    "a key in which they differ with --rows or --groups, or --drop one."
                )
            group.rows[policy] = row
    return [one._replace(panel=_only(one.panel, list(one.rows))) for one in groups.values()]


def _panels_of(study: Study, judge: str | None) -> list[Panel]:
    panels = [panel for panel in study.panels if panel.counts.height]
    names = list(dict.fromkeys(name for one in panels for name in one.judge_names.values()))
    if judge is not None and judge not in names:
        raise InputError(f"judge: No judge is named '{judge}'. {suggest(judge, names)}")
    chosen = [panel for panel in panels if (judge or names[0]) in panel.judge_names.values()]
    covered = {run.name for panel in chosen for run in panel.runs}
    for run in (run for panel in panels for run in panel.runs if run.name not in covered):
        raise InputError(
            f"judge: {run.name} has no scores by {judge or names[0]}, so it would be missing from "
            "the table. Score it with job: judge, choose another --judge, or leave that run out."
        )
    return chosen


def _members(panel: Panel) -> dict[str, list[tuple[StudyRun, str]]]:
    """Each policy whose scores count, with the runs that have it and their names for it."""
    counted, members = set(panel.counts["policy"]), defaultdict(list)
    for run in panel.runs:
        listed = [name for job in reversed(run.manifest.jobs) for name in _policies_in(job.config)]
        for own in dict.fromkeys([*listed, *run.policies]):
            if own in run.policies and run.policies[own].name in counted:
                members[run.policies[own].name].append((run, own))
    return members


def _policies_in(config: dict[str, Any]) -> dict[str, Any]:
    return config.get("policies") or {}


def _settings(run: StudyRun, policy: str) -> dict[str, Any]:
    """As the latest config that had the policy gave them, since its tags may have been edited."""
    every = (_policies_in(job.config).get(policy) for job in reversed(run.manifest.jobs))
    return next(filter(None, every), {})


def _tags(run: StudyRun, policy: str) -> dict[str, Any]:
    return _settings(run, policy).get("tags") or {}


def _lookups(key: str, run: StudyRun, policy: str) -> Iterator[Any]:
    """A tag, then a key of the policy, and then one of the config, written as in a grid."""
    yield _tags(run, policy).get(key, _ABSENT)
    key = re.sub(r"^(stages\.[^.]+\.)?(policies\.[^.]+\.)?", "", key)
    if key == "model":  # Two configs may give one name to different models.
        player = run.policies[policy].player
        yield "Scripted agents" if player.is_scripted else player.model.get("model") or "no model"
    for value in (_settings(run, policy), run.manifest.config):
        for step in key.split("."):
            value = value.get(step, _ABSENT) if isinstance(value, dict) else _ABSENT
        yield value


def _look_up(key: str, run: StudyRun, policy: str) -> Any:
    return next((one for one in _lookups(key, run, policy) if one is not _ABSENT), _ABSENT)


def _check_key(option: str, key: str, study: Study) -> None:
    places = [(run, own) for run in study.runs for own in run.policies]
    if all(_look_up(key, *place) is _ABSENT for place in places):
        known = dict.fromkeys(
            name for place in places for name in (*_tags(*place), *_settings(*place))
        )
        raise InputError(
            f"{option}: '{key}' is no tag, and no key of a policy or of the config. "
            f"{suggest(key, known)}"
        )


def _value(option: str, key: str, policy: str, places: Sequence[tuple[StudyRun, str]]) -> str:
    def text(value: Any) -> str:
        if value is _ABSENT or value is None:
            return "none"
        return value if isinstance(value, str) else msgspec.json.encode(value).decode()

    first, *others = dict.fromkeys(text(_look_up(key, *place)) for place in places)
    if others:
        raise InputError(
            f"{option}: {policy} has {key} {first} in one run and {others[0]} in another, and its "
            "scores there are pooled. Choose another key, or name only one of those runs."
        )
    return first


def _plain_name(policy: str, group_key: str, places: Sequence[tuple[StudyRun, str]]) -> str:
    """Without what only repeats its group: a grid's value of that key, or its run."""
    name = policy.replace(f" ({places[0][0].name})", "")
    return re.sub(rf"\+{re.escape(group_key.rpartition('.')[2])}-[^+ ]*", "", name)


def _only(panel: Panel, policies: list[str]) -> Panel:
    """The others remain as partners."""
    is_member = pl.col("policy").is_in(policies)
    members = _members(panel)
    own = {run.name for policy in policies for run, _ in members[policy]}
    runs = [run for run in panel.runs if run.name in own]
    return replace(
        panel, seats=panel.seats.filter(is_member), counts=panel.counts.filter(is_member), runs=runs
    )
