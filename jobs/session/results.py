"""The episodes and verdicts that a session gives."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from msgspec import structs

from duologue.agents.custom_play import CustomPlay
from duologue.agents.play import Play
from duologue.core.episode import Episode
from duologue.envs.sotopia.views import judge_view
from duologue.hashing import digest
from duologue.notebook import Grid, as_html
from duologue.terminal import escape_controls


class SessionEpisode(Episode, frozen=True, kw_only=True):
    """An immutable episode of a session, finished or not. `print` shows its transcript."""

    thoughts: tuple[str | None, ...] = ()
    """For each move, the thought before it, or `None`."""
    notes: tuple[Mapping[str, Any], ...] = ()
    """For each move, a dict of what the agent passed to `turn.note`."""
    _play: CustomPlay

    @property
    def policies(self) -> tuple[str, ...]:
        """The policies' names, by seat."""
        return tuple(policy.name for policy in self._play.policies)

    @property
    def stop_reason(self) -> str | None:
        """Why it ended, or `None`. An unfinished episode is saved with `unfinished`."""
        return self._play.env.stop_reason(self)

    @property
    def is_over(self) -> bool:
        """Whether it has ended."""
        return self.stop_reason is not None

    @property
    def id(self) -> str:
        """Its `episode_id` once it is saved."""
        return line_id(self._play, None if self.is_over else self.num_turns)

    @property
    def is_edited(self) -> bool:
        """Whether it is a branch, is unfinished or has a move of your own."""
        return self.id != root_id(self._play)

    def __hash__(self) -> int:
        return hash(self.id)

    def __repr__(self) -> str:
        return f"<SessionEpisode {self.id}: {' and '.join(self.policies)}, {self._state}>"

    def __str__(self) -> str:
        lines = ("{:>2}  {} [{}] {}".format(*self._cells(move)) for move in self.moves)
        return escape_controls("\n".join([*lines, f"({self._state})"]))

    def _repr_html_(self) -> str:
        view = judge_view(self.task)
        seats = zip(view.participants, self.policies, strict=True)
        cast = [(one.name, policy, one.goal) for one, policy in seats]
        extra: dict[str, Sequence[Any]] = {"Thought": self.thoughts, "Notes": self.notes}
        extra = {header: column for header, column in extra.items() if any(column)}
        moves = (
            [*self._cells(move), *(column[number] or "" for column in extra.values())]
            for number, move in enumerate(self.moves)
        )
        return as_html(
            [
                view.scenario,
                Grid(["Who", "Policy", "Goal"], cast, 3),
                Grid(["Turn", "Who", "Action", "Text", *extra], moves, 6),
                f"Episode {self.id}: {self._state}.",
            ]
        )

    @property
    def _state(self) -> str:
        ending = f"ended by {self.stop_reason}" if self.is_over else "not over"
        return f"{self.num_turns} turn(s), {ending}"


def root_id(play: CustomPlay) -> str:
    """Of the episode that this play would give without branches or typed moves."""
    return Play(*structs.astuple(play)[: len(Play.__struct_fields__)]).id


def line_id(play: CustomPlay, cut_at: int | None) -> str:
    typed = sorted((place, one.action) for place, one in play.given.items() if one.is_typed)
    if not (typed or play.changes.branches) and cut_at is None:
        return root_id(play)
    return digest(root_id(play), play.changes, typed, cut_at)


class Verdict(list[dict[str, float]]):
    """A judge's scores, as a list with a dict for each seat: `verdict[0]["goal"]`."""

    judge: str
    """The judge's name."""
    reasoning: list[dict[str, Any]]
    """The judge's reasoning, in the same shape."""

    def __init__(self, judge: str, names: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> None:
        def by_seat(column: str) -> list[dict[str, Any]]:
            return [
                {row["dimension"]: row[column] for row in rows if row["seat"] == seat}
                for seat in range(len(names))
            ]

        super().__init__(by_seat("score"))
        self.judge, self.names, self.reasoning = judge, tuple(names), by_seat("reasoning")

    @property
    def overall(self) -> list[float]:
        """Each seat's mean over the dimensions."""
        return [fmean(scores.values()) for scores in self]

    def _repr_html_(self) -> str:
        scores = [[name, *(own[name] for own in self)] for name in self[0]]
        reasons = [
            (name, dimension, text)
            for name, own in zip(self.names, self.reasoning, strict=True)
            for dimension, text in own.items()
            if text
        ]
        overall = ["overall", *(f"{mean:z.2f}" for mean in self.overall)]
        table = as_html([Grid([f"Judge {self.judge}", *self.names], [*scores, overall], 1)])
        why = as_html([Grid(["Who", "Dimension", "Reasoning"], reasons, 3)])
        return table + f"<details><summary>Reasoning</summary>{why}</details>" * bool(reasons)
