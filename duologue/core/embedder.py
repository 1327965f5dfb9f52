"""All that the rest of Duologue knows of an embedder."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating]


class Embedder(Protocol):
    """Turns texts into vectors."""

    async def embed(self, texts: Sequence[str]) -> Floats:
        """A row for each text. Of a text that is too long, the end is kept."""
        ...
