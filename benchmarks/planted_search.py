"""`search` in a scripted world, where the worth of every action is known.

Seat 0 proposes one of 11 plans at random. The partner, real or simulated, answers with the plan's
worth, from 0 to 10. The search's judge reads only the partner's latest answer, and adds noise.
"""

import asyncio
import json
import random
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

from benchmarks.planted import Estimate
from duologue.agents.play import Play
from duologue.config.policies import PolicyConfig
from duologue.config.tasks import TasksConfig
from duologue.core.decisions import decide
from duologue.core.model import ChatReply, ChatRequest, Delivery
from duologue.core.questions import answer
from duologue.core.scope import Ledger
from duologue.core.tasks import Task
from duologue.core.units import run_unit
from duologue.data.selection import select_tasks
from duologue.envs.sotopia.environment import Sotopia
from duologue.prompts import Prompts

SEED, REPEATS, MAX_TURNS = 0, 5, 6
NOISE_SD = 2.0
# By the plan's number.
WORTH = (3, 9, 0, 6, 10, 1, 7, 4, 8, 2, 5)


class Variant(NamedTuple):
    """Without `samples`, it is the plain policy."""

    name: str
    samples: int | None = None
    horizon: int = 1
    judge: str = "m"


VARIANTS = (
    Variant("plain"),
    *(Variant(f"samples: {count}", count) for count in (1, 2, 4, 8)),
    Variant("samples: 4, a judge that knows nothing", 4, judge="blind"),
    Variant("samples: 4, horizon: 0", 4, horizon=0),
)


class Measured(NamedTuple):
    """`over_half` compares it with the same search of half as many samples, if that was run."""

    variant: str
    worth: Estimate
    over_plain: Estimate
    over_half: Estimate | None


class World(NamedTuple):
    """Plays every model's part. As a blind judge, it draws each score at random."""

    is_blind: bool = False

    async def deliver(self, request: ChatRequest) -> Delivery:
        reply = self._act if request.schema.name == "action" else self._judge
        return Delivery(ChatReply(json.dumps(reply(request.prompt, random.Random(request.seed)))))

    def _act(self, prompt: str, rng: random.Random) -> object:
        if int(re.findall(r"It is turn #(\d+)", prompt)[-1]) % 2:
            said = f"That is worth {_worth(prompt)}."
        else:
            said = f"I propose plan {rng.randrange(len(WORTH))}."
        return {"action_type": "speak", "argument": said}

    def _judge(self, prompt: str, rng: random.Random) -> object:
        answers = re.findall(r"That is worth (\d+)", prompt)
        if self.is_blind or not answers:
            score = rng.randint(0, 10)
        else:
            score = min(max(round(rng.gauss(int(answers[-1]), NOISE_SD)), 0), 10)
        return {"participant": {"goal": {"reasoning": "Planted.", "score": score}}}


def _worth(text: str) -> int:
    """Of the latest plan in it."""
    return WORTH[int(re.findall(r"I propose plan (\d+)", text)[-1])]


def measure_search(
    variants: Sequence[Variant] = VARIANTS, repeats: int = REPEATS, max_turns: int = MAX_TURNS
) -> Iterator[Measured]:
    """The first variant is the baseline. Differences are paired by task."""
    tasks = [task for task, _ in select_tasks(TasksConfig(), SEED).assignments]
    found: dict[tuple[Any, ...], list[float]] = {}

    def difference(own: Sequence[float], other: Sequence[float]) -> Estimate:
        return Estimate.of([one - two for one, two in zip(own, other, strict=True)])

    for variant in variants:
        own = found[variant[1:]] = asyncio.run(_play(variant, tasks, repeats, max_turns))
        half = found.get(((variant.samples or 0) / 2, variant.horizon, variant.judge))
        gain = difference(own, found[variants[0][1:]])
        yield Measured(
            variant.name, Estimate.of(own), gain, difference(own, half) if half else None
        )


async def _play(
    variant: Variant, tasks: Sequence[Task], repeats: int, max_turns: int
) -> list[float]:
    """For each task, the mean worth of the actions that seat 0 played."""
    search = {"samples": variant.samples, "horizon": variant.horizon, "judge": variant.judge}
    tested = PolicyConfig(model="m", search=search if variant.samples else None)
    policies = (tested.build("tested"), PolicyConfig(model="m").build("partner"))
    models: Mapping[str, World] = {"m": World(), "blind": World(is_blind=True)}
    prompts, env = Prompts.load(), Sotopia(max_turns=max_turns)
    respond = partial(answer, prompts=prompts, models=models)
    solve = partial(decide, prompts=prompts, services=None)

    async def worth_of(play: Play) -> float:
        result = await run_unit(play, Ledger(play.id, play.seed, respond, solve, max_tries=1))
        if result.reason:
            raise SystemExit(f"An episode failed: {result.error}")
        (row,) = result.rows()["episodes"]
        return fmean(_worth(move["argument"]) for move in row["turns"] if move["seat"] == 0)

    return [
        fmean([await worth_of(Play(task, policies, 0, n, SEED, env)) for n in range(repeats)])
        for task in tasks
    ]
