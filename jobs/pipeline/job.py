"""Runs a config's stages in order. Each is an ordinary job, in a folder of its own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from duologue.config.pipeline import Pipeline, stage_of
from duologue.config.schema import Config
from duologue.errors import InputError, RunError
from duologue.jobs.pipeline.checks import check_endpoints, check_stage
from duologue.jobs.running.activity import Activity, tracked
from duologue.jobs.running.checks import Say
from duologue.store import manifest as run_json
from duologue.store.folder import Folder
from duologue.store.job_status import holds_files
from duologue.store.lock import locked
from duologue.store.pipeline import read_stages, write_stages
from duologue.store.run import Run


class Order(NamedTuple):
    config: Config
    # Whether a later stage has begun with its output.
    is_in_use: bool = False


def run_pipeline(
    pipeline: Pipeline, run_jobs: Callable[[list[Order], Activity], int], say: Say
) -> int:
    """Gives the number of failed units."""
    folder, num_failed = Folder(pipeline.out), 0
    configs = [stage.config for stage in pipeline.stages.values()]
    with locked(folder) as check_lock, tracked(folder, check_lock, configs, say) as activity:
        stages = list(dict.fromkeys([*pipeline.stages, *earlier_stages(folder)]))
        activity.starting("Checking every stage's config.")
        for name, (config, _) in pipeline.stages.items():
            with naming_stage(name):
                check_stage(config, pipeline)
        activity.step("Checking every stage's endpoints.")
        check_endpoints(pipeline, activity.recording(say))
        write_stages(folder, stages)
        activity.is_under_way = True
        try:
            batches = pipeline.batches()
            for number, batch in enumerate(batches, start=1):
                name = stage_of(batch[0]) if len(batch) > 1 else batch[0]
                cells = f", in {len(batch):,} cells" if len(batch) > 1 else ""
                say(f"Stage {number} of {len(batches)}: {name}{cells}")
                activity.starting("Planning.", stages=batch)
                orders = [order_of(cell, pipeline) for cell in batch]
                with naming_stage(name):
                    run_jobs(orders, activity)
                for cell, (config, _) in zip(batch, orders, strict=True):
                    max_failed = pipeline.max_failed if pipeline.users_of(cell) else 1
                    num_failed += _check_failures(cell, config, max_failed, say)
        except (RunError, KeyboardInterrupt):
            say(f"To resume, run the same command with out={folder.label}")
            raise
    return num_failed


def earlier_stages(folder: Folder) -> list[str]:
    earlier = list(read_stages(folder))
    if not earlier and holds_files(folder):
        raise InputError(
            f"out: {folder.label} holds other files and is not a pipeline's folder. Choose a "
            "new folder."
        )
    return earlier


def order_of(name: str, pipeline: Pipeline) -> Order:
    is_in_use = any(Folder(one.out).exists(run_json.FILE) for one in pipeline.users_of(name))
    return Order(pipeline.stages[name].config, is_in_use)


def _check_failures(name: str, config: Config, max_failed: float, say: Say) -> int:
    counts = Run(config.out).counts
    for kind, count in counts.items():
        # One trial of a grid is enough to give an adapter.
        if not count.ok if kind == "train" else count.failed > max_failed * count.planned:
            raise RunError(
                f"Stage {name}: {count.failed:,} of {count.planned:,} units of {kind} failed, "
                f"which is over max_failed ({max_failed:g}). `duologue status {config.out}` says "
                "why."
            )
        if count.failed:
            say(f"Warning: {count.failed:,} of {count.planned:,} units of {kind} failed.")
    return sum(count.failed for count in counts.values())


@contextmanager
def naming_stage(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"stages.{name}: {error}") from None
