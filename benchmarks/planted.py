"""Every controller in the planted world, with the real episode loop, embedder and surrogate.

The world was fixed before any result was seen. Each row is 200 seeded episodes: 40 bundled tasks, 5
times. Intervals are 95%, over the tasks' means, and gains are paired by task.

The scripted optimiser writes a random built-in strategy. So the rows of OPRO, EvoPrompt,
PromptBreeder and the dynamic pool test their loops, and say nothing about a real model's writing.
The perfect surrogate and the informed search are simulations that show how much room there is.
"""

import asyncio
import multiprocessing
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from statistics import fmean, stdev
from typing import Any, NamedTuple

from msgspec import structs
from scipy import stats

from benchmarks.planted_world import PlantedWorld, expected_reward, mood
from duologue.agents.play import Play
from duologue.agents.policy import Policy
from duologue.config.policies import PolicyConfig
from duologue.config.services import LocalEmbedder
from duologue.config.tasks import TasksConfig
from duologue.core.decisions import decide
from duologue.core.questions import answer
from duologue.core.scope import Ledger
from duologue.core.services import Services
from duologue.core.tasks import Task
from duologue.core.units import run_unit
from duologue.data.selection import select_tasks
from duologue.envs.sotopia.environment import Sotopia
from duologue.methods.also.bandit import Also, weights_key
from duologue.methods.also.controller import StrategyController
from duologue.methods.also.features import arm_text, history_text, persona_text
from duologue.methods.also.strategies import load_pool
from duologue.methods.also.transfer import Example, fit_pooled
from duologue.prompts import Prompts
from duologue.serving.embedders import Cached, Encoder
from duologue.store.episodes import stored_episode

NUM_EPISODES = 200
NUM_TRAINING_SCENARIOS = 4
SHORT, LONG = 20, 60
BASELINE = "random arm"


class Variant(NamedTuple):
    name: str
    controller: dict[str, Any]
    horizons: tuple[int, ...] = (SHORT, LONG)
    transfer: str | None = None


def _also(
    name: str, horizons: tuple[int, ...] = (SHORT, LONG), transfer: str | None = None, **keys: Any
) -> Variant:
    return Variant(name, {"kind": "also", "surrogate": "compact"} | keys, horizons, transfer)


VARIANTS = (
    Variant(BASELINE, {"kind": "random"}),
    Variant("Vanilla", {"kind": "vanilla"}),
    Variant("fixed: one mood's best", {"kind": "fixed", "strategy": "face_saving"}),
    Variant("EXP3", {"kind": "exp3"}),
    Variant("INSTINCT", {"kind": "instinct"}),
    Variant("OPRO", {"kind": "opro", "optimiser": "m"}),
    Variant("EvoPrompt", {"kind": "evoprompt", "optimiser": "m"}),
    Variant("PromptBreeder", {"kind": "promptbreeder", "optimiser": "m"}),
    _also("ALSO, paper surrogate", (SHORT,), surrogate="paper"),
    _also("ALSO, ridge", surrogate="ridge"),
    _also("ALSO, compact"),
    _also("compact, no EXP3 (epsilon-greedy)", selection="epsilon_greedy"),
    _also("compact, no smoothing (decay 1)", decay=1),
    _also("compact, no smoothing (decay 0)", decay=0),
    _also("compact, no context", context=False),
    _also("no surrogate", surrogate="none"),
    _also("compact, dynamic pool", dynamic="m"),
    _also("compact, literal loop", (SHORT,), loop="literal"),
    _also("compact, released loop", (SHORT,), loop="released"),
    _also("compact, zero-shot", transfer="zero_shot"),
    _also("compact, fine-tuned", transfer="fine_tune"),
)


class Estimate(NamedTuple):
    """A mean, and the half-width of its 95% t interval.

    A task's repeats share their conversation, so the interval is over the tasks' means.
    """

    mean: float
    margin: float

    @classmethod
    def of(cls, by_task: Sequence[float]) -> "Estimate":
        error = stdev(by_task) / len(by_task) ** 0.5
        return cls(fmean(by_task), stats.t.ppf(0.975, len(by_task) - 1) * error)


class Planted(NamedTuple):
    """`error` is the root mean square of the predictions' errors, over all the pool's arms."""

    variant: str
    max_turns: int
    reward: Estimate
    over_random: Estimate
    error: float | None


