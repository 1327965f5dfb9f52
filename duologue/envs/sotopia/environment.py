"""SOTOPIA's rules of turn order and ending."""

import math
import random
from bisect import bisect
from collections.abc import Collection, Sequence
from typing import Literal

from duologue.core.environment import Environment
from duologue.core.episode import Episode
from duologue.core.tasks import NUM_SEATS, Task
from duologue.core.views import View, ViewKind
from duologue.envs.sotopia.views import seat_view, task_in_view
from duologue.hashing import derive_seed

TurnOrder = Literal["round-robin", "simultaneous", "random"]


class Sotopia(Environment, frozen=True):
    """A conversation that ends on a leave, after `max_passes` passes in a row, or at the limit."""

    order: TurnOrder = "round-robin"
    max_passes: int | None = 3
    end_on_leave: bool = True

    def view(self, task: Task, seat: int, kind: ViewKind, goal_tags: Collection[str]) -> View:
        return seat_view(task, seat, kind, goal_tags)

    def movers(self, episode: Episode, seed: int) -> list[int]:
        present = episode.seats_present()
        if self.order == "simultaneous":
            return present
        if self.order == "random":
            return [random.Random(derive_seed(seed, "order", episode.num_turns)).choice(present)]
        last = episode.moves[-1].seat if episode.moves else -1
        return [present[bisect(present, last) % len(present)]]

    def stop_reason(self, episode: Episode) -> str | None:
        num_present = len(episode.seats_present())
        if num_present < (2 if self.end_on_leave else 1):
            return "leave"
        if self.max_passes is not None:
            # In a group it is longer, so that everyone has had a turn.
            num_seats, most = episode.task.num_seats, self.max_passes
            most = max(most + num_seats - NUM_SEATS, num_seats) if num_seats > NUM_SEATS else most
            if [move.action_type for move in episode.moves[-most:]].count("none") == most:
                return "stale"
        return "max_turns" if episode.num_turns >= self.max_turns else None

    def imagine(self, episode: Episode, seat: int, view: View, seed: int) -> Episode:
        """What the seat does not know is left blank."""
        return Episode(task_in_view(episode.task, view, seat), episode.moves_seen_by(seat))

    def max_moves_of(self, seat: int, num_seats: int) -> int:
        if self.order == "simultaneous":
            return self.max_turns
        return math.ceil((self.max_turns - seat) / num_seats)

    def worst_cases(self, num_seats: int) -> Sequence[Environment]:
        """A seat can have every turn, by the luck of the draw or once others have left."""
        is_fixed = self.order == "round-robin" and self.end_on_leave and num_seats == NUM_SEATS
        if is_fixed or self.order == "simultaneous":
            return [self]
        rules = {field: getattr(self, field) for field in Sotopia.__struct_fields__}
        return [self, *(_Monologue(**rules, seat=one) for one in range(num_seats))]


class _Monologue(Sotopia, frozen=True):
    seat: int = 0

    def movers(self, episode: Episode, seed: int) -> list[int]:
        return [self.seat]
