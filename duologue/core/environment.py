"""The interface of an environment."""

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct

from duologue.core.episode import ACTION_TYPES, Action, Episode, Move
from duologue.core.observation import Observation
from duologue.core.tasks import Task
from duologue.core.views import View, ViewKind


class Environment(Struct, frozen=True):
    """The rules of a world, as pure functions of an immutable episode.

    It calls no model, and draws any chance from the seed that it is given. That is why an episode
    can be branched and replayed.
    """

    max_turns: int = 20
    action_types: tuple[str, ...] = ACTION_TYPES

    def view(self, task: Task, seat: int, kind: ViewKind, goal_tags: Collection[str]) -> View:
        """What this seat may see of the task."""
        raise NotImplementedError

    def start(self, task: Task, seed: int) -> Episode:
        """The episode before any move."""
        return Episode(task)

    def restored(self, episode: Episode) -> Episode:
        """The episode with its state, if this environment keeps one."""
        return episode

    def observations(self, episode: Episode) -> Sequence[Observation | None]:
        """For each move, what its seat was shown beyond its view and the transcript."""
        return [None] * len(episode.moves)

    def movers(self, episode: Episode, seed: int) -> list[int]:
        """The seats that act in the next turn."""
        raise NotImplementedError

    def step(self, episode: Episode, actions: Mapping[int, Action]) -> Episode:
        """The episode after the movers have taken these actions."""
        return episode.after(actions)

    def move_of(self, episode: Episode, seat: int, action: Action) -> Move:
        """The move that this action would be, if it were taken now."""
        return episode.after({seat: action}).moves[-1]

    def stop_reason(self, episode: Episode) -> str | None:
        """Why the episode is over, or `None` if it goes on."""
        raise NotImplementedError

    def imagine(self, episode: Episode, seat: int, view: View, seed: int) -> Episode:
        """An episode that agrees with this seat's view, and holds nothing that it may not see."""
        raise NotImplementedError

    def max_moves_of(self, seat: int, num_seats: int) -> int:
        """How many moves this seat makes in an episode of full length and the usual order."""
        raise NotImplementedError

    def worst_cases(self, num_seats: int) -> "Sequence[Environment]":
        """Variants that between them give each seat the most turns it can get, for `plan`."""
        return [self]

    def for_record(self) -> "Environment":
        """With the hash of any user's class, and without its code."""
        return self
