"""Pilots a job's stages in order in a scratch folder, each on what the earlier pilots left."""

import json
import time
from collections.abc import Sequence
from functools import cache
from statistics import fmean

from rich.console import Console

from duologue.config.loading import ConfigSource, config_origin, load
from duologue.config.pipeline import Pipeline
from duologue.config.pipeline import Stage as PipelineStage
from duologue.config.schema import Config
from duologue.errors import InputError
from duologue.jobs.check.projection import Projection
from duologue.jobs.check.throughput import Span
from duologue.jobs.check.training import pilot_training
from duologue.jobs.check.units import pilot_units, reserved_gpus
from duologue.jobs.estimate.counting import Stage
from duologue.jobs.estimate.fitting import refuse_misfits
from duologue.jobs.estimate.stages import estimate
from duologue.jobs.estimate.stand_ins import with_stand_ins
from duologue.jobs.export.job import run_export
from duologue.jobs.launch import PLANNERS, naming_config
from duologue.jobs.pipeline.checks import check_endpoints, check_stage
from duologue.jobs.pipeline.job import naming_stage
from duologue.jobs.running.checks import Say
from duologue.jobs.running.models import open_fleet
from duologue.jobs.terminal import speaker
from duologue.paths import is_within
from duologue.prompts import Prompts
from duologue.store.folder import Folder
from duologue.store.pipeline import write_stages
from duologue.store.snapshot import Snapshot

# These can run on a bundled task, or without an adapter, in place of an earlier stage's output.
_HAVE_STAND_INS = ("episodes", "lookahead", "corpus", "scenarios")


def check_job(
    source: ConfigSource, overrides: Sequence[str], scratch: str, size: int | None, console: Console
) -> list[Projection]:
    say = speaker(console)
    real = load(source, overrides)
    if is_within(Folder(scratch).address, Folder(real.out).address):
        raise InputError(f"{scratch} is within out, which a check leaves alone. Use --keep FOLDER.")
    stages = estimate(source, overrides, lambda _: None)
    refuse_misfits(stages, source, say)
    pilot = load(source, [*overrides, "out=" + json.dumps(scratch.replace("${", "\\${"))])
    with naming_config(config_origin(source)):
        if isinstance(real, Config) and isinstance(pilot, Config):
            return [_pilot(stages[0], [_reading(pilot, real)], 1, size, console)]
        assert isinstance(real, Pipeline)
        assert isinstance(pilot, Pipeline)
        for name, (config, _) in real.stages.items():
            with naming_stage(name):
                check_stage(config, real)
        check_endpoints(real, cache(say))
        write_stages(Folder(scratch), list(pilot.stages))
        done: dict[str, Projection] = {}
        results = []
        for number, (stage, batch) in enumerate(zip(stages, pilot.batches(), strict=True), start=1):
            say(f"Stage {number} of {len(stages)}: {stage.name}")
            configs = [_reading(pilot.stages[one].config, real.stages[one].config) for one in batch]
            inputs = [(pilot.stages[name], done[name]) for name in _inputs(pilot, batch)]
            with naming_stage(stage.name):
                results.append(_pilot_after(inputs, stage, configs, size, console))
            done |= dict.fromkeys(batch, results[-1])
        return results


def _inputs(pipeline: Pipeline, batch: Sequence[str]) -> list[str]:
    return sorted({name for cell in batch for name in pipeline.stages[cell].inputs})


def _reading(pilot: Config, real: Config) -> Config:
    """A job that would judge the episodes in `out` judges a copy of them."""
    if real.job == "judge" and not real.source:
        return pilot.model_copy(update={"source": real.out})
    return pilot


def _pilot_after(
    inputs: Sequence[tuple[PipelineStage, Projection]],
    stage: Stage,
    configs: Sequence[Config],
    size: int | None,
    console: Console,
) -> Projection:
    """An earlier pilot may have left too little, such as no example above a threshold."""
    growth = fmean(result.growth for _, result in inputs) if inputs else 1
    try:
        return _pilot(stage, configs, growth, size, console)
    except InputError as error:
        if not (inputs or stage.awaits):
            raise
        note = f"It could not run on what the earlier pilots left: {error}"
    speaker(console)(note)
    if stage.config.job in _HAVE_STAND_INS:
        coming = [one.config.out for one, _ in inputs]
        result = _pilot(stage, [with_stand_ins(one, coming) for one in configs], 1, size, console)
        note += " So it ran without their adapters, and with a bundled task in place of theirs."
    else:
        result = _start_models(stage, speaker(console))
    result.notes.insert(0, f"{note} A larger --pilot leaves more.")
    return result


def _pilot(
    stage: Stage, configs: Sequence[Config], growth: float, size: int | None, console: Console
) -> Projection:
    job, say = stage.config.job, speaker(console)
    if job in PLANNERS:
        return pilot_units(stage, configs, size, console)
    if job == "train":
        # The cells of a grid are trained one after another.
        first, *others = (pilot_training(stage, one, growth, say) for one in configs)
        for other in others:
            first.add(other)
        return first
    if job == "export":
        began, said = time.monotonic(), list[str]()
        for config in configs:
            run_export(config, Snapshot(Folder(config.out)), said.append, is_in_use=False)
        wall = Span.exactly(time.monotonic() - began)
        return Projection(stage.name, stage.config, wall=wall, growth=growth, notes=said[-1:])
    return _start_models(stage, say)


def _start_models(stage: Stage, say: Say) -> Projection:
    """For a stage that cannot be piloted. Each model still answers each kind of request."""
    config, began, gpus = stage.config, time.monotonic(), 0.0
    hosted = stage.demand.to_host(config)
    if hosted or stage.demand.samples:
        with open_fleet(config, stage.demand, Prompts.load(config.prompts), say) as fleet:
            for name in fleet.taking_turns:
                fleet.serve([[name]])
            fleet.serve()
            gpus = reserved_gpus(hosted)
    wall = Span.exactly(time.monotonic() - began)
    return Projection(stage.name, config, wall=wall, gpus=gpus, is_whole=config.job == "export")
