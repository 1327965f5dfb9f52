"""`job: surrogate` fits a surrogate on a run's rewarded steps, and saves it beside them."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import msgspec
import polars as pl

from duologue.agents.policy import Policy
from duologue.config.policies import PlayerConfig
from duologue.config.schema import Config
from duologue.core.scope import together
from duologue.core.services import Services
from duologue.core.units import Unit
from duologue.data.held_out import key_of
from duologue.errors import Failure, InputError, RunError, suggest
from duologue.hashing import digest
from duologue.kinds.base import JobKind
from duologue.logs import log
from duologue.methods.also.bandit import Surrogate
from duologue.methods.also.controller import StrategyController, shared_rule
from duologue.methods.also.features import persona_text
from duologue.methods.also.surrogate import saved
from duologue.methods.also.surrogate.config import FitConfig
from duologue.methods.also.transfer import Example, fit_pooled
from duologue.prompts import Prompts
from duologue.store.dataset import ScenarioKey
from duologue.store.episodes import stored_environment, stored_episode
from duologue.store.folder import join_path
from duologue.store.manifest import Fingerprint, read_manifest, stored_templates
from duologue.store.snapshot import Snapshot
from duologue.store.task_table import read_tasks
from duologue.threads import run_async


class PooledSteps(NamedTuple):
    """A run's rewarded steps as training examples, with their scenarios."""

    by_seat: dict[int, list[Example]]
    scenarios: dict[str, ScenarioKey]


class SurrogateJob(JobKind):
    """Fits a surrogate on the run in `out`. It has no units, and makes no call."""

    name, section = "surrogate", "fit"
    Settings = FitConfig
    works_in_place = True
    needs_models = can_be_piloted = False
    services = frozenset({"embedder", "surrogate"})

    @classmethod
    def adapter_users(cls, config: Config) -> dict[str, tuple[PlayerConfig, Policy]]:
        return {}

    def prepare(self) -> None:
        folder, fit = self.stored.folder, self.settings
        self.fingerprint = read_manifest(folder).fingerprint
        self.tasks, self.sample_tasks, self.credit, self.planned = (), None, None, {}
        shared = _to_freeze(self.fingerprint, fit)
        names = tuple(shared) or fit.policies
        surrogate = next(
            iter(shared.values()), fit.surrogate.build(fit.preset, context=fit.context)
        )
        pooled = self._pooled = pool_steps(self.stored, self.fingerprint, names, surrogate)
        self._training = saved.Training(
            surrogate=surrogate,
            embedder=self.config.embedder.fingerprint(),
            scenarios=list(pooled.scenarios.values()),
            num_samples={seat: len(examples) for seat, examples in pooled.by_seat.items()},
            samples_hash=digest(self.config.seed, list(pooled.by_seat.items())),
        )
        for name in shared:
            arms = self.fingerprint.policies[name].settings["controller"]["arms"]
            hashes = [digest(one["text"]) for one in arms]
            self._training = msgspec.structs.replace(self._training, was_shared=True, arms=hashes)
        self._file = f"surrogates/{fit.name}.safetensors"
        self._path, self._is_saved = join_path(folder.label, self._file), folder.exists(self._file)
        if self._is_saved and (
            saved.decode(folder.read(self._file), self._path).training != self._training
        ):
            raise InputError(
                f"fit.name: {self._path} was fitted on other steps or with other settings, and "
                "other runs may depend on it. Choose another name."
            )
        self.groups = ()

    @property
    def needs_wrap_up(self) -> bool:
        return not self._is_saved

    def streams(self, snapshot: Snapshot) -> list[Iterator[Unit]]:
        return []

    def wrap_up(self, services: Services | None) -> None:
        assert services
        training, by_seat = self._training, self._pooled.by_seat

        async def fit_seats() -> list[Any]:
            try:
                return await together(
                    fit_pooled(training.surrogate, one, seat, self.config.seed, services)
                    for seat, one in by_seat.items()
                )
            finally:
                await services.close()

        try:
            fitted = dict(zip(by_seat, run_async(fit_seats()), strict=True))
        except Failure as failure:
            raise RunError(f"The surrogate could not be fitted ({failure}).") from None
        weights = {seat: one.weights or {} for seat, one in fitted.items()}
        self.stored.folder.write(self._file, saved.encode(training, weights))
        for seat, one in fitted.items():
            count = training.num_samples[seat]
            log.info(f"Seat {seat}: {count:,} steps, training MSE {one.loss:.4f}.")
        log.info(f"Saved {self._path}, fitted on {len(self._pooled.scenarios):,} scenario(s).")

    def plan_notes(self) -> Iterator[str]:
        yield f"Units: surrogate {len(self._pooled.by_seat)}"
        yield f"Fits on {sum(self._training.num_samples.values()):,} rewarded steps."
        if self._is_saved:
            yield f"A surrogate named {self.settings.name} is saved, and is never overwritten."


