"""S_div on real episodes with the real embedder, and on the same ones made to repeat themselves.

Paraphrases are made by rule: a new opening, shuffled sentences and swapped words.
"""

import asyncio
import random
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean

import duologue
from duologue.config.services import LocalEmbedder
from duologue.core.episode import WORDLESS_TYPES
from duologue.jobs.importing import import_episodes
from duologue.methods.omega.config import SifConfig
from duologue.methods.omega.sif import seat_scores, similarities
from duologue.serving.embedders import Cached, Encoder

_OPENINGS = (
    "As I said,",
    "Like I told you,",
    "Again,",
    "To put it another way,",
    "Look,",
    "Honestly,",
)
_PAIRS = (
    "hi:hello,hey:hi,think:believe,want:would like,really:truly,but:though,maybe:perhaps,"
    "good:fine,great:wonderful,help:assist,need:require,understand:see,about:regarding,"
    "talk:speak,i'm:I am,it's:it is,i've:I have,don't:do not,can:could,very:quite,know:realise"
)
_SWAPS = dict(pair.split(":") for pair in _PAIRS.split(","))


def paraphrase(text: str, rng: random.Random) -> str:
    """By rule: a new opening, the sentences in another order, and some words swapped."""
    sentences = re.split(r"(?<=[.!?])\s+", text)
    rng.shuffle(sentences)
    swapped = re.sub(
        r"[\w']+",
        lambda word: rng.choice([word[0], _SWAPS.get(word[0].lower(), word[0])]),
        " ".join(sentences),
    )
    return f"{rng.choice(_OPENINGS)} {swapped}"


def seats_of(files: Sequence[Path]) -> list[list[str]]:
    """The texts of each imported seat that has at least two."""
    with tempfile.TemporaryDirectory() as out:
        for file in files:
            import_episodes(str(file), out, None)
        episodes = duologue.open_run(out).episodes.sort("episode_id")["turns"].to_list()
    seats = (
        [
            one["argument"]
            for one in turns
            if one["seat"] == seat and one["action_type"] not in WORDLESS_TYPES
        ]
        for turns in episodes
        for seat in (0, 1)
    )
    return [texts for texts in seats if len(texts) > 1]


def measure_diversity(seats: Sequence[Sequence[str]]) -> dict[str, float]:
    embedder, rng = Cached(Encoder(LocalEmbedder())), random.Random(0)
    later_turns: dict[str, Callable[[str, str], str]] = {
        "as they are": lambda first, own: own,
        "close paraphrases of the first": lambda first, own: paraphrase(first, rng),
        "repeats of the first": lambda first, own: first,
    }

    async def mean(replace: Callable[[str, str], str]) -> float:
        figures = []
        for first, *rest in seats:
            vectors = await embedder.embed([first, *(replace(first, own) for own in rest)])
            figures.append(
                seat_scores(similarities(vectors), (), SifConfig().alpha)["diversity"] or 0
            )
        return fmean(figures)

    return {name: asyncio.run(mean(replace)) for name, replace in later_turns.items()}
