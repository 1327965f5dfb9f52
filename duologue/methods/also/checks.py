"""Checks of the steered policies, made before any work."""

from collections.abc import Iterable, Sequence

from duologue.agents.policy import Policy
from duologue.core.environment import Environment
from duologue.data.held_out import ScenarioSet, name_some
from duologue.errors import InputError
from duologue.hashing import digest
from duologue.kinds.base import JobKind
from duologue.methods.also.bandit import weights_key
from duologue.methods.also.config import AlsoConfig
from duologue.methods.also.controller import StrategyController, shared_rule
from duologue.store.manifest import differences


def load_transfers(job: JobKind, seatings: Iterable[Sequence[Policy]]) -> None:
    """Checks each saved surrogate that a policy starts from, and gives the job its weights."""
    config, warnings = job.config, {}
    seated = {(one.name, seat): one for row in seatings for seat, one in enumerate(row)}
    for (name, seat), policy in sorted(seated.items()):
        controller = config.policies[name].controller if name in config.policies else None
        if not (isinstance(controller, AlsoConfig) and controller.transfer):
            continue
        saved, path = controller.transfer.saved, controller.transfer.path
        key = f"policies.{name}.controller.transfer.path"
        embedders = saved.training.embedder, config.embedder.fingerprint()
        if changes := list(differences(*embedders, "embedder")):
            raise InputError(
                f"{key}: {path} was fitted on another embedder's vectors ({'; '.join(changes)}). "
                "Use that embedder, or fit it again."
            )
        if seat not in saved.weights:
            raise InputError(
                f"{key}: {path} was fitted on no step of seat {seat}, which this policy takes. "
                "Change the pairings, or fit it on a run in which both seats were steered."
            )
        job.saved_weights |= {weights_key(saved.hash, seat): saved.weights[seat]}
        trained = ScenarioSet(saved.training.scenarios)
        scenarios = dict.fromkeys(task.scenario for task in job.tasks)
        if seen := [one for one in scenarios if one in trained]:
            warnings[name, "scenarios"] = (
                f"the surrogate of policy {name} was trained on {len(seen):,} of this job's "
                f"scenarios ({name_some(seen)}), so its scores there show no transfer."
            )
        steering, known = policy.controller, saved.training.arms
        assert isinstance(steering, StrategyController)
        if known and (new := [one for one in steering.arms if digest(one.text) not in known]):
            warnings[name, "arms"] = (
                f"the surrogate of policy {name} was never trained on {len(new):,} of its "
                f"{len(steering.arms):,} arms. To play those that it knows, give the policy the "
                "strategies that it learned with."
            )
    job.warnings += warnings.values()


def check_sharing(job: JobKind, seatings: Iterable[Sequence[Policy]]) -> None:
    names = sorted({one.name for row in seatings for one in row if shared_rule(one)})
    if names and job.config.engine == "ray" and job.config.cluster.surrogate.replicas > 1:
        raise InputError(
            f"cluster.surrogate.replicas: the shared surrogate of policy {names[0]} lives on one "
            "replica. Set it to 1."
        )
    if names and job.config.stopping and job.name == "episodes":
        raise InputError(
            f"stopping: Policy {names[0]} has a shared surrogate, so the first looks would judge "
            "it before it has learned. Remove stopping, or first freeze it with job: surrogate."
        )
    job.warnings += (
        f"policy {name} shares one surrogate among its episodes, so they depend on each other and "
        "on their order. Its scores average over its learning, its intervals can be too narrow, "
        "and a second run can differ. For a clean evaluation, freeze it with job: surrogate, and "
        "play other scenarios with transfer.mode: zero_shot."
        for name in names
    )


def refuse_idle_optimisers(seatings: Iterable[Sequence[Policy]], env: Environment) -> None:
    for policy, size in ((one, len(row)) for row in seatings for one in row):
        controller = policy.controller
        if isinstance(controller, StrategyController) and controller.rule.writer:
            num_steps = controller.max_steps(env, 0, size)
            if num_steps <= controller.rule.first_writing_step:
                raise InputError(
                    f"policies.{policy.name}.controller: in a seat's {num_steps} steps, no new "
                    "strategy would ever be written. Lower every or population, or raise max_turns."
                )
