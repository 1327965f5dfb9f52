"""Runs the units of some cells together, on one set of models and actors."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, ExitStack
from functools import partial
from typing import Any, NamedTuple

from rich.console import Console

from duologue.actors.pools import ActorArguments, Pools, actor_pools, inline_pools
from duologue.actors.runner import RunnerSettings
from duologue.actors.sizes import pool_sizes
from duologue.actors.writer import Storage
from duologue.core.questions import Question
from duologue.errors import RunError
from duologue.jobs.running.activity import CHECKING_MODELS, Activity
from duologue.jobs.running.admission import Admission
from duologue.jobs.running.budget import Budget
from duologue.jobs.running.cell import Cell, Placed
from duologue.jobs.running.driver import Driver
from duologue.jobs.running.metrics import Metrics
from duologue.jobs.running.models import Demand, ModelPool, Ready, open_model_pool
from duologue.jobs.running.monitor import Monitor
from duologue.jobs.running.progress import Progress, display
from duologue.jobs.running.recorder import Recorder
from duologue.judging.judging import judging_kind
from duologue.logs import copied_to, log
from duologue.store.adapter import Adapter
from duologue.threads import run_async

# Takes the streams of units, the concurrency and each model's seats, as `Admission` does.
Admit = Callable[[Sequence[Iterator[Placed]], int, Mapping[str, int]], Admission]


class _Job(NamedTuple):
    """What lasts through all of a job's plans, and through each plan's waves of models."""

    model_pool: ModelPool
    budget: Budget
    metrics: Metrics
    recorder: Recorder
    activity: Activity
    console: Console
    admit: Admit


def work(
    every: Sequence[Cell],
    console: Console,
    on_stop: Callable[[], None],
    admit: Admit = Admission,
    activity: Activity | None = None,
) -> int:
    """Gives the number of units that failed. The cells' configs agree in `SHARED_KEYS`."""
    config, activity = every[0].config, activity or Activity()
    for cell in every:
        if not cell.has_work:
            log.info(f"Nothing to do: {cell.folder.label} already holds all of this job's results.")
            cell.begin({})
            cell.finish()
    if not (cells := [cell for cell in every if cell.has_work]):
        return 0
    demand = demand_of(cells)
    if not (
        demand.samples or demand.to_host(config) or any(any(one.todo.values()) for one in cells)
    ):
        for cell in cells:
            activity.running(f"Doing the work of job: {config.job}.")
            cell.begin({})
            cell.job.wrap_up(None)
            cell.finish()
        return 0
    budget = Budget(config, _max_calls(cells), demand.models(config))
    for cell in every if budget else ():
        budget.spend(cell.spent())
    if exhaustion := budget.exhaustion():
        raise RunError(exhaustion)
    recorder = Recorder(cells, activity)

    def finish_folders(error_type: type[BaseException] | None, *_: object) -> None:
        recorder.copy_to_other_cells()
        were_begun = [cell.finish(quietly=bool(error_type)) for cell in cells]
        if error_type and any(were_begun):
            on_stop()

    with ExitStack() as stack:
        # After the models are down, so that no GPU waits for the disk.
        stack.push(finish_folders)
        activity.starting(CHECKING_MODELS)
        stack.enter_context(copied_to(activity.step))
        model_pool = stack.enter_context(open_model_pool(config, demand, cells[0].job.prompts))
        activity.is_under_way = True
        metrics = Metrics(is_exported=config.engine == "ray")
        job = _Job(model_pool, budget, metrics, recorder, activity, console, admit)
        busy, num_failed = cells, 0
        while busy:
            # A later plan tries the failed units of the one before again.
            num_failed = _run_plans(job, busy)
            busy = [cell for cell in busy if cell.plan_more()]
        activity.running("Stopping the models and merging the Parquet parts.")
        return num_failed


