"""Pruning in a scripted world, where each candidate's true worth is known.

A candidate is a plan with a worth drawn evenly from 0 to 10, and no two are equal. The judge
scores both seats with that worth, plus noise that is drawn afresh for each call.
"""

import asyncio
import json
import random
import re
from collections.abc import Iterator
from functools import partial
from statistics import fmean
from typing import Any

from benchmarks.planted import Estimate
from benchmarks.rows import Row
from duologue.config.tasks import TasksConfig
from duologue.core.decisions import decide
from duologue.core.episode import ACTION_TYPES, Move
from duologue.core.model import ChatReply, ChatRequest, Delivery
from duologue.core.questions import answer
from duologue.core.scope import Ledger
from duologue.core.units import run_unit
from duologue.data.selection import select_tasks
from duologue.judging.judge import rollout_judge
from duologue.methods.toma.config import LookaheadConfig
from duologue.methods.toma.contexts import Context
from duologue.methods.toma.lookahead import Lookahead
from duologue.prompts import Prompts

SEED, NUM_CONTEXTS, NOISE_SD = 0, 300, 2.0
EVEN, PRUNED = "4 rollouts each", "pruned"
VARIANTS: dict[str, dict[str, Any]] = {
    EVEN: {"rollouts": 4},
    PRUNED: {"rollouts": 4, "prune": True},
    "2 rollouts each, the control": {"rollouts": 2},
}
_PLAN = re.compile(r"Plan ([\d.]+)")


class World:
    """Plays every model's part."""

    async def deliver(self, request: ChatRequest) -> Delivery:
        rng, plan = random.Random(request.seed), _PLAN.search(request.prompt)
        if request.schema.name == "action":
            said = "Go on." if plan else f"Plan {rng.uniform(0, 10):.6f}"
            reply: object = {"action_type": "speak", "argument": said}
        else:
            assert plan
            score = min(max(round(rng.gauss(float(plan[1]), NOISE_SD)), 0), 10)
            reply = {"participant": {"goal": {"reasoning": "Planted.", "score": score}}}
        return Delivery(ChatReply(json.dumps(reply)))


async def look_ahead(num_contexts: int, **keys: Any) -> tuple[list[float], list[int]]:
    """For each context: the mean true worth of what was kept, and the number of calls."""
    config = LookaheadConfig(target="m", thought=None, utterances=16, goal="target", **keys)  # type: ignore[arg-type]
    task, prompts = select_tasks(TasksConfig(), SEED).assignments[0].task, Prompts.load()
    respond = partial(answer, prompts=prompts, models={"m": World()})
    worths, calls = [], []
    for number in range(num_contexts):
        context = Context(str(number), task, 1, 1, (Move(0, 0, "speak", "Hello."),), "source")
        unit = Lookahead(
            context, *config.players(), rollout_judge("m"), config.search, ACTION_TYPES, SEED
        )
        solve = partial(decide, prompts=prompts, services=None)
        ledger = Ledger(unit.id, unit.seed, respond, solve, max_tries=1)
        kept = (one for one in (await run_unit(unit, ledger)).rows()["candidates"] if one["kept"])
        worths.append(fmean(float(_PLAN.findall(one["argument"])[0]) for one in kept))
        calls.append(len(ledger.calls))
    return worths, calls


def pruning() -> Iterator[Row]:
    found = {name: asyncio.run(look_ahead(NUM_CONTEXTS, **keys)) for name, keys in VARIANTS.items()}
    even_worths, even_calls = found[EVEN]
    for name, (worths, calls) in found.items():
        share, own = sum(calls) / sum(even_calls), Estimate.of(worths)
        gap = Estimate.of([one - two for one, two in zip(worths, even_worths, strict=True)])
        figures = f"{own.mean:.2f} ± {own.margin:.2f} with {fmean(calls):.0f} calls"
        if name != EVEN:
            figures += f", or {gap.mean:+z.2f} ± {gap.margin:.2f} with {share:.0%} of the calls"
        is_met = share <= 0.6 and gap.mean + gap.margin >= 0
        target = ("No worse, with 60%", is_met) if name == PRUNED else ()
        yield Row(f"True worth of the kept candidates: {name}", "", figures, *target)
