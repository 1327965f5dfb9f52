"""How often the statistics' intervals hold a known truth: `python -m benchmarks.coverage`.

Three policies meet each other in both seats. `base` and `twin` are equal, and `better` gains for
itself and costs its partner. A score is a sum of normal effects, rounded and clipped to 0 to 10.
Each trial is one of a panel's dimensions, so one call of the product's functions makes hundreds.
"""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.stats import norm

from duologue.analysis.stats.intervals import ALPHA
from duologue.analysis.stats.means import mean_table
from duologue.analysis.stats.paired import SAME_PARTNER, differences
from duologue.analysis.stats.seats import PARTNER_SEED, SEED
from duologue.analysis.stats.skill import effects
from duologue.analysis.study import Panel
from duologue.analysis.summary import OVERALL, PAIRING
from duologue.store.manifest import Player

LEVEL = 6.0
SKILL = {"base": 0.0, "twin": 0.0, "better": 0.8}
PARTNER_EFFECT = {"base": 0.0, "twin": 0.0, "better": -0.5}
# The standard deviation of an effect for each value of these columns.
NOISE = {
    ("scenario_id",): 1.3,
    ("scenario_id", "seat"): 0.8,
    ("scenario_id", "policy"): 0.6,
    ("scenario_id", "partner"): 0.3,
    ("task_id",): 0.5,
    ("episode_id",): 0.8,
    ("episode_id", "seat"): 1.2,
}
SEED_NOISE = 0.4


class Design(NamedTuple):
    """`sizes` are the scenarios' numbers of tasks, in turn. All policies have `num_seeds`."""

    num_scenarios: int
    sizes: tuple[int, ...] = (5,)
    num_seeds: int = 1


class Rates(NamedTuple):
    """How often 95% intervals held the truth, and how often equal policies had p < 0.05."""

    means: float
    differences: float
    skills: float
    false_alarms: float
    # How often a true difference of the size called detectable would pass Holm's first step.
    power: float


def simulate(design: Design, num_trials: int, seed: int) -> Rates:
    panel, expected = _panel(design, num_trials, np.random.default_rng(seed))
    truth = expected.group_by("policy").agg(truth=pl.col("expected").mean())
    gains = truth.with_columns(pl.col("truth") - pl.col("truth").filter(policy="base").first())
    skills = truth.select(pl.col("truth") - pl.col("truth").mean(), name="policy")
    paired = differences(panel, "base").filter(match=SAME_PARTNER)
    equal = paired.filter(pl.col("dimension") != OVERALL, policy="twin")
    return Rates(
        means=_coverage(mean_table(panel, ["policy"]).join(truth, on="policy")),
        differences=_coverage(paired.join(gains, on="policy")),
        skills=_coverage(effects(panel).filter(role="policy").join(skills, on="name")),
        false_alarms=equal.select((pl.col("p") < ALPHA).mean()).item(),
        power=_power(panel, equal.select((pl.col("detectable") ** 2).mean().sqrt()).item()),
    )


def _coverage(table: pl.DataFrame) -> float:
    holds = pl.col("truth").is_between("low", "high").fill_null(False)
    return table.filter(pl.col("dimension") != OVERALL).select(holds.mean()).item()


def _power(panel: Panel, gain: float) -> float:
    raised = pl.col(panel.dimensions) + gain * (pl.col("policy") == "twin")
    table = differences(replace(panel, seats=panel.seats.with_columns(raised)), "base")
    passes = pl.col("p") * pl.len().over("dimension") < ALPHA
    own = table.with_columns(passes=passes).filter(policy="twin", match=SAME_PARTNER)
    return own.filter(pl.col("dimension") != OVERALL).select(pl.col("passes").mean()).item()


def _panel(design: Design, num_trials: int, rng: np.random.Generator) -> tuple[Panel, pl.DataFrame]:
    """With the expected score of each pairing."""
    seats = _seats(design)
    noise = NOISE | ({("policy", SEED): SEED_NOISE} if design.num_seeds > 1 else {})
    level = seats.select(
        LEVEL
        + pl.col("policy").replace_strict(SKILL)
        + pl.col("partner").replace_strict(PARTNER_EFFECT)
    ).to_numpy()
    latent = np.repeat(level, num_trials, axis=1)
    for columns, deviation in noise.items():
        codes = seats.select(pl.struct(columns).rank("dense") - 1).to_series().to_numpy()
        latent += rng.normal(0, deviation, (codes.max() + 1, num_trials))[codes]
    spread = np.sqrt(sum(deviation**2 for deviation in noise.values()))
    expected = norm.sf(np.arange(10) + 0.5, level, spread).sum(axis=1)
    names = tuple(f"trial{number}" for number in range(num_trials))
    scores = pl.DataFrame(latent.round().clip(0, 10), list(names), orient="row")
    counts = seats.group_by(PAIRING).agg(planned=pl.len(), scored=pl.len(), failed=0)
    panel = Panel(
        name="simulated",
        label="simulated",
        dimensions=names,
        ranges={},
        seats=seats.hstack(scores).with_columns(pl.col(names[0]).alias(OVERALL)),
        counts=counts,
        num_repeated=0,
        judge=Player({}, {}, {}),
        judge_names={},
        runs=[],
    )
    return panel, seats.select(PAIRING).with_columns(expected=expected)


def _seats(design: Design) -> pl.DataFrame:
    sizes = np.resize(design.sizes, design.num_scenarios)
    tasks = [(scenario, task) for scenario, size in enumerate(sizes) for task in range(size)]
    plays = product(tasks, product(SKILL, SKILL), range(design.num_seeds))
    rows = [
        (episode, f"{scenario}/{task}", str(scenario), seat, pair[seat], pair[1 - seat], seed)
        for episode, ((scenario, task), pair, seed) in enumerate(plays)
        for seat in range(2)
    ]
    columns = ["episode_id", "task_id", "scenario_id", "seat", *PAIRING, SEED]
    return pl.DataFrame(rows, columns, orient="row").with_columns(
        pl.col(SEED).alias(PARTNER_SEED), repeat=0, status=pl.lit("scored")
    )


UNEQUAL = (1, 2, 3, 5, 8, 2, 20)
DESIGNS = {
    "14 scenarios": Design(14),
    "90 scenarios": Design(90),
    "14 scenarios of 5 or 10 tasks": Design(14, (5, 10)),
    "14 scenarios of 1 to 20 tasks": Design(14, UNEQUAL),
    "90 scenarios of 1 to 20 tasks": Design(90, UNEQUAL),
    "14 scenarios, 2 training seeds": Design(14, num_seeds=2),
    "14 scenarios, 3 training seeds": Design(14, num_seeds=3),
    "90 scenarios of 1 task, 3 training seeds": Design(90, (1,), 3),
}


def main(num_batches: int = 2, batch_size: int = 500) -> None:
    print(f"| {num_batches * batch_size:,} trials | {' | '.join(Rates._fields)} |")
    for label, design in DESIGNS.items():
        rates = np.mean([simulate(design, batch_size, seed) for seed in range(num_batches)], axis=0)
        print(f"| {label} | {' | '.join(f'{rate:.1%}' for rate in rates)} |", flush=True)


if __name__ == "__main__":
    main()
