"""The report's latency, calls and tokens per turn for each policy."""

from collections.abc import Iterator, Sequence

import polars as pl

from duologue.analysis.blocks import Block, Chart, Table
from duologue.analysis.charts import colour, label_rows, new_figure
from duologue.analysis.study import StudyRun, of_job
from duologue.analysis.summary import WAS_MADE, sum_or_null
from duologue.report.cells import without_lone_run
from duologue.report.sample import SEED

# Quantiles need every turn in memory at once.
MAX_EPISODES = 20_000
MAX_POLICIES_DRAWN = 40
_CONTROLLERS_ROLES = ["evaluator", "optimiser"]


def latency_blocks(runs: Sequence[StudyRun]) -> Iterator[Block]:
    played = of_job(runs, "episodes")
    figures = [_per_turn(run) for run in played]
    if not figures or (frame := pl.concat(figures)).is_empty():
        return
    caption = (
        "A turn's seconds are the sum over its calls: thought, action, evaluator, optimiser and "
        "rejected tries. Waits for a permit, the embedder and the surrogate are left out. An "
        "evaluation that serves both seats counts for the first, and one made while a seat waits "
        "counts for that seat's next turn, or else its last."
    )
    if any(one.player.settings.get("search") for run in played for one in run.policies.values()):
        caption += " A search's branches run at once, so its turn takes less time than this sum."
    if any(len(run.snapshot.ids("ok", "play")) > MAX_EPISODES for run in played):
        caption += f" From a seeded sample of at most {MAX_EPISODES:,} finished episodes a run."
    yield Table("latency", "Latency and tokens per turn", without_lone_run(frame, runs), caption)
    if frame["Median"].count() > 1 and frame.height <= MAX_POLICIES_DRAWN:
        yield _chart(frame)


def _per_turn(run: StudyRun) -> pl.DataFrame:
    finished = run.snapshot.ids("ok", "play").to_frame()
    chosen = finished.bottom_k(MAX_EPISODES, by=pl.col("unit_id").hash(SEED))["unit_id"]
    is_chosen = pl.col("unit_id").is_in(chosen.implode())
    policies = run.snapshot.scan("episodes").select("unit_id", "policies")
    tokens = pl.col("prompt_tokens", "completion_tokens")
    place = pl.col("place").str.splitn("/", 3).struct
    policy = pl.col("policies").list.get(pl.col("seat").cast(pl.Int64, strict=False))
    seconds = pl.col("latency_s")
    # A controller may also work on the partner's turns, which are none of its own seat's.
    acted = pl.when(~pl.col("role").is_in(_CONTROLLERS_ROLES)).then("turn")
    own_turn = acted.backward_fill().forward_fill().over("unit_id", "seat")
    return (
        run.snapshot.scan("calls")
        .filter(WAS_MADE)
        .filter(is_chosen)
        .select("unit_id", "role", tokens, seconds, turn=place[0].cast(pl.Int64), seat=place[1])
        .sort("turn", acted.is_not_null())
        .with_columns(turn=own_turn.fill_null(pl.col("turn")))
        .group_by("unit_id", "seat", "turn")
        .agg(sum_or_null(seconds), sum_or_null(tokens), calls=pl.len())
        .join(policies.filter(is_chosen), on="unit_id")
        .group_by(Policy=policy.replace(run.policy_names))
        .agg(
            pl.len().alias("Turns"),
            seconds.mean().alias("Mean seconds"),
            seconds.quantile(0.05, "linear").alias("5th percentile"),
            seconds.median().alias("Median"),
            seconds.quantile(0.95, "linear").alias("95th percentile"),
            pl.col("calls").mean().alias("Calls"),
            pl.col("prompt_tokens").mean().alias("Prompt tokens"),
            pl.col("completion_tokens").mean().alias("Completion tokens"),
        )
        .sort("Policy")
        .select(pl.lit(run.name).alias("Run"), pl.all())
        .collect(engine="streaming")
    )


def _chart(frame: pl.DataFrame) -> Chart:
    names = frame["Policy"]
    if names.is_duplicated().any():
        names = names + " (" + frame["Run"] + ")"
    figure = new_figure(height=0.9 + 0.28 * frame.height)
    axes = figure.subplots()
    rows = range(frame.height)
    low, median, high = frame.select("5th percentile", "Median", "95th percentile").to_numpy().T
    axes.hlines(rows, low, high, color=colour(0))
    axes.plot(median, rows, "o", color=colour(0))
    label_rows(axes, names.to_list(), xlabel="Seconds of model calls in a turn")
    axes.set_xlim(left=0)
    axes.grid(axis="x")
    caption = "The median turn, and the range from the 5th to the 95th percentile."
    return Chart("latency-chart", "Latency per turn", figure, caption)
