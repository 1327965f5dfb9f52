"""How many GPUs a job needs, found by placing it as `run` would on clusters of each size."""

from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import NamedTuple

from duologue.cluster.capacity import Capacity, Gpu
from duologue.cluster.waves import Placement
from duologue.config.models import Replicated, VllmModel
from duologue.config.services import Hosted
from duologue.config.training import TrainConfig
from duologue.errors import InputError
from duologue.jobs.train.capacity import place_trials

MAX_GPUS = 16_384
# Of whichever kind a model asks for.
_ANY_GPU = Gpu(None, is_running=False)


class Gpus(NamedTuple):
    """The GPUs that a stage needs. `holders` take them, and `optional` take one if it is left."""

    at_once: int
    fewest: int
    holders: list[str]
    optional: list[str]


def gpus_of_models(
    hosted: Mapping[str, Hosted], needs: Iterable[Collection[str]], *, has_waves: bool
) -> Gpus:
    """Each of `needs` names the sections that some unit must have up together."""
    together = {frozenset(need) for need in needs} | {frozenset([name]) for name in hosted}

    def holds_all(gpus: list[Gpu]) -> bool:
        return Capacity(hosted, gpus).fits(frozenset(hosted))

    def holds_each(gpus: list[Gpu]) -> bool:
        placement = Placement(hosted, gpus)
        fixed = frozenset(hosted) - placement.movable
        return all(placement.fits(fixed | need & placement.movable) for need in (*together, fixed))

    at_once = _fewest(holds_all)
    return Gpus(at_once, _fewest(holds_each) if has_waves else at_once, *_users(hosted, at_once))


def gpus_of_training(train: TrainConfig, hosted: Mapping[str, Hosted]) -> Gpus:
    """All trials at once, or one at a time. `hosted` holds the judge, if it is no endpoint."""
    if train.device == "cpu":
        return gpus_of_models(hosted, [hosted], has_waves=False)

    def holds(num_trials: int, gpus: list[Gpu]) -> bool:
        if not (gpus and Capacity(hosted, gpus).fits(frozenset(hosted))):
            return False
        try:
            return place_trials(train, hosted, gpus, 0, is_checked=True).num_at_once >= num_trials
        except InputError:
            return False

    num_trials = len(train.points())
    at_once, fewest = (_fewest(partial(holds, count)) for count in (num_trials, 1))
    holders, optional = _users(hosted, at_once)
    trials = f"each of {num_trials:,} trials" if num_trials > 1 else "training"
    holders.append(f"{train.workers} x {train.gpu_fraction:g} GPU for {trials}")
    return Gpus(at_once, fewest, holders, optional)


def _fewest(holds: Callable[[list[Gpu]], bool]) -> int:
    enough = 1
    while not holds([_ANY_GPU] * enough):
        if (enough := 2 * enough) > MAX_GPUS:
            raise InputError(f"models: more than {MAX_GPUS:,} GPUs are needed. Lower replicas.")
    return bisect_left(range(enough), True, key=lambda count: holds([_ANY_GPU] * count))


def _users(hosted: Mapping[str, Hosted], num_gpus: int) -> tuple[list[str], list[str]]:
    holders, optional = [], []
    capacity = Capacity(hosted, [_ANY_GPU] * num_gpus)
    for name, config in hosted.items():
        if capacity.shares[name]:
            holders.append(capacity.describe(name))
            if isinstance(config, VllmModel) and config.autoscaling:
                holders[-1] += f" (autoscaling to {config.max_replicas:,} replicas)"
        elif isinstance(config, Replicated) and config.device == "auto":
            optional.append(name)
    return holders, optional
