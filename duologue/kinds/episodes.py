"""`job: episodes` plays every pairing on every task, and judges the episodes."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING

import polars as pl
from msgspec import structs

from duologue.agents.play import Play
from duologue.agents.policy import Policy
from duologue.agents.tools import DEFAULT_MAX_ASKS
from duologue.analysis.summary import partner_of, seats
from duologue.config.pairings import Against, pairs_of, seated
from duologue.config.policies import PlayerConfig
from duologue.config.schema import Config
from duologue.core.cases import Case
from duologue.core.tasks import Task
from duologue.core.units import Result, Unit
from duologue.data.selection import Assignment
from duologue.errors import InputError, suggest
from duologue.kinds.base import JobKind, Replanned
from duologue.kinds.groups import UnitGroup
from duologue.kinds.retiring import (
    count_retired_units,
    replan_seats,
    retired_after,
)
from duologue.kinds.samples import SampleTasks
from duologue.kinds.unjudged import unjudged
from duologue.store.episodes import retired_episodes
from duologue.store.id_set import IdSet
from duologue.store.manifest import FILE, Manifest, read_manifest
from duologue.store.snapshot import Snapshot
from duologue.store.stopping import Stopping, pairing_name
from duologue.store.task_table import read_tasks

if TYPE_CHECKING:
    from duologue.kinds.early_stopping import EarlyStopping


class EpisodesJob(JobKind):
    """Plays every pairing on every task, and judges the episodes."""

    name = "episodes"

    @classmethod
    def check_config(cls, config: Config) -> None:
        super().check_config(config)
        if not (policies := config.policy_configs()):
            raise ValueError("policies: Missing. Add one, such as {plain: {model: NAME}}.")
        if not pairs_of(config.pairings, policies):
            raise ValueError("pairings: Every policy is a partner. Name some under tested.")
        if not (pairs := config.paired_names()):
            raise ValueError("retired: Every pairing has a retired policy. Keep one that has none.")
        for name in chain(*pairs):
            if name not in policies:
                raise ValueError(f"pairings: Unknown policy '{name}'. {suggest(name, policies)}")

    @classmethod
    def adapter_users(cls, config: Config) -> dict[str, tuple[PlayerConfig, Policy]]:
        """A retired policy's adapter may have been deleted."""
        kept = {name: one for name, one in config.policies.items() if not config.is_retired(name)}
        return super().adapter_users(config.model_copy(update={"policies": kept}))

    def prepare(self) -> None:
        config, stored = self.config, self.stored
        self._assignments: dict[int, list[Assignment]] = defaultdict(list)
        for assignment in in_playing_order(self.chosen.selection.assignments, config):
            self._assignments[assignment.task.num_seats].append(assignment)
        self._pairings, self._env = config.paired_policies(sorted(self._assignments)), config.env
        self._check_sizes()
        # For each number of seats, how many tasks have each tested seat.
        self._per_seat = {
            size: Counter(seat for _, seat in own) for size, own in self._assignments.items()
        }
        self.check_policies([seated(one, seat) for one, seat, _ in self._seatings()])
        self.fingerprint = self.describe(
            dict.fromkeys(chain(*self._pairings)),
            self.judges,
            env=self._env,
            has_tested_seats=not any(None in one for one in self._per_seat.values()),
        )
        failed, groups, num_retried = IdSet(stored.ids("failed", Play.kind)), [], 0
        # Hashing ids takes seconds a million, and the folder has none of the later repeats.
        self._num_begun = begun = min(_num_begun_repeats(stored), config.repeats)
        scale = self.chosen.scale
        earlier = read_manifest(stored.folder) if stored.folder.exists(FILE) else None
        self.retired = retired_after(config, earlier, self.fingerprint.policies)
        self._stopping = self._plan_stopping(earlier.stopping if earlier else None, begun)
        skipped = self._stopping.skipped if self._stopping else {}
        for pairing in self._pairings:
            per_seat = self._per_seat[len(pairing)]
            left = {seat: count * (config.repeats - begun) for seat, count in per_seat.items()}
            for one in self._unplayed(pairing, begun):
                left[one.tested_seat] += 1
                num_retried += bool(failed) and one.id in failed
            for seat, count in skipped.get(_names(pairing), {}).items():
                left[seat] -= count
            for seat, count in per_seat.items():
                total, examples = count * config.repeats, partial(self._examples, pairing, seat)
                groups.append(UnitGroup(Play.kind, total * scale, left[seat] * scale, examples))
        # Skipped plays count here. They are taken out of the plan when run.json is written.
        num_left = sum(one.left for one in groups) + sum(one.total() for one in skipped.values())
        num_planned = len(stored.ids(kind=Play.kind)) + num_left - num_retried
        self._num_when_done, num_retired = num_planned, len(retired_episodes(stored, self.retired))
        self._num_others = num_planned - num_retired - sum(one.total for one in groups)
        if earlier and earlier.stopping:
            names = (pairing_name(_names(one)) for one in self._pairings)
            num_restored = sum(earlier.stopping.skipped.get(name, 0) for name in names)
            num_planned = max(num_planned, earlier.counts[Play.kind].planned + num_restored)
        self.planned = {Play.kind: num_planned}
        self.groups = [*groups, *self.judging_groups(self._num_others)]

    def _plan_stopping(self, earlier: Stopping | None, begun: int) -> "EarlyStopping | None":
        """The folder holds episodes of only the first `begun` repeats."""
        config, assignments = self.config, list(chain(*self._assignments.values()))
        if self.awaited(config.tasks.source):
            return None  # These tasks only stand for those that an earlier stage will write.
        if earlier and (now := len(assignments) * config.repeats) < earlier.rule.ends[-1]:
            raise InputError(
                f"out: {self.stored.folder.label} holds a sweep with stopping, which was planned "
                f"for {earlier.rule.ends[-1]:,} episodes of each pairing, and this config has "
                f"{now:,}. Restore its tasks and repeats, or choose another out."
            )
        if not config.stopping:
            return None
        from duologue.kinds.early_stopping import EarlyStopping  # SciPy takes a while to import.

        pairings = {_names(one): one for one in self._pairings}
        stopping = EarlyStopping(
            config,
            assignments,
            list(pairings),
            self.judges,
            lambda names, task, seat, repeat: self._play(pairings[names], task, seat, repeat),
            earlier,
        )
        stopping.read(self.stored, begun)
        self.warnings += stopping.warnings()
        return stopping

    def _check_sizes(self) -> None:
        """Each listed pairing plays the tasks that have its number of seats."""
        sizes = {len(one) for one in self._pairings}
        for pairing in (one for one in self._pairings if len(one) not in self._assignments):
            raise InputError(
                f"pairings: [{', '.join(one.name for one in pairing)}] fills {len(pairing)} seats, "
                f"and the tasks have {' or '.join(map(str, sorted(self._assignments)))}. Name a "
                "policy for each seat, or set tasks.seats."
            )
        for size in sorted(self._assignments.keys() - sizes):
            raise InputError(
                f"pairings: Some tasks have {size} seats, and no pairing fills them. Add one, or "
                f"set tasks.seats: {min(sizes)}."
            )

    def _seatings(self) -> Iterator[tuple[tuple[Policy, ...], int | None, int]]:
        """Each pairing with each tested seat, and the number of tasks that it plays so."""
        for pairing in self._pairings:
            yield from ((pairing, *one) for one in self._per_seat[len(pairing)].items())

    def streams(self, snapshot: Snapshot) -> list[Iterator[Unit]]:
        plays = (self._unplayed(pairing, self.config.repeats) for pairing in self._pairings)
        judgings = unjudged(snapshot, self.judges, self.config.seed, self.retired)
        return [*judgings, *(self._stopping.streams() if self._stopping else plays)]

    def before_writing(self, manifest: Manifest) -> None:
        plays = manifest.counts[Play.kind]
        is_new = plays.pending == plays.planned
        seats = self._seats_of_config() if is_new else self._seats_when_done()
        if self.retired == set(manifest.retired.policies):
            manifest.plan_seats(seats)
        else:
            self._retire(manifest, seats)
        self._if_none_stops = manifest.counts[Play.kind].planned, manifest.planned_seats
        if (record := manifest.stopping) and not self._stopping:  # Its pairings are played in full.
            record = record.skipping({pairing_name(_names(one)): 0 for one in self._pairings})
            record = record.unfollowing({policy for policy, _ in self._seats_of_config()})
            is_over = record.comparisons.keys() <= self.fingerprint.policies.keys()
            manifest.stopping = None if is_over and not record.skipped else record

    def _retire(self, manifest: Manifest, seats: Counter[tuple[str, str]]) -> None:
        """Plans anew, when a policy is retired or returns. `seats` are those after this job."""
        replan_seats(manifest, self.retired, seats)
        count_retired_units(manifest, self.stored, self.stored)
        # What other configs have left to play is known only in seats. If their tasks differ in
        # size, this counts too few episodes, until one of those configs is run again.
        others = sum(sum(own.values()) for own in manifest.planned_seats.values()) - seats.total()
        tasks = chain(self.tasks, read_tasks(self.stored.folder).values())
        size = 1 if self.fingerprint.has_tested_seats else max(one.num_seats for one in tasks)
        manifest.plan_episodes(self._num_when_done + math.ceil(others / size))

    @property
    def observed_tables(self) -> Sequence[str]:
        return ["scores"] if self._stopping else []

    def replan_after(self, result: Result) -> Replanned | None:
        return self._stopping.observe(result) if self._stopping else None

    def replanned_manifest(self, manifest: Manifest) -> Manifest:
        if not (stopping := self._stopping):
            return manifest
        num_plays, every_seat = self._if_none_stops
        seats = {policy: dict(partners) for policy, partners in every_seat.items()}
        for pairing in self._pairings:
            for seat, count in stopping.skipped[_names(pairing)].items():
                for policy, partner in _counted(seated(pairing, seat), seat):
                    seats[policy][partner] -= count
        own = Counter[str]()
        for (policy, _), count in self._seats_of_config().items():
            own[policy] += count
        record = stopping.record({one: sum(every_seat[one].values()) > n for one, n in own.items()})
        replanned = structs.replace(manifest, planned_seats=seats, stopping=record)
        replanned.plan_episodes(num_plays - stopping.num_skipped)
        return replanned

    def plan_notes(self) -> Iterator[str]:
        yield from self._stopping.plan_notes() if self._stopping else ()
        for policy in dict.fromkeys(chain(*self._pairings)):
            if policy.model and policy.tools and not policy.tools.max_asks:
                yield (
                    f"Policy {policy.name} has no max_asks. It is expected to ask its model once a "
                    f"turn, and at most {DEFAULT_MAX_ASKS} times."
                )
        if self.retired:
            yield f"Retired, and neither played nor judged: {', '.join(sorted(self.retired))}."
        if self._num_others > 0:
            yield (
                f"{self.stored.folder.label} also holds {self._num_others:,} episodes that are not "
                "this config's. Only their judgings are counted."
            )

    def _play(self, pairing: tuple[Policy, ...], task: Task, seat: int | None, repeat: int) -> Play:
        seed, judges = self.config.seed, tuple(self.judges)
        return Play(task, seated(pairing, seat), seat, repeat, seed, self._env, judges)

    def _examples(
        self,
        pairing: tuple[Policy, ...],
        seat: int | None,
        tasks: Sequence[Task],
        case: Case | None,
    ) -> list[Play]:
        if len(self._assignments) > 1:
            own = SampleTasks.of([task for task, _ in self._assignments[len(pairing)]])
            tasks = own.for_case(case) if case else own.usual[:1]
        # With one seed, a grid's replicates share their dry runs.
        return [structs.replace(self._play(pairing, one, seat, 0), run_seed=0) for one in tasks]

    def _unplayed(self, pairing: tuple[Policy, ...], repeats: int) -> Iterator[Play]:
        for repeat in range(repeats):
            for task, tested_seat in self._assignments[len(pairing)]:
                if (
                    one := self._play(pairing, task, tested_seat, repeat)
                ).id not in self.stored.done:
                    yield one

    def _seats_of_config(self, first_repeat: int = 0) -> Counter[tuple[str, str]]:
        """How many seats whose scores count it gives each policy against each partner."""
        counts = Counter[tuple[str, str]]()
        for pairing, tested_seat, num_tasks in self._seatings():
            for pair in _counted(seated(pairing, tested_seat), tested_seat):
                counts[pair] += (self.config.repeats - first_repeat) * num_tasks
        return counts

    def _seats_when_done(self) -> Counter[tuple[str, str]]:
        """The folder may hold tasks, repeats or seats that this job's config does not have."""
        plays = (one for one in self.groups if one.kind == Play.kind)
        has_plays = bool(self._stopping) or any(one.left for one in plays)
        streams = (self._unplayed(one, self._num_begun * has_plays) for one in self._pairings)
        later = self._seats_of_config(self._num_begun)
        return seats_when_done(self.stored, chain.from_iterable(streams)) + later


