"""Refuses to mix the results of two different experiments in one run folder."""

from collections.abc import Mapping
from itertools import chain
from typing import Any

from msgspec.structs import replace

from duologue.errors import InputError
from duologue.jobs.running.template_edits import TemplateEdits
from duologue.judging.judging import judging_kind
from duologue.kinds.base import JobKind
from duologue.store.manifest import Fingerprint, Manifest, Player, differences, for_record
from duologue.store.task_table import read_tasks, task_row

MAX_DIFFERENCES_SHOWN = 12


def extend(earlier: Manifest, job: JobKind) -> Fingerprint:
    """The folder's fingerprint with this job added, if the job changes nothing that is in it."""
    stored, current, snapshot = earlier.fingerprint, job.fingerprint, job.stored
    folder = snapshot.folder
    played = snapshot.scan("episodes").filter(status="ok").select("policies").unique().collect()
    judged = {name for name in stored.judges if len(snapshot.ids("ok", f"judge:{name}"))}
    if stored.job != current.job:
        raise InputError(
            f"out: {folder.label} is the folder of a job: {stored.job}. Choose another."
        )
    has_played = set(chain(*played["policies"].to_list()))
    if stored.job != "episodes" and snapshot.done:
        has_played = set(stored.policies)
        # These judge within the job's own units.
        judged |= {name for name in stored.judges if judging_kind(name) not in earlier.counts}
    elif job.plugin:  # A user's kind of job can be mended until one of its units has finished.
        stored = replace(stored, method=current.method)
    if stored.game and stored.game == current.game and not snapshot.done:  # And so can a game.
        source = {key: one for key, one in current.env["game"].items() if key == "source"}
        stored = replace(stored, env=stored.env | {"game": stored.env["game"] | source})
    edits = TemplateEdits(folder, job.prompts)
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
        line.replace(".settings.", ".", 1).replace(".sampling.", ".", 1)
        for line in differences(was, now, "")
        if not line.partition(": ")[0].endswith((".sampling.max_tokens", ".thought.max_tokens"))
    ]
    stored_tasks = read_tasks(folder)
    for task in job.tasks:
        if stored_tasks.get(task.id, task) != task:
            changes += differences(
                task_row(stored_tasks[task.id]), task_row(task), f"task {task.id}"
            )
    if changes:
        changes, advice = job.explain_changes(changes)
        listing = "".join(f"\n  {line}" for line in changes[:MAX_DIFFERENCES_SHOWN])
        more = len(changes) - MAX_DIFFERENCES_SHOWN
        raise InputError(
            f"out: {folder.label} holds results that this config would not have given:{listing}"
            + (f"\n  and {more} more" if more > 0 else "")
            + f"\n{advice}"
        )
    return merged


def _comparable(
    stored: Mapping[str, Player], current: Mapping[str, Player], with_results: set[str]
) -> dict[str, Player]:
    """The stored players as they are now. Until one has a result, only its model is binding.

    So a broken template or plug-in can be mended. The journal is safe: its hashes cover the rest.
    """
    return {
        name: _as_far_as_stored(current[name], was)
        if name in with_results
        else replace(was, model=_binding_models(current[name], was))
        for name, was in stored.items()
    }


def _binding_models(now: Player, was: Player) -> dict[str, Any]:
    """A class that is being mended may come to ask more models, or fewer."""
    dropped = {key: one for key, one in was.model.items() if key.startswith("other_models.")}
    return dropped | _as_far_as_stored(now, was).model


def _as_far_as_stored(now: Player, was: Player) -> Player:
    """Without the templates and helper models that an earlier release did not record.

    Where the user has added one, that shows in the settings or in an edited template.
    """
    prompts = {name: hash for name, hash in now.prompts.items() if name in was.prompts}
    model = {k: v for k, v in now.model.items() if k in was.model or "other_models" not in k}
    return replace(now, prompts=prompts, model=model)
