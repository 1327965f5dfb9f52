"""`job: label` has a model label the scenarios, mental states and outcomes of stored runs.

The labels get a folder of their own, so the runs stay as they are and can share one set of reasons.
"""

from collections.abc import Sequence

from duologue.config.labels import LabelConfig
from duologue.config.schema import Config
from duologue.engine.roles import Role
from duologue.errors import InputError
from duologue.jobs.label.sources import Source, open_sources
from duologue.jobs.label.work import MAX_MERGED, MIN_SHARE_EXPLAINED, Work
from duologue.jobs.running.meaning import describe, templates_of
from duologue.jobs.running.plan import Plan
from duologue.judging.labels import files
from duologue.judging.labels.questions import (
    Classify,
    Explain,
    LabelQuestion,
    LabelSentences,
    Merge,
    TypeScenario,
)
from duologue.judging.labels.subjects import OUTCOMES
from duologue.judging.labels.units import labelling_kind, merge_calls
from duologue.prompts import Prompts
from duologue.store.folder import Folder, join_path
from duologue.store.manifest import FILE, Meaning, for_record, read_manifest
from duologue.store.pipeline import read_stages
from duologue.store.snapshot import Snapshot
from duologue.world.episode import sample_episode
from duologue.world.tasks import Task

EDITABLE = (files.TYPES_FILE, *map(files.reasons_file, OUTCOMES))


def plan_labelling(config: Config, prompts: Prompts, stored: Snapshot) -> Plan:
    settings, folder = config.label, stored.folder
    assert settings
    _check_folders(settings, folder)
    sources = open_sources(settings, config.out)
    _check_analyses(settings, sources)
    work = Work(settings, sources, stored, config.seed)
    labeller, kinds = work.labeller, list(dict.fromkeys([*work.ids, *work.waiting]))

    def has_another_round() -> bool:
        later = Work(settings, sources, Snapshot(folder), config.seed)
        later.write_files()
        return later.waiting != work.waiting

    todo = {kind: len(work.ids[kind] - stored.done) for kind in kinds}
    samples = sample_questions(
        labeller, next(iter(sources[0].tasks.values())), settings.num_reasons
    )
    merging = {labelling_kind(Merge.table): merge_calls(MAX_MERGED, settings.num_reasons)}
    return Plan(
        meaning=Meaning(
            job="label",
            seed=config.seed,
            rules={},
            has_tested_seats=False,
            policies=describe([labeller], config, prompts),
            judges={},
            method={"outcomes": for_record(settings.outcomes), "num_reasons": settings.num_reasons},
        ),
        templates=templates_of([labeller], prompts),
        tasks=(),
        credit=next(filter(None, (source.manifest.credit for source in sources)), None),
        planned={
            kind: len(work.ids[kind].union(stored.ids(kind=kind))) + work.waiting[kind]
            for kind in kinds
        },
        todo=todo,
        max_calls={kind: merging.get(kind, 1) for kind in kinds},
        samples=[one for one in samples if labelling_kind(one.table) in kinds],
        rehearsals=samples,
        streams=lambda _: [work.units()],
        notes=_notes(work, stored),
        set_up=work.write_files,
        then=has_another_round if any(todo.values()) else None,
    )


def _check_folders(settings: LabelConfig, out: Folder) -> None:
    if read_stages(out) or (out.exists(FILE) and read_manifest(out).meaning.job != "label"):
        raise InputError(
            f"out: {out.label} holds another job's results, and labels get a folder of their own. "
            f"Use out={join_path(out.label, 'labels')}"
        )
    if settings.reuse and not any(map(Folder(settings.reuse).exists, EDITABLE)):
        raise InputError(
            f"label.reuse: {settings.reuse} should be a folder with one of: {', '.join(EDITABLE)}."
        )


def _check_analyses(settings: LabelConfig, sources: Sequence[Source]) -> None:
    if not all(source.tasks for source in sources):
        raise InputError("label.source: a run holds no task yet. Play some episodes first.")
    if "mental_states" in settings.analyses and not any(one.states.height for one in sources):
        raise InputError(
            "label.analyses: no source holds a mental state. Play a policy with thought: "
            "mental_state, or remove mental_states."
        )
    if "reasons" in settings.analyses and not any(one.outcomes.height for one in sources):
        raise InputError(
            "label.analyses: no source holds a Goal score that is a success or a failure. Judge "
            "the episodes first, or remove reasons."
        )


def sample_questions(labeller: Role, task: Task, num_reasons: int) -> list[LabelQuestion]:
    episode = sample_episode(task)
    samples = [TypeScenario(labeller, task), LabelSentences(labeller, "A", "B", ("...",))]
    for outcome in OUTCOMES:
        samples += [
            Explain(labeller, episode, 0, outcome),
            Merge(labeller, outcome, ("...",), num_reasons),
            Classify(labeller, episode, 0, outcome, (("One", "..."), ("Another", ""))),
        ]
    return samples


def _notes(work: Work, stored: Snapshot) -> list[str]:
    notes = []
    if not stored.units.height:
        notes.append(
            f"The labels will be model-labelled. You can then edit the .yaml files in "
            f"{stored.folder.label}."
        )
    if work.waiting[labelling_kind(Merge.table)]:
        notes.append(
            f"Reasons are merged once {MIN_SHARE_EXPLAINED:.0%} of the outcomes are explained. "
            f"Then {work.waiting[labelling_kind(Classify.table)]:,} are classified, in a call each."
        )
    return notes
