"""Pilots a job's stages in order in a scratch folder, each on what the earlier pilots left."""

import json
import time
from collections.abc import Mapping, Sequence
from statistics import fmean

from rich.console import Console

from duologue.config.loading import ConfigSource, load, naming
from duologue.config.pipeline import Pipeline
from duologue.config.policies import AdapterConfig
from duologue.config.schema import Config
from duologue.config.sections import with_replaced
from duologue.config.training import TrainConfig
from duologue.errors import InputError
from duologue.jobs.check.projection import Projection
from duologue.jobs.check.throughput import Span
from duologue.jobs.check.units import pilot_units, reserved_gpus
from duologue.jobs.estimate.counting import Stage
from duologue.jobs.estimate.fitting import refuse_misfits
from duologue.jobs.estimate.stages import estimate
from duologue.jobs.launch import naming_config
from duologue.jobs.pipeline.checks import check_endpoints
from duologue.jobs.pipeline.planning import plan_stages
from duologue.jobs.running.cell import Cell
from duologue.jobs.running.models import open_model_pool
from duologue.jobs.running.work import work
from duologue.jobs.train.pilot import pilot_training
from duologue.kinds.base import JobKind
from duologue.kinds.retiring import named_in
from duologue.logs import copied_to, log, muted
from duologue.paths import is_within
from duologue.prompts import Prompts
from duologue.store.folder import Folder
from duologue.store.pipeline import write_stages


def check_job(
    source: ConfigSource, overrides: Sequence[str], scratch: str, size: int | None, console: Console
) -> list[Projection]:
    real = load(source, overrides)
    if is_within(Folder(scratch).address, Folder(real.out).address):
        raise InputError(f"{scratch} is within out, which a check leaves alone. Use --keep FOLDER.")
    with muted():
        stages = estimate(source, overrides)
    refuse_misfits(stages, source)
    pilot = load(source, [*overrides, "out=" + json.dumps(scratch.replace("${", "\\${"))])
    with naming_config(source, real):
        if isinstance(real, Config) and isinstance(pilot, Config):
            return [_pilot(stages[0], [_reading(pilot, real)], 1, size, console)]
        assert isinstance(real, Pipeline)
        assert isinstance(pilot, Pipeline)
        with muted():
            planned = list(plan_stages(real))
        check_endpoints(real, planned)
        write_stages(Folder(scratch), list(pilot.stages))
        done: dict[str, Projection] = {}
        jobs = {cell.config.out: cell.job for stage in planned for cell in stage.cells}
        results = []
        for number, (stage, batch) in enumerate(zip(stages, pilot.batches(), strict=True), start=1):
            log.info(f"Stage {number} of {len(stages)}: {stage.name}")
            configs = [_reading(pilot.stages[one].config, real.stages[one].config) for one in batch]
            inputs = {
                pilot.stages[name].config.out: (jobs[real.stages[name].config.out], done[name])
                for name in _inputs(pilot, batch)
            }
            with naming(f"stages.{stage.name}: "):
                results.append(_pilot_after(inputs, stage, configs, size, console))
            done |= dict.fromkeys(batch, results[-1])
        return results


def _inputs(pipeline: Pipeline, batch: Sequence[str]) -> list[str]:
    return sorted({name for cell in batch for name in pipeline.stages[cell].inputs})


def _reading(pilot: Config, real: Config) -> Config:
    """A job that would judge the episodes in `out` judges a copy of them."""
    if real.job == "judge" and not real.source:
        return pilot.model_copy(update={"source": real.out})
    # The pilot's folder is new, so it lacks the retired policies that only `out` has.
    return pilot.model_copy(update={"retired": named_in(pilot)})


def _pilot_after(
    inputs: Mapping[str, tuple[JobKind, Projection]],
    stage: Stage,
    configs: Sequence[Config],
    size: int | None,
    console: Console,
) -> Projection:
    """An earlier pilot may have left too little, such as no example above a threshold."""
    growth = fmean(result.growth for _, result in inputs.values()) if inputs else 1
    try:
        return _pilot(stage, configs, growth, size, console)
    except InputError as error:
        if not (inputs or stage.awaits):
            raise
        note = f"It could not run on what the earlier pilots left: {error}"
    log.info(note)
    coming = {out: job for out, (job, _) in inputs.items()}

    def unless_coming(adapter: AdapterConfig) -> AdapterConfig | None:
        return None if any(is_within(adapter.path, out) for out in coming) else adapter

    configs = [with_replaced(one, AdapterConfig, unless_coming) for one in configs]
    if coming and any(next(stream, None) for stream in Cell(configs[0], coming=coming).streams()):
        result = pilot_units(stage, configs, size, console, coming)
        note += " So it ran without their adapters, and with a bundled task in place of theirs."
    else:
        result = _start_models(stage)
    result.notes.insert(0, f"{note} A larger --pilot leaves more.")
    return result


def _pilot(
    stage: Stage, configs: Sequence[Config], growth: float, size: int | None, console: Console
) -> Projection:
    if isinstance(stage.config.settings, TrainConfig):
        # The cells of a grid are trained one after another.
        first, *others = (pilot_training(stage, one, growth) for one in configs)
        for other in others:
            first.add(other)
        return first
    if not stage.config.KIND.can_be_piloted:
        return _start_models(stage)
    if stage.whole.units:
        return pilot_units(stage, configs, size, console)
    began, logged = time.monotonic(), list[str]()
    with copied_to(logged.append):
        work([Cell(config) for config in configs], console, lambda: None)
    wall = Span.exactly(time.monotonic() - began)
    return Projection(stage.name, stage.config, wall=wall, growth=growth, notes=logged[-1:])


def _start_models(stage: Stage) -> Projection:
    """For a stage that cannot be piloted. Each model still answers each kind of request."""
    config, began, gpus = stage.config, time.monotonic(), 0.0
    hosted = stage.demand.to_host(config)
    if hosted or stage.demand.samples:
        with open_model_pool(config, stage.demand, Prompts.load(config.prompts)) as model_pool:
            for name in model_pool.taking_turns:
                model_pool.serve([[name]])
            model_pool.serve()
            gpus = reserved_gpus(hosted, config.engine)
    wall = Span.exactly(time.monotonic() - began)
    return Projection(
        stage.name,
        config,
        wall=wall,
        gpus=gpus,
        is_whole=not stage.whole.units and config.KIND.can_be_piloted,
    )
