"""Multiplies out the units of a stage, in each case, for the whole job and for what is left."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import PurePath
from typing import NamedTuple

import polars as pl

from duologue.config.pipeline import stage_of
from duologue.config.schema import Config
from duologue.config.training import TrainConfig
from duologue.core.cases import Case
from duologue.jobs.estimate.gpus import Gpus, gpus_of_models, gpus_of_training
from duologue.jobs.estimate.usage import MOST_WRAPPING_TOKENS, Tally, Use, reply_tokens, use_of_one
from duologue.jobs.running.cell import Cell
from duologue.jobs.running.models import Demand, check_price, section_of
from duologue.jobs.running.preflight import CHECK_PROMPT
from duologue.jobs.running.reply_check import HOSTED_CHECK_TOKENS
from duologue.jobs.running.work import demand_of
from duologue.kinds.base import JobKind
from duologue.store import journal

# The role of the questions that try each model before work starts. `calls` does not hold them.
CHECK = "check"
# With more groups of units than this, each is measured on one of the usual tasks.
MAX_GROUPS_ON_ALL_TASKS = 20


@dataclass
class Count:
    """A stage's units by kind, and their calls and tokens in each case."""

    units: Counter[str] = field(default_factory=Counter)
    use: dict[Case, Tally] = field(default_factory=lambda: {case: Tally() for case in Case})


class CellCount(NamedTuple):
    """The counts of one run folder of a stage. `folder` is its name if a grid made it.

    `variants` are the policies that a grid made in it, and `num_calls` is the expected number.
    """

    folder: str | None
    variants: list[str]
    num_units: int
    num_left: int
    num_calls: float


@dataclass
class Stage:
    """The estimate for a job, or for cells that run together. `awaits` names unfinished inputs."""

    name: str
    config: Config
    whole: Count
    left: Count
    gpus: Gpus
    awaits: list[str]
    notes: list[str]
    # One question of each sort, and the models and services that the stage needs for them.
    demand: Demand
    cells: list[CellCount]
    # The tokens that a job expects one sequence to hold in a KV cache when its episode ends.
    sequence_tokens: int


def count_stage(name: str, cells: Sequence[Cell], awaits: list[str]) -> Stage:
    whole, left, notes, counted = Count(), Count(), list[str](), []
    has_many = sum(len(cell.job.groups) for cell in cells) > MAX_GROUPS_ON_ALL_TASKS
    for cell in cells:
        job, calls_before = cell.job, _num_calls(whole)
        whole.units.update(cell.survey.whole.num_units)
        left.units.update(cell.survey.left.num_units)
        for (number, group), case in product(enumerate(job.groups), Case):
            tasks = job.sample_tasks.for_case(case) if job.sample_tasks else []
            tasks = [tasks[number % len(tasks)]] if has_many and tasks else tasks
            if group.total or group.left:
                use = use_of_one(job, group, tasks, case)
                whole.use[case].add(use, group.total)
                left.use[case].add(use, group.left)
        whole.use[Case.RETRIED].add(_earlier_tries(job, list(cell.survey.whole.num_units)))
        counted.append(_count_cell(name, cell, _num_calls(whole) - calls_before))
        notes += job.plan_notes()
        if job.stored.folder.names(journal.DIRECTORY):
            notes.append(
                "Units that were stopped midway count whole. A resume replays their replies."
            )
    config, demand = cells[0].config, demand_of(cells, whole=True)
    for case in Case:
        whole.use[case].add(_preflight_checks(cells, case, whole=True))
        left.use[case].add(_preflight_checks(cells, case, whole=False))
    for model in sorted(demand.models(config)):
        if config.models[model].backend == "openai":
            check_price(config, model)
    gpus, notes = _gpus(cells, demand), list(dict.fromkeys(notes))
    tokens = demand.sequence_tokens(cells[0].job.prompts)
    return Stage(name, config, whole, left, gpus, awaits, notes, demand, counted, tokens)


def _num_calls(count: Count) -> float:
    return sum(use.calls for use in count.use[Case.EXPECTED].values())


def _count_cell(stage: str, cell: Cell, num_calls: float) -> CellCount:
    folder, survey = PurePath(cell.config.out).name, cell.survey
    playing = cell.job.fingerprint.policies
    return CellCount(
        folder if folder.startswith(f"{stage_of(stage)}+") else None,
        [name for name in cell.config.policies if "+" in name and name in playing],
        survey.whole.num_units.total(),
        survey.left.num_units.total(),
        num_calls,
    )


def _gpus(cells: Sequence[Cell], demand: Demand) -> Gpus:
    config = cells[0].config
    hosted = demand.to_host(config)
    if isinstance(config.settings, TrainConfig):
        return gpus_of_training(config.settings, hosted)
    needs = {need for cell in cells for need in cell.survey.whole.models}
    sections = ([section_of(model) for model in need] for need in needs)
    return gpus_of_models(hosted, sections, has_waves=config.cluster.check_capacity)


def _preflight_checks(cells: Sequence[Cell], case: Case, *, whole: bool) -> Tally:
    requests, tally = {}, Tally()
    for cell in cells:
        for asked in (cell.survey.whole if whole else cell.survey.left).asked:
            for one in cell.job.to_serve([asked.question]):
                requests[one.model, one.schema, one.sampling] = asked
    for (model, schema, sampling), asked in requests.items():
        is_endpoint = cells[0].config.models[model].backend == "openai"
        is_whole = is_endpoint or sampling.top_logprobs
        reply = reply_tokens(asked, case) if is_whole else HOSTED_CHECK_TOKENS
        prompt = case.tokens(len(CHECK_PROMPT + schema.text)) + MOST_WRAPPING_TOKENS
        tally.add(Tally({(model, CHECK): Use(1, prompt, reply * (sampling.n or 1))}))
    return tally


def _earlier_tries(job: JobKind, kinds: list[str]) -> Tally:
    """The calls of units that failed, or had more tries. Each has `max_tries` anew on a resume."""
    if (stored := job.stored).index.is_empty():
        return Tally()
    calls = stored.scan("calls")
    has_failed = (pl.col("status") == "failed") | (pl.col("num_earlier_errors") > 0)
    was_last_try = pl.col("place").str.ends_with(f"/{job.config.max_tries - 1}")
    exhausted = calls.filter(pl.col("status") != "ok", was_last_try).select("unit_id").collect()
    units = stored.index.filter(
        has_failed | pl.col("unit_id").is_in(exhausted["unit_id"].implode()),
        pl.col("kind").is_in(kinds),
    )
    totals = (
        calls.join(units.lazy(), on="unit_id", how="semi")
        .group_by("model", "role")
        .agg(pl.len(), pl.col("prompt_tokens", "completion_tokens").sum())
    )
    return Tally({(model, role): Use(*sums) for model, role, *sums in totals.collect().rows()})
