"""Plans the labelling still to do. Reasons take three rounds: explain, merge and classify."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import polars as pl

from duologue.envs.sotopia.views import judge_view
from duologue.methods.labels import files
from duologue.methods.labels.config import LabelConfig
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
from duologue.methods.labels.sources import Source, scenarios_of
from duologue.methods.labels.subjects import OUTCOMES
from duologue.methods.labels.units import Labelling, labelling_id, labelling_kind
from duologue.store.episodes import stored_episode
from duologue.store.folder import Folder
from duologue.store.snapshot import Snapshot

# A set of labels is made from at most this many explanations, drawn by their ids.
MAX_MERGED = 2000
# Or an outage would leave a set that was made from whatever came before it.
MIN_SHARE_EXPLAINED = 0.8
Subject = dict[str, Any]
MakeQuestion = Callable[[Source, Subject, dict[str, Any]], LabelQuestion]


class LabelPlan:
    """A folder's units. `ids` has those known now, and `waiting` counts those of later rounds."""

    def __init__(
        self, settings: LabelConfig, sources: Sequence[Source], stored: Snapshot, seed: int
    ) -> None:
        self.labeller = settings.role("labeller", *TEMPLATES)
        self.ids: dict[str, set[str]] = defaultdict(set)
        self.waiting: Counter[str] = Counter()
        self._streams: list[Callable[[], Iterable[Labelling]]] = []
        self._settings, self._sources, self._stored, self._seed = settings, sources, stored, seed
        # What the editable files hold once they are up to date.
        self._types: dict[str, str] = {}
        self._texts: dict[str, str] = {}
        self._sets: dict[str, dict[str, str]] = {}
        self._reused = Folder(settings.reuse) if settings.reuse else None

        wanted = settings.analyses or ("scenario_types", "mental_states", "reasons")
        if "scenario_types" in wanted:
            self._add_scenarios()
        if "mental_states" in wanted:
            self._add_seats(LabelSentences.table, lambda one: one.states, self._label_sentences)
        for outcome in OUTCOMES if "reasons" in wanted else ():
            self._add_reasons(outcome)

    def units(self) -> Iterator[Labelling]:
        return (unit for stream in self._streams for unit in stream())

    def write_files(self) -> None:
        files.add_types(self._stored.folder, self._types, self._texts)
        for outcome, labels in self._sets.items():
            files.write_reasons_if_absent(self._stored.folder, outcome, labels)

    def _add_scenarios(self) -> None:
        tasks = scenarios_of(self._sources)
        labelled = self._rows(TypeScenario.table).sort("scenario_id")
        self._types = dict(labelled.select("scenario_id", "scenario_type").rows())
        self._types |= files.read_types(self._reused) if self._reused else {}
        self._texts = {id: judge_view(task).scenario for id, task in tasks.items()}
        typed = self._types | files.read_types(self._stored.folder)
        failed = set(self._stored.ids("failed"))
        for id, task in tasks.items():
            unit = Labelling({"scenario_id": id}, TypeScenario(self.labeller, task), self._seed)
            if id not in typed or unit.id in failed:
                self._add(unit)

    def _add_reasons(self, outcome: str) -> None:
        def own(source: Source) -> pl.DataFrame:
            return source.outcomes.filter(outcome=outcome)

        if not (num_seats := sum(own(source).height for source in self._sources)):
            return
        labels = files.read_reasons(self._reused, outcome) if self._reused else {}
        if not labels:
            explaining = self._add_seats(Explain.table, own, self._explain)
            self._add_merge(outcome, explaining)
            merged = self._rows(Merge.table).filter(outcome=outcome)
            labels = dict(merged.select("label", "description").rows())
        labels = self._sets[outcome] = files.read_reasons(self._stored.folder, outcome) or labels
        if not labels:
            self.waiting[labelling_kind(Classify.table)] += num_seats
            return
        label_set = pl.lit(files.label_set_id(labels)).alias("label_set")
        classify = partial(self._classify, tuple(labels.items()))
        self._add_seats(Classify.table, lambda one: own(one).with_columns(label_set), classify)

    def _add_merge(self, outcome: str, explaining: set[str]) -> None:
        subject, done = {"outcome": outcome}, self._stored.done
        if labelling_id(Merge.table, subject) in done:
            return
        is_tried = explaining <= set(self._stored.ids())
        if is_tried and len(explaining & done) >= MIN_SHARE_EXPLAINED * len(explaining):
            rows = self._rows(Explain.table).filter(outcome=outcome).sort("unit_id")
            texts = rows["explanation"].head(MAX_MERGED).str.head(self.labeller.max_chars)
            question = Merge(self.labeller, outcome, tuple(texts), self._settings.num_reasons)
            self._add(Labelling(subject, question, self._seed))
        else:
            self.waiting[labelling_kind(Merge.table)] += 1

    def _add(self, unit: Labelling) -> None:
        self.ids[unit.kind].add(unit.id)
        self._streams.append(lambda: [] if unit.id in self._stored.done else [unit])

    def _add_seats(
        self, table: str, frame_of: Callable[[Source], pl.DataFrame], ask: MakeQuestion
    ) -> set[str]:
        """Gives the ids of these units, finished or not."""

        def units(source: Source, lacking: pl.DataFrame) -> Iterator[Labelling]:
            for subject, row in source.with_episodes(lacking):
                yield Labelling(subject, ask(source, subject, row), self._seed)

        every: set[str] = set()
        for source in self._sources:
            frame = frame_of(source)
            if ids := [labelling_id(table, subject) for subject in source.subjects(frame)]:
                every.update(ids)
                self.ids[labelling_kind(table)].update(ids)
                lacking = frame.filter([id not in self._stored.done for id in ids])
                self._streams.append(partial(units, source, lacking))
        return every

    def _rows(self, table: str) -> pl.DataFrame:
        return self._stored.scan(table).filter(pl.col("error").is_null()).collect()

    def _label_sentences(self, source: Source, of: Subject, row: dict[str, Any]) -> LabelQuestion:
        names, seat = source.tasks[row["task_id"]].names, of["seat"]
        turn = next(one for one in row["turns"] if (one["turn"], one["seat"]) == (of["turn"], seat))
        texts = sentences(turn["thought"])
        return LabelSentences(self.labeller, names[seat], names[1 - seat], texts)

    def _explain(self, source: Source, of: Subject, row: dict[str, Any]) -> LabelQuestion:
        episode = stored_episode(row, source.tasks[row["task_id"]])
        return Explain(self.labeller, episode, of["seat"], of["outcome"])

    def _classify(
        self, labels: tuple[tuple[str, str], ...], source: Source, of: Subject, row: dict[str, Any]
    ) -> LabelQuestion:
        episode = stored_episode(row, source.tasks[row["task_id"]])
        return Classify(self.labeller, episode, of["seat"], of["outcome"], labels)
