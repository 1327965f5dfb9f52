"""`job: label` has a model label the scenarios, mental states and outcomes of stored runs.

The labels get a folder of their own, so the runs stay as they are and can share one set of reasons.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial

from duologue.config.schema import Config
from duologue.core.cases import THOUGHT_CHARS, Case, filler
from duologue.core.episode import sample_episode
from duologue.core.tasks import Task
from duologue.core.units import Unit
from duologue.errors import InputError
from duologue.kinds.base import ONE_TASK, JobKind
from duologue.kinds.groups import UnitGroup
from duologue.kinds.samples import SampleEpisodes, stored_samples
from duologue.methods.labels.config import EDITABLE, LabelConfig
from duologue.methods.labels.files import MAX_LABEL_CHARS
from duologue.methods.labels.plan import MAX_MERGED, MIN_SHARE_EXPLAINED, LabelPlan
from duologue.methods.labels.questions import (
    TEMPLATES,
    Classify,
    Explain,
    LabelQuestion,
    LabelSentences,
    Merge,
    TypeScenario,
    sentences,
)
from duologue.methods.labels.sources import Source, open_sources, played_runs
from duologue.methods.labels.subjects import OUTCOMES
from duologue.methods.labels.tables import LABEL_TABLES
from duologue.methods.labels.units import Labelling, labelling_kind
from duologue.paths import is_within
from duologue.store.folder import Folder, join_path, split_path
from duologue.store.manifest import FILE, read_manifest
from duologue.store.pipeline import read_stages
from duologue.store.snapshot import Snapshot

_ANALYSES = {
    TypeScenario.table: "scenario_types",
    LabelSentences.table: "mental_states",
    **dict.fromkeys((Explain.table, Merge.table, Classify.table), "reasons"),
}


class LabelJob(JobKind):
    """Has a model label the scenarios, mental states and outcomes of stored runs."""

    name = "label"
    Settings = LabelConfig
    tables = LABEL_TABLES
    has_episodes = False
    transcript_table = None

    @classmethod
    def reads_a_run(cls, config: Config) -> bool:
        return not config.settings.source

    def prepare(self) -> None:
        settings, stored = self.settings, self.stored
        self._labeller = settings.role("labeller", *TEMPLATES)
        paths = settings.source or (split_path(self.config.out.rstrip("/"))[0].label,)
        self._earlier = [
            self.awaited(out)
            for out, job in self.coming.items()
            if job.fingerprint.job == "episodes" and any(_nested(out, one) for one in paths)
        ]
        if self._earlier:
            self.tasks = [task for one in self._earlier if one for task in one.tasks]
            self.require_pairs("label.source", "job: label")
            runs = (one for path in paths for one in played_runs(Folder(path)))
            self._folders = [one for one in runs if not self.awaited(one.label)]
            self._label_plan, self.credit = None, None
            self.planned = left = self._most_units()
        else:
            _check_folders(settings, stored.folder)
            self._sources = open_sources(settings, self.config.out)
            self.tasks = [task for one in self._sources for task in one.tasks.values()]
            self.require_pairs("label.source", "job: label")
            _check_analyses(settings, self._sources)
            self._folders = [source.snapshot.folder for source in self._sources]
            plan = self._label_plan = LabelPlan(settings, self._sources, stored, self.config.seed)
            kinds = dict.fromkeys([*plan.ids, *plan.waiting])
            left = {kind: len(plan.ids[kind] - stored.done) + plan.waiting[kind] for kind in kinds}
            self.planned = {
                kind: len(plan.ids[kind].union(stored.ids(kind=kind))) + plan.waiting[kind]
                for kind in kinds
            }
            self.credit = next(filter(None, (one.manifest.credit for one in self._sources)), None)
            self.messages += _notes(plan, stored)
        self.groups = [
            UnitGroup(kind, total, left[kind], partial(self._examples, kind.partition(":")[2]))
            for kind, total in self.planned.items()
        ]
        self.tasks, self.sample_tasks = (), None
        method = {"outcomes": settings.outcomes, "num_reasons": settings.num_reasons}
        self.fingerprint = self.describe([self._labeller], method=method)

    def streams(self, snapshot: Snapshot) -> list[Iterator[Unit]]:
        return [self._label_plan.units()] if self._label_plan else []

    @property
    def waiting(self) -> Mapping[str, int]:
        return self._label_plan.waiting if self._label_plan else {}

    def set_up(self) -> None:
        if self._label_plan:
            self._label_plan.write_files()

    def has_another_round(self) -> bool:
        later = LabelPlan(
            self.settings, self._sources, Snapshot(self.stored.folder), self.config.seed
        )
        later.write_files()
        return later.waiting != self.waiting

    @cached_property
    def _samples(self) -> list[SampleEpisodes]:
        coming = (job.episodes_to_come for job in self._earlier if job)
        return [one for one in (*coming, *map(stored_samples, self._folders)) if one]

    def _most_units(self) -> dict[str, int]:
        """If every seat of the episodes to come is a success or a failure."""
        num_seats = sum(one.num_seats for one in self._samples)
        most = {
            TypeScenario.table: sum(one.tasks.num_scenarios for one in self._samples),
            LabelSentences.table: sum(one.num_thoughts for one in self._samples),
            Explain.table: num_seats,
            Merge.table: min(num_seats, len(OUTCOMES)),
            Classify.table: num_seats,
        }
        wanted = self.settings.analyses or _ANALYSES.values()
        return {labelling_kind(one): n for one, n in most.items() if n and _ANALYSES[one] in wanted}

    def _examples(self, table: str, _: Sequence[Task], given: Case | None) -> list[Unit]:
        labeller, num_reasons = self._labeller, self.settings.num_reasons
        case = given or Case.EXPECTED
        if given:
            episodes = [one for source in self._samples for one in source.for_case(given)]
        else:
            episodes = [sample_episode(self.choose_tasks(ONE_TASK).distinct[0])]
        text = filler(case.text_chars(labeller.sampling.max_tokens, labeller.max_chars))
        questions: Sequence[LabelQuestion]
        if table == TypeScenario.table:
            questions = [TypeScenario(labeller, one.task) for one in episodes]
        elif table == LabelSentences.table:
            chars = max(one.thought_chars for one in self._samples) if given else 1
            thought = filler(chars if case.is_bound else min(chars, THOUGHT_CHARS))
            speaker, partner = episodes[0].task.names
            questions = [LabelSentences(labeller, speaker, partner, sentences(thought))]
        elif table == Explain.table:
            questions = [Explain(labeller, one, 0, OUTCOMES[0]) for one in episodes]
        elif table == Merge.table:
            # At most, all the explanations are of this outcome. Otherwise half of them are.
            count = min(MAX_MERGED, self.planned.get(labelling_kind(Explain.table), 1))
            count = count if case.is_bound else -(-count // len(OUTCOMES))
            questions = [Merge(labeller, OUTCOMES[0], (text,) * count, num_reasons)]
        else:
            labels = tuple((filler(MAX_LABEL_CHARS, f"{n} "), text) for n in range(num_reasons))
            questions = [Classify(labeller, one, 0, OUTCOMES[0], labels) for one in episodes]
        return [Labelling({}, question, 0) for question in questions]


def _nested(first: str, second: str) -> bool:
    first, second = Folder(first).address, Folder(second).address
    return is_within(first, second) or is_within(second, first)


def _check_folders(settings: LabelConfig, out: Folder) -> None:
    if read_stages(out) or (out.exists(FILE) and read_manifest(out).fingerprint.job != "label"):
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


def _notes(plan: LabelPlan, stored: Snapshot) -> list[str]:
    notes = []
    if not stored.units.height:
        notes.append(
            f"The labels will be model-labelled. You can then edit the .yaml files in "
            f"{stored.folder.label}."
        )
    if plan.waiting[labelling_kind(Merge.table)]:
        notes.append(
            f"Reasons are merged once {MIN_SHARE_EXPLAINED:.0%} of the outcomes are explained. "
            f"Then {plan.waiting[labelling_kind(Classify.table)]:,} are classified, in a call each."
        )
    return notes
