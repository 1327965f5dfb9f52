"""Finds scenarios that come too close to a forbidden one, or to an earlier one that was kept."""

from typing import NamedTuple

import numpy as np

from duologue.core.embedder import Floats
from duologue.core.tasks import Scenario
from duologue.envs.sotopia.markup import visible_text

# Bounds the memory of one block of cosines.
BLOCK = 512


class NearestMatch(NamedTuple):
    """The row that a dropped row is closest to, and their cosine similarity."""

    other: int
    cosine: float


def text_to_compare(scenario: Scenario) -> str:
    """Scenarios can share a setting and differ only in their goals."""
    return " ".join(
        " ".join(visible_text(text, None) for text in (scenario.text, *scenario.goals)).split()
    )


def near_duplicates(
    vectors_nd: Floats, num_forbidden: int, threshold: float
) -> dict[int, NearestMatch]:
    """The rows to drop, of those after the first `num_forbidden`. Later rows change no verdict."""
    lengths_n = np.linalg.norm(vectors_nd, axis=1, keepdims=True)
    units_nd = vectors_nd / np.maximum(lengths_n, np.finfo(np.float32).tiny)
    counts_n, dropped = np.arange(len(units_nd)) < num_forbidden, {}
    for start in range(num_forbidden, len(units_nd), BLOCK):
        end = min(start + BLOCK, len(units_nd))
        for row, cosines_n in enumerate(units_nd[start:end] @ units_nd[:end].T, start):
            nearest = int(np.where(counts_n[:end], cosines_n, -np.inf).argmax())
            if counts_n[nearest] and cosines_n[nearest] >= threshold:
                dropped[row] = NearestMatch(nearest, float(cosines_n[nearest]))
            else:
                counts_n[row] = True
    return dropped
