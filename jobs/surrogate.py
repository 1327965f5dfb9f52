"""`job: surrogate` fits a surrogate on a run's rewarded steps, and saves it beside them."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import msgspec
import polars as pl

from duologue.config.schema import Config
from duologue.data.dataset import ScenarioKey
from duologue.data.held_out import key_of
from duologue.engine.scope import together
from duologue.errors import Failure, InputError, RunError, suggest
from duologue.hashing import digest
from duologue.jobs.running.checks import Say
from duologue.jobs.running.models import Demand, ready_models
from duologue.jobs.running.threads import run_async
from duologue.methods.also.features import arm_text, history_text, persona_text
from duologue.methods.also.surrogate import saved
from duologue.methods.also.transfer import Example, fit_pooled
from duologue.methods.policy import Policy
from duologue.prompts import Prompts
from duologue.store.episodes import stored_episode
from duologue.store.folder import join_path
from duologue.store.manifest import Meaning, read_manifest, stored_templates
from duologue.store.snapshot import Snapshot
from duologue.store.task_table import read_tasks
from duologue.world.tasks import NUM_SEATS


class PooledSteps(NamedTuple):
    by_seat: dict[int, list[Example]]
    scenarios: dict[str, ScenarioKey]


def save_surrogate(config: Config, prompts: Prompts, stored: Snapshot, say: Say) -> None:
    folder, fit = stored.folder, config.fit
    pooled = pool_steps(stored, read_manifest(folder).meaning, fit.policies)
    surrogate = fit.surrogate.build(fit.preset, context=fit.context)
    assert surrogate
    training = saved.Training(
        surrogate=surrogate,
        embedder=config.embedder.meaning(),
        scenarios=list(pooled.scenarios.values()),
        num_samples={seat: len(examples) for seat, examples in pooled.by_seat.items()},
        samples_hash=digest(config.seed, list(pooled.by_seat.items())),
    )
    name = f"surrogates/{fit.name}.safetensors"
    path = join_path(folder.label, name)
    if folder.exists(name):
        if saved.decode(folder.read(name), path).training != training:
            raise InputError(
                f"fit.name: {path} was fitted on other steps or with other settings, and other "
                "runs may depend on it. Choose another name."
            )
        say(f"Nothing to do: {path} is already this surrogate.")
        return

    with ready_models(config, Demand((), surrogates={}), prompts, say) as ready:
        services = ready.services
        assert services
        fits = (
            fit_pooled(surrogate, one, seat, config.seed, services)
            for seat, one in pooled.by_seat.items()
        )
        try:
            fitted = dict(zip(pooled.by_seat, run_async(together(fits)), strict=True))
        except Failure as failure:
            raise RunError(f"The surrogate could not be fitted ({failure}).") from None
        folder.write(
            name, saved.encode(training, {seat: one.weights or {} for seat, one in fitted.items()})
        )
    for seat, one in fitted.items():
        say(f"Seat {seat}: {training.num_samples[seat]:,} steps, training MSE {one.loss:.4f}.")
    say(f"Saved {path}, fitted on {len(pooled.scenarios):,} scenario(s).")


def pool_steps(stored: Snapshot, meaning: Meaning, names: tuple[str, ...] | None) -> PooledSteps:
    """Each step's arm as its seat read it, with the history from before the choice."""
    policies = _policies(meaning, names, stored.folder.label)
    prompts = {
        name: Prompts(stored_templates(stored.folder, meaning.policies[name])) for name in policies
    }
    seated = [f"policy_{seat}" for seat in range(NUM_SEATS)]
    episodes = (
        stored.scan("episodes")
        .filter(status="ok")
        .select("episode_id", "task_id", "turns", *seated)
    )
    steps = (
        stored.scan("steps")
        .filter(pl.col("reward").is_not_null())
        .select("episode_id", "seat", "turn", "text", "reward")
        .join(episodes, on="episode_id")
        .with_columns(policy=pl.concat_list(seated).list.get(pl.col("seat")))
        .filter(pl.col("policy").is_in(list(policies)))
        .sort("seat", "episode_id", "turn")
    )
    tasks, pooled = read_tasks(stored.folder), PooledSteps(defaultdict(list), {})
    for step in steps.collect().iter_rows(named=True):
        task, seat, name = tasks[step["task_id"]], step["seat"], step["policy"]
        moves = stored_episode(step, task).moves
        if not any((move.turn, move.seat) == (step["turn"], seat) for move in moves):
            continue  # The released loop also steps on the partner's turns.
        persona = persona_text(policies[name].view_of(task, seat).participants[seat])
        history = history_text(moves, task.names, step["turn"])
        pooled.by_seat[seat].append(
            Example(arm_text(prompts[name], persona, step["text"]), history, step["reward"])
        )
        pooled.scenarios[task.scenario.id] = key_of(task.scenario)
    if not pooled.by_seat:
        raise InputError(
            f"out: {stored.folder.label} holds no step with a reward. First play episodes there "
            "with a controller that has an evaluator."
        )
    return pooled


def _policies(meaning: Meaning, names: tuple[str, ...] | None, label: str) -> Mapping[str, Policy]:
    """Those whose rewards are of strategies, and from one evaluator."""
    usable, evaluators = {}, {}
    for name, player in meaning.policies.items():
        policy = msgspec.convert(player.settings, Policy)
        controller = policy.controller
        if controller and controller.evaluator and controller.placement != "whole_persona":
            usable[name] = policy
            judge = controller.evaluator
            evaluators[name] = digest(judge.prompt, judge.dimensions, player.model["evaluator"])
    for name in names or ():
        if name not in usable:
            raise InputError(
                f"fit.policies: {label} holds no rewarded strategies of '{name}'. "
                + suggest(name, usable)
            )
    chosen = {name: usable[name] for name in names or usable}
    if len({evaluators[name] for name in chosen}) > 1:
        raise InputError(
            f"fit.policies: the rewards of {', '.join(chosen)} are from different evaluators. "
            "List the policies of one."
        )
    return chosen
