"""Which contexts a lookahead job takes: from where, without what, and whether there are enough."""

from collections.abc import Callable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from duologue.core.episode import WORDLESS_TYPES
from duologue.core.tasks import Scenario, Task
from duologue.data.held_out import ScenarioSet, evaluation_scenarios, key_of, name_some
from duologue.envs.game_environment import GameEnvironment
from duologue.errors import InputError
from duologue.kinds.base import JobKind
from duologue.kinds.samples import SampleEpisodes
from duologue.methods.toma.config import LookaheadConfig
from duologue.methods.toma.contexts import (
    Context,
    StoredContexts,
    fresh_contexts,
    prefixes,
    scenario_key,
)
from duologue.store.episodes import finished_rows, stored_episode
from duologue.store.folder import Folder
from duologue.store.manifest import for_record, read_manifest
from duologue.store.run import read_consistently
from duologue.store.snapshot import Snapshot
from duologue.store.task_table import read_tasks

DEFAULT_CONTEXTS = 1000
DEFAULT_STORED_PER_SCENARIO = 2


class Source(NamedTuple):
    tasks: list[Task]
    credit: str | None
    # The contexts of some of the tasks, with at most so many for a scenario.
    contexts: Callable[[list[Task], int | None], Iterator[Context]]


class Chosen(NamedTuple):
    """A way to list a job's contexts, their number, and the most tasks that they can be from."""

    contexts: Callable[[], Iterator[Context]]
    total: int
    max_tasks: int
    notes: list[str]


def fresh_source(job: JobKind) -> Source:
    config, settings = job.config, job.settings
    if not config.game and set(config.action_types) <= set(WORDLESS_TYPES):
        raise InputError("action_types: an opening needs one that has words. Add speak.")
    return Source(
        job.chosen.distinct,
        job.chosen.selection.credit,
        lambda tasks, cap: fresh_contexts(tasks, config.seed, settings.context_turns, cap),
    )


def stored_source(settings: LookaheadConfig, seed: int, game: GameEnvironment | None) -> Source:
    folder = Folder(str(settings.source))
    try:
        manifest, tasks = read_manifest(folder), read_tasks(folder)
    except InputError as error:
        raise InputError(
            f"lookahead.source: {error} `duologue import` makes one of a file."
        ) from None

    credit, was = manifest.credit, manifest.fingerprint.env.get("game")
    if was != (game and for_record(game.game.for_record())):
        wanted = (
            f"{was['path']}, with the options {was['options']} and the same code" if was else ""
        )
        raise InputError(
            f"lookahead.source: {folder.label} was played in another environment. Set environment "
            f"to {wanted or 'sotopia'}."
        )
    if game:  # The rules may tell the players of `max_turns`, which may be another here.
        tasks = {id: game.reworded(task) for id, task in tasks.items()}

    most_turns = min(settings.context_turns, game.max_turns - 1 if game else settings.context_turns)

    def read(snapshot: Snapshot) -> StoredContexts:
        by_episode = (
            prefixes(row["episode_id"], stored_episode(row, tasks[row["task_id"]]), most_turns)
            for row in finished_rows(snapshot)
        )
        return StoredContexts(by_episode, seed)

    contexts = read_consistently(folder, read)
    if not contexts.tasks:
        raise InputError(
            f"lookahead.source: {folder.label} holds no finished episode of two or more actions. "
            "Name another run, or remove source to play fresh openings."
        )
    return Source(list(contexts.tasks.values()), credit, contexts.of)


def scenario_cap(settings: LookaheadConfig) -> int | None:
    default = DEFAULT_STORED_PER_SCENARIO if settings.source else None
    return None if settings.per_scenario == "all" else settings.per_scenario or default


