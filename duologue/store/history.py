"""A stored turn that can be played again: the column `history` of an export for GRPO."""

from typing import Any

from msgspec import Struct

from duologue.core.episode import Episode, Move
from duologue.store.task_table import task_of_row, task_row


class TurnHistory(Struct, frozen=True):
    """The episode before a seat's turn, with its task as a row of `tasks`."""

    task: dict[str, Any]
    moves: tuple[Move, ...]
    seed: int
    seat: int

    @classmethod
    def of(cls, episode: Episode, seat: int) -> "TurnHistory":
        return cls(task_row(episode.task), episode.moves, episode.seed, seat)

    def episode(self) -> Episode:
        return Episode(task_of_row(self.task), self.moves, self.seed)
