"""Draws a training run's losses."""

import io

import matplotlib
import polars as pl
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

FILE = "loss.svg"
# As many as have a colour of their own. Worse trials are grey.
MAX_NAMED = 6
# Each panel's title and unit.
_PANELS = {
    "loss": ("Training loss", "Loss"),
    "margin": ("Margin of the chosen reply", "Implicit reward"),
    "reward": ("Training reward", "Mean reward"),
    "held_out_loss": ("Held-out loss", "Loss"),
    "score": ("Validation score", "Mean score"),
}


def draw_curves(trials: pl.DataFrame, losses: pl.DataFrame) -> Figure:
    """`trials` has the best first. A ring marks the check that each one kept."""
    metrics = trials["metric"].drop_nulls().unique().to_list()
    # GRPO's loss is near 0 throughout, and says nothing of its progress.
    measured = [name for name in ("margin", "reward") if losses[name].count()]
    columns = [*["loss"] * ("reward" not in measured), *measured, *metrics]
    figure = Figure(figsize=(2.5 + 4.5 * len(columns), 3.8), layout="constrained")
    panels = figure.subplots(1, len(columns), sharex=True, squeeze=False)[0]
    for panel, column in zip(panels, columns, strict=True):
        for place, trial in enumerate(trials.iter_rows(named=True)):
            points = losses.filter(trial=trial["trial"]).drop_nulls(column).sort("step")
            colour = f"C{place}" if place < MAX_NAMED else "0.8"
            note = " (failed)" if trial["error"] else " (exported)" if place == 0 else ""
            panel.plot(
                points["step"],
                points[column],
                color=colour,
                linewidth=1.8 if place == 0 else 1,
                marker="" if column not in metrics and points.height > 1 else ".",
                zorder=2 + trials.height - place,
                label=trial["trial"] + note if column == columns[0] and place < MAX_NAMED else None,
            )
            if column in metrics and trial["best_step"]:
                kept = (trial["best_step"], trial["best_value"])
                panel.plot(*kept, "o", color=colour, markersize=9, fillstyle="none")
        title, unit = _PANELS[column]
        panel.set(title=title, xlabel="Step", ylabel=unit)
        panel.xaxis.set_major_locator(MaxNLocator(integer=True))
        panel.spines[["top", "right"]].set_visible(False)
        panel.grid(alpha=0.25)
    figure.legend(loc="outside right upper", frameon=False, fontsize="small")
    return figure


def as_svg(figure: Figure) -> bytes:
    """The same bytes for the same figure."""
    file = io.BytesIO()
    with matplotlib.rc_context({"svg.hashsalt": "duologue"}):
        figure.savefig(file, format="svg", metadata={"Date": None})
    return file.getvalue()