def measure_planted(variants: Sequence[Variant] = VARIANTS) -> Iterator[Planted]:
    """The first variant is the baseline, with which each episode is paired."""
    runs = [(one, turns) for turns in (SHORT, LONG) for one in variants if turns in one.horizons]
    baselines: dict[int, list[float]] = {}
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        for (variant, turns), (rewards, error) in zip(runs, pool.map(_measure, runs), strict=True):
            pairs = zip(rewards, baselines.setdefault(turns, rewards), strict=True)
            gains = [reward - baseline for reward, baseline in pairs]
            yield Planted(variant.name, turns, Estimate.of(rewards), Estimate.of(gains), error)


def _measure(run: tuple[Variant, int]) -> tuple[list[float], float | None]:
    """Each task's mean reward over the steps in which the steered seat acted, and the error."""
    rewards, errors, pool = defaultdict(list), [], load_pool("default", "")
    for rows in asyncio.run(_test(*run)):
        task_id = rows["episodes"][0]["task_id"]
        for step in rows["steps"]:
            if step["turn"] % 2 == 0 and "reward" in step:
                rewards[task_id].append(step["reward"])
            if step["predictions"] and "dynamic" not in run[0].controller:
                best = mood(task_id, step["turn"], run[1])
                pairs = zip(step["predictions"], pool, strict=True)
                errors += [
                    (predicted - expected_reward(arm, best)) ** 2 for predicted, arm in pairs
                ]
    return list(map(fmean, rewards.values())), fmean(errors) ** 0.5 if errors else None


async def _test(variant: Variant, max_turns: int) -> list[dict[str, Any]]:
    from benchmarks.in_process import LocalFitter

    tasks = [task for task, _ in select_tasks(TasksConfig(), 0).assignments]
    held_out = list(dict.fromkeys(task.scenario for task in tasks))[-NUM_TRAINING_SCENARIOS:]
    policy, services = _policy(variant.controller), Services(_embedder(), LocalFitter())
    if variant.transfer:
        controller = policy.controller
        assert isinstance(controller, StrategyController)
        rule = controller.rule
        assert isinstance(rule, Also)
        assert rule.surrogate
        training = [task for task in tasks if task.scenario in held_out]
        examples = await _examples(training, max_turns, services)
        fitted = await fit_pooled(rule.surrogate, examples, 0, 0, services)
        services = Services(
            _embedder(), LocalFitter({weights_key("saved", 0): fitted.weights or {}})
        )
        surrogate = structs.replace(
            rule.surrogate, saved="saved", is_frozen=variant.transfer == "zero_shot"
        )
        controller = structs.replace(controller, rule=structs.replace(rule, surrogate=surrogate))
        policy = structs.replace(policy, controller=controller)
    return await _play(
        policy, [t for t in tasks if t.scenario not in held_out], max_turns, services
    )


async def _examples(tasks: Sequence[Task], max_turns: int, services: Services) -> list[Example]:
    policy, prompts = _policy({"kind": "random"}), Prompts.load()
    by_id, examples = {task.id: task for task in tasks}, []
    for rows in await _play(policy, tasks, max_turns, services):
        (row,) = rows["episodes"]
        task = by_id[row["task_id"]]
        persona = persona_text(policy.view_of(task, 0, Sotopia()).participants[0])
        moves = stored_episode(row, task).moves
        examples += [
            Example(
                arm_text(prompts, persona, step["text"]),
                history_text(moves, task.names, step["turn"]),
                step["reward"],
            )
            for step in rows["steps"]
            if "reward" in step
        ]
    return examples


async def _play(
    policy: Policy, tasks: Sequence[Task], max_turns: int, services: Services
) -> list[dict[str, Any]]:
    policies, env = (policy, PolicyConfig(model="m").build("partner")), Sotopia(max_turns=max_turns)
    plays = [
        Play(task, policies, None, repeat, 0, env)
        for repeat in range(NUM_EPISODES // len(tasks))
        for task in tasks
    ]
    world, prompts = (
        PlantedWorld({play.id: play.task.id for play in plays}, max_turns),
        Prompts.load(),
    )
    respond = partial(answer, prompts=prompts, models={"m": world})
    solve = partial(decide, prompts=prompts, services=services)
    results = await asyncio.gather(
        *(run_unit(play, Ledger(play.id, play.seed, respond, solve, max_tries=1)) for play in plays)
    )
    if len(results) != NUM_EPISODES or any(result.reason for result in results):
        raise SystemExit(
            f"Not all episodes were played: {[r.error for r in results if r.error][:1]}"
        )
    return [result.rows() for result in results]


def _policy(controller: dict[str, Any]) -> Policy:
    keys = {"model": "m", "controller": controller | {"evaluator": "m"}}
    return PolicyConfig.model_validate(keys).build("steered")


@cache
def _embedder() -> Cached:
    import torch

    torch.set_num_threads(1)
    return Cached(Encoder(LocalEmbedder()))