def _run_plans(job: _Job, cells: Sequence[Cell]) -> int:
    model_pool = job.model_pool
    ready = model_pool.serve(*(_needs(_admission(cells)) if model_pool.taking_turns else ()))
    for cell in cells:
        cell.begin(model_pool.served_names())
    admission = _admission(cells, job.admit)
    todo: Counter[str] = Counter()
    for cell in cells:
        todo.update(cell.todo)
        job.metrics.plan(cell.folder.label, cell.todo)
    progress = Progress(todo, _max_calls(cells))
    admission.use_models(ready.max_seats, model_pool.taking_turns)
    while admission.waiting():
        if not admission.has_waiting:
            job.activity.starting("Changing to the next wave of models.")
            ready = model_pool.serve(*_needs(admission))
            admission.use_models(ready.max_seats, model_pool.taking_turns)
            assert admission.has_waiting, "a unit needs a model that no sample names"
        _run_wave(job, cells, ready, admission, progress)
    for cell in cells:
        if cell.job.needs_wrap_up:
            cell.job.wrap_up(ready.services)
    return progress.failed


def _admission(cells: Sequence[Cell], admit: Admit = Admission) -> Admission:
    streams = [
        map(partial(Placed, number), stream)
        for number, cell in enumerate(cells)
        for stream in cell.streams()
    ]
    return admit(streams, cells[0].config.concurrency, {})


def _needs(admission: Admission) -> tuple[list[Sequence[str]], list[Sequence[str]]]:
    """The models that waiting units need together: judgings' last, and all others' first."""
    units = [placed.unit for placed in admission.waiting()]
    return (
        [unit.models for unit in units if not unit.kind.startswith(judging_kind(""))],
        [unit.models for unit in units if unit.kind.startswith(judging_kind(""))],
    )


def _run_wave(
    job: _Job, cells: Sequence[Cell], ready: Ready, admission: Admission, progress: Progress
) -> None:
    config, kind, stop = cells[0].config, cells[0].job, threading.Event()
    has_plugins = any(cell.config.has_plugins for cell in cells)
    timeout_s = max(cell.config.plugin_timeout_s for cell in cells) if has_plugins else None
    storage = Storage([cell.folder.address for cell in cells], [cell.schemas for cell in cells])
    observed = sorted({table for cell in cells for table in cell.job.observed_tables})
    settings = RunnerSettings(storage, config.max_tries, timeout_s, observed)
    arguments = ActorArguments(kind.prompts, ready.access(config), ready.services, settings)
    opening: AbstractAsyncContextManager[Pools]
    if config.engine == "inline":
        opening = inline_pools(arguments)
    else:
        job.activity.step("Starting the actors.")
        num_sequences = sum(ready.max_seats.values()) or config.concurrency
        num_in_flight = min(config.concurrency, progress.total, num_sequences)
        sizes_for = partial(pool_sizes, config.cluster, num_in_flight, has_plugins=has_plugins)
        opening = actor_pools(arguments, sizes_for, config.cluster.writers)

    async def drive() -> None:
        async with opening as pools:
            driver = Driver(pools, cells, admission, progress, job.budget, job.metrics, stop)
            await driver.start_actors()
            monitor = Monitor(
                config, ready, pools, driver.runners, admission, progress, job.recorder
            )
            with display(progress, job.console) as redraw:
                job.activity.running()
                await driver.run(monitor, redraw)

    run_async(drive(), on_interrupt=stop.set)
    job.activity.running("The units have ended.")


def demand_of(cells: Sequence[Cell], *, whole: bool = False) -> Demand:
    """What is left of these cells' work needs, or with `whole` all of it."""
    samples, services, saved = list[Question[Any]](), set[str](), dict[str, Any]()
    adapters: dict[str, dict[str, Adapter]] = defaultdict(dict)
    for cell in cells:
        needs, job = cell.survey.whole if whole else cell.survey.left, cell.job
        samples += job.to_serve(needs.samples)
        services |= needs.services | job.services
        saved |= job.saved_weights
        for model, own in job.adapters.by_model.items():
            adapters[model] |= {one.id: one for one in own}
    listed = {model: list(own.values()) for model, own in adapters.items()}
    return Demand(samples, saved if "surrogate" in services else None, listed, bool(services))


def _max_calls(cells: Sequence[Cell]) -> Counter[str]:
    most: Counter[str] = Counter()
    for cell in cells:
        for kind, count in cell.max_calls.items():
            most[kind] = max(most[kind], count)
    return most
