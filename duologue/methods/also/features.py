"""Builds the surrogate's input from an arm and a history. In names, d is an embedding's size."""

from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np
from msgspec import Struct

from duologue.core.embedder import Embedder, Floats
from duologue.core.episode import Move
from duologue.core.views import Participant
from duologue.errors import Failure
from duologue.prompts import Prompts

STRATEGY_TEMPLATE = "also/strategy.j2"


def persona_text(participant: Participant) -> str:
    bio = {"name": participant.name} | participant.bio
    return "; ".join(f"{field.replace('_', ' ')}: {text}" for field, text in bio.items())


def arm_text(prompts: Prompts, persona: str, strategy: str) -> str:
    return f"{persona}\n{prompts.render(STRATEGY_TEMPLATE, text=strategy)}" if strategy else persona


def history_text(
    moves: Iterable[Move], names: Sequence[str], before_turn: int, last: int = 0
) -> str:
    """Of the `last` moves, or with 0 of all."""
    lines = [
        f"{names[move.seat]}{'' if move.action_type == 'speak' else f' [{move.action_type}]'}: "
        + move.text
        for move in moves
        if move.turn < before_turn and move.action_type != "none"
    ]
    return " ".join(" ".join(lines[-last:]).split())


class Features(Struct, frozen=True):
    """An arm's embedding, then with `context` the history's, each cut to `projection` numbers."""

    context: bool = True
    projection: int | None = None

    async def of(self, embedder: Embedder, pairs: Sequence[tuple[str, str]]) -> Floats:
        """A row for each pair of an arm's text and a history. An empty history is all zeros."""
        columns = list(zip(*pairs, strict=True))[: 2 if self.context else 1]
        texts = [text for text in dict.fromkeys(t for column in columns for t in column) if text]
        vectors = [self._project(vector_d) for vector_d in await embedder.embed(texts)]
        by_text = dict(zip(texts, vectors, strict=True)) | {"": np.zeros_like(vectors[0])}
        return np.hstack([np.stack([by_text[text] for text in column]) for column in columns])

    def _project(self, vector_d: Floats) -> Floats:
        if self.projection is None:
            return vector_d
        return vector_d @ _projection(len(vector_d), self.projection)


@lru_cache
def _projection(num_inputs: int, num_outputs: int) -> Floats:
    """Saved surrogates depend on these numbers, and numpy keeps only `RandomState` stable."""
    gaussian = np.random.RandomState(0).standard_normal((num_inputs, num_outputs))
    return (gaussian / np.sqrt(num_outputs)).astype(np.float32)


def finite(values: Floats) -> tuple[float, ...]:
    if not np.isfinite(values).all():
        raise Failure("diverged", "the surrogate predicted no number. Lower its learning_rate.")
    return tuple(values.tolist())
