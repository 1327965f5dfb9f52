"""What `stopping` saves, and how often it errs.

Eight policies play both seats against one partner. Scores have the noise of `benchmarks.coverage`.
They are planted in memory and given to the product's `SequentialTest`, and one sweep is also
played as a real job.
"""

import tempfile
from collections.abc import Iterator, Sequence
from heapq import heappop, heappush
from itertools import product
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

import duologue
from benchmarks.coverage import LEVEL, NOISE
from benchmarks.harness import mock_endpoint
from benchmarks.planted_game import planted_config
from benchmarks.rows import Row
from duologue.analysis.stats.intervals import ALPHA
from duologue.analysis.stats.looks import block_ends
from duologue.analysis.stats.paired import differences
from duologue.analysis.stats.seats import PARTNER_SEED, SEED
from duologue.analysis.stats.sequential import SequentialTest, Slot, in_random_order
from duologue.analysis.study import Panel
from duologue.analysis.summary import OVERALL, PAIRING
from duologue.store.manifest import Player
from duologue.store.stopping import StoppingRule

POLICIES = ("plain", *"abcdefg")
PAIRINGS = [(name, "partner") for name in POLICIES]
CLEAR, EQUAL = (0, 2, 1.5, 1, -1, -1.5, -2, 0), (0,) * 8
SCALE = (0, 10)
NUM_SWEEPS, NUM_NULL_SWEEPS, NUM_TIMED_SWEEPS = 200, 1000, 10
# The spread of the logarithm of an episode's duration.
DURATION_SIGMA = 0.3
# Scores, with an axis each for sweeps, policies and positions.
Scores = NDArray[np.float64]


class Uncorrected(StoppingRule, frozen=True):
    """The control: every look and comparison spends all of alpha."""

    def share(self, look: int) -> float:
        return len(POLICIES) - 1


class Design(NamedTuple):
    """With `fails_below`, the episodes of policy `a` that would score less than that fail."""

    gains: tuple[float, ...] = CLEAR
    margin: float | None = 0.5
    num_scenarios: int = 90
    num_tasks: int = 5
    repeats: int = 1
    block: int | None = None
    ahead: int | Literal["fill"] = 1
    failure_rate: float = 0
    fails_below: float = 0
    failures: str = "worst_case"
    rule: type[StoppingRule] = StoppingRule

    def slots(self) -> list[Slot]:
        every = product(range(self.num_scenarios), range(self.num_tasks), range(2))
        return in_random_order((Slot(f"s{s}", f"s{s}-{t}", 2, seat) for s, t, seat in every), 0)

    def test(self, slots: Sequence[Slot]) -> SequentialTest:
        ends = block_ends(len(slots) * self.repeats, self.block)
        rule = self.rule("plain", "rules", "goal", ALPHA, self.margin, self.failures, ends)
        return SequentialTest(rule, slots, PAIRINGS, SCALE, self.ahead)

    def seats(self) -> pl.DataFrame:
        """By policy and then by position."""
        every = product(POLICIES, range(self.repeats), self.slots())
        rows = [(name, n, one.scenario_id, one.task_id, one.tested_seat) for name, n, one in every]
        columns = ["policy", "repeat", "scenario_id", "task_id", "seat"]
        return (
            pl.DataFrame(rows, columns, orient="row")
            .with_row_index("episode_id")
            .with_columns(partner=pl.lit("partner"), status=pl.lit("scored"))
            .with_columns(pl.lit(None, pl.Int64).alias(name) for name in (SEED, PARTNER_SEED))
        )

    def plant(self, num_sweeps: int, seed: int) -> Scores:
        seats, rng = self.seats(), np.random.default_rng(seed)
        latent = np.zeros((num_sweeps, seats.height))
        for columns, deviation in NOISE.items():
            codes = seats.select(pl.struct(columns).rank("dense") - 1).to_series().to_numpy()
            latent += rng.normal(0, deviation, (num_sweeps, codes.max() + 1))[:, codes]
        noise = latent.reshape(num_sweeps, len(POLICIES), -1)
        scores = (noise + LEVEL + np.array(self.gains)[:, None]).round().clip(*SCALE)
        scores[:, 1][scores[:, 1] < self.fails_below] = np.nan
        return np.where(rng.random(scores.shape) < self.failure_rate, np.nan, scores)


