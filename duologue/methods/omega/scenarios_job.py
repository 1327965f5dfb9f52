"""`job: scenarios` has a model write scenarios, and makes a task source of the distinct ones."""

import random
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from types import MappingProxyType

import numpy as np

from duologue.config.tasks import TasksConfig
from duologue.core.cases import Case, filler
from duologue.core.embedder import Embedder, Floats
from duologue.core.services import Services
from duologue.core.tasks import MODEL_WRITTEN, NUM_SEATS, Character, Relationship, Scenario, Task
from duologue.data.catalog import read_catalog
from duologue.data.held_out import ScenarioSet, evaluation_scenarios, key_of
from duologue.data.selection import credit_of, locate_source
from duologue.errors import Failure, InputError, RunError
from duologue.hashing import derive_seed, digest
from duologue.kinds.base import ONE_TASK, JobKind
from duologue.kinds.samples import SampleTasks, spread
from duologue.methods.omega.config import ScenariosConfig
from duologue.methods.omega.near_duplicates import near_duplicates, text_to_compare
from duologue.methods.omega.scenarios import WriteScenario
from duologue.methods.omega.status import scenario_parts
from duologue.methods.omega.tables import OMEGA_TABLES
from duologue.methods.omega.task_source import (
    SELECTION,
    Dropped,
    Selected,
    read_selected,
    write_task_source,
)
from duologue.methods.omega.topics import read_topics
from duologue.store.folder import Folder
from duologue.store.manifest import Manifest
from duologue.store.snapshot import Snapshot
from duologue.terminal import Printable
from duologue.threads import run_async

TEXTS_PER_REQUEST = 256


class ScenariosJob(JobKind):
    """Has a model write scenarios, and makes a task source of the distinct ones."""

    name = "scenarios"
    Settings = ScenariosConfig
    tables = MappingProxyType({"drafts": OMEGA_TABLES["drafts"]})
    reads_policies = has_episodes = False
    transcript_table = None
    services = frozenset({"embedder"})

    def prepare(self) -> None:
        settings = self.settings
        self._writer, topics = settings.role(), settings.topics
        self._topics = read_topics(topics) if isinstance(topics, str) else topics or ()
        characters = ONE_TASK.source if self.awaited(settings.characters) else settings.characters
        catalog = self._catalog = read_catalog(locate_source(characters, "scenarios.characters"))
        self._relationships = [one.name.lower() for one in Relationship if catalog.pairs.get(one)]
        if not self._relationships:
            raise InputError(
                f"scenarios.characters: {catalog.origin} lists no relationships to pair its "
                "characters by. Add some."
            )
        sources = [one for one in settings.avoid if not self.awaited(one.source)]
        self._avoided = [one for source in sources for one in self._scenarios_of(source, "avoid")]
        self._examples = self._usable_examples() if settings.examples else []
        if not any(one in evaluation_scenarios() for one in self._avoided):
            self.warnings.append(
                "scenarios.avoid has none of SOTOPIA's evaluation scenarios, so a paraphrase of "
                "one would pass. To catch those, add sotopia."
            )
        self.tasks, self.sample_tasks, self.credit, self.judges = (), None, credit_of(catalog), ()
        self.fingerprint = self.describe([self._writer])

    def units(self) -> Iterator[WriteScenario]:
        seed, examples, topics = self.config.seed, self._examples, self._topics
        for number in range(self.settings.count):
            rng = random.Random(derive_seed(seed, number))
            quoted = tuple(rng.sample(examples, min(self.settings.num_examples, len(examples))))
            topic = topics[number % len(topics)] if topics else None
            relationship = rng.choice(self._relationships)
            yield WriteScenario(self._writer, number, topic, quoted, relationship, seed)

    @cached_property
    def needs_wrap_up(self) -> bool:
        selected = read_selected(self.stored.folder)
        is_current = selected and selected.inputs == self._inputs(self.stored)
        return any(group.left for group in self.groups) or not is_current

    def wrap_up(self, services: Services | None) -> None:
        assert services
        folder, settings = self.stored.folder, self.settings
        snapshot, model = Snapshot(folder), self.config.models[self._writer.model].model
        drafts = _drafts(snapshot, self._finished(snapshot), model)
        kept, dropped = _distinct(drafts, self._avoided, settings.similarity, services.embedder)
        num_tasks = write_task_source(folder, kept, self._catalog, settings.pairs, self.config.seed)
        selected = Selected(self._inputs(snapshot), len(drafts), len(kept), num_tasks, dropped)
        folder.write_json(SELECTION, selected)

    def tasks_to_come(self, wanted: TasksConfig) -> tuple[SampleTasks, int]:
        writer, each = self.settings.writer, wanted.sample or self.settings.pairs
        characters = sorted(self._catalog.characters.values(), key=lambda one: len(str(one)))

        def written(character: Character, case: Case) -> Task:
            text = filler(case.text_chars(writer.max_tokens, writer.max_chars))
            goals = (f"{text} <extra_info>{text}</extra_info>",) * NUM_SEATS
            return Task(
                character.id, Scenario("", text, goals, Relationship.FRIEND), (character,) * 2
            )

        num_scenarios = len(wanted.scenarios or ()) or self.settings.count
        most = num_scenarios * min(each, wanted.per_scenario or each)
        count = min(most, wanted.limit or most)
        usual = [written(one, Case.EXPECTED) for one in spread(characters)]
        samples = SampleTasks(usual, written(characters[-1], Case.MOST), min(num_scenarios, count))
        return samples, count * (NUM_SEATS if wanted.is_split_a_file else 1)

    @classmethod
    def status(cls, snapshot: Snapshot, manifest: Manifest) -> Iterable[Printable]:
        return scenario_parts(snapshot.folder)

    @classmethod
    def products(cls, folder: Folder) -> Iterator[str]:
        if selected := read_selected(folder):
            yield (
                f"kept {selected.num_scenarios:,} of {selected.num_drafts:,} model-written "
                f"scenarios, which make {selected.num_tasks:,} tasks"
            )

    def _finished(self, snapshot: Snapshot) -> set[str]:
        """Drafts of other topics or examples stay in their table, and out of the task source."""
        return set(snapshot.ids("ok")).intersection(unit.id for unit in self.units())

    def _inputs(self, snapshot: Snapshot) -> str:
        chosen_by = (
            self.settings.similarity,
            self.settings.pairs,
            self.config.embedder.fingerprint(),
            self._avoided,
            list(self._catalog.pairs.items()),
        )
        return digest(sorted(self._finished(snapshot)), chosen_by)

    def _scenarios_of(self, source: TasksConfig, key: str) -> list[Scenario]:
        try:
            return list(dict.fromkeys(one.scenario for one in self.choose_tasks(source).distinct))
        except InputError as error:
            raise InputError(f"scenarios.{key}: {error}") from None

    def _usable_examples(self) -> list[Scenario]:
        """What is written after the model of a held-out scenario would not be held out from it."""
        given = self._scenarios_of(self.settings.examples, "examples")
        barred = ScenarioSet(map(key_of, self._avoided))
        usable = [one for one in given if one not in barred and one not in evaluation_scenarios()]
        if not (usable or self.awaited(self.settings.examples.source)):
            raise InputError(
                "scenarios.examples: all of them are evaluation scenarios, or in scenarios.avoid. "
                "Choose others."
            )
        return usable or given


