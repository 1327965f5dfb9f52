"""Tokens, cost and latency, from the stored calls."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from duologue.analysis.blocks import Block, Note, Section, Table
from duologue.analysis.study import StudyRun
from duologue.analysis.summary import WAS_MADE, sum_or_null
from duologue.config.models import Price
from duologue.core.usage import Usage
from duologue.report.cells import format_table, without_lone_run
from duologue.report.latency import latency_blocks

_TOKENS = {
    "prompt_tokens": "Prompt tokens",
    "cached_tokens": "Of those, cached",
    "completion_tokens": "Completion tokens",
}
_SCOPE = "Preflight checks, the embedder, and the calls of units not yet stored are not counted."


def usage(runs: Sequence[StudyRun]) -> Section:
    spent = pl.concat(map(_token_totals, runs))
    blocks: list[Block] = []
    if not spent.is_empty():
        blocks = [_tokens_table(spent, runs), *_cost_blocks(spent, runs), *latency_blocks(runs)]
    return Section("usage", "Tokens, cost and latency", blocks)


def _token_totals(run: StudyRun) -> pl.DataFrame:
    """A count that no call reported stays null."""
    is_uncounted = pl.col("prompt_tokens").is_null() | pl.col("completion_tokens").is_null()
    totals = (
        run.snapshot.scan("calls")
        .filter(WAS_MADE)
        .group_by("model", "role")
        .agg(
            sum_or_null(pl.col(*_TOKENS)),
            calls=pl.len(),
            unusable=(pl.col("status") != "ok").sum(),
            uncounted=(pl.col("answered") & is_uncounted).sum(),
            latency_s=pl.col("latency_s").mean(),
        )
        .collect(engine="streaming")
    )
    return totals.sort("model", "role").with_columns(Run=pl.lit(run.name))


def _tokens_table(spent: pl.DataFrame, runs: Sequence[StudyRun]) -> Table:
    headers = {"model": "Model", "role": "Role", "calls": "Calls", "unusable": "Unusable"}
    headers |= _TOKENS | {"latency_s": "Mean seconds a call"}
    frame = spent.select("Run", *headers).rename(headers)
    caption = f"Every try is a call. Tokens are as the servers reported them. {_SCOPE}"
    return Table("tokens", "Calls and tokens", without_lone_run(frame, runs), caption)


def _cost_blocks(spent: pl.DataFrame, runs: Sequence[StudyRun]) -> Iterator[Block]:
    rows = [row for run in runs for row in _cost_rows(run, spent.filter(Run=run.name))]
    without = [(row["Run"], row["Model"]) for row in rows if row["Prompt price"] is None]
    by_name = {run.name: run for run in runs}
    mixed = [(run, model) for run, model in without if len(_prices(by_name[run], model)) > 1]
    unpriced = dict.fromkeys(model for run, model in without if (run, model) not in mixed)
    if any(row["Prompt price"] is not None for row in rows):
        frame = pl.DataFrame(rows, infer_schema_length=None).cast({"Cost": pl.Float64})
        (amount,) = format_table(frame.select(pl.col("Cost").sum())).rows[0]
        total = "The total is unknown." if frame["Cost"].has_nulls() else f"Total: {amount}."
        caption = (
            "Prices are for a million tokens, in the config's own currency, and are those of the "
            f"latest job that gave any for the model. {_SCOPE} {total}"
        )
        yield Table("cost", "Cost", without_lone_run(frame, runs), caption)
    if unpriced:
        yield Note(
            f"The cost of {', '.join(unpriced)} is unknown, since the config gives no price. "
            "Set models.NAME.price."
        )
    for run, model in mixed:
        yield Note(
            f"{run}: its jobs gave the name {model} to several models that do not share a price, "
            "so its cost is unknown. Give each model a name of its own.",
            is_warning=True,
        )
    if num_uncounted := spent["uncounted"].sum():
        yield Note(
            f"Replies that came without token counts: {num_uncounted:,}. Their models' tokens are "
            "more than is shown, and their cost is unknown.",
            is_warning=True,
        )


def _cost_rows(run: StudyRun, spent: pl.DataFrame) -> Iterator[dict[str, Any]]:
    totals = spent.group_by("model", maintain_order=True).agg(
        pl.col("uncounted", "calls", *_TOKENS).sum()
    )
    for model, num_uncounted, *counts in totals.iter_rows():
        prices = _prices(run, model)
        price = prices[0] if len(prices) == 1 else None
        yield {
            "Run": run.name,
            "Model": model,
            "Prompt price": price and float(price.prompt),
            "Cached price": price and float(price.prompt if price.cached is None else price.cached),
            "Completion price": price and float(price.completion),
            "Cost": price.of(Usage(*counts)) if price and not num_uncounted else None,
        }


def _prices(run: StudyRun, name: str) -> list[Price | None]:
    """The distinct latest prices of the models that the run's jobs gave this name.

    A later job, such as a judging, need not name the models of an earlier one.
    """
    latest: dict[str, Any] = {}
    for config in (*(job.config for job in run.manifest.jobs), run.manifest.config):
        if entry := config.get("models", {}).get(name):
            latest[entry["model"]] = entry.get("price") or latest.get(entry["model"])
    return list({Price.model_validate(price) if price else None for price in latest.values()})
