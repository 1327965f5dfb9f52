"""Checks a job or a pipeline as `run` does, without writing, and counts each of its stages."""

from collections.abc import Callable, Sequence
from itertools import takewhile

from duologue.config.loading import ConfigSource, config_origin, load
from duologue.config.pipeline import Pipeline, stage_of
from duologue.config.schema import Config
from duologue.jobs.estimate.corpus import corpus_workload, scenarios_workload
from duologue.jobs.estimate.counting import Stage, count_stage
from duologue.jobs.estimate.episodes import episodes_workload
from duologue.jobs.estimate.judging import judge_workload
from duologue.jobs.estimate.label import label_workload
from duologue.jobs.estimate.lookahead import lookahead_workload
from duologue.jobs.estimate.stand_ins import with_stand_ins
from duologue.jobs.estimate.training import export_workload, surrogate_workload, train_workload
from duologue.jobs.estimate.workload import Job, Output, Workload
from duologue.jobs.launch import PLANNERS, naming_config
from duologue.jobs.pipeline.checks import check_wiring
from duologue.jobs.pipeline.job import Order, earlier_stages, naming_stage, order_of
from duologue.jobs.running.bookkeeping import refuse_more_work
from duologue.jobs.running.cell import Cell, open_snapshot
from duologue.jobs.running.checks import Say
from duologue.prompts import Prompts
from duologue.store.folder import Folder

WORKLOADS: dict[str, Callable[[Job], Workload]] = {
    "episodes": episodes_workload,
    "judge": judge_workload,
    "lookahead": lookahead_workload,
    "corpus": corpus_workload,
    "scenarios": scenarios_workload,
    "label": label_workload,
    "export": export_workload,
    "train": train_workload,
    "surrogate": surrogate_workload,
}


def estimate(source: ConfigSource, overrides: Sequence[str], say: Say) -> list[Stage]:
    config = load(source, overrides)
    with naming_config(config_origin(source)):
        if isinstance(config, Config):
            job = _checked(Order(config), {}, say)
            return [count_stage(config.job, [(job, WORKLOADS[config.job](job))], [])]
        return _pipeline(config, say)


def _pipeline(pipeline: Pipeline, say: Say) -> list[Stage]:
    earlier_stages(Folder(pipeline.out))
    coming: dict[str, Output] = {}
    stages = []
    for batch in pipeline.batches():
        name, cells, awaits = stage_of(batch[0]) if len(batch) > 1 else batch[0], [], set()
        with naming_stage(name):
            for cell in batch:
                config, is_in_use = order_of(cell, pipeline)
                check_wiring(config, pipeline)
                inputs = pipeline.stages[cell].inputs & coming.keys()
                played = _labelled_stages(cell, pipeline)
                if played.keys() & coming.keys():
                    config = _labelling(config, played)
                    inputs = frozenset(played.keys() & coming.keys())
                outputs = {pipeline.stages[one].config.out: coming[one] for one in inputs}
                job = _checked(Order(config, is_in_use), outputs, say)
                cells.append((job, workload := WORKLOADS[config.job](job)))
                awaits |= set(map(stage_of, inputs))
                if inputs or _will_write(job, workload, is_in_use=is_in_use):
                    if is_in_use:
                        raise refuse_more_work(job.stored.folder)
                    coming[cell] = workload.output
            stages.append(count_stage(name, cells, sorted(awaits)))
    return stages


def _labelled_stages(cell: str, pipeline: Pipeline) -> dict[str, str]:
    """The folders that `job: label` reads without naming them: the pipeline's own episodes."""
    config = pipeline.stages[cell].config
    if not (config.job == "label" and config.label and set(config.label.source) <= {pipeline.out}):
        return {}
    earlier = takewhile(lambda item: item[0] != cell, pipeline.stages.items())
    return {
        name: one.config.out for name, one in earlier if one.config.job in ("episodes", "judge")
    }


def _labelling(config: Config, played: dict[str, str]) -> Config:
    assert config.label
    label = config.label.model_copy(update={"source": tuple(played.values())})
    return config.model_copy(update={"label": label})


def _will_write(job: Job, workload: Workload, *, is_in_use: bool) -> bool:
    if job.config.job == "export":
        return not is_in_use
    return any(batch.left for batch in workload.batches) or bool(job.plan and job.plan.wrap_up)


def _checked(order: Order, coming: dict[str, Output], say: Say) -> Job:
    config, is_in_use = order
    stand_in = with_stand_ins(config, coming) if coming else config
    if config.job in PLANNERS and not (coming and config.job in ("judge", "label")):
        # What a planner says of stand-ins would mislead.
        hear = (lambda _: None) if coming else say
        cell = Cell(stand_in, PLANNERS[config.job], lambda: None, hear, is_in_use=is_in_use)
        plan, prompts = cell.plan, cell.prompts
    else:
        plan, prompts = None, Prompts.load(config.prompts)
    stored = open_snapshot(Folder(config.out), is_in_use=is_in_use)
    return Job(config, stand_in, prompts, stored, plan, coming)
