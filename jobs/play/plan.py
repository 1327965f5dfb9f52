"""Plans the episodes that one person plays against one policy."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

import msgspec
import polars as pl

from duologue.analysis.summary import seats
from duologue.config.pairings import Against
from duologue.config.schema import Config
from duologue.data.selection import Assignment, select_tasks
from duologue.engine.questions import Question
from duologue.engine.units import Unit
from duologue.errors import InputError, suggest
from duologue.jobs.episodes import in_playing_order, questions_of, refuse_idle_optimisers
from duologue.jobs.running.adapters import check_adapters
from duologue.jobs.running.meaning import describe, templates_of
from duologue.jobs.running.plan import (
    Plan,
    count_unjudged,
    judge_rehearsals,
    unjudged,
    varied_episodes,
)
from duologue.jobs.running.transfer import check_transfers
from duologue.judging.judging import judging_kind
from duologue.methods.person import PERSON, Line, PersonPlay, person_among
from duologue.methods.play import Play, max_calls
from duologue.methods.policy import Policy
from duologue.prompts import Prompts
from duologue.store.journal import read_journal
from duologue.store.manifest import FILE, Meaning, for_record, read_manifest
from duologue.store.snapshot import Snapshot
from duologue.world.episode import sample_episode
from duologue.world.tasks import NUM_SEATS

# What run.json has in place of a person's model.
AS_A_MODEL = {"backend": PERSON, "model": PERSON}


class Invitation(NamedTuple):
    participant: str
    seat: int | None
    against: str | None
    num_episodes: int


class Planned(NamedTuple):
    """`plays` holds the finished ones too."""

    plan: Plan
    plays: list[PersonPlay]


def plan_play(
    asked: Invitation, line: Line, config: Config, prompts: Prompts, stored: Snapshot
) -> Planned:
    selection, judges, rules = (
        select_tasks(config.tasks, config.seed, config.out),
        config.judges(),
        config.rules,
    )
    person, partner = _person(asked.participant, config, stored), _partner(asked.against, config)
    refuse_idle_optimisers([partner], rules)

    plays = []
    for repeat, (task, tested_seat) in _first(asked, selection.assignments, config):
        seat = (tested_seat or 0) if asked.seat is None else asked.seat
        seated = (partner, person) if seat else (person, partner)
        plays.append(
            PersonPlay(task, seated, tested_seat, repeat, config.seed, rules, judges, line=line)
        )
    todo = [play for play in plays if play.id not in stored.done]

    def streams(snapshot: Snapshot) -> list[Iterator[Unit]]:
        return [*unjudged(snapshot, judges, config.seed), iter(todo)]

    tasks = list({play.task.id: play.task for play in plays}.values())
    example = sample_episode(tasks[0])
    samples: list[Question[Any]] = [one for judge in judges for one in judge.rehearsals(example)]
    samples += questions_of(partner, example, 0, rules) if todo else []
    rehearsals = (
        question
        for episode in varied_episodes(tasks)
        for seat in range(NUM_SEATS)
        for question in questions_of(partner, episode, seat, rules)
    )
    transfers = check_transfers(config, {play.policies for play in plays}, tasks)
    users = {f"policies.{partner.name}": (config.policies.get(partner.name), partner)}
    adapters = check_adapters(config, users, prompts, tasks)
    players = describe([person, partner], config, prompts)
    players[person.name] = msgspec.structs.replace(players[person.name], model=AS_A_MODEL)
    played = stored.ids("ok", Play.kind)
    known = {*stored.ids(kind=Play.kind), *_interrupted(stored), *(play.id for play in todo)}
    uses_surrogate = partner.controller and partner.controller.rule.uses_surrogate
    plan = Plan(
        meaning=Meaning(
            seed=config.seed,
            rules=for_record(rules),
            has_tested_seats=plays[0].tested_seat is not None,
            policies=players,
            judges=describe(judges, config, prompts),
        ),
        templates=templates_of([person, partner, *judges], prompts),
        tasks=tasks,
        credit=selection.credit,
        planned={Play.kind: len(known)},
        todo={Play.kind: len(todo)}
        | {
            judging_kind(one.name): len(todo) + count_unjudged(played, one, stored)
            for one in judges
        },
        max_calls={Play.kind: max(max_calls(play.policies, rules) for play in plays)}
        | {judging_kind(one.name): one.max_calls(rules.max_moves) for one in judges},
        samples=samples,
        rehearsals=chain(rehearsals, judge_rehearsals(judges, tasks)),
        streams=streams,
        surrogates=transfers.weights if todo and uses_surrogate else None,
        embeds=any(judge.uses_embedder for judge in judges),
        adapters=adapters.by_model,
        pairings=_counted_seats(person.name, todo, stored),
        notes=selection.notes,
        warnings=[
            *transfers.warnings,
            *adapters.warnings,
            *_seen_before(person.name, todo, stored),
        ],
    )
    return Planned(plan, plays)


def _partner(name: str | None, config: Config) -> Policy:
    names = list(config.policies or config.models)
    usual = config.pairings.against if isinstance(config.pairings, Against) else names
    if name is None and len(usual) > 1:
        raise InputError(f"--against: Missing. Name the partner's policy: {', '.join(usual)}.")
    if name is not None and name not in names:
        raise InputError(f"--against: Unknown policy '{name}'. {suggest(name, names)}")
    pair = (name or usual[0],) * NUM_SEATS
    return config.model_copy(update={"pairings": (pair,)}).paired_policies()[0][0]


def _person(name: str, config: Config, stored: Snapshot) -> Policy:
    """Within a folder, a participant keeps the view and the limits that they began with."""
    earlier = read_manifest(stored.folder).meaning.policies if stored.folder.exists(FILE) else {}
    if name in (config.policies or config.models) or (
        name in earlier and earlier[name].model != AS_A_MODEL
    ):
        raise InputError(f"--participant: '{name}' is the name of a policy. Choose another id.")
    if name in earlier:
        return msgspec.convert(earlier[name].settings, Policy)
    peers = [
        one.model_copy(update={"adapter": None}).build_player(key, key)
        for key, one in config.policies.items()
    ]
    return person_among(name, peers or [_partner(None, config)])


def _first(
    asked: Invitation, assignments: Sequence[Assignment], config: Config
) -> list[tuple[int, Assignment]]:
    """With their repeats. Scenarios take turns, since a person learns from each conversation."""
    assignments, count = in_playing_order(assignments, config), asked.num_episodes
    assignments = [one for one in assignments if one.tested_seat == asked.seat] or assignments
    if count > (most := config.repeats * len(assignments)):
        raise InputError(
            f"--episodes: This config has only {most:,}. Ask for fewer, or raise tasks.limit "
            "or repeats."
        )
    by_scenario: dict[str, list[Assignment]] = {}
    for assignment in assignments:
        by_scenario.setdefault(assignment.task.scenario.id, []).append(assignment)
    ordered = list(filter(None, chain(*zip_longest(*by_scenario.values()))))
    return list(islice(((n, one) for n in range(config.repeats) for one in ordered), count))


def _interrupted(stored: Snapshot) -> list[str]:
    """The conversations that anyone has left unfinished. They stay pending."""
    journal = read_journal(stored.folder, lambda id: id not in stored.done)
    return [id for id in journal if any(one.place.endswith(f"/{PERSON}") for one in journal[id])]


def _episodes_of(person: str, stored: Snapshot) -> pl.DataFrame:
    episodes = stored.scan("episodes").drop("turns")
    return episodes.filter(pl.any_horizontal(pl.col("^policy_.*$") == person)).collect()


def _counted_seats(
    person: str, todo: Sequence[PersonPlay], stored: Snapshot
) -> Counter[tuple[str, str]]:
    finished = seats(_episodes_of(person, stored).lazy().filter(status="ok"))
    counts = Counter(finished.select("policy", "partner").collect().iter_rows())
    for play in todo:
        counted = range(NUM_SEATS) if play.tested_seat is None else [play.tested_seat]
        counts.update((play.policies[seat].name, play.policies[1 - seat].name) for seat in counted)
    return counts


def _seen_before(person: str, todo: Sequence[PersonPlay], stored: Snapshot) -> list[str]:
    scenarios = dict(_episodes_of(person, stored).select("episode_id", "scenario_id").iter_rows())
    scenarios |= {play.id: play.task.scenario.id for play in todo}
    if len(set(scenarios.values())) == len(scenarios):
        return []
    return [
        f"participant {person} plays a scenario more than once, and may remember what a model in "
        "that seat could not know."
    ]