def play(test: SequentialTest, scores: Scores) -> int:
    """Plays one sweep's scores as far as the test allows. Gives the number of episodes."""
    played, own = dict.fromkeys(PAIRINGS, 0), dict(zip(PAIRINGS, scores.tolist(), strict=True))
    while behind := [one for one in PAIRINGS if played[one] < test.limit(one)]:
        for pairing in behind:
            for position in range(played[pairing], limit := test.limit(pairing)):
                test.add(pairing, position, (own[pairing][position],) * 2)
            played[pairing] = limit
    return sum(played.values())


def play_in_time(test: SequentialTest, scores: Scores, places: int, seed: int) -> tuple[float, int]:
    """As `play`, with at most `places` episodes at once. Gives the time and the episodes."""
    rng, now, started = np.random.default_rng(seed), 0.0, dict.fromkeys(PAIRINGS, 0)
    running: list[tuple[float, tuple[str, str], int]] = []
    while True:
        while len(running) < places and (
            ready := [one for one in PAIRINGS if started[one] < test.limit(one)]
        ):
            pairing = min(ready, key=started.__getitem__)
            duration = rng.lognormal(-(DURATION_SIGMA**2) / 2, DURATION_SIGMA)
            heappush(running, (now + duration, pairing, started[pairing]))
            started[pairing] += 1
        if not running:
            return now, sum(started.values())
        now, pairing, position = heappop(running)
        test.add(pairing, position, (scores[PAIRINGS.index(pairing), position],) * 2)


def signs(test: SequentialTest) -> list[int]:
    """For each compared policy: 1 if it was found better, -1 if worse, and otherwise 0."""
    outcomes = (test.comparisons[name].outcome for name in POLICIES[1:])
    return [(one == "better") - (one == "worse") for one in outcomes]


def simulate(design: Design, scores: Scores) -> tuple[float, NDArray[np.int64]]:
    """The share of the episodes that were played, and each sweep's `signs`."""
    slots, played, found = design.slots(), 0, []
    for sweep in scores:
        played += play(test := design.test(slots), sweep)
        found.append(signs(test))
    return played / scores.size, np.array(found)


def signs_in_full(design: Design, scores: Scores) -> NDArray[np.int64]:
    """What `compare` concludes from all the episodes, after Holm. A sweep is a dimension."""
    seats, names = design.seats(), tuple(f"sweep{n}" for n in range(len(scores)))
    columns = pl.DataFrame(scores.reshape(len(scores), -1), list(names), orient="col")
    seats = seats.hstack(columns.fill_nan(None)).with_columns(pl.lit(0.0).alias(OVERALL))
    counts = seats.group_by(PAIRING).agg(planned=pl.len(), scored=pl.len(), failed=0)
    panel = Panel("", "", names, {}, seats, counts, 0, Player({}, {}, {}), {}, [])
    table = differences(panel, "plain").filter(pl.col("dimension") != OVERALL)
    found = table.select(pl.col("difference").sign() * (pl.col("p_holm") < ALPHA)).to_numpy()
    return found.reshape(len(POLICIES) - 1, -1).T.astype(np.int64)


def saving(
    label: str, design: Design, num_sweeps: int, *, is_target: bool = False
) -> Iterator[Row]:
    scores = design.plant(num_sweeps, seed=0)
    (share, found), truth = simulate(design, scores), np.sign(design.gains[1:])
    target = ("At most 33.3%", share <= 1 / 3) if is_target else ()
    yield Row(f"Stopping, {label}: episodes played", "100% in full", f"{share:.1%}", *target)
    right, measure = (
        float((found == truth).all(axis=1).mean()),
        "sweeps with all 7 conclusions right",
    )
    if design.failure_rate:
        yield Row(f"Stopping, {label}: {measure}", "", f"{right:.1%}")
        return
    in_full = signs_in_full(design, scores)
    full = float((in_full == truth).all(axis=1).mean())
    target = ("No fewer than in full", right >= full) if is_target else ()
    yield Row(f"Stopping, {label}: {measure}", f"{full:.1%} in full", f"{right:.1%}", *target)
    same = f"{(found == in_full).mean():.1%}"
    yield Row(f"Stopping, {label}: conclusions that are the full sweep's", "", same)


