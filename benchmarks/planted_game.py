"""A game whose tasks hold every policy's score, so that a real job plays out a planted sweep."""

import json
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import duologue

# By the ids of a scenario and a task, and then by policy: each seat's score, or NaN to fail.
Planted = Mapping[tuple[str, str], Mapping[str, Sequence[float]]]


class PlantedGame(duologue.Game):
    """Each seat names its policy, and gets the score that the task has for it."""

    dimensions = {"goal": (0, 10)}  # noqa: RUF012
    max_turns = 1

    def start(self, task: Any) -> Any:
        return {"scores": task["scores"], "named": {}}

    def players(self, state: Any) -> list[str]:
        return ["Ann", "Ben", "Cat"][: len(next(iter(state["scores"].values())))]

    def rules(self, state: Any) -> str:
        return "Name your policy."

    def goal(self, state: Any, seat: int) -> str:
        return "Score well."

    def status(self, state: Any, seat: int) -> str:
        return " ".join(name for name, own in state["scores"].items() if own[seat] is None)

    def movers(self, state: Any) -> Sequence[int]:
        return [] if state["named"] else range(len(self.players(state)))

    def actions(self, state: Any, seat: int) -> dict[str, duologue.Choice]:
        return {"name": duologue.Choice("Name it.", str)}

    def step(self, state: Any, seat: int, action_type: str, argument: Any, rng: Any) -> Any:
        state["named"][seat] = argument
        return state

    def scores(self, state: Any) -> list[int]:
        seats = range(len(self.players(state)))
        own = (state["scores"].get(state["named"].get(seat)) for seat in seats)
        return [scores and scores[seat] or 0 for seat, scores in enumerate(own)]  # noqa: RUF021


class PlantedAgent:
    """With `asks`, it first waits for one reply of its model."""

    def __init__(self, name: str, asks: bool = False) -> None:
        self.name, self.asks = name, asks

    async def act(self, turn: Any) -> dict[str, str]:
        if self.asks:
            await turn.ask(f"Hello from {self.name}.")
        if self.name in turn.status.split():
            raise RuntimeError("This episode was planted to fail.")
        return {"action_type": "name", "argument": self.name}


def planted_config(planted: Planted, folder: Path, url: str | None = None) -> dict[str, Any]:
    """Every policy plays both seats against `partner`. With a `url`, each asks the model there."""
    tasks = [
        {
            "id": task,
            "scenario": scenario,
            "scores": {
                name: [None if math.isnan(one) else int(one) for one in own]
                for name, own in scores.items()
            },
        }
        for (scenario, task), scores in planted.items()
    ]
    (folder / "tasks.json").write_text(json.dumps(tasks))
    agent, model = f"{__name__}:PlantedAgent", {"model": "m"} if url else {}
    policies = {
        name: {"agent": agent, "agent_options": {"name": name, "asks": bool(url)}, **model}
        for name in next(iter(planted.values()))
    }
    return {
        "out": str(folder / "run"),
        "engine": "inline",
        "environment": f"{__name__}:PlantedGame",
        "tasks": {"source": str(folder / "tasks.json")},
        "models": {"m": {"backend": "openai", "model": "agent", "base_url": url}} if url else {},
        "policies": policies | {"partner": {"agent": agent, "agent_options": {"name": "partner"}}},
        "pairings": {"against": "partner"},
    }