def choose_contexts(source: Source, job: JobKind) -> Chosen:
    """Refuses to fall short of `lookahead.contexts`."""
    settings, stored = job.settings, job.stored
    scenarios = {task.scenario for task in source.tasks}
    evaluation = {one for one in scenarios if one in evaluation_scenarios()}
    excluded_set = excluded_scenarios(job)
    excluded = {one for one in scenarios if one in excluded_set}
    barred = set() if settings.allow_evaluation_scenarios else evaluation
    for one in {task.scenario for task in read_tasks(stored.folder).values()}:
        is_barred = one in evaluation_scenarios() and not settings.allow_evaluation_scenarios
        if is_barred or one in excluded_set:
            raise InputError(
                f"out: {stored.folder.label} already holds contexts of {name_some([one])}, which "
                "this config leaves out, and an export would include them. Choose another out."
            )
    cap, wanted = scenario_cap(settings), settings.contexts or DEFAULT_CONTEXTS

    def contexts(without: set[Any] = barred | excluded, cap: int | None = cap) -> Iterator[Context]:
        return islice(
            source.contexts([t for t in source.tasks if t.scenario not in without], cap), wanted
        )

    def count(without: set[Any] = barred | excluded, cap: int | None = cap) -> int:
        if settings.source:
            return sum(1 for _ in contexts(without, cap))
        keys = {scenario_key(task) for task in source.tasks if task.scenario not in without}
        return min(wanted, len(keys) * (cap or wanted))

    found = count()
    if found < (settings.contexts or 1):
        ways = {
            "raise lookahead.per_scenario, or set it to all": count(barred | excluded, None),
            "set lookahead.allow_evaluation_scenarios: true, if the model will never be tested on "
            "SOTOPIA's tasks": count(excluded),
            "remove lookahead.exclude": count(barred),
        }
        fixes = [f"{way} (then {more:,})" for way, more in ways.items() if more > found]
        fixes += ["lower lookahead.contexts"] * bool(found)
        fixes += [
            "remove lookahead.source, to play fresh openings"
            if settings.source
            else "choose other tasks"
        ]
        raise InputError(
            f"lookahead.contexts: the source gives {found:,} contexts, not {wanted:,}. Of its "
            f"{_num(scenarios):,} scenarios, {_num(barred):,} are SOTOPIA's evaluation scenarios "
            f"and {_num(excluded):,} are excluded. You can:"
            + "".join(f"\n  {fix}" for fix in fixes)
        )

    notes = [f"Taking {found:,} contexts."] if not settings.contexts else []
    if left_out := _num(barred | excluded):
        notes.append(
            f"Leaving out {left_out:,} of {_num(scenarios):,} scenarios, as held out for "
            "evaluation."
        )
    num_tasks = sum(
        task.scenario not in barred and task.scenario not in excluded for task in source.tasks
    )
    return Chosen(contexts, found, num_tasks, notes)


def _num(scenarios: set[Scenario]) -> int:
    """In a game, each task has its own copy of its scenario."""
    return len({one.id for one in scenarios})


def most_contexts(
    settings: LookaheadConfig, num_scenarios: int, source: SampleEpisodes | None
) -> int:
    """From the output that an earlier stage has yet to write."""
    most = wanted = settings.contexts or DEFAULT_CONTEXTS
    if cap := scenario_cap(settings):
        most = min(most, cap * num_scenarios)
    if source:
        most = min(most, source.total * settings.context_turns)
    if settings.contexts and most < wanted:
        raise InputError(
            f"lookahead.contexts: the earlier stage can give at most {most:,} contexts, not "
            f"{wanted:,}. Lower it, raise lookahead.per_scenario, or have that stage make more."
        )
    return most


def excluded_scenarios(job: JobKind) -> ScenarioSet:
    sources = [one for one in job.settings.exclude if not job.awaited(one.source)]
    try:
        tasks = [task for one in sources for task in job.choose_tasks(one).distinct]
    except InputError as error:
        raise InputError(f"lookahead.exclude: {error}") from None
    return ScenarioSet(map(key_of, {task.scenario for task in tasks}))
