"""`stopping` in a job of episodes: lists its plays block by block, and updates its plan."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import chain
from statistics import fmean
from typing import Any

import polars as pl

from duologue.agents.play import Play
from duologue.analysis.stats.looks import block_ends
from duologue.analysis.stats.sequential import (
    Pairing,
    SequentialTest,
    Slot,
    in_random_order,
    links_to,
)
from duologue.analysis.stats.stopped import describe_look
from duologue.analysis.summary import OVERALL, default_score
from duologue.config.schema import Config
from duologue.config.stopping import StoppingConfig
from duologue.core.model import MODEL_DOWN_REASONS
from duologue.core.tasks import MAX_SEATS, Task
from duologue.core.units import Result, Unit
from duologue.data.selection import Assignment
from duologue.errors import InputError, suggest
from duologue.judging.judge import Judge
from duologue.judging.judging import Scorer, judging_id
from duologue.judging.rules import RuleJudge
from duologue.kinds.base import Replanned
from duologue.logs import log
from duologue.store.snapshot import Snapshot
from duologue.store.stopping import Comparison, Stopping, StoppingRule, pairing_name

MakePlay = Callable[[Pairing, Task, int | None, int], Play]
NO_SCORES = (math.nan,) * MAX_SEATS


class EarlyStopping:
    """Gives a `SequentialTest` the folder's scores and then the job's, and plays what it allows."""

    def __init__(
        self,
        config: Config,
        assignments: Sequence[Assignment],
        pairings: Sequence[Pairing],
        judges: Sequence[Scorer],
        make_play: MakePlay,
        earlier: Stopping | None,
    ) -> None:
        wanted = config.stopping
        assert wanted
        self._pairings, self._make_play, self._earlier = pairings, make_play, earlier
        self._concurrency = config.concurrency
        self._tasks = {task.id: task for task, _ in assignments}
        slots = in_random_order(
            (Slot(task.scenario.id, task.id, task.num_seats, seat) for task, seat in assignments),
            config.seed,
        )
        _check_design(wanted.baseline, pairings, slots)
        judge, dimension = _scored_by(wanted, judges)
        scored = [one for one in judge.dimensions if dimension in (one.name, OVERALL)]
        self._dimensions = [one.name for one in scored]
        scale = fmean(one.low for one in scored), fmean(one.high for one in scored)
        rule = StoppingRule(
            *(wanted.baseline, judge.name, dimension, wanted.alpha, wanted.margin, wanted.failures),
            block_ends(len(slots) * config.repeats, wanted.block),
        )
        kept = {
            policy: one if earlier and earlier.rule == rule else Comparison(one.match, "")
            for policy, one in (earlier.comparisons if earlier else {}).items()
            if policy != rule.baseline
        }
        self.test = SequentialTest(rule, slots, pairings, scale, wanted.ahead, kept)
        # The positions that earlier jobs began, and those of them that failed or were cut off.
        self._stored: dict[Pairing, set[int]] = {one: set() for one in pairings}
        self._unfinished: dict[Pairing, list[int]] = {one: [] for one in pairings}
        # One more than each pairing's highest position that this job has listed.
        self._begun = dict.fromkeys(pairings, 0)
        # The pairing and position of each episode that may yet get its score, by its judging's id.
        self._awaited: dict[str, tuple[Pairing, int]] = {}
        # Where a pairing's stream ended, until it is allowed to go on.
        self._paused: dict[Pairing, int] = {}
        # How many of each pairing's episodes will never be played, by their tested seat.
        self.skipped: dict[Pairing, Counter[int | None]] = {}

    @property
    def num_skipped(self) -> int:
        return sum(counts.total() for counts in self.skipped.values())

    def read(self, stored: Snapshot, num_repeats: int) -> None:
        """Takes the looks that the folder allows. Only its first `num_repeats` hold episodes."""
        # An episode that was cut off is finished too, or the quick ones would count more.
        judge, known = self.test.rule.judge, {*stored.ids(kind=Play.kind), *stored.journal.entries}
        means = (
            stored.scan("scores")
            .filter(pl.col("dimension").is_in(self._dimensions), judge=judge)
            .group_by("episode_id", "seat")
            .agg(pl.col("score").mean())
            .group_by("episode_id")
            .agg(pl.col("score").sort_by("seat"))
        )
        scores = dict(means.collect().rows())
        # Once a later stage has begun, failed units count as done and are not tried again.
        final = {id for id in stored.ids("failed") if id in stored.done}
        for pairing in self._pairings:
            for position in range(num_repeats * len(self.test.slots)):
                if not (play := self._play(pairing, position)) or (id := play.id) not in known:
                    continue
                self._stored[pairing].add(position)
                if id not in stored.done:
                    self._unfinished[pairing].append(position)
                elif id in scores:
                    self.test.add(pairing, position, scores[id])
                elif final & {id, self._judging_of(id)}:
                    self.test.add(pairing, position, NO_SCORES)
                else:
                    self._awaited[self._judging_of(id)] = pairing, position
        self.skipped = {one: self._count_skipped(one) for one in self._pairings}

    def streams(self) -> list[Iterator[Unit]]:
        """Each ends at its pairing's limit. Unfinished plays are tried again wherever they are."""
        self._paused = {}
        return [
            chain(
                self._plays(one, iter(self._unfinished[one])), self._plays(one, self._from(one, 0))
            )
            for one in self._pairings
        ]

    def observe(self, result: Result) -> Replanned | None:
        """The plan changes only when a result completes a block."""
        if result.reason in MODEL_DOWN_REASONS:
            return None  # The fault is not the unit's, and a resume runs it again.
        id, is_lost_episode = result.unit_id, result.reason and result.kind == Play.kind
        if not (place := self._awaited.pop(self._judging_of(id) if is_lost_episode else id, None)):
            return None
        scores = NO_SCORES if result.reason else self._seat_scores(result.rows()["scores"])
        if not (looked_at := self.test.add(*place, scores)):
            return None
        before = self.num_skipped
        for policy in looked_at:
            if (found := self.test.comparisons[policy]).is_decided:
                log.info(describe_look(policy, found, self.test.rule))
                self.skipped = {one: self._count_skipped(one) for one in self._pairings}
        going_on = [one for one, at in self._paused.items() if at < self.test.limit(one)]
        streams = [self._plays(one, self._from(one, self._paused.pop(one))) for one in going_on]
        return Replanned(streams, self.num_skipped - before)

    def _judging_of(self, episode_id: str) -> str:
        return judging_id(episode_id, self.test.rule.judge)

    def _count_skipped(self, pairing: Pairing) -> Counter[int | None]:
        test, counts = self.test, Counter[int | None]()
        most, total = max(test.most(pairing), self._begun[pairing]), test.rule.ends[-1]
        if most < total:
            for first, slot in enumerate(test.slots):
                if slot.num_seats == len(pairing):
                    own = range(first, total, len(test.slots))
                    counts[slot.tested_seat] += len(own) - len(range(first, most, own.step))
            counts.subtract(test.slot(at).tested_seat for at in self._stored[pairing] if at >= most)
        return counts

    def record(self, has_others: Mapping[str, bool]) -> Stopping:
        """`has_others` says of this job's policies whether the folder has other seats of theirs."""
        earlier, comparisons = self._earlier or Stopping(self.test.rule, {}), self.test.comparisons
        partial = (one for one in comparisons if has_others.get(one, one in earlier.partial))
        now = Stopping(self.test.rule, dict(comparisons), earlier.skipped, tuple(partial))
        return now.skipping({pairing_name(one): n.total() for one, n in self.skipped.items()})

    def warnings(self) -> Iterator[str]:
        earlier, now = self._earlier.comparisons if self._earlier else {}, self.test.comparisons
        if any(
            policy not in now or not now[policy].design.startswith(one.design.partition("/")[0])
            for policy, one in earlier.items()
            if one.look
        ):
            yield (
                "The rule of stopping, or the partners, tasks or repeats, were changed after "
                "results were known. The intervals are those of the new rule, and do not allow "
                "for a change that the results prompted."
            )

    def plan_notes(self) -> Iterator[str]:
        test, ends = self.test, self.test.rule.ends
        yield (
            f"With stopping, these figures are the most that the job can cost. Each of "
            f"{len(test.comparisons):,} comparison(s) with {test.rule.baseline} has up to "
            f"{len(ends):,} look(s), the first after {ends[0]:,} of a pairing's {ends[-1]:,} "
            "episodes."
        )
        if any(test.limit(one) < test.most(one) for one in self._pairings):
            count = sum(
                test.slot(at).num_seats == len(pairing) and at not in self._stored[pairing]
                for pairing in self._pairings
                for at in range(self.test.limit(pairing))
            )
            advice = " If your GPUs have room for more at once, set stopping.ahead: fill."
            yield (
                f"At least {count:,} more episodes are played, and no others can start before the "
                f"next look.{advice * (count < self._concurrency)}"
            )

    def _from(self, pairing: Pairing, position: int) -> Iterator[int]:
        """The new positions up to the limit, which may change while they are being listed."""
        while position < self.test.limit(pairing):
            if position not in self._stored[pairing]:
                self._begun[pairing] = max(self._begun[pairing], position + 1)
                yield position
            position += 1
        self._paused[pairing] = position

    def _plays(self, pairing: Pairing, positions: Iterator[int]) -> Iterator[Unit]:
        for position in positions:
            if play := self._play(pairing, position):
                self._awaited[self._judging_of(play.id)] = pairing, position
                yield play

    def _play(self, pairing: Pairing, position: int) -> Play | None:
        """`None` where the task has another number of seats."""
        slot, repeat = self.test.slot(position), position // len(self.test.slots)
        if slot.num_seats != len(pairing):
            return None
        return self._make_play(pairing, self._tasks[slot.task_id], slot.tested_seat, repeat)

    def _seat_scores(self, rows: Sequence[Mapping[str, Any]]) -> list[float]:
        own = [row for row in rows if row["dimension"] in self._dimensions]
        seats = sorted({row["seat"] for row in own})
        return [fmean(row["score"] for row in own if row["seat"] == seat) for seat in seats]