def false_claims(design: Design, num_sweeps: int) -> float:
    _, found = simulate(design, design.plant(num_sweeps, seed=1))
    return float(found.any(axis=1).mean())


def errors() -> Iterator[Row]:
    equal, measure = Design(EQUAL, margin=None), "Stopping, equal policies: sweeps that claim a gap"
    rate = false_claims(equal, NUM_NULL_SWEEPS)
    control = f"{false_claims(equal._replace(rule=Uncorrected), NUM_SWEEPS):.1%} uncorrected"
    yield Row(
        f"{measure}, of {NUM_NULL_SWEEPS:,}", control, f"{rate:.1%}", "At most 5%", rate <= 0.05
    )
    rate = false_claims(equal._replace(num_scenarios=14, repeats=3), 2 * NUM_SWEEPS)
    yield Row(f"{measure}, on 14 scenarios with 3 repeats", "", f"{rate:.1%}")
    failing = equal._replace(fails_below=4, num_tasks=2)
    control = f"{false_claims(failing._replace(failures='ignore'), NUM_SWEEPS):.1%} if ignored"
    rate = false_claims(failing, NUM_SWEEPS)
    yield Row(f"{measure}, if one fails where it would score under 4", control, f"{rate:.1%}")


def times() -> Iterator[Row]:
    """The full sweep is one block. Every episode takes as long however many are running."""
    scores, slots = Design().plant(NUM_TIMED_SWEEPS, seed=0), Design().slots()

    def cost(design: Design, places: int) -> NDArray[np.float64]:
        each = [play_in_time(design.test(slots), one, places, n) for n, one in enumerate(scores)]
        return np.sum(each, axis=0)

    for places in (64, 256, 1000):
        full = cost(Design(block=len(slots)), places)
        for design in (Design(ahead=0), Design(), Design(ahead="fill")):
            time, episodes = cost(design, places) / full
            measure = f"Stopping, {places:,} places and ahead: {design.ahead}: time, episodes"
            yield Row(measure, "100% in full", f"{time:.0%}, {episodes:.0%}")


def real_job() -> Iterator[Row]:
    """The first of the planted sweeps, in which each tested seat makes one call."""
    design = Design()
    slots, scores = design.slots(), design.plant(NUM_SWEEPS, seed=0)[0]
    planted: dict[tuple[str, str], dict[str, list[float]]] = {}
    for slot, own in zip(slots, scores.T, strict=True):
        task = planted.setdefault(slot[:2], {name: [0, 0] for name in POLICIES})
        for name, score in zip(POLICIES, own, strict=True):
            task[name][slot.tested_seat or 0] = score
    with tempfile.TemporaryDirectory() as scratch, mock_endpoint("--latency-ms", 20) as url:
        stopping = {"baseline": "plain", "dimension": "goal", "margin": design.margin}
        run = duologue.run(planted_config(planted, Path(scratch), url) | {"stopping": stopping})
        num_calls, looks = run.calls.height, duologue.compare(run)["stopping"]
    num_episodes = play(test := design.test(slots), scores)
    outcomes = {name: one.outcome for name, one in test.comparisons.items()}
    is_same = num_calls == num_episodes and dict(looks["policy", "outcome"].rows()) == outcomes
    figure = f"{num_calls:,} ({num_calls / scores.size:.1%})"
    target = "The simulation's calls and conclusions"
    yield Row("Stopping: calls of a real job", f"{scores.size:,} in full", figure, target, is_same)


def stopping() -> Iterator[Row]:
    yield from saving("6 clear differences of 7", Design(), NUM_SWEEPS, is_target=True)
    others = {
        "no margin": Design(margin=None),
        "halved differences": Design(tuple(gain / 2 for gain in CLEAR)),
        "14 scenarios with 3 repeats": Design(num_scenarios=14, repeats=3),
        "2% of episodes fail": Design(failure_rate=0.02),
    }
    for label, design in others.items():
        yield from saving(label, design, NUM_SWEEPS // 2)
    yield from errors()
    yield from times()
    yield from real_job()
