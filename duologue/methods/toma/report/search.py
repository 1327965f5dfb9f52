"""ToMA's study of K, J and the horizon: each tuned policy's score beside its data's cost."""

from collections.abc import Iterator, Sequence
from os.path import dirname, normpath
from typing import Any

import polars as pl
from matplotlib.figure import Figure

from duologue.analysis import charts
from duologue.analysis.blocks import Block, Chart, Table
from duologue.analysis.frames import (
    Tag,
    header,
    score_intervals,
    score_means,
    seat_counts,
    with_headers,
)
from duologue.analysis.study import Panel, StudyRun, of_job
from duologue.methods.toma.report.lookahead import COSTS, SEARCH, cost_of
from duologue.store.dataset import DEFAULT_NAMES, DatasetManifest, read_dataset_manifest


def search_blocks(runs: Sequence[StudyRun], panel: Panel, tag: Tag) -> Iterator[Block]:
    cells = {
        policy.name: cell
        for run in panel.runs
        for name, policy in run.policies.items()
        if (cell := _cell(runs, run, name))
    }
    if not cells:
        return
    score, name = panel.main_score, header(panel.main_score)
    others = [one for one in dict.fromkeys([*panel.dimensions[:3], "overall"]) if one != score]
    rows = [{"policy": policy} | cell for policy, cell in cells.items()]
    scores = score_means(panel, panel.seats, score, ["policy"], name)
    table = (
        seat_counts(panel, ["policy"])
        .join(pl.DataFrame(rows, infer_schema_length=None), on="policy", how="left")
        .join(scores.drop("n"), on="policy", how="left")
        .join(panel.seats.group_by("policy").agg(pl.mean(*others)), on="policy", how="left")
        .select(*rows[0], pl.exclude(*rows[0]))
        .sort(*SEARCH.values(), "policy")
    )
    caption = (
        f"Scores by {panel.label}, over all of a policy's partners. Calls and tokens are those of "
        f"the lookahead that made its training data. Horizon 0 keeps a random pair. "
        f"{score_intervals(panel)}"
    )
    tuned = table.drop_nulls(["K", name])
    if varied := [letter for letter in SEARCH.values() if tuned[letter].n_unique() > 1]:
        yield Chart(
            *tag("search-chart", f"{name} and cost by search"), _draw(tuned, varied, name), caption
        )
    yield Table(*tag("search", "Scores and cost by search"), with_headers(table), caption)


def _draw(tuned: pl.DataFrame, varied: list[str], score: str) -> Figure:
    """A line joins cells that differ in that one setting alone."""
    figure, panels = charts.facets([""] * 2 * len(varied), len(varied), 1.9, share=False)
    for letter, above, below in zip(varied, panels, panels[len(varied) :], strict=False):
        rest = [one for one in (*SEARCH.values(), "model", "variant") if one != letter]
        telling = [one for one in rest if tuned[one].n_unique() > 1]
        groups = [own for _, own in tuned.sort(*rest, letter).group_by(rest, maintain_order=True)]
        for index, own in enumerate([one for one in groups if one.height > 1] or groups):
            label = ", ".join(f"{header(one)} {own[one][0]}" for one in telling)
            look: dict[str, Any] = {"color": charts.colour(index), "marker": "o"}
            errors = charts.error_bars(own, score)
            above.errorbar(own[letter], own[score], errors, elinewidth=0.8, **look)
            below.plot(own[letter], own[COSTS[0]], label=label, **look)
        if telling:
            below.legend(fontsize="x-small")
        above.set(ylabel=score, xticks=tuned[letter].unique())
        below.set(xlabel=letter, ylabel="Lookahead calls", xticks=tuned[letter].unique())
        below.set_ylim(bottom=0)
    return figure


def _cell(runs: Sequence[StudyRun], tested: StudyRun, policy: str) -> dict[str, Any] | None:
    """Follows a policy's adapter back through its training and its data to one lookahead."""
    configs = (job.config.get("policies", {}).get(policy) for job in reversed(tested.manifest.jobs))
    adapter = (next(filter(None, configs), None) or {}).get("adapter")
    training = _written_to(adapter["path"], "train", runs, tested) if adapter else None
    data = _data_of(training, runs) if training else None
    if not (training and data and len(data.sources) == 1):
        return None
    (source,) = data.sources
    ahead = _written_to(source["run"], "lookahead", runs, training)
    if not ahead:
        return None
    return {
        "model": training.manifest.fingerprint.method["model"]["model"],
        "variant": data.style.variant,
        **{letter: ahead.manifest.fingerprint.method[key] for key, letter in SEARCH.items()},
        "examples": data.num_rows,
        **cost_of(ahead),
    }


def _data_of(training: StudyRun, runs: Sequence[StudyRun]) -> DatasetManifest | None:
    """Two exports can hold the same bytes, so it has to be the one that the training named."""
    exported = _written_to(training.manifest.config["train"]["data"], "export", runs, training)
    for name in DEFAULT_NAMES if exported else ():
        data = exported and read_dataset_manifest(exported.folder, name)
        if data and data.sha256 == training.manifest.fingerprint.method["data"]["sha256"]:
            return data
    return None


def _written_to(path: str, job: str, runs: Sequence[StudyRun], user: StudyRun) -> StudyRun | None:
    """By the `out` that a run was given, which survives a move. Of several, the user's sibling."""
    found = [
        run
        for run in of_job(runs, job)
        if any(
            f"{normpath(path)}/".startswith(f"{normpath(out)}/")
            for out in (run.folder.address, *(one.config["out"] for one in run.manifest.jobs))
        )
    ]
    if len(found) > 1:
        found = [run for run in found if dirname(run.folder.root) == dirname(user.folder.root)]
    return found[0] if len(found) == 1 else None
