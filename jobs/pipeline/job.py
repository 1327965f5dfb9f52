"""Runs a config's stages in order. Each is an ordinary job, in a folder of its own."""

from collections.abc import Callable

from msgspec.structs import replace

from duologue.config.loading import naming
from duologue.config.pipeline import Pipeline, stage_of
from duologue.config.schema import Config
from duologue.errors import RunError
from duologue.jobs.pipeline.checks import check_endpoints
from duologue.jobs.pipeline.planning import Order, earlier_stages, order_of, plan_stages
from duologue.jobs.running.activity import Activity, tracked
from duologue.logs import copied_to, log, muted
from duologue.memo import memoizing
from duologue.store.folder import Folder
from duologue.store.lock import locked
from duologue.store.manifest import read_manifest
from duologue.store.pipeline import write_stages
from duologue.store.run import Run


def run_pipeline(pipeline: Pipeline, run_jobs: Callable[[list[Order], Activity], int]) -> int:
    """Gives the number of failed units."""
    folder, num_failed = Folder(pipeline.out), 0
    configs = [stage.config for stage in pipeline.stages.values()]
    with locked(folder) as check_lock, tracked(folder, check_lock, configs) as activity:
        stages = list(dict.fromkeys([*pipeline.stages, *earlier_stages(folder)]))
        activity.starting("Checking every stage's config.")
        with muted(), memoizing():
            planned = list(plan_stages(pipeline))
        activity.step("Checking every stage's endpoints.")
        with copied_to(activity.step):
            check_endpoints(pipeline, planned)
        del planned  # Each stage is planned again when its turn comes.
        write_stages(folder, stages)
        activity.is_under_way = True
        try:
            batches = pipeline.batches()
            for number, batch in enumerate(batches, start=1):
                name = stage_of(batch[0]) if len(batch) > 1 else batch[0]
                cells = f", in {len(batch):,} cells" if len(batch) > 1 else ""
                log.info(f"Stage {number} of {len(batches)}: {name}{cells}")
                activity.starting("Planning.", stages=batch)
                orders = [order_of(cell, pipeline) for cell in batch]
                with naming(f"stages.{name}: "):
                    run_jobs(orders, activity)
                for cell, (config, _) in zip(batch, orders, strict=True):
                    max_failed = pipeline.max_failed if pipeline.users_of(cell) else 1
                    num_failed += _check_failures(cell, config, max_failed)
        except (RunError, KeyboardInterrupt):
            log.info(f"To resume, run the same command with out={folder.label}")
            raise
    return num_failed


def _check_failures(name: str, config: Config, max_failed: float) -> int:
    # A retired policy's failures are never tried again, so they must not hold up later stages.
    retired = read_manifest(Folder(config.out)).retired
    counts = {
        kind: replace(
            count,
            planned=count.planned - retired.units.get(kind, 0),
            failed=count.failed - retired.failed.get(kind, 0),
        )
        for kind, count in Run(config.out).counts.items()
    }
    for kind, count in counts.items():
        # One trial of a grid is enough to give an adapter.
        if not count.ok if kind == "train" else count.failed > max_failed * count.planned:
            raise RunError(
                f"Stage {name}: {count.failed:,} of {count.planned:,} units of {kind} failed, "
                f"which is over max_failed ({max_failed:g}). `duologue status {config.out}` says "
                "why."
            )
        if count.failed:
            log.warning(f"{count.failed:,} of {count.planned:,} units of {kind} failed.")
    return sum(count.failed for count in counts.values())
