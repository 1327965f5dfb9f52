"""Runs a job from its config to its finished folder. Ray is imported only when there is work."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache, partial
from typing import NamedTuple

from rich.console import Console

from duologue.config.loading import ConfigSource, config_origin, load
from duologue.config.schema import Config
from duologue.errors import InputError
from duologue.jobs.corpus import plan_corpus
from duologue.jobs.episodes import plan_episodes
from duologue.jobs.export.job import run_export
from duologue.jobs.judge import plan_judging
from duologue.jobs.label.job import plan_labelling
from duologue.jobs.lookahead.job import plan_lookahead
from duologue.jobs.pipeline.job import Order, run_pipeline
from duologue.jobs.running.activity import Activity, tracked
from duologue.jobs.running.cell import Cell, open_snapshot
from duologue.jobs.running.plan import Planner
from duologue.jobs.running.work import work
from duologue.jobs.scenarios import plan_scenarios
from duologue.jobs.surrogate import save_surrogate
from duologue.jobs.terminal import speaker
from duologue.jobs.train.job import run_training
from duologue.prompts import Prompts
from duologue.store.folder import Folder
from duologue.store.lock import locked
from duologue.store.run import Run

PLANNERS: dict[str, Planner] = {
    "episodes": plan_episodes,
    "judge": plan_judging,
    "lookahead": plan_lookahead,
    "corpus": plan_corpus,
    "scenarios": plan_scenarios,
    "label": plan_labelling,
}


class Launched(NamedTuple):
    """`run` is the last stage's, if `out` holds a pipeline."""

    out: str
    run: Run
    num_failed: int


def launch(source: ConfigSource, overrides: Sequence[str] = ()) -> Launched:
    config, console = load(source, overrides), Console(stderr=True)
    with naming_config(config_origin(source)):
        if isinstance(config, Config):
            num_failed, last = _run_jobs([Order(config)], None, console), config
        else:
            run_jobs = partial(_run_jobs, console=console)
            num_failed = run_pipeline(config, run_jobs, speaker(console))
            last = list(config.stages.values())[-1].config
    return Launched(config.out, Run(last.out), num_failed)


def run_planned(config: Config, planner: Planner, console: Console) -> int:
    """Runs one job that its caller plans. Gives the number of units that failed."""
    return _run_cells([Order(config)], planner, console)


def _run_jobs(orders: Sequence[Order], activity: Activity | None, console: Console) -> int:
    """Jobs of one kind that can share their models. Gives the number of units that failed.

    `activity` is the pipeline's, if they are its stages.
    """
    is_stage, say = activity is not None, speaker(console)
    if planner := PLANNERS.get(orders[0].config.job):
        return _run_cells(orders, planner, console, activity)
    return sum(_run_alone(*order, say, is_stage=is_stage, activity=activity) for order in orders)


def _run_cells(
    orders: Sequence[Order], planner: Planner, console: Console, activity: Activity | None = None
) -> int:
    say, is_stage = speaker(console), activity is not None

    def on_stop() -> None:
        if not is_stage:
            say(f"Stopped. To resume, run the same command with out={cells[0].folder.label}")

    with ExitStack() as locks:
        cells, say_once = [], cache(say)
        for config, is_in_use in orders:
            check_lock = locks.enter_context(locked(Folder(config.out)))
            activity = activity or locks.enter_context(_tracked_alone(config, check_lock, say))
            cells.append(Cell(config, planner, check_lock, say_once, is_in_use=is_in_use))
        return work(cells, console, on_stop, activity=activity)


def _run_alone(
    config: Config,
    is_in_use: bool,
    say: Callable[[str], None],
    *,
    is_stage: bool,
    activity: Activity | None = None,
) -> int:
    folder = Folder(config.out)
    with locked(folder) as check_lock, ExitStack() as stack:
        activity = activity or stack.enter_context(_tracked_alone(config, check_lock, say))
        prompts, stored = Prompts.load(config.prompts), open_snapshot(folder, is_in_use=is_in_use)
        if config.job == "train":
            return run_training(
                config,
                prompts,
                stored,
                check_lock,
                say,
                is_stage=is_stage,
                is_in_use=is_in_use,
                activity=activity,
            )
        activity.running(f"Doing the work of job: {config.job}.")
        if config.job == "export":
            run_export(config, stored, say, is_in_use=is_in_use)
        else:
            save_surrogate(config, prompts, stored, say)
    return 0


@contextmanager
def _tracked_alone(
    config: Config, check_lock: Callable[[], None], say: Callable[[str], None]
) -> Iterator[Activity]:
    """For a job that is no pipeline's stage."""
    with tracked(Folder(config.out), check_lock, [config], say) as activity:
        activity.starting("Planning.")
        yield activity


@contextmanager
def naming_config(origin: str) -> Iterator[None]:
    """Put the config's name before errors that begin with one of its keys."""
    try:
        yield
    except InputError as error:
        key = str(error).replace(".", ":").replace(" ", ":").partition(":")[0]
        if key in (*Config.model_fields, "stages", "grid"):
            raise InputError(f"{origin}: {error}") from None
        raise
