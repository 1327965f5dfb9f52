"""Plans the episodes that one person plays against one policy."""

from collections.abc import Iterator, Sequence
from itertools import chain, islice, zip_longest
from typing import Any, NamedTuple

import msgspec
import polars as pl

from duologue.agents.person import PERSON, Line, PersonPlay, person_among
from duologue.agents.play import Play
from duologue.agents.policy import Policy
from duologue.config.pairings import Against, seated
from duologue.config.schema import Config
from duologue.core.tasks import NUM_SEATS, Task
from duologue.core.units import Unit
from duologue.data.selection import Assignment
from duologue.errors import InputError, suggest
from duologue.kinds.base import JobKind
from duologue.kinds.episodes import in_playing_order, seats_when_done
from duologue.kinds.groups import UnitGroup
from duologue.kinds.unjudged import unjudged
from duologue.store.journal import read_journal
from duologue.store.manifest import FILE, Manifest, read_manifest
from duologue.store.snapshot import Snapshot

# What run.json has in place of a person's model.
AS_A_MODEL = {"backend": PERSON, "model": PERSON}


class PlayOptions(NamedTuple):
    """The options of `duologue play`."""

    participant: str
    seat: int | None
    against: str | None
    num_episodes: int


class PersonJob(JobKind):
    """The episodes of one person. `plays` holds the finished ones too."""

    name = "episodes"

    def __init__(self, asked: PlayOptions, line: Line, *arguments: Any, **options: Any) -> None:
        self._asked, self._line = asked, line
        super().__init__(*arguments, **options)

    def prepare(self) -> None:
        asked, config, stored, judges = self._asked, self.config, self.stored, tuple(self.judges)
        person, partner = (
            _person(asked.participant, config, stored),
            _partner(asked.against, config),
        )
        self.plays = []
        for repeat, (task, tested_seat) in _first(asked, self.chosen.selection.assignments, config):
            seat = (tested_seat or 0) if asked.seat is None else asked.seat
            if seat >= task.num_seats:
                raise InputError(f"--seat: Task '{task.id}' has seats 0 to {task.num_seats - 1}.")
            policies = seated((person, *[partner] * (task.num_seats - 1)), seat)
            fields = (task, policies, tested_seat, repeat, config.seed, config.env, judges)
            self.plays.append(PersonPlay(*fields, line=self._line))
        todo = self._todo = [play for play in self.plays if play.id not in stored.done]
        self.tasks = list({play.task.id: play.task for play in self.plays}.values())
        self.check_policies({play.policies for play in self.plays})
        self.warnings += _seen_before(person.name, todo, stored)
        is_tested = self.plays[0].tested_seat is not None
        self.fingerprint = self.describe(
            [person, partner], judges, env=config.env, has_tested_seats=is_tested
        )
        players = self.fingerprint.policies
        players[person.name] = msgspec.structs.replace(players[person.name], model=AS_A_MODEL)
        known = {*stored.ids(kind=Play.kind), *_interrupted(stored), *(play.id for play in todo)}
        self.planned = {Play.kind: len(known)}

        def examples(tasks: Sequence[Task], _: object) -> list[Play]:
            """The partner stands in for the person, who cannot be dry-run."""
            rest = (None, 0, config.seed, config.env, judges)
            return [Play(task, (partner,) * task.num_seats, *rest) for task in tasks]

        self.groups = [
            UnitGroup(Play.kind, len(self.plays), len(todo), examples),
            *self.judging_groups(),
        ]

    def streams(self, snapshot: Snapshot) -> list[Iterator[Unit]]:
        return [*unjudged(snapshot, self.judges, self.config.seed, self.retired), iter(self._todo)]

    def before_writing(self, manifest: Manifest) -> None:
        manifest.plan_seats(seats_when_done(self.stored, self._todo))


def _partner(name: str | None, config: Config) -> Policy:
    names = list(config.policies or config.models)
    usual = config.pairings.against if isinstance(config.pairings, Against) else names
    if name is None and len(usual) > 1:
        raise InputError(f"--against: Missing. Name the partner's policy: {', '.join(usual)}.")
    if name is not None and name not in names:
        raise InputError(f"--against: Unknown policy '{name}'. {suggest(name, names)}")
    pair = (name or usual[0],) * NUM_SEATS
    return config.model_copy(update={"pairings": (pair,), "retired": ()}).paired_policies()[0][0]


def _person(name: str, config: Config, stored: Snapshot) -> Policy:
    """Within a folder, a participant keeps the view and the limits that they began with."""
    earlier = (
        read_manifest(stored.folder).fingerprint.policies if stored.folder.exists(FILE) else {}
    )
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
    asked: PlayOptions, assignments: Sequence[Assignment], config: Config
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
    return episodes.filter(pl.col("policies").list.contains(person)).collect()


def _seen_before(person: str, todo: Sequence[PersonPlay], stored: Snapshot) -> list[str]:
    scenarios = dict(_episodes_of(person, stored).select("episode_id", "scenario_id").iter_rows())
    scenarios |= {play.id: play.task.scenario.id for play in todo}
    if len(set(scenarios.values())) == len(scenarios):
        return []
    return [
        f"participant {person} plays a scenario more than once, and may remember what a model in "
        "that seat could not know."
    ]
