"""Throughput and load over time, and what limited them, from the jobs' readings."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter, StrMethodFormatter

from duologue.analysis.blocks import Block, Chart, Note, Section, Table
from duologue.analysis.bottleneck import bottleneck_shares
from duologue.analysis.charts import MAX_SERIES, MUTED, colour, new_figure, shortened
from duologue.analysis.study import StudyRun
from duologue.errors import InputError
from duologue.report.cells import frame_of
from duologue.store.readings import from_frame, merged, read_readings, thinned

MAX_RUNS_DRAWN = 12
MAX_POINTS_DRAWN = 300
# A cause that held for less of the time is only the passage from one to another.
MIN_SHARE_LISTED = 0.05


class Subplot(NamedTuple):
    """One plot of the load chart. A second column is drawn dashed."""

    title: str
    columns: tuple[str, ...]
    is_share: bool = False


SUBPLOTS = (
    Subplot("Completion tokens a second", ("completion_tokens_per_s",)),
    Subplot("Prompt tokens a second", ("prompt_tokens_per_s",)),
    Subplot("Calls a second, and 429s (dashed)", ("calls_per_s", "throttled_per_s")),
    Subplot("Calls open, and waiting (dashed)", ("calls_open", "calls_waiting")),
    Subplot("Engine: running, and waiting (dashed)", ("requests_running", "requests_waiting")),
    Subplot("KV cache in use", ("kv_cache_usage",), is_share=True),
    Subplot("Prefix cache hit rate", ("prefix_hit_rate",), is_share=True),
    Subplot("Prompt tokens reported as cached", ("cached_share",), is_share=True),
    Subplot("GPU use, and memory (dashed)", ("gpu_utilization", "gpu_memory_usage"), is_share=True),
)
_MEANS = {
    "calls_per_s": "Calls/s",
    "prompt_tokens_per_s": "Prompt tokens/s",
    "completion_tokens_per_s": "Completion tokens/s",
    "calls_open": "Calls open",
    "calls_waiting": "Calls waiting",
    "kv_cache_usage": "KV cache in use",
    "prefix_hit_rate": "Prefix hit rate",
    "gpu_utilization": "GPU use",
}


def throughput(runs: Sequence[StudyRun]) -> Section:
    blocks: list[Block] = []
    # The cells of a grid hold the same readings, which are shown once.
    shared: dict[tuple[object, ...], tuple[pl.DataFrame, list[str]]] = {}
    for run in runs:
        try:
            frame = read_readings(run.folder)
        except InputError as error:
            blocks.append(Note(str(error), is_warning=True))
            continue
        if frame.height:
            jobs = tuple(frame["job_started"].unique(maintain_order=True))
            shared.setdefault(jobs, (frame, []))[1].append(run.name)
    frames = {
        names[0] + (f" and {len(names) - 1:,} more" if names[1:] else ""): frame
        for frame, names in shared.values()
    }
    if frames:
        blocks += _tables(frames, has_several=len(runs) > 1)
    for label, frame in list(frames.items())[:MAX_RUNS_DRAWN]:
        blocks += _chart(frame, f": {label}" if len(runs) > 1 else "")
    if len(frames) > MAX_RUNS_DRAWN:
        blocks.append(Note(f"Only the first {MAX_RUNS_DRAWN} of these runs are charted."))
    return Section("throughput", "Throughput and bottlenecks", blocks)


def _tables(frames: dict[str, pl.DataFrame], *, has_several: bool) -> Iterator[Table]:
    causes, means = [], []
    for label, frame in frames.items():
        run = {"Run": label if has_several else None}
        causes += [
            run | {"Share of the time": share, "Bottleneck": found.sentence.replace("`", "")}
            for found, share in bottleneck_shares(frame)
            if share >= MIN_SHARE_LISTED
        ]
        means += [
            run | {"Model": one.model} | {title: getattr(one, of) for of, title in _MEANS.items()}
            for one in from_frame(merged(frame))
        ]
    if causes:
        caption = f"Each cause that held for at least {MIN_SHARE_LISTED:.0%} of the time."
        yield Table("bottlenecks", "What limited the rate", frame_of(causes), caption)
    caption = (
        "Means over the time in which each could be read. Start-up is left out. The cells of a "
        "grid share their models, so their figures are those of the whole grid."
    )
    yield Table("throughput", "Mean load of each model", frame_of(means), caption)


def _chart(frame: pl.DataFrame, suffix: str) -> Iterator[Chart]:
    frame = thinned(frame, MAX_POINTS_DRAWN)
    subplots = [subplot for subplot in SUBPLOTS if frame[subplot.columns[0]].count()]
    times = frame.unique("time", maintain_order=True)
    if not subplots or times.height < 2:
        return
    total_s = float(times["seconds"].sum())
    unit_s, unit = next(
        (one for one in ((3600, "Hours"), (60, "Minutes")) if total_s > 3 * one[0]), (1, "Seconds")
    )
    times = times.select("time", "job_started", x=pl.col("seconds").cum_sum() / unit_s)
    resumes = times.filter(pl.col("job_started").shift(-1) != pl.col("job_started"))["x"]
    busiest = frame.group_by("model", maintain_order=True).agg(pl.col("calls_per_s").sum())
    models = busiest.sort("calls_per_s", descending=True, maintain_order=True)["model"][:MAX_SERIES]

    num_rows = (len(subplots) + 1) // 2
    figure = new_figure(height=0.8 + 1.6 * num_rows)
    for place, subplot in enumerate(subplots, start=1):
        axes = figure.add_subplot(num_rows, 2, place)
        for index, model in enumerate(models):
            # A time without a reading of this model is a gap in its line.
            own = times.join(frame.filter(model=model), "time", "left", maintain_order="left")
            for column, style in zip(subplot.columns, ("-", "--"), strict=False):
                if style == "-" or own[column].max():
                    axes.plot(own["x"], own[column], style, color=colour(index), linewidth=1.2)
        for x in resumes:
            axes.axvline(x, color=MUTED, linewidth=0.8, linestyle=":")
        _label(axes, subplot, total_s / unit_s)
        if place > len(subplots) - 2:
            axes.set_xlabel(f"{unit} of work")
    figure.legend(
        [Line2D([], [], color=colour(index)) for index in range(len(models))],
        list(map(shortened, models)),
        loc="outside upper center",
        ncols=min(4, len(models)),
    )
    caption = (
        "Calls are counted in Duologue, where they wait at the limiter before they are open. What "
        "could not be read is a gap."
    )
    if len(resumes):
        caption += " A dotted line marks the start of another job."
    if busiest.height > MAX_SERIES:
        caption += f" Only the {MAX_SERIES} busiest models are drawn."
    yield Chart("throughput-chart", f"Load over time{suffix}", figure, caption)


def _label(axes: Axes, subplot: Subplot, end: float) -> None:
    axes.set_title(subplot.title, fontsize=9, loc="left")
    axes.set_xlim(0, end)
    axes.set_ylim(0, 1.05 if subplot.is_share else None)
    axes.yaxis.set_major_formatter(
        PercentFormatter(1) if subplot.is_share else StrMethodFormatter("{x:,.10g}")
    )
    axes.grid(axis="y")