def _num_begun_repeats(stored: Snapshot) -> int:
    if stored.index.is_empty():  # A query takes long enough to show in a grid of new folders.
        return 0
    return stored.scan("episodes").select(pl.col("repeat").max() + 1).collect().item() or 0


def seats_when_done(stored: Snapshot, plays: Iterable[Play]) -> Counter[tuple[str, str]]:
    """The counted seats of each policy against each partner, once these plays are stored too."""
    held = seats(stored.scan("episodes")).group_by("policy", "partner").len().collect()
    counts = Counter({(policy, partner): n for policy, partner, n in held.rows()})
    failed = IdSet(stored.ids("failed", Play.kind))
    for play in plays:
        if not (failed and play.id in failed):
            counts.update(_counted(play.policies, play.tested_seat))
    return counts


def _names(pairing: Sequence[Policy]) -> tuple[str, ...]:
    return tuple(policy.name for policy in pairing)


def _counted(policies: Sequence[Policy], tested_seat: int | None) -> list[tuple[str, str]]:
    """The policy and the partner of each seat whose scores count."""
    names = [policy.name for policy in policies]
    counted = range(len(names)) if tested_seat is None else (tested_seat,)
    return [(names[seat], partner_of(names, seat)) for seat in counted]


def in_playing_order(assignments: Sequence[Assignment], config: Config) -> list[Assignment]:
    """Scenarios take turns, so that a half-finished run has met them all."""
    seen: Counter[str] = Counter()

    def place_in_scenario(assignment: Assignment) -> int:
        seen[assignment.task.scenario.id] += 1
        return seen[assignment.task.scenario.id]

    ordered = sorted(assignments, key=place_in_scenario)
    if isinstance(config.pairings, Against) and ordered[0].tested_seat is None:
        return [Assignment(task, seat) for task, _ in ordered for seat in range(task.num_seats)]
    return ordered
