"""`job: corpus` has an expert play each task, with strategies injected, until an attempt passes."""

from collections.abc import Iterator

from msgspec import structs

from duologue.config.schema import Config
from duologue.data.held_out import evaluation_scenarios, name_some
from duologue.data.selection import select_tasks
from duologue.errors import InputError
from duologue.jobs.running.adapters import check_adapters
from duologue.jobs.running.meaning import describe, templates_of
from duologue.jobs.running.plan import Cohort, Plan, varied_episodes
from duologue.methods.omega.corpus import CorpusTask
from duologue.prompts import Prompts
from duologue.store.manifest import Meaning, for_record
from duologue.store.snapshot import Snapshot
from duologue.store.task_table import read_tasks
from duologue.world.episode import Rules, sample_episode


def plan_corpus(config: Config, prompts: Prompts, stored: Snapshot) -> Plan:
    settings = config.corpus
    assert settings
    cast, recipe, rules = settings.cast(), settings.recipe, _rules(config)
    selection = select_tasks(config.tasks, config.seed, config.out)
    tasks = list({task.id: task for task, _ in selection.assignments}.values())
    warnings, notes = [], list(selection.notes)
    if held_out := [
        one for one in dict.fromkeys(t.scenario for t in tasks) if one in evaluation_scenarios()
    ]:
        overlap = (
            f"{len(held_out):,} of these scenarios are SOTOPIA's evaluation scenarios "
            f"({name_some(held_out)})"
        )
        if not settings.allow_evaluation_scenarios:
            raise InputError(
                f"tasks: {overlap}. Leave them out with tasks.split: train. If the model will "
                "never "
                "be tested on them, set corpus.allow_evaluation_scenarios: true."
            )
        warnings.append(f"{overlap}.")

    if rules.max_turns <= recipe.routing.native_turns:
        raise InputError(
            f"max_turns: should be more than corpus.native_turns ({recipe.routing.native_turns}), "
            "or no rating would ever steer a turn."
        )
    if others := read_tasks(stored.folder).keys() - {task.id for task in tasks}:
        notes.append(
            f"{stored.folder.label} also holds {len(others):,} tasks that are not this job's, and "
            "an export will include them. To be rid of them, use another out."
        )
    unjudged = ["A corpus is not judged as it is made. Afterwards, run job: judge on it."]

    def units() -> Iterator[CorpusTask]:
        for repeat in range(config.repeats):
            yield from (
                CorpusTask(task, repeat, cast, recipe, rules, config.seed) for task in tasks
            )

    first, known = next(units()), set(stored.ids(kind=CorpusTask.kind))
    num_own = num_new = num_todo = len(tasks) * config.repeats
    for unit in units():
        if num_own - num_new == len(known):
            break  # All the others are new, and listing millions of them takes minutes.
        num_new -= unit.id in known
        num_todo -= unit.id in stored.done
    adapters = check_adapters(
        config, {"corpus.expert": (settings.expert, cast.expert)}, prompts, ()
    )
    return Plan(
        meaning=Meaning(
            job="corpus",
            seed=config.seed,
            rules=for_record(rules),
            has_tested_seats=False,
            method=for_record(recipe),
            policies=describe(cast.players, config, prompts),
            judges={},
        ),
        templates=templates_of(cast.players, prompts),
        tasks=tasks,
        credit=selection.credit,
        planned={first.kind: len(known) + num_new},
        todo={first.kind: num_todo},
        max_calls={first.kind: first.max_calls},
        samples=first.rehearsals(sample_episode(first.task)),
        rehearsals=(
            question
            for episode in varied_episodes(tasks)
            for question in structs.replace(first, task=episode.task).rehearsals(episode)
        ),
        streams=lambda _: [(unit for unit in units() if unit.id not in stored.done)],
        adapters=adapters.by_model,
        cohorts=[Cohort([first], num_own, num_todo)],
        notes=notes + unjudged * bool(config.judges()),
        warnings=[*warnings, *adapters.warnings],
    )


def _rules(config: Config) -> Rules:
    if not {"speak", "leave"} <= set(config.action_types):
        raise InputError("action_types: a corpus has speech and leaves in it. Add speak and leave.")
    if config.order != "round-robin":
        raise InputError("order: the seats of a corpus take turns. Remove it.")
    return Rules(
        max_turns=config.max_turns, max_passes=None, action_types=config.rules.action_types
    )
