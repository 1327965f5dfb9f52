"""Plays two-agent episodes with one judge call each in Inspect AI, with its log on.

It runs in an environment that has `inspect-ai` and `openai`, and prints the episodes scored.
Each call is constrained by a schema. The verdict is smaller than SOTOPIA's, which favours Inspect.
"""

import json
import os
import sys
import tempfile
from typing import Any

import inspect_ai
from inspect_ai.dataset import Sample
from inspect_ai.model import GenerateConfig, ResponseSchema, get_model
from inspect_ai.scorer import Score, mean, scorer
from inspect_ai.solver import solver
from inspect_ai.util import json_schema
from pydantic import BaseModel

NUM_TURNS = 20
OPENING = "Two neighbours must agree who pays for the fence that a storm brought down. " * 25


class Action(BaseModel):
    action_type: str
    argument: str


class Entry(BaseModel):
    reasoning: str
    score: int


class Verdict(BaseModel):
    first: list[Entry]
    second: list[Entry]


ACTION, VERDICT = (
    GenerateConfig(response_schema=ResponseSchema(name="reply", json_schema=json_schema(shape)))
    for shape in (Action, Verdict)
)


@solver
def converse() -> Any:
    async def solve(state: Any, generate: Any) -> Any:
        lines: list[str] = []
        for turn in range(NUM_TURNS):
            prompt = f"{state.input_text}\nYou are neighbour {turn % 2}.\n" + "\n".join(lines)
            reply = await get_model().generate(prompt, config=ACTION)
            lines.append(f"Turn {turn}: {Action.model_validate_json(reply.completion).argument}")
        state.store.set("transcript", "\n".join(lines))
        return state

    return solve


@scorer(metrics=[mean()])
def judge() -> Any:
    async def score(state: Any, target: Any) -> Any:
        prompt = f"Score both.\n{state.input_text}\n{state.store.get('transcript')}"
        reply = await get_model().generate(prompt, config=VERDICT)
        return Score(value=Verdict.model_validate_json(reply.completion).first[0].score)

    return score


def main(base_url: str, num_episodes: int, num_connections: int) -> None:
    os.environ.update(MOCK_BASE_URL=base_url, MOCK_API_KEY="none")
    samples = [Sample(input=f"Episode {n}. {OPENING}") for n in range(num_episodes)]
    with tempfile.TemporaryDirectory() as logs:
        (log,) = inspect_ai.eval(
            inspect_ai.Task(dataset=samples, solver=converse(), scorer=judge()),
            model="openai-api/mock/agent",
            max_connections=num_connections,
            log_dir=logs,
            display="none",
        )
        print(json.dumps(log.results.completed_samples))


if __name__ == "__main__":
    main(sys.argv[1], *map(int, sys.argv[2:]))
