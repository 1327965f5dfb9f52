"""Takes readings of a running job, beside the driver and off the path of every call."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime
from statistics import fmean
from typing import Any

from duologue.actors.load import ActorLoad, CpuMeter
from duologue.actors.pools import Pools
from duologue.config.models import HostedModel
from duologue.config.schema import Config
from duologue.jobs.running.admission import Admission
from duologue.jobs.running.model_meter import ModelMeter
from duologue.jobs.running.models import Ready
from duologue.jobs.running.progress import Progress
from duologue.jobs.running.recorder import Recorder
from duologue.jobs.running.runner_pool import RunnerPool
from duologue.serving.channel import ray_errors
from duologue.store.readings import Reading

# The interval grows with the job's age, so that a pilot of seconds has readings too.
MIN_INTERVAL_S, MAX_INTERVAL_S = 1.0, 10.0
INTERVAL_SHARE_OF_AGE = 0.1
# An actor that takes longer is being restarted, and the reading goes without it.
ACTOR_TIMEOUT_S = 5.0
# A grid has hundreds of streams to look through, and the driver admits units far more often.
ADMISSION_INTERVAL_S = 0.1


class Monitor:
    """The readings of one wave of models. `run` goes on until it is cancelled, and never raises."""

    def __init__(
        self,
        config: Config,
        ready: Ready,
        pools: Pools,
        runners: RunnerPool,
        admission: Admission,
        progress: Progress,
        recorder: Recorder,
    ) -> None:
        self._config, self._ready, self._pools, self._runners = config, ready, pools, runners
        self._admission, self._progress, self._recorder = admission, progress, recorder
        self._meters = {name: ModelMeter(config.models[name]) for name in ready.models}
        self._cpu = CpuMeter()
        # Then the process's CPU time is mostly the models' own, and says nothing of Duologue's.
        self._shares_cpu = config.engine == "inline" and any(
            isinstance(config.models[name], HostedModel) for name in ready.models
        )
        self._num_done = progress.ok + progress.failed
        self._noted_at = self._replicas_read_at = time.monotonic()
        # Seconds since the last reading, by the field of `Reading` or the model that they go to.
        self._state_s: dict[str, float] = defaultdict(float)
        self._full_s: dict[str, float] = defaultdict(float)
        self._noted_s = 0.0

    def note_admission(self, *, is_writer_behind: bool) -> None:
        """Call when the driver has started every unit that it can."""
        now, admission = time.monotonic(), self._admission
        if (seconds := now - self._noted_at) < ADMISSION_INTERVAL_S:
            return
        self._noted_at, self._noted_s = now, self._noted_s + seconds
        self._state_s["units_running"] += admission.num_running * seconds
        if not admission.has_waiting:
            self._state_s["nothing_to_start"] += seconds
        elif is_writer_behind:
            self._state_s["held_by_writer"] += seconds
        elif admission.num_running >= self._config.concurrency:
            self._state_s["held_by_concurrency"] += seconds
        elif full := admission.full_models():
            for model in full:
                self._full_s[model] += seconds
        elif self._config.budget.tokens or self._config.budget.money:
            self._state_s["held_by_budget"] += seconds

    async def run(self) -> None:
        began = time.monotonic()
        is_first = True
        while True:
            try:
                readings = await self._read()
                # The first only sets the counters, which hold the actors' start-up.
                if readings and not is_first:
                    await asyncio.to_thread(self._recorder.add, readings)
            except Exception as error:
                self._recorder.warn(error)
            is_first, age_s = False, time.monotonic() - began
            await asyncio.sleep(
                min(MAX_INTERVAL_S, max(MIN_INTERVAL_S, age_s * INTERVAL_SHARE_OF_AGE))
            )

    async def _read(self) -> list[Reading]:
        job = self._of_driver()
        runners = [runner.actor for runner in self._runners.ready]
        actors, num_callers = [*runners, *self._pools.callers], len(self._pools.callers or runners)
        answers, engines = await asyncio.gather(
            asyncio.gather(*map(_load_of, actors)), self._of_replicas()
        )
        loads = [load for load in answers if load]
        job |= _of_actors(loads) | ({"runner_cpu": None} if self._shares_cpu else {})
        callers = [load for load in loads if load.models]
        full_s, self._full_s = self._full_s, defaultdict(float)
        noted_s, self._noted_s = self._noted_s or 1.0, 0.0
        state_s, self._state_s = self._state_s, defaultdict(float)
        job |= {field: seconds / noted_s for field, seconds in state_s.items()}
        readings = []
        for name, meter in self._meters.items():
            fields = meter.of_config()
            fields["max_seats"] = self._ready.models[name].max_seats
            # Without one of the actors, every sum would be too low.
            if callers and len(callers) == num_callers:
                fields |= meter.of_callers([(one.models[name], one.seconds) for one in callers])
            fields |= engines.get(name, {}) | {"held_by_seats": full_s[name] / noted_s}
            readings.append(Reading(model=name, **job, **fields))
        return readings

    def _of_driver(self) -> dict[str, Any]:
        progress, (seconds, cpu) = self._progress, self._cpu.take()
        before, self._num_done = self._num_done, progress.ok + progress.failed
        return {
            "job_started": self._recorder.job_started,
            "time": datetime.now(UTC),
            "seconds": seconds,
            "units_done": self._num_done,
            "units_left": progress.total - self._num_done,
            "units_per_s": (self._num_done - before) / seconds,
            "seconds_left": progress.seconds_left,
            "concurrency": self._config.concurrency,
            "driver_cpu": None if self._shares_cpu else cpu,
        }

    async def _of_replicas(self) -> dict[str, dict[str, Any]]:
        now = time.monotonic()
        seconds, self._replicas_read_at = now - self._replicas_read_at, now
        # An endpoint has no replicas.
        readers = {
            name: read
            for name, one in self._ready.models.items()
            if (read := getattr(one.backend, "engine_stats", None))
        }
        stats = await asyncio.gather(*map(asyncio.to_thread, readers.values()))
        return {
            name: self._meters[name].of_replicas(replicas, seconds)
            for name, replicas in zip(readers, stats, strict=True)
        }


async def _load_of(actor: Any) -> ActorLoad | None:
    try:
        async with asyncio.timeout(ACTOR_TIMEOUT_S):
            return await actor.take_load.remote()
    except (TimeoutError, *ray_errors("RayError")):
        return None


def _of_actors(loads: Sequence[ActorLoad]) -> dict[str, Any]:
    fields: dict[str, Any] = {
        f"{role}_cpu": fmean(load.cpu for load in loads if load.role == role)
        for role in {load.role for load in loads}
    }
    if "runner_cpu" in fields:
        fields["units_in_controllers"] = float(sum(load.num_deciding for load in loads))
    return fields
