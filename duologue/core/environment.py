"""The interface of an environment."""

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct

from duologue.core.episode import ACTION_TYPES, Action, ActionType, Episode
from duologue.core.tasks import Task
from duologue.core.views import View, ViewKind


class Environment(Struct, frozen=True):
    """The rules of a world, as pure functions of an immutable episode.

    It calls no model, and draws any chance from the seed that it is given. That is why an episode
    can be branched and replayed.
    """

    max_turns: int = 20
    action_types: tuple[ActionType, ...] = ACTION_TYPES

    def view(self, task: Task, seat: int, kind: ViewKind, goal_tags: Collection[str]) -> View:
        """What this seat may see of the task."""
        raise NotImplementedError

    def movers(self, episode: Episode, seed: int) -> list[int]:
        """The seats that act in the next turn."""
        raise NotImplementedError

    def step(self, episode: Episode, actions: Mapping[int, Action]) -> Episode:
        """The episode after the movers have taken these actions."""
        return episode.after(actions)

    def stop_reason(self, episode: Episode) -> str | None:
        """Why the episode is over, or `None` if it goes on."""
        raise NotImplementedError

    def imagine(self, episode: Episode, seat: int, view: View, seed: int) -> Episode:
        """An episode that agrees with this seat's view, and holds nothing that it may not see."""
        raise NotImplementedError

    def max_moves_of(self, seat: int) -> int:
        """How many moves this seat makes in an episode of full length and the usual order."""
        raise NotImplementedError

    def worst_cases(self) -> "Sequence[Environment]":
        """Variants that between them give each seat the most turns it can get, for `plan`."""
        return [self]
