"""The decisions of `stopping`, on planted scores in memory."""

import random
from collections import Counter
from itertools import product

import numpy as np
import polars as pl
import pytest

from benchmarks.stopping import EQUAL, PAIRINGS, Design, Uncorrected, false_claims, play, simulate
from duologue.analysis.stats.intervals import error_part
from duologue.analysis.stats.looks import block_ends, clustered_estimate
from duologue.analysis.stats.sequential import SequentialTest, Slot, in_random_order, links_to
from duologue.store.stopping import StoppingRule

SMALL = Design(num_scenarios=40, num_tasks=2)


def test_a_look_has_the_variance_and_the_degrees_of_freedom_that_compare_has():
    clusters = np.repeat([0, 2, 3, 7, 8], [1, 9, 2, 4, 4])
    values = np.random.default_rng(0).normal(size=20)
    cells = pl.DataFrame({"all": 0, "cluster": clusters, "total": values, "n": 1})
    found = clustered_estimate(values, clusters)
    assert (0, found.error**2, found.df) == pytest.approx(
        error_part(cells, ["all"], "cluster").row(0)
    )


@pytest.mark.parametrize("total", [2, 11, 900, 10**7])
def test_the_looks_spend_alpha_once_and_the_last_has_every_slot(total):
    rule = StoppingRule("", "", "", 0.05, None, "", ends := block_ends(total, None))
    assert sum(rule.share(look + 1) for look in range(len(ends))) == pytest.approx(1)
    assert ends[-1] == total
    assert len(ends) <= 16


def test_clear_differences_are_found_early():
    share, found = simulate(Design(), Design().plant(5, seed=2))
    assert share < 0.4
    assert found.tolist() == [[1, 1, 1, -1, -1, -1, 0]] * 5


def test_equal_policies_are_seldom_called_different_though_scenarios_differ():
    equal = Design(EQUAL, None, num_scenarios=20, num_tasks=5, block=50)
    assert false_claims(equal, 40) <= 0.05
    assert false_claims(equal._replace(rule=Uncorrected), 40) > 0.25


def test_a_policy_gains_nothing_by_failing_where_it_would_score_low():
    failing = SMALL._replace(gains=EQUAL, margin=None, fails_below=6)
    assert false_claims(failing, 5) == 0
    assert false_claims(failing._replace(failures="ignore"), 5) > 0.5


def test_the_order_in_which_scores_arrive_changes_nothing():
    scores, slots = SMALL._replace(failure_rate=0.02).plant(1, seed=3)[0], SMALL.slots()
    num_played = play(expected := SMALL.test(slots), scores)
    assert {"better", "worse", "undecided"} <= {
        one.outcome for one in expected.comparisons.values()
    }
    rng = random.Random(0)
    for priority in (lambda one: np.nan_to_num(scores[one]), lambda _: rng.random()):
        test, done = SMALL.test(slots), set()
        while allowed := sorted(
            {(n, at) for n, one in enumerate(PAIRINGS) for at in range(test.limit(one))} - done,
            key=priority,
        ):
            for number, at in allowed[-25:]:
                test.add(PAIRINGS[number], at, (scores[number, at],) * 2)
                done.add((number, at))
        assert (test.comparisons, len(done)) == (expected.comparisons, num_played)


def test_a_slow_episode_holds_up_only_its_own_policy_and_only_after_the_next_block():
    test = SMALL.test(SMALL.slots())
    for pairing, at in product(PAIRINGS, range(20)):
        if (pairing, at) != (PAIRINGS[1], 3):
            test.add(pairing, at, (5, 5))
    assert [test.limit(one) for one in PAIRINGS] == [40, 20, *[40] * 6]


def test_scores_without_any_spread_decide_only_with_enough_of_them():
    design = SMALL._replace(margin=1)
    scores = np.array([4, 10, 5, 4, 4, 4, 4, 4.0])[:, None].repeat(160, axis=1)
    play(test := design.test(design.slots()), scores)
    found = [(one.outcome, one.pairs) for one in test.comparisons.values()]
    assert found[:3] == [("better", 10), ("better", 40), ("equivalent", 40)]


def test_every_prefix_of_the_order_is_a_fair_sample():
    """The file lists small scenarios first, and a task's seat 0 before its seat 1."""
    every = product(range(200), range(3), range(2))
    slots = [Slot(f"{s:03}", f"{s}-{t}", 2, seat) for s, t, seat in every if s >= 100 or t == 0]
    first = in_random_order(slots, 0)[:120]
    assert sum(one.scenario_id < "100" for one in first) == pytest.approx(30, abs=10)
    assert sum(one.tested_seat for one in first) == pytest.approx(60, abs=15)
    assert max(Counter(one.scenario_id for one in first).values()) == 1
    assert in_random_order(slots[::-1], 0)[:120] == first != in_random_order(slots, 1)[:120]


@pytest.mark.parametrize(
    ("pairings", "matches"),
    [
        (["aa", "bb", "cc"], {"b": "self-play", "c": "self-play"}),
        (["aa", "ab", "ba", "bb"], {"b": "same partner"}),
        (["ab", "ba"], {"b": "head to head"}),
        (["ap", "bp", "pc"], {"b": "same partner"}),
    ],
)
def test_seats_are_matched_as_compare_matches_them(pairings, matches):
    found = links_to("a", list(map(tuple, pairings)), [Slot("s", "t", 2, None)])
    assert {policy: match for policy, (match, _) in found.items()} == matches


def test_a_decided_policy_stays_the_partner_of_one_that_is_not():
    pairings = list(product("abc", repeat=2))
    slots = [Slot(str(n), str(n), 2, None) for n in range(100)]
    rule = StoppingRule("a", "", "", 0.05, None, "", block_ends(100, None))
    test = SequentialTest(rule, slots, pairings, (0, 10), ahead=0)
    for at, pairing in product(range(20), pairings):
        test.add(pairing, at, [9 if name == "b" else 1 for name in pairing])
    assert [one for one in pairings if test.most(one) < 100] == [("b", "b")]
