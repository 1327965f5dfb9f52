"""The limiter actor, which owns each model's limits for the whole job."""

import time
from collections.abc import Mapping

from duologue.serving.limits import Allocator, Lease, Limits, Report


class Limiter:
    """Divides the models' limits among the callers, whose next reports rebuild it on a restart."""

    def __init__(self, limits: Mapping[str, Limits], num_callers: int) -> None:
        now = time.monotonic()
        self._allocators = {name: Allocator(one, num_callers, now) for name, one in limits.items()}

    def lease(self, caller: int, reports: Mapping[str, Report]) -> dict[str, Lease]:
        now = time.monotonic()
        return {
            name: self._allocators[name].lease(caller, one, now) for name, one in reports.items()
        }