def _to_freeze(fingerprint: Fingerprint, fit: FitConfig) -> dict[str, Surrogate]:
    """The one shared policy and its surrogate, if `fit` describes no surrogate of its own."""
    if fit.model_fields_set & {"surrogate", "preset", "context"}:
        return {}
    shared = {
        name: rule.surrogate
        for name, player in fingerprint.policies.items()
        if name in (fit.policies or [name])
        and (rule := shared_rule(Policy.from_record(player.settings)))
        and rule.surrogate
    }
    if shared and len(set(fit.policies or shared)) > 1:
        raise InputError(
            "fit.policies: a shared surrogate belongs to one policy. To freeze it, name one of "
            f"{', '.join(shared)}. To fit a new one on the steps of several, set fit.surrogate."
        )
    for name in (name for name, one in shared.items() if one.saved):
        raise InputError(
            f"fit.surrogate: Missing. The surrogate of {name} began from a saved one, which this "
            "job does not read. Name the kind to fit on this run's steps alone."
        )
    return shared


def pool_steps(
    stored: Snapshot, fingerprint: Fingerprint, names: tuple[str, ...] | None, surrogate: Surrogate
) -> PooledSteps:
    """Each step's arm as its seat read it, with the history from before the choice."""
    policies = _policies(fingerprint, names, stored.folder.label)
    prompts = {
        name: Prompts(stored_templates(stored.folder, fingerprint.policies[name]))
        for name in policies
    }
    episodes = (
        stored.scan("episodes")
        .filter(status="ok")
        .select("episode_id", "task_id", "turns", "policies")
    )
    steps = (
        stored.scan("steps")
        .filter(pl.col("reward").is_not_null())
        .select("episode_id", "seat", "turn", "text", "reward")
        .join(episodes, on="episode_id")
        .with_columns(policy=pl.col("policies").list.get(pl.col("seat")))
        .filter(pl.col("policy").is_in(list(policies)))
        .sort("seat", "episode_id", "turn")
    )
    env = stored_environment(fingerprint)
    tasks, pooled = read_tasks(stored.folder), PooledSteps(defaultdict(list), {})
    for step in steps.collect().iter_rows(named=True):
        task, seat, name = tasks[step["task_id"]], step["seat"], step["policy"]
        moves = stored_episode(step, task).moves_seen_by(seat)
        if not any((move.turn, move.seat) == (step["turn"], seat) for move in moves):
            continue  # The released loop also steps on the partner's turns.
        persona = persona_text(policies[name].view_of(task, seat, env).participants[seat])
        history = surrogate.history_text(moves, task.names, step["turn"])
        arm = surrogate.arm_text(prompts[name], persona, step["text"])
        pooled.by_seat[seat].append(Example(arm, history, step["reward"]))
        pooled.scenarios[task.scenario.id] = key_of(task.scenario)
    if not pooled.by_seat:
        raise InputError(
            f"out: {stored.folder.label} holds no step with a reward. First play episodes there "
            "with a controller that has an evaluator."
        )
    return pooled


def _policies(
    fingerprint: Fingerprint, names: tuple[str, ...] | None, label: str
) -> Mapping[str, Policy]:
    """Those whose rewards are of strategies, and from one evaluator."""
    usable, evaluators = {}, {}
    for name, player in fingerprint.policies.items():
        policy = Policy.from_record(player.settings)
        controller = policy.controller
        if (
            isinstance(controller, StrategyController)
            and controller.evaluator
            and controller.placement != "whole_persona"
        ):
            usable[name] = policy
            judge = controller.evaluator
            evaluators[name] = digest(judge.template, judge.dimensions, player.model["evaluator"])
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
