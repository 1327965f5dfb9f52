"""Where trials run, and how many at once. Ray would wait for ever for workers that cannot fit."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from duologue.cluster.capacity import Capacity, Gpu
from duologue.config.services import Hosted
from duologue.config.training import TrainConfig
from duologue.errors import InputError

_SLACK = 1e-9


class TrialPlacement(NamedTuple):
    """Each worker's share of a GPU, or 0 on the CPU, and how many trials run at once."""

    gpus: float
    num_at_once: int


def place_trials(
    train: TrainConfig,
    hosted: Mapping[str, Hosted],
    gpus: Sequence[Gpu],
    max_cpu_workers: float,
    *,
    is_checked: bool,
) -> TrialPlacement:
    """Places the trials beside the job's `hosted` models. On the CPU one takes all the cores."""
    on_gpu = train.device == "gpu" or (train.device == "auto" and bool(gpus))
    if not on_gpu and train.dtype == "float16":
        raise InputError("train.dtype: float16 needs a GPU, and the cluster has none. Remove it.")
    if on_gpu:
        taken = Capacity(hosted, gpus).reserved
        whole, part = divmod(max(0, len(gpus) - taken) + _SLACK, 1)
        share = train.gpu_fraction
        room = whole * math.floor(1 / share + _SLACK) + math.floor(part / share)
        judge = f", of which the judge takes {taken:g}" if taken else ""
        has = f"at most {len(gpus)} GPU(s){judge}"
        fix = "Lower train.workers, share a GPU through gpu_fraction, or set train.device: cpu."
    else:
        room, fix = max_cpu_workers, "Lower train.workers."
        has = f"CPUs for at most {room:g}"
    if is_checked and room < train.workers:
        raise InputError(
            f"train.workers: the cluster can never fit {train.workers} worker(s). It has "
            f"{has}. {fix} If nodes will join later, set cluster.check_capacity: false."
        )
    if not on_gpu:
        return TrialPlacement(0, 1)
    return TrialPlacement(train.gpu_fraction, max(1, int(room) // train.workers))
