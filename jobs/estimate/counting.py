"""Multiplies out the units of a stage, in each case, for the whole job and for what is left."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import polars as pl

from duologue.config.schema import Config
from duologue.errors import InputError
from duologue.methods.also.surrogate.requests import Weights
from duologue.store import journal
from jobs.estimate.cases import Case
from jobs.estimate.gpus import Gpus, gpus_of_models, gpus_of_training
from jobs.estimate.meter import MOST_WRAPPING_TOKENS, Meter, Questions, Tally, Use
from jobs.estimate.workload import Job, Workload
from jobs.running.checks import CHECK_PROMPT, HOSTED_CHECK_TOKENS
from jobs.running.models import Demand, section_of

# The role of the questions that try each model before work starts. `calls` does not hold them.
CHECK = "check"


@dataclass
class Count:
    units: Counter[str] = field(default_factory=Counter)
    use: dict[Case, Tally] = field(default_factory=lambda: {case: Tally() for case in Case})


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


def count_stage(name: str, cells: Sequence[tuple[Job, Workload]], awaits: list[str]) -> Stage:
    whole, left, notes = Count(), Count(), []
    for job, workload in cells:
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
    return Stage(name, config, len(cells), whole, left, gpus, embeds, awaits, notes, demand)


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
