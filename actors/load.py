"""What an actor tells the driver of its own load, a few times a minute."""

import time

from msgspec import Struct

from duologue.serving.load import ModelLoad


class ActorLoad(Struct, frozen=True):
    """An actor's load in the `seconds` since it was last asked.

    `cpu` is a share of one core. `num_deciding` counts a runner's open calls to the controllers.
    """

    role: str
    seconds: float
    cpu: float
    models: dict[str, ModelLoad] = {}
    num_deciding: int = 0


class CpuMeter:
    """Measures this process's use of the CPU from one call of `take` to the next."""

    def __init__(self) -> None:
        self._wall_s, self._cpu_s = time.monotonic(), time.process_time()

    def take(self) -> tuple[float, float]:
        """The seconds that have passed, and the share of one core that was used in them."""
        wall_s, cpu_s = time.monotonic(), time.process_time()
        seconds, used_s = max(wall_s - self._wall_s, 1e-6), cpu_s - self._cpu_s
        self._wall_s, self._cpu_s = wall_s, cpu_s
        return seconds, used_s / seconds
