"""Describes what a job means, and refuses to mix two meanings in one run folder."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any

from msgspec.structs import replace

from duologue.config.schema import Config
from duologue.engine.roles import Role
from duologue.errors import InputError
from duologue.hashing import digest
from duologue.jobs.running.template_edits import TemplateEdits
from duologue.judging.judging import Scorer
from duologue.judging.plugged import PluggedJudge
from duologue.methods.policy import Policy
from duologue.prompts import Prompts
from duologue.store.manifest import Meaning, Player, differences, for_record
from duologue.store.snapshot import Snapshot
from duologue.store.task_table import read_tasks, task_row
from duologue.world.tasks import Task

MAX_DIFFERENCES_SHOWN = 12
Described = Policy | Scorer | Role


def describe(players: Iterable[Described], config: Config, prompts: Prompts) -> dict[str, Player]:
    return {
        player.name: Player(
            settings=for_record(_without_source(player)),
            model=for_record(_model(player, config) | _helpers(player, config)),
            prompts={
                name: digest(text) for name, text in prompts.used_by(player.templates).items()
            },
        )
        for player in players
    }


def _model(player: Described, config: Config) -> dict[str, Any]:
    """A class that judges alone stands where a reader looks for the judge's model."""
    if player.model:
        return config.models[player.model].meaning()
    plugin = player.plugin if isinstance(player, PluggedJudge) else None
    return {"model": plugin.path if plugin else None}


def _helpers(player: Described, config: Config) -> dict[str, Any]:
    """What the other models that decide a policy's play, or a metric, are."""
    if getattr(player, "uses_embedder", False):
        return {"embedder": config.embedder.meaning()}
    if not (isinstance(player, Policy) and (controller := player.controller)):
        return {}
    roles = {"evaluator": controller.evaluator, "optimiser": controller.rule.writer}
    helpers = {role: config.models[one.model].meaning() for role, one in roles.items() if one}
    return helpers | (
        {"embedder": config.embedder.meaning()} if controller.rule.uses_surrogate else {}
    )


def _without_source(player: Described) -> Described:
    """A run folder holds a plug-in's hash, and never code."""
    return player.for_record() if isinstance(player, Policy | PluggedJudge) else player


def templates_of(players: Iterable[Described], prompts: Prompts) -> dict[str, str]:
    return prompts.used_by(template for player in players for template in player.templates)


def extend(
    stored: Meaning, current: Meaning, tasks: Sequence[Task], snapshot: Snapshot, prompts: Prompts
) -> Meaning:
    """The meaning of the folder with this job added, if the job changes nothing that is in it."""
    folder = snapshot.folder
    played = snapshot.scan("episodes").filter(status="ok").select("^policy_.*$").unique().collect()
    judged = {name for name in stored.judges if len(snapshot.ids("ok", f"judge:{name}"))}
    if stored.job != current.job:
        raise InputError(
            f"out: {folder.label} is the folder of a job: {stored.job}. Choose another."
        )
    has_played = set(chain(*played.rows()))
    if stored.job != "episodes" and snapshot.done:
        has_played = set(stored.policies)
        judged = set(stored.judges) if stored.job == "lookahead" else judged
    edits = TemplateEdits(folder, prompts)
    current = replace(
        current,
        policies=edits.with_stored_hashes(stored.policies, current.policies, has_played),
        judges=edits.with_stored_hashes(stored.judges, current.judges, judged),
    )
    merged = replace(
        current, policies=stored.policies | current.policies, judges=stored.judges | current.judges
    )
    comparable = replace(
        current,
        policies=_comparable(stored.policies, merged.policies, has_played),
        judges=_comparable(stored.judges, merged.judges, judged),
    )
    was, now = for_record(stored), for_record(comparable)
    changes = list(edits.differences.values())
    changes += [
        re.sub(r"^method\.keep\.", "lookahead.", line)
        .replace(".settings.", ".", 1)
        .replace(".sampling.", ".", 1)
        for line in differences(was, now, "")
        if not line.partition(": ")[0].endswith((".sampling.max_tokens", ".thought.max_tokens"))
    ]
    stored_tasks = read_tasks(folder)
    for task in tasks:
        if stored_tasks.get(task.id, task) != task:
            changes += differences(
                task_row(stored_tasks[task.id]), task_row(task), f"task {task.id}"
            )
    if changes:
        listing = "".join(f"\n  {line}" for line in changes[:MAX_DIFFERENCES_SHOWN])
        more = len(changes) - MAX_DIFFERENCES_SHOWN
        raise InputError(
            f"out: {folder.label} holds results that this config would not have given:{listing}"
            + (f"\n  and {more} more" if more > 0 else "")
            + f"\n{_advice(changes, folder.label)}"
        )
    return merged


def _advice(changes: Sequence[str], out: str) -> str:
    if not all(line.startswith("lookahead.") for line in changes):
        return "Choose another out, undo the change, or rename the changed policy or judge."
    options = (line.partition(":")[0].removeprefix("lookahead.") for line in changes)
    flags = " ".join(f"--{option.replace('_', '-')} VALUE" for option in options)
    return (
        "This needs no new run, since every candidate is stored with its scores. Undo the change, "
        f"and choose when you export: duologue export {out} {flags} --out FILE. In a pipeline, "
        "set the same key under export."
    )


def _comparable(
    stored: Mapping[str, Player], current: Mapping[str, Player], with_results: set[str]
) -> dict[str, Player]:
    """The stored players as they are now. Until one has a result, only its model is binding.

    So a broken template or plug-in can be mended. The journal is safe: its hashes cover the rest.
    """
    return {
        name: current[name] if name in with_results else replace(was, model=current[name].model)
        for name, was in stored.items()
    }
