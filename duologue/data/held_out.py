"""Detects held-out scenarios, by id or by text, to keep them out of training data."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from pathlib import Path

from duologue.core.tasks import GameScenario, Scenario
from duologue.envs.sotopia.markup import visible_text
from duologue.hashing import digest
from duologue.store.dataset import ScenarioKey

# The id and `text_hash` of each of SOTOPIA's 90 evaluation scenarios.
EVALUATION = Path(__file__).parent / "evaluation_scenarios.txt"
MAX_NAMED = 3


@lru_cache(maxsize=4096)
def text_hash(scenario: Scenario) -> str:
    """Of the words that a player reads, whatever their case, spacing, punctuation and markup."""
    if isinstance(scenario, GameScenario):  # All of a game's scenarios may read alike.
        return digest("game", scenario.id)
    text = unicodedata.normalize("NFKC", visible_text(scenario.text, 0)).casefold()
    return digest(re.sub(r"[\W_]+", "", text))


def key_of(scenario: Scenario) -> ScenarioKey:
    return ScenarioKey(scenario.id, text_hash(scenario))


class ScenarioSet:
    """A set of scenarios, in which a scenario is found by its id or by its text."""

    def __init__(self, keys: Iterable[ScenarioKey]) -> None:
        self._marks = {mark for key in keys for mark in (("id", key.id), ("text", key.text_hash))}

    def __contains__(self, scenario: Scenario | ScenarioKey) -> bool:
        key = key_of(scenario) if isinstance(scenario, Scenario) else scenario
        return ("id", key.id) in self._marks or ("text", key.text_hash) in self._marks


@cache
def evaluation_scenarios() -> ScenarioSet:
    return ScenarioSet(ScenarioKey(*line.split()) for line in EVALUATION.read_text().splitlines())


def name_some(scenarios: Sequence[Scenario]) -> str:
    names = [one.codename or one.id for one in scenarios[:MAX_NAMED]]
    return ", ".join(names + ["..."] * (len(scenarios) > MAX_NAMED))
