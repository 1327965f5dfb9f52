"""Plans every stage of a pipeline before any has run, each on what the earlier ones will leave."""

from collections.abc import Iterator
from typing import NamedTuple

from duologue.config.loading import naming
from duologue.config.pipeline import Pipeline, stage_of
from duologue.config.schema import Config
from duologue.errors import InputError
from duologue.jobs.running.cell import Cell
from duologue.kinds.base import JobKind
from duologue.store import manifest as run_json
from duologue.store.folder import Folder
from duologue.store.job_status import holds_files
from duologue.store.pipeline import read_stages


class Order(NamedTuple):
    """A job that is to be run."""

    config: Config
    # Whether a later stage has begun with its output.
    is_in_use: bool = False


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


class PlannedStage(NamedTuple):
    """The cells that run together. `awaits` names the unfinished stages that they read."""

    name: str
    cells: list[Cell]
    awaits: list[str]


def plan_stages(pipeline: Pipeline) -> Iterator[PlannedStage]:
    coming: dict[str, JobKind] = {}
    names = {stage.config.out: name for name, stage in pipeline.stages.items()}
    for batch in pipeline.batches():
        name, cells, awaits = stage_of(batch[0]) if len(batch) > 1 else batch[0], [], set()
        for one in batch:
            config, is_in_use = order_of(one, pipeline)
            with naming(f"stages.{name}: "):
                cells.append(cell := Cell(config, coming=dict(coming), is_in_use=is_in_use))
            inputs = {pipeline.stages[other].config.out for other in pipeline.stages[one].inputs}
            awaits |= (read := cell.job.awaits | inputs & coming.keys())
            if read or cell.has_work:
                coming[config.out] = cell.job
        yield PlannedStage(name, cells, sorted({stage_of(names[out]) for out in awaits}))
