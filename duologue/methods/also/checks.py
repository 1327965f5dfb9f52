"""Checks of the steered policies, made before any work."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from duologue.agents.policy import Policy
from duologue.config.schema import Config
from duologue.core.environment import Environment
from duologue.core.tasks import Task
from duologue.data.held_out import ScenarioSet, name_some
from duologue.errors import InputError
from duologue.methods.also.bandit import weights_key
from duologue.methods.also.config import AlsoConfig
from duologue.methods.also.controller import StrategyController
from duologue.methods.also.surrogate.requests import Weights
from duologue.store.manifest import differences


class Transfers(NamedTuple):
    weights: dict[str, Weights]
    warnings: list[str]


def check_transfers(
    config: Config, seatings: Iterable[Sequence[Policy]], tasks: Sequence[Task]
) -> Transfers:
    weights, warnings = {}, {}
    for name, seat in sorted(
        {(one.name, seat) for row in seatings for seat, one in enumerate(row)}
    ):
        controller = config.policies[name].controller if name in config.policies else None
        if not (isinstance(controller, AlsoConfig) and controller.transfer):
            continue
        saved, path = controller.transfer.saved, controller.transfer.path
        key = f"policies.{name}.controller.transfer.path"
        if changes := list(
            differences(saved.training.embedder, config.embedder.fingerprint(), "embedder")
        ):
            raise InputError(
                f"{key}: {path} was fitted on another embedder's vectors ({'; '.join(changes)}). "
                "Use that embedder, or fit it again."
            )
        if seat not in saved.weights:
            raise InputError(
                f"{key}: {path} was fitted on no step of seat {seat}, which this policy takes. "
                "Change the pairings, or fit it on a run in which both seats were steered."
            )
        weights[weights_key(saved.hash, seat)] = saved.weights[seat]
        trained = ScenarioSet(saved.training.scenarios)
        if seen := [
            one for one in dict.fromkeys(task.scenario for task in tasks) if one in trained
        ]:
            warnings[name] = (
                f"the surrogate of policy {name} was trained on {len(seen):,} of this job's "
                f"scenarios ({name_some(seen)}), so its scores there show no transfer."
            )
    return Transfers(weights, list(warnings.values()))


def refuse_idle_optimisers(policies: Iterable[Policy], env: Environment) -> None:
    for policy in policies:
        if (
            isinstance(controller := policy.controller, StrategyController)
            and controller.rule.writer
        ):
            num_steps = controller.max_steps(env, 0)
            if num_steps <= controller.rule.first_writing_step:
                raise InputError(
                    f"policies.{policy.name}.controller: in a seat's {num_steps} steps, no new "
                    "strategy would ever be written. Lower every or population, or raise max_turns."
                )
