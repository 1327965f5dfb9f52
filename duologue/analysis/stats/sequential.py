"""Decides how far each pairing of a sweep is played. It is told scores, and does no I/O.

Every pairing plays the same slots in one order. A policy is looked at only when a whole block of
its own and of the baseline's has ended, so the order in which scores arrive changes nothing.
"""

import random
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Literal, NamedTuple

import numpy as np

from duologue.analysis.stats.looks import Pairs, take_look
from duologue.analysis.stats.paired import HEAD_TO_HEAD, SAME_PARTNER, SELF_PLAY
from duologue.analysis.summary import partner_of
from duologue.config.pairings import seated
from duologue.hashing import derive_seed, digest
from duologue.store.stopping import Comparison, StoppingRule

Pairing = tuple[str, ...]
# A task's number of seats, and its tested seat.
Seating = tuple[int, int | None]


class Slot(NamedTuple):
    """What each pairing plays once in every repeat."""

    scenario_id: str
    task_id: str
    num_seats: int
    tested_seat: int | None


class Link(NamedTuple):
    """In slots with this seating, a seat of pairing `own` is held against the same of `base`."""

    seating: Seating
    seat: int
    own: Pairing
    base: Pairing


def in_random_order(slots: Iterable[Slot], seed: int) -> list[Slot]:
    """Each scenario's slots are shuffled and spread evenly, so any prefix is a fair sample."""
    by_scenario, places = defaultdict(list), dict[Slot, float]()
    for slot in slots:
        by_scenario[slot.scenario_id].append(slot)
    for scenario, own in by_scenario.items():
        start = random.Random(derive_seed(seed, scenario)).random()
        own.sort(key=lambda slot: digest(seed, slot))
        places |= {slot: (start + number) / len(own) for number, slot in enumerate(own)}
    return sorted(places, key=lambda slot: (places[slot], slot.scenario_id))


def links_to(
    baseline: str, pairings: Sequence[Pairing], slots: Iterable[Slot]
) -> dict[str, tuple[str, list[Link]]]:
    """For each policy that `compare` can match with the baseline: the first way, and its links."""
    seats = {}
    for seating in dict.fromkeys((one.num_seats, one.tested_seat) for one in slots):
        size, tested = seating
        for pairing in (one for one in pairings if len(one) == size):
            names = seated(pairing, tested)
            for seat in range(size) if tested is None else (tested,):
                seats[names[seat], partner_of(names, seat), seating, seat] = pairing
    found: dict[str, dict[str, list[Link]]] = defaultdict(lambda: defaultdict(list))
    for (policy, partner, seating, seat), own in seats.items():
        ways = {
            SAME_PARTNER: partner,
            SELF_PLAY: baseline if partner == policy else "",
            HEAD_TO_HEAD: policy if partner == baseline else "",
        }
        for way, base_partner in ways.items() if policy != baseline else ():
            if base := seats.get((baseline, base_partner, seating, seat)):
                found[policy][way].append(Link(seating, seat, own, base))
    order = (SAME_PARTNER, SELF_PLAY, HEAD_TO_HEAD)
    return {
        policy: min(ways.items(), key=lambda way: order.index(way[0]))
        for policy, ways in found.items()
    }