def _check_design(baseline: str, pairings: Sequence[Pairing], slots: Sequence[Slot]) -> None:
    if baseline not in (playing := dict.fromkeys(chain(*pairings))):
        raise InputError(
            f"stopping.baseline: '{baseline}' is no policy that plays. {suggest(baseline, playing)}"
        )
    if not links_to(baseline, pairings, slots):
        raise InputError(
            f"stopping.baseline: No other policy has the same seats and partners as {baseline}, so "
            "there is nothing to decide. Add a policy, or if the baseline is only a partner, list "
            "it under pairings.tested too."
        )
    if len({slot.scenario_id for slot in slots}) < 2:
        raise InputError(
            "stopping: The tasks have one scenario, and an interval needs several. Add tasks, or "
            "remove stopping."
        )


def _scored_by(wanted: StoppingConfig, scorers: Sequence[Scorer]) -> tuple[Judge, str]:
    """The first judge that has the dimension, which by default is the one that `compare` shows."""
    judges = {one.name: one for one in scorers if isinstance(one, Judge)}
    if not judges:
        raise InputError("stopping: Needs scores to decide on. Add judge: {model: NAME}.")
    if wanted.judge and wanted.judge not in judges:
        raise InputError(
            f"stopping.judge: Unknown judge '{wanted.judge}'. {suggest(wanted.judge, judges)}"
        )
    known: list[str] = []
    for judge in [judges[wanted.judge]] if wanted.judge else judges.values():
        names = [*(one.name for one in judge.dimensions), OVERALL]
        main = default_score(names, is_by_rule=isinstance(judge, RuleJudge))
        if (dimension := wanted.dimension or main) in names:
            return judge, dimension
        known += names
    raise InputError(
        f"stopping.dimension: No judge scores '{dimension}'. "
        f"{suggest(dimension, dict.fromkeys(known))}"
    )
