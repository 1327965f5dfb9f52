"""The algorithm that lets a user's class choose each arm."""

import math
import reprlib
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import Struct, structs

from duologue.core.decisions import Decision
from duologue.core.episode import Episode, Move
from duologue.core.scope import Scope
from duologue.core.views import View
from duologue.hashing import digest
from duologue.methods.also.learners import (
    Algorithm,
    Choice,
    Draw,
    Learner,
    Numbers,
    Sample,
    Seat,
    one_hot,
    uniform,
)
from duologue.methods.also.strategies import Strategy
from duologue.plugin import Plugin, plain

# Wide enough for probabilities in float32.
SUM_TOLERANCE = 1e-4


class Step(Struct, frozen=True):
    """An earlier choice. `reward` is `None` without an evaluator, or if its evaluation failed."""

    turn: int
    arm: int
    reward: float | None = None


@dataclass(frozen=True)
class Turn:
    """All that a user's class is given: what its seat may see, and the seat's earlier steps."""

    number: int
    seat: int
    view: View
    moves: tuple[Move, ...]
    seed: int
    arms: tuple[Strategy, ...]
    steps: tuple[Step, ...]


class Plugged(Algorithm, frozen=True, tag="plugin"):
    """Has a user's class choose each arm."""

    plugin: Plugin

    def start(self, seat: Seat) -> Learner:
        return _Plugged(seat, self)


class _Plugged(Learner[Plugged]):
    def __init__(self, seat: Seat, algorithm: Plugged) -> None:
        super().__init__(seat, algorithm)
        self.steps: list[Step] = []
        self._plugin = algorithm.plugin
        self._instance: Any = None
        self._setting = digest(self._plugin.for_record(), seat.view, seat.arms)

    def learn(self, sample: Sample) -> None:
        super().learn(sample)
        self.steps[-1] = structs.replace(self.steps[-1], reward=sample.reward)

    async def choose(self, episode: Episode, scope: Scope, draw: Draw) -> Choice:
        """On a resume the class is asked again, which rebuilds its state, but the journal decides.

        So a class that is not repeatable wastes no reply, and a stored episode needs no class.
        """
        seed = scope.at("controller").seed
        dry_run, trial = scope.ledger.dry_run, (self._plugin, self.seat.number)
        # In dry runs, the class is tried on all the steps of just one episode for each seat.
        if dry_run and self._instance is None and not dry_run.should_try(trial):
            self.steps.append(Step(episode.num_turns, len(self.arms) - 1))
            return Choice(len(self.arms) - 1, uniform(len(self.arms)))
        wanted = await self.probabilities(episode, seed) if self._plugin.can_run else None

        async def fill(blank: Decision) -> Decision:
            if wanted is None:
                raise self._plugin.failure(f"has no recorded choice at {blank.place}.")
            return structs.replace(blank, value=msgspec.json.encode(draw.choose(wanted)).decode())

        request = (self._setting, episode.moves, self.steps, draw)
        choice = msgspec.json.decode(await scope.receive("decision", request, fill), type=Choice)
        self.steps.append(Step(episode.num_turns, choice.arm))
        return choice

    async def probabilities(self, episode: Episode, seed: int) -> Numbers:
        seat, steps = self.seat, tuple(self.steps)
        assert seat.view
        if self._instance is None:
            self._instance = self._plugin.create()
        turn = Turn(
            episode.num_turns, seat.number, seat.view, episode.moves, seed, seat.arms, steps
        )
        chosen = await self._plugin.call(lambda: self._instance.choose(turn))
        with self._plugin.blamed():
            probabilities = _as_probabilities(chosen := plain(chosen), len(seat.arms))
        if probabilities is None:
            raise self._plugin.failure(
                f"returned {reprlib.repr(chosen)}. It must return an arm's number, from 0 to "
                f"{len(seat.arms) - 1}, or a list of {len(seat.arms)} probabilities that sum to 1."
            )
        return probabilities


def _as_probabilities(chosen: Any, num_arms: int) -> Numbers | None:
    if type(chosen) is int and 0 <= chosen < num_arms:
        return one_hot(chosen, num_arms)
    if not (isinstance(chosen, list | tuple) and len(chosen) == num_arms):
        return None
    shares = [plain(share) for share in chosen]
    if not all(type(share) in (int, float) and 0 <= share <= 1 + SUM_TOLERANCE for share in shares):
        return None
    is_whole = math.isclose(sum(shares), 1, abs_tol=SUM_TOLERANCE)
    return tuple(map(float, shares)) if is_whole else None
