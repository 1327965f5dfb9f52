"""Runs a job from its config to its finished folder. Ray is imported only when there is work."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import NamedTuple

from rich.console import Console

from duologue.config.loading import ConfigSource, config_origin, load
from duologue.config.pipeline import Pipeline
from duologue.config.schema import Config
from duologue.errors import InputError
from duologue.jobs.pipeline.job import run_pipeline
from duologue.jobs.pipeline.planning import Order
from duologue.jobs.running.activity import Activity, tracked
from duologue.jobs.running.cell import Cell
from duologue.jobs.running.run_folder import compact_after_kill
from duologue.jobs.running.work import work
from duologue.jobs.train.job import run_training
from duologue.jobs.train.method import TrainJob
from duologue.kinds.base import JobKind
from duologue.logs import log, without_repeats
from duologue.memo import memoizing
from duologue.store.folder import Folder
from duologue.store.lock import locked
from duologue.store.run import Run


class Launched(NamedTuple):
    """`run` is the last stage's, if `out` holds a pipeline."""

    out: str
    run: Run
    num_failed: int


def launch(source: ConfigSource, overrides: Sequence[str] = ()) -> Launched:
    config, console = load(source, overrides), Console(stderr=True)
    with naming_config(source, config):
        if isinstance(config, Config):
            num_failed, last = run_jobs([Order(config)], None, console), config
        else:
            num_failed = _run_stages(config, console)
            last = list(config.stages.values())[-1].config
    return Launched(config.out, Run(last.out), num_failed)


def _run_stages(pipeline: Pipeline, console: Console) -> int:
    """The first stage is planned twice with nothing written between, so both share one memo."""
    with ExitStack() as memo:
        memo.enter_context(memoizing())
        return run_pipeline(pipeline, partial(run_jobs, console=console, on_planned=memo.close))


def run_jobs(
    orders: Sequence[Order],
    activity: Activity | None,
    console: Console,
    make: Callable[..., JobKind] | None = None,
    on_planned: Callable[[], None] = lambda: None,
) -> int:
    """Runs jobs of one kind that can share their models. Gives the number of units that failed.

    `activity` is the pipeline's, if they are its stages. `make` replaces the configs' kind.
    """
    is_stage = activity is not None

    def on_stop() -> None:
        if not is_stage:
            log.info(f"Stopped. To resume, run the same command with out={cells[0].folder.label}")

    with ExitStack() as locks:
        cells = []
        with without_repeats(), memoizing():
            for config, is_in_use in orders:
                check_lock = locks.enter_context(locked(Folder(config.out)))
                activity = activity or locks.enter_context(_tracked_alone(config, check_lock))
                compact_after_kill(Folder(config.out))
                cells.append(Cell(config, check_lock, make=make, is_in_use=is_in_use))
        on_planned()
        if isinstance(cells[0].job, TrainJob):  # Its units run on trainers, and not on runners.
            return sum(run_training(cell, on_stop, activity) for cell in cells)
        return work(cells, console, on_stop, activity=activity)


@contextmanager
def _tracked_alone(config: Config, check_lock: Callable[[], None]) -> Iterator[Activity]:
    """For a job that is no pipeline's stage."""
    with tracked(Folder(config.out), check_lock, [config]) as activity:
        activity.starting("Planning.")
        yield activity


@contextmanager
def naming_config(source: ConfigSource, loaded: Config | Pipeline) -> Iterator[None]:
    """Put the config's name before errors that begin with one of its keys."""
    try:
        yield
    except InputError as error:
        key = str(error).replace(".", ":").replace(" ", ":").partition(":")[0]
        if key in (
            *(type(loaded).model_fields if isinstance(loaded, Config) else ["out"]),
            "stages",
            "grid",
        ):
            raise InputError(f"{config_origin(source)}: {error}") from None
        raise
