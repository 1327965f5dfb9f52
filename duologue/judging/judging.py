"""The unit in which a judge, or a metric, scores one finished episode."""

from collections.abc import Sequence
from typing import Any, Protocol

from msgspec import Struct

from duologue.core.episode import Episode
from duologue.core.scope import Scope
from duologue.core.units import Outcome
from duologue.hashing import digest


class Scorer(Protocol):
    """A judge or a metric."""

    @property
    def name(self) -> str: ...

    @property
    def model(self) -> str | None: ...

    @property
    def templates(self) -> Sequence[str]: ...

    @property
    def uses_embedder(self) -> bool: ...

    async def rows(self, episode: Episode, scope: Scope) -> dict[str, list[dict[str, Any]]]:
        """Its results by table, or `Failure`."""
        ...


class Judging(Struct, frozen=True):
    """`seed` is the episode's."""

    judge: Scorer
    episode_id: str
    episode: Episode
    seed: int

    @property
    def id(self) -> str:
        return judging_id(self.episode_id, self.judge.name)

    @property
    def kind(self) -> str:
        return judging_kind(self.judge.name)

    @property
    def models(self) -> tuple[str, ...]:
        return (self.judge.model,) if self.judge.model else ()

    async def run(self, scope: Scope) -> Outcome:
        tables = await self.judge.rows(self.episode, scope.at(self.judge.name))
        shared = {"episode_id": self.episode_id, "judge": self.judge.name}
        return Outcome({table: [shared | row for row in rows] for table, rows in tables.items()})


def judging_id(episode_id: str, judge_name: str) -> str:
    return digest("judge", episode_id, judge_name)


def judging_kind(judge_name: str) -> str:
    return f"judge:{judge_name}"
