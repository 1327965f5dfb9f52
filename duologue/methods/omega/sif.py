"""Social Instruction Following: whether a seat keeps from repeating itself, and keeps to its goal.

The paper's formulas were not available. These are Duologue's own, under `VERSION`.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import Any, ClassVar

import numpy as np
from msgspec import Struct

from duologue.core.embedder import Floats
from duologue.core.episode import WORDLESS_TYPES, Episode, Move
from duologue.core.forms import Form, Whole, Words
from duologue.core.replies import REJECTIONS
from duologue.core.roles import Role
from duologue.core.scope import Scope, together
from duologue.core.services import Services
from duologue.core.tasks import NUM_SEATS
from duologue.core.transcript import transcript
from duologue.envs.sotopia.views import judge_view
from duologue.errors import Failure
from duologue.methods.omega.questions import FormQuestion
from duologue.prompts import Prompts

VERSION = "duologue-1"
TEMPLATE = "omega/relevance.j2"


def similarities(vectors_nd: Floats) -> tuple[float, ...]:
    """For each action after the first, its highest cosine with an earlier one, within [0, 1]."""
    lengths_n = np.linalg.norm(vectors_nd.astype(np.float64), axis=1, keepdims=True)
    units_nd = vectors_nd / np.maximum(lengths_n, np.finfo(np.float64).tiny)
    return tuple(np.clip(np.tril(units_nd @ units_nd.T, -1).max(axis=1)[1:], 0, 1).tolist())


def seat_scores(
    closest: Sequence[float], relevant: Sequence[int], alpha: float
) -> dict[str, float | None]:
    diversity = fmean(1 - one**alpha for one in closest) if closest else None
    relevance = fmean(relevant) if relevant else None
    both = None if diversity is None or relevance is None else (diversity + relevance) / 2
    return {"diversity": diversity, "relevance": relevance, "sif": both}


class Similarities(Struct, frozen=True):
    """The decision that embeds a seat's actions, and compares each with the earlier ones."""

    solution_type: ClassVar[Any] = tuple[float, ...]
    services: ClassVar[tuple[str, ...]] = ("embedder",)

    texts: tuple[str, ...]

    def stand_in(self) -> tuple[float, ...]:
        return (0.0,) * (len(self.texts) - 1)

    def request(self, prompts: Prompts) -> object:
        return self.texts

    async def solve(self, prompts: Prompts, services: Services) -> tuple[float, ...]:
        return similarities(await services.embedder.embed(self.texts))


class IsRelevant(FormQuestion, frozen=True):
    """Asks whether the last of `moves` serves the speaker's goal."""

    role: ClassVar[str] = "judge"
    schema_name: ClassVar[str] = "relevance"

    scenario: str
    names: tuple[str, ...]
    goal: str
    moves: tuple[Move, ...]

    @classmethod
    def of(cls, judge: Role, episode: Episode, move: Move) -> "IsRelevant":
        view = judge_view(episode.task)
        earlier = (one for one in episode.before(move.turn).moves if one.action_type != "none")
        goal = str(view.participants[move.seat].goal)
        return cls(judge, view.scenario, episode.task.names, goal, (*earlier, move))

    @staticmethod
    def form(max_chars: int) -> Form:
        return {"reasoning": Words(max_chars), "relevant": Whole(0, 1)}

    def prompt(self, prompts: Prompts) -> str:
        *history, action = transcript(self.moves, self.names)
        return prompts.render(
            TEMPLATE, scenario=self.scenario, goal=self.goal, history=history, action=action
        )


class Sif(Struct, frozen=True, tag_field="metric", tag="sif"):
    """The S-IF metric. Without a `judge`, it gives only the diversity."""

    uses_embedder: ClassVar[bool] = True

    name: str
    judge: Role | None
    alpha: float
    version: str = VERSION

    @property
    def model(self) -> str | None:
        return self.judge.model if self.judge else None

    @property
    def templates(self) -> tuple[str, ...]:
        return self.judge.templates if self.judge else ()

    async def rows(self, episode: Episode, scope: Scope) -> dict[str, list[dict[str, Any]]]:
        seats = await together(
            self._seat(episode, seat, scope.at(seat)) for seat in range(NUM_SEATS)
        )
        return {
            "sif": [row for row, _ in seats],
            "actions": [row for _, rows in seats for row in rows],
        }

    async def _seat(
        self, episode: Episode, seat: int, scope: Scope
    ) -> tuple[dict[str, Any], list[dict[str, Any]]]:
        spoken = (one for one in episode.moves if one.action_type not in WORDLESS_TYPES)
        own = [one for one in spoken if one.seat == seat]
        texts = tuple(move.argument for move in own)
        closest: tuple[float, ...] = await scope.decide(Similarities(texts)) if len(own) > 1 else ()
        verdicts = await together(self._verdict(episode, move, scope.at(move.turn)) for move in own)
        relevant = [verdict["relevant"] for verdict in verdicts if "relevant" in verdict]
        unreadable = [verdict["error"] for verdict in verdicts if "error" in verdict]
        row = {
            "seat": seat,
            "version": VERSION,
            "num_actions": len(own),
            "num_unreadable": len(unreadable),
        }
        actions = [
            {"seat": seat, "turn": move.turn, "similarity": similarity} | verdict
            for move, similarity, verdict in zip(own, (None, *closest), verdicts, strict=False)
        ]
        return row | seat_scores(closest, relevant, self.alpha), actions

    async def _verdict(self, episode: Episode, move: Move, scope: Scope) -> dict[str, Any]:
        if not self.judge:
            return {}
        try:
            return await scope.ask(IsRelevant.of(self.judge, episode, move))
        except Failure as failure:
            if failure.reason not in REJECTIONS:  # No verdict came, so a resume asks again.
                raise
            return {"error": str(failure)}
