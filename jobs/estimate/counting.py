"""Multiplies out the units of a stage, in each case, for the whole job and for what is left."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import NamedTuple

import polars as pl

from duologue.config.pipeline import stage_of
from duologue.config.schema import Config
from duologue.engine.usage import CHARS_PER_TOKEN
from duologue.errors import InputError
from duologue.jobs.estimate.cases import Case
from duologue.jobs.estimate.gpus import Gpus, gpus_of_models, gpus_of_training
from duologue.jobs.estimate.meter import MOST_WRAPPING_TOKENS, Meter, Questions, Tally, Use
from duologue.jobs.estimate.workload import Job, Workload
from duologue.jobs.running.checks import CHECK_PROMPT
from duologue.jobs.running.models import TOKENS_PER_MOVE, Demand, section_of
from duologue.jobs.running.reply_check import HOSTED_CHECK_TOKENS as HOSTED_CHECK_TOKENS
from duologue.methods.also.surrogate.requests import Weights
from duologue.store import journal

# The role of the questions that try each model before work starts. `calls` does not hold them.
CHECK = "check"


@dataclass
class Count:
    units: Counter[str] = field(default_factory=Counter)
    use: dict[Case, Tally] = field(default_factory=lambda: {case: Tally() for case in Case})


class CellCount(NamedTuple):
    """One run folder of a stage. `folder` is its name if a grid made it.

    `variants` are the policies that a grid made in it, and `num_calls` is the expected number.
    """

    folder: str | None
    variants: list[str]
    num_units: int
    num_left: int
    num_calls: float


@dataclass
class Stage:
    """One job, or the cells of a grid that run together. `awaits` names unfinished inputs."""

    name: str
    config: Config
    num_cells: int
    whole: Count
    left: Count
    gpus: Gpus
    embeds: bool
    awaits: list[str]
    notes: list[str]
    # One question of each sort, and the models and services that the stage needs for them.
    demand: Demand
    cells: list[CellCount]
    # What a job takes one seat to keep in a KV cache by the end of its episode.
    seat_tokens: int


def count_stage(name: str, cells: Sequence[tuple[Job, Workload]], awaits: list[str]) -> Stage:
    whole, left, notes, counted = Count(), Count(), [], []
    for job, workload in cells:
        calls_before = _num_calls(whole)
        for batch in workload.batches:
            whole.units[batch.kind] += batch.total
            left.units[batch.kind] += batch.left
        for case in Case:
            meter = Meter(case, job.config, job.prompts)
            for batch in workload.batches:
                asks = batch.asks(meter)
                whole.use[case].add(asks, batch.total)
                left.use[case].add(asks, batch.left)
        whole.use[Case.RETRIED].add(_earlier_tries(job, [batch.kind for batch in workload.batches]))
        counted.append(_count_cell(name, job, workload, _num_calls(whole) - calls_before))
        notes += workload.notes
        if job.stored.folder.names(journal.DIRECTORY):
            notes.append(
                "Units that were stopped midway count whole. A resume replays their replies."
            )

    config, workloads = cells[0][0].config, [workload for _, workload in cells]
    samples = [question for one in workloads for question in one.samples]
    for case in Case:
        checks = _opening_checks(samples, config, case)
        whole.use[case].add(checks)
        left.use[case].add(checks, any(left.units.values()))
    _check_budget(config, samples)
    surrogates: dict[str, Weights] | None = (
        {} if any(one.uses_surrogate for one in workloads) else None
    )
    demand = Demand(samples, surrogates, embeds=any(one.embeds for one in workloads))
    gpus = _gpus(config, workloads, demand)
    embeds = any(one.embeds or one.uses_surrogate for one in workloads)
    notes = list(dict.fromkeys(notes))
    seat = _seat_tokens(cells)
    return Stage(
        name, config, len(cells), whole, left, gpus, embeds, awaits, notes, demand, counted, seat
    )


def _num_calls(count: Count) -> float:
    return sum(use.calls for use in count.use[Case.EXPECTED].values())


def _count_cell(stage: str, job: Job, workload: Workload, num_calls: float) -> CellCount:
    folder, plays = PurePath(job.config.out).name, job.config.job == "episodes"
    return CellCount(
        folder if folder.startswith(f"{stage_of(stage)}+") else None,
        [name for name in job.config.policies if plays and "+" in name],
        sum(batch.total for batch in workload.batches),
        sum(batch.left for batch in workload.batches),
        num_calls,
    )


def _seat_tokens(cells: Sequence[tuple[Job, Workload]]) -> int:
    """From the questions that the job itself will measure, where they are known already."""
    first = cells[0][0]
    samples = (one for job, workload in cells for one in (job.plan or workload).samples)
    chars = max((len(one.prompt(first.prompts)) for one in samples), default=0)
    return chars // CHARS_PER_TOKEN + first.config.rules.max_moves * TOKENS_PER_MOVE


def _gpus(config: Config, workloads: Sequence[Workload], demand: Demand) -> Gpus:
    hosted = demand.to_host(config)
    if config.job == "train" and config.train:
        return gpus_of_training(config.train, hosted)
    needs = {tuple(batch.models) for one in workloads for batch in one.batches}
    sections = ([section_of(model) for model in need] for need in needs)
    return gpus_of_models(hosted, sections, has_waves=config.cluster.check_capacity)


def _opening_checks(samples: Questions, config: Config, case: Case) -> Tally:
    tally = Tally()
    for model, schema, sampling in {(one.model, one.schema, one.sampling) for one in samples}:
        is_endpoint = config.models[model].backend == "openai"
        reply = case.reply_tokens(schema, sampling) if is_endpoint else HOSTED_CHECK_TOKENS
        prompt = case.tokens(len(CHECK_PROMPT + schema.text)) + MOST_WRAPPING_TOKENS
        tally.add(Tally({(model, CHECK): Use(1, prompt, reply * (sampling.n or 1))}))
    return tally


def _earlier_tries(job: Job, kinds: list[str]) -> Tally:
    """The calls of units that failed, or had more tries. Each has `max_tries` anew on a resume."""
    stored, calls = job.stored, job.stored.scan("calls")
    if stored.units.is_empty():
        return Tally()
    has_failed = (pl.col("status") == "failed") | (pl.col("earlier_errors").list.len() > 0)
    was_last_try = pl.col("place").str.ends_with(f"/{job.config.max_tries - 1}")
    exhausted = calls.filter(pl.col("status") != "ok", was_last_try).select("unit_id").collect()
    units = stored.units.filter(
        has_failed | pl.col("unit_id").is_in(exhausted["unit_id"].implode()),
        pl.col("kind").is_in(kinds),
    )
    totals = (
        calls.join(units.lazy(), on="unit_id", how="semi")
        .group_by("model", "role")
        .agg(pl.len(), pl.col("prompt_tokens", "completion_tokens").sum())
    )
    return Tally({(model, role): Use(*sums) for model, role, *sums in totals.collect().rows()})


def _check_budget(config: Config, samples: Questions) -> None:
    for name in sorted({question.model for question in samples}) if config.budget.money else ():
        if config.models[name].backend == "openai" and not config.models[name].price:
            raise InputError(
                f"models.{name}.price: Missing, and budget.money needs it. "
                "Add {prompt: X, completion: Y}, each for a million tokens."
            )
