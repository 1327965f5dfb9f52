"""`job: episodes` plays every pairing on every task, and judges the episodes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any

import polars as pl

from duologue.config.pairings import Against
from duologue.config.schema import Config
from duologue.data.selection import Assignment, select_tasks
from duologue.engine.questions import Question
from duologue.engine.units import Unit
from duologue.errors import InputError
from duologue.jobs.running.adapters import check_adapters
from duologue.jobs.running.meaning import describe, templates_of
from duologue.jobs.running.plan import (
    Cohort,
    Plan,
    count_unjudged,
    judge_rehearsals,
    unjudged,
    varied_episodes,
)
from duologue.jobs.running.transfer import check_transfers
from duologue.judging.judging import judging_kind
from duologue.methods.play import Play, max_calls
from duologue.methods.policy import Policy
from duologue.prompts import Prompts
from duologue.store.manifest import Meaning, for_record
from duologue.store.snapshot import Snapshot
from duologue.world.episode import Episode, Rules, sample_episode
from duologue.world.tasks import NUM_SEATS, Task


def plan_episodes(config: Config, prompts: Prompts, stored: Snapshot) -> Plan:
    selection = select_tasks(config.tasks, config.seed, config.out)
    assignments = in_playing_order(selection.assignments, config)
    pairings, judges, rules = config.paired_policies(), config.judges(), config.rules
    policies = list(dict.fromkeys(chain.from_iterable(pairings)))

    def play(pairing: tuple[Policy, ...], task: Task, tested_seat: int | None, repeat: int) -> Play:
        seated = pairing[::-1] if tested_seat == 1 else pairing
        return Play(task, seated, tested_seat, repeat, config.seed, rules, judges)

    def unplayed(pairing: tuple[Policy, ...], repeats: int = config.repeats) -> Iterator[Play]:
        for repeat in range(repeats):
            for task, tested_seat in assignments:
                if (one := play(pairing, task, tested_seat, repeat)).id not in stored.done:
                    yield one

    def streams(snapshot: Snapshot) -> list[Iterator[Unit]]:
        return [*unjudged(snapshot, judges, config.seed), *map(unplayed, pairings)]

    failed, played = set(stored.ids("failed", "play")), stored.ids("ok", "play")
    per_seat = Counter(seat for _, seat in assignments)
    cohorts, num_retried = [], 0
    # Hashing ids takes seconds a million, and the folder has none of the later repeats.
    begun = stored.scan("episodes").select(pl.col("repeat").max() + 1).collect().item() or 0
    begun = min(begun, config.repeats)
    for pairing in pairings:
        left = {seat: count * (config.repeats - begun) for seat, count in per_seat.items()}
        for one in unplayed(pairing, begun):
            left[one.tested_seat] += 1
            num_retried += bool(failed) and one.id in failed
        for seat, count in per_seat.items():
            example_play = play(pairing, assignments[0].task, seat, 0)
            cohorts.append(Cohort([example_play], count * config.repeats, left[seat]))
    num_todo = sum(cohort.left for cohort in cohorts)
    example = sample_episode(assignments[0].task)
    samples: list[Question[Any]] = [one for judge in judges for one in judge.rehearsals(example)]
    if num_todo:
        samples += [one for policy in policies for one in questions_of(policy, example, 0, rules)]
    tasks = list({task.id: task for task, _ in assignments}.values())
    rehearsals = (
        question
        for episode in varied_episodes(tasks)
        for policy in policies
        for seat in range(NUM_SEATS)
        for question in questions_of(policy, episode, seat, rules)
    )
    seatings = [cohort.examples[0].policies for cohort in cohorts]
    refuse_idle_optimisers(policies, rules)
    transfers = check_transfers(config, seatings, tasks)
    users = {f"policies.{one.name}": (config.policies.get(one.name), one) for one in policies}
    adapters = check_adapters(config, users, prompts, tasks)
    uses_surrogate = any(one.controller.rule.uses_surrogate for one in policies if one.controller)
    return Plan(
        meaning=Meaning(
            seed=config.seed,
            rules=for_record(rules),
            has_tested_seats=assignments[0].tested_seat is not None,
            policies=describe(policies, config, prompts),
            judges=describe(judges, config, prompts),
        ),
        templates=templates_of([*policies, *judges], prompts),
        tasks=tasks,
        credit=selection.credit,
        planned={Play.kind: len(played) + len(failed) + num_todo - num_retried},
        todo={Play.kind: num_todo}
        | {
            judging_kind(judge.name): num_todo + count_unjudged(played, judge, stored)
            for judge in judges
        },
        max_calls={Play.kind: max(max_calls(seated, rules) for seated in seatings)}
        | {judging_kind(judge.name): judge.max_calls(rules.max_moves) for judge in judges},
        samples=samples,
        rehearsals=chain(rehearsals, judge_rehearsals(judges, tasks)),
        streams=streams,
        surrogates=transfers.weights if num_todo and uses_surrogate else None,
        embeds=any(judge.uses_embedder for judge in judges),
        adapters=adapters.by_model,
        pairings=_counted_seats(pairings, assignments, config.repeats),
        cohorts=cohorts,
        notes=selection.notes,
        warnings=[*transfers.warnings, *adapters.warnings],
    )


def in_playing_order(assignments: Sequence[Assignment], config: Config) -> list[Assignment]:
    """Scenarios take turns, so that a half-finished run has met them all."""
    seen: Counter[str] = Counter()

    def place_in_scenario(assignment: Assignment) -> int:
        seen[assignment.task.scenario.id] += 1
        return seen[assignment.task.scenario.id]

    ordered = sorted(assignments, key=place_in_scenario)
    if isinstance(config.pairings, Against) and ordered[0].tested_seat is None:
        return [Assignment(task, seat) for task, _ in ordered for seat in range(NUM_SEATS)]
    return ordered


def _counted_seats(
    pairings: Sequence[tuple[Policy, ...]], assignments: Sequence[Assignment], repeats: int
) -> Counter[tuple[str, str]]:
    counts: Counter[tuple[str, str]] = Counter()
    for first, second in pairings:
        counts[first.name, second.name] += repeats * len(assignments)
        if assignments[0].tested_seat is None:
            counts[second.name, first.name] += repeats * len(assignments)
    return counts


def questions_of(policy: Policy, episode: Episode, seat: int, rules: Rules) -> list[Question[Any]]:
    """One of each sort that this policy causes to be asked."""
    agent = policy.take_seat(episode.task, seat, rules)
    questions = agent.rehearsals(episode)
    if controller := policy.controller:
        questions += agent.rehearsals(episode, controller.guidance(controller.arms[-1]))
        questions += controller.rehearsals(agent.view, seat, rules, episode)
    return questions


def refuse_idle_optimisers(policies: Sequence[Policy], rules: Rules) -> None:
    for policy in policies:
        if (controller := policy.controller) and controller.rule.writer:
            num_steps = controller.max_steps(rules, 0)
            if not controller.rule.max_writer_calls(num_steps):
                raise InputError(
                    f"policies.{policy.name}.controller: in a seat's {num_steps} steps, no new "
                    "strategy would ever be written. Lower every or population, or raise max_turns."
                )