def _drafts(snapshot: Snapshot, ids: set[str], model: str) -> list[Scenario]:
    rows = snapshot.scan("drafts").sort("number", "scenario_id").collect().iter_rows(named=True)
    return [
        Scenario(
            row["scenario_id"],
            row["scenario"],
            tuple(row["goals"]),
            Relationship[row["relationship"].upper()],
            source=f"{MODEL_WRITTEN} by {model}",
        )
        for row in rows
        if row["scenario_id"] in ids
    ]


def _distinct(
    drafts: Sequence[Scenario], avoided: Sequence[Scenario], threshold: float, embedder: Embedder
) -> tuple[list[Scenario], list[Dropped]]:
    barred = ScenarioSet(map(key_of, avoided))
    copies = {one.id for one in drafts if one in barred or one in evaluation_scenarios()}
    dropped = [
        Dropped(one.id, "avoided", "the same text", 1.0) for one in drafts if one.id in copies
    ]
    every = [*avoided, *(one for one in drafts if one.id not in copies)]
    try:
        vectors_nd = run_async(_embed([text_to_compare(one) for one in every], embedder))
    except Failure as failure:
        raise RunError(f"The drafts are stored, but could not be compared ({failure}).") from None
    alike = near_duplicates(vectors_nd, len(avoided), threshold)
    for row, (other, cosine) in alike.items():
        reason = "avoided" if other < len(avoided) else "duplicate"
        dropped.append(Dropped(every[row].id, reason, every[other].id, cosine))
    return [every[row] for row in range(len(avoided), len(every)) if row not in alike], dropped


async def _embed(texts: Sequence[str], embedder: Embedder) -> Floats:
    starts = range(0, len(texts), TEXTS_PER_REQUEST)
    pieces = [await embedder.embed(texts[start : start + TEXTS_PER_REQUEST]) for start in starts]
    return np.vstack(pieces) if pieces else np.zeros((0, 1))
