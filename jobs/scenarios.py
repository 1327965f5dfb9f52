"""`job: scenarios` has a model write scenarios, and makes a task source of the distinct ones."""

import random
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from duologue.config.omega import ScenariosConfig
from duologue.config.schema import Config
from duologue.config.tasks import TasksConfig
from duologue.data.catalog import read_catalog
from duologue.data.held_out import ScenarioSet, evaluation_scenarios, key_of
from duologue.data.near_duplicates import near_duplicates, text_to_compare
from duologue.data.selection import credit_of, locate_source, select_tasks
from duologue.data.topics import read_topics
from duologue.data.written import (
    MODEL_WRITTEN,
    Dropped,
    Selected,
    read_selected,
    write_selected,
    write_task_source,
)
from duologue.engine.embedder import Embedder, Floats
from duologue.errors import Failure, InputError, RunError
from duologue.hashing import derive_seed, digest
from duologue.jobs.running.meaning import describe, templates_of
from duologue.jobs.running.plan import Cohort, Plan
from duologue.jobs.running.threads import run_async
from duologue.methods.omega.scenarios import WriteScenario
from duologue.methods.services import Services
from duologue.prompts import Prompts
from duologue.store.manifest import Meaning
from duologue.store.snapshot import Snapshot
from duologue.world.tasks import Relationship, Scenario

TEXTS_PER_REQUEST = 256
# The drafts whose prompts `duologue plan` measures.
NUM_MEASURED = 200


def plan_scenarios(config: Config, prompts: Prompts, stored: Snapshot) -> Plan:
    settings, seed = config.scenarios, config.seed
    assert settings
    writer, topics = settings.role(), _topics(settings.topics)
    cast = read_catalog(locate_source(settings.characters, "scenarios.characters"))
    relationships = [one.name.lower() for one in Relationship if cast.pairs.get(one)]
    if not relationships:
        raise InputError(
            f"scenarios.characters: {cast.origin} lists no relationships to pair its characters "
            "by. Add some."
        )
    avoided = [one for source in settings.avoid for one in _scenarios_of(source, seed, "avoid")]
    examples = _examples(settings, avoided, seed)

    def units() -> Iterator[WriteScenario]:
        for number in range(settings.count):
            rng = random.Random(derive_seed(seed, number))
            shown = tuple(rng.sample(examples, min(settings.num_examples, len(examples))))
            topic = topics[number % len(topics)] if topics else None
            yield WriteScenario(writer, number, topic, shown, rng.choice(relationships), seed)

    def finished(snapshot: Snapshot) -> set[str]:
        """Drafts of other topics or examples stay in their table, and out of the task source."""
        return set(snapshot.ids("ok")).intersection(ids)

    def inputs(snapshot: Snapshot) -> str:
        chosen_by = (
            settings.similarity,
            settings.pairs,
            config.embedder.meaning(),
            avoided,
            list(cast.pairs.items()),
        )
        return digest(sorted(finished(snapshot)), chosen_by)

    def select(services: Services) -> None:
        snapshot = Snapshot(stored.folder)
        drafts = _drafts(snapshot, finished(snapshot), config.models[writer.model].model)
        kept, dropped = _distinct(drafts, avoided, settings.similarity, services.embedder)
        num_tasks = write_task_source(stored.folder, kept, cast, settings.pairs, seed)
        write_selected(
            stored.folder, Selected(inputs(snapshot), len(drafts), len(kept), num_tasks, dropped)
        )

    ids, known = [unit.id for unit in units()], set(stored.ids())
    num_todo, selected = sum(id not in stored.done for id in ids), read_selected(stored.folder)
    first = next(units())
    return Plan(
        meaning=Meaning(seed, {}, False, describe([writer], config, prompts), {}, job="scenarios"),
        templates=templates_of([writer], prompts),
        tasks=(),
        credit=credit_of(cast),
        planned={first.kind: len(known | set(ids))},
        todo={first.kind: num_todo},
        max_calls={first.kind: 1},
        samples=[first] if num_todo else [],
        rehearsals=[first],
        streams=lambda _: [(unit for unit in units() if unit.id not in stored.done)],
        embeds=True,
        cohorts=[Cohort(list(islice(units(), NUM_MEASURED)), settings.count, num_todo)],
        warnings=[]
        if any(one in evaluation_scenarios() for one in avoided)
        else [
            "scenarios.avoid has none of SOTOPIA's evaluation scenarios, so a paraphrase of one "
            "would pass. To catch those, add sotopia."
        ],
        wrap_up=None if not num_todo and selected and selected.inputs == inputs(stored) else select,
    )


def _topics(given: Sequence[str] | str | None) -> Sequence[str]:
    return read_topics(given) if isinstance(given, str) else given or ()


def _scenarios_of(source: TasksConfig, seed: int, key: str) -> list[Scenario]:
    try:
        return list(
            dict.fromkeys(task.scenario for task, _ in select_tasks(source, seed).assignments)
        )
    except InputError as error:
        raise InputError(f"scenarios.{key}: {error}") from None


def _examples(settings: ScenariosConfig, avoided: Sequence[Scenario], seed: int) -> list[Scenario]:
    """What is written after the model of a held-out scenario would not be held out from it."""
    if not settings.examples:
        return []
    barred = ScenarioSet(map(key_of, avoided))
    given = _scenarios_of(settings.examples, seed, "examples")
    if not (
        usable := [one for one in given if one not in barred and one not in evaluation_scenarios()]
    ):
        raise InputError(
            "scenarios.examples: all of them are evaluation scenarios, or in scenarios.avoid. "
            "Choose others."
        )
    return usable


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