class SequentialTest:
    """The comparisons of one sweep. A position counts through `slots`, and then the next repeat's.

    `ahead` blocks are played beyond the one that a look waits for, whatever that look decides.
    With `fill`, nothing waits for a look, and a decision lowers the limit to the look's own end.
    Those of the `earlier` comparisons that have the same design go on from their latest look.
    """

    def __init__(
        self,
        rule: StoppingRule,
        slots: Sequence[Slot],
        pairings: Sequence[Pairing],
        scale: tuple[float, float],
        ahead: int | Literal["fill"],
        earlier: Mapping[str, Comparison] | None = None,
    ) -> None:
        self.rule, self.slots, self._scale, self._ahead = rule, slots, scale, ahead
        matched = links_to(rule.baseline, pairings, slots)
        self._links = {policy: links for policy, (_, links) in matched.items()}
        # A policy that has left the config still counts, since it had its chance to stand out.
        self.comparisons = dict(earlier or {})
        shared, count = digest(rule, slots), len({*self.comparisons, *matched})
        for policy, (match, links) in matched.items():
            new = Comparison(match, f"{digest(shared, sorted(map(digest, links)))}/{count}")
            if self.comparisons.get(policy, new).design != new.design:
                self.comparisons[policy] = new
            self.comparisons.setdefault(policy, new)
        # The last look is taken again if it decided nothing, since failed units are tried again.
        self._awaited = {
            policy: min(one.look + 1, len(rule.ends))
            for policy, one in self.comparisons.items()
            if policy in matched and not one.is_decided
        }
        self._needs = {
            policy: set(chain(*((link.own, link.base) for link in links)))
            for policy, links in self._links.items()
        }
        self._users = {
            pairing: [policy for policy, needs in self._needs.items() if pairing in needs]
            for pairing in pairings
        }
        numbers = {id: n for n, id in enumerate(dict.fromkeys(one.scenario_id for one in slots))}
        self._scenarios = [numbers[one.scenario_id] for one in slots]
        self._scores: dict[Pairing, dict[int, Sequence[float]]] = {one: {} for one in pairings}
        # The first position whose result a pairing still waits for.
        self._frontier = dict.fromkeys(pairings, 0)
        for pairing in pairings:
            self._advance(pairing)

    def slot(self, position: int) -> Slot:
        return self.slots[position % len(self.slots)]

    def limit(self, pairing: Pairing) -> int:
        """The position below which it may play now."""
        if self._ahead == "fill":
            return self.most(pairing)
        return self._reach(pairing, self._ahead)

    def most(self, pairing: Pairing) -> int:
        """The highest that its `limit` can still become."""
        if any(policy in self._awaited for policy in self._users[pairing]):
            return self.rule.ends[-1]
        return self._reach(pairing, 0 if self._ahead == "fill" else self._ahead)

    def _reach(self, pairing: Pairing, ahead: int) -> int:
        ends = self.rule.ends
        looks = (self._awaited.get(one, self.comparisons[one].look) for one in self._users[pairing])
        return ends[min(max(looks, default=len(ends)) + ahead, len(ends)) - 1]

    def add(self, pairing: Pairing, position: int, scores: Sequence[float]) -> list[str]:
        """Takes each seat's score, or NaNs for a failure. Gives the policies that had a look."""
        self._scores[pairing][position] = scores
        if position != self._frontier[pairing]:
            return []
        self._advance(pairing)
        return [policy for policy in self._users[pairing] if self._look_at(policy)]

    def _advance(self, pairing: Pairing) -> None:
        position, scores = self._frontier[pairing], self._scores[pairing]
        while position < self.rule.ends[-1] and (
            position in scores or self.slot(position).num_seats != len(pairing)
        ):
            position += 1
        self._frontier[pairing] = position

    def _look_at(self, policy: str) -> bool:
        """Takes every look that is due, in order."""
        has_looked, ends = False, self.rule.ends
        while (look := self._awaited.get(policy)) and all(
            self._frontier[one] >= ends[look - 1] for one in self._needs[policy]
        ):
            pairs, count = self._pairs(policy, ends[look - 1]), len(self.comparisons)
            found = take_look(self.comparisons[policy], look, pairs, self.rule, self._scale, count)
            self.comparisons[policy], has_looked = found, True
            if found.outcome == "open":
                self._awaited[policy] += 1
            else:
                del self._awaited[policy]
        return has_looked

    def _pairs(self, policy: str, end: int) -> Pairs:
        own, base, positions, size = list[float](), list[float](), list[int](), len(self.slots)
        for link in self._links[policy]:
            fitting = (n for n, slot in enumerate(self.slots[:end]) if slot[2:] == link.seating)
            some = [position for first in fitting for position in range(first, end, size)]
            for side, scores in ((own, self._scores[link.own]), (base, self._scores[link.base])):
                side += [scores[position][link.seat] for position in some]
            positions += some
        slots = np.array(positions, np.int64)
        scenarios = np.array(self._scenarios[:end])[slots % size]
        return Pairs(np.array(own, np.float64), np.array(base, np.float64), scenarios, slots)
