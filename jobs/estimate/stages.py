"""Checks a job or a pipeline as `run` does, without writing, and counts each of its stages."""

from collections.abc import Sequence

from duologue.config.loading import ConfigSource, load, naming
from duologue.config.schema import Config
from duologue.jobs.estimate.counting import Stage, count_stage
from duologue.jobs.launch import naming_config
from duologue.jobs.pipeline.planning import earlier_stages, plan_stages
from duologue.jobs.running.cell import Cell
from duologue.logs import without_repeats
from duologue.memo import memoizing
from duologue.store.folder import Folder


def estimate(source: ConfigSource, overrides: Sequence[str] = ()) -> list[Stage]:
    loaded = load(source, overrides)
    with naming_config(source, loaded), without_repeats(), memoizing():
        if isinstance(loaded, Config):
            return [count_stage(loaded.KIND.name, [Cell(loaded)], [])]
        earlier_stages(Folder(loaded.out))
        stages = []
        for name, cells, awaits in plan_stages(loaded):
            with naming(f"stages.{name}: "):
                stages.append(count_stage(name, cells, awaits))
        return stages
