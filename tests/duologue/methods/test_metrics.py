from fractions import Fraction

import numpy as np
import polars as pl
import pytest

from duologue.core.model import Delivery
from duologue.core.services import Services
from duologue.judging.judging import Judging
from duologue.methods.omega.config import GoalCurveConfig, SifConfig
from duologue.methods.omega.goal_curve import Deadlock
from duologue.methods.omega.sif import seat_scores, similarities
from duologue.methods.omega.statistics import deadlock_rates, goal_curves, mean_sif, strategy_shares
from tests.helpers.looking import talk
from tests.helpers.steering import Improviser
from tests.helpers.support import run_here

VECTORS = np.array([(1, 0, 0), (0.6, 0.8, 0), (1, 0, 0), (0, 0.6, 0.8)])


def test_the_worked_example():
    closest = similarities(VECTORS * [[2], [1], [5], [1]])
    assert closest == pytest.approx((0.6, 1, 0.48))
    scores = seat_scores(closest, [1, 1, 0, 1], alpha=4)
    assert scores == pytest.approx(
        {"diversity": 0.6058, "relevance": 0.75, "sif": 0.6779}, abs=5e-5
    )
    assert similarities(np.array([(1.0, 0), (-1, 0)])) == (0,)


class ByLine:
    async def embed(self, texts):
        return VECTORS[[int(text[5]) // 2 for text in texts]]


async def measure(metric, episode, model):
    ran = await run_here(
        Judging(metric.build(), "e", episode, 0), model, services=Services(ByLine())
    )
    return ran.result.rows()


async def test_sif_skips_wordless_actions_and_counts_an_unreadable_verdict():
    def verdict(request):
        action = request.prompt.split("The action to check")[1]
        return (
            {}
            if "Line 6" in action
            else {"reasoning": "So.", "relevant": int("Line 2" not in action)}
        )

    model = Improviser(relevance=verdict)
    episode = talk("speak", "none", "action", "speak", "speak", "none", "speak", "leave")
    rows = await measure(SifConfig(model="m"), episode, model)
    first, second = rows["sif"]
    assert (first["num_actions"], first["num_unreadable"], first["relevance"]) == (4, 1, 2 / 3)
    assert first["diversity"] == pytest.approx(0.6058, abs=5e-5)
    assert [second[key] for key in ("num_actions", "diversity", "relevance", "sif")] == [
        1,
        None,
        1,
        None,
    ]
    assert [(one["turn"], one.get("relevant")) for one in rows["actions"]] == [
        (0, 1),
        (2, 0),
        (4, 1),
        (6, None),
        (3, 1),
    ]
    (prompt,) = (one for one in model.prompts("relevance") if "GOAL_B" in one)
    assert ("Line 2" in prompt, "Line 4" in prompt, "GOAL_A" in prompt) == (True, False, False)

    alone = (await measure(SifConfig(), episode, None))["sif"][0]
    assert (alone["diversity"], alone["relevance"]) == (first["diversity"], None)


@pytest.mark.parametrize(
    ("curve", "turn", "recovered", "gain"),
    [
        ([7.5] * 10, 9, False, 0),
        ([7.5] * 9, None, None, 0),
        ([7.6] * 12, None, None, 0),
        ([6] * 6 + [6.5, 6, 6, 6], None, None, 0),
        ([6] * 6 + [6.5, 6, 6, 6, 6, 8.5], 10, True, 2.5),
        ([6] * 5, None, None, None),
    ],
)
def test_deadlock_and_recovery(curve, turn, recovered, gain):
    row = Deadlock().row([Fraction(str(score)) for score in curve])
    assert (row["deadlock_turn"], row["recovered"], row["gain"]) == (turn, recovered, gain)


async def test_every_prefix_is_rated_and_an_ended_dialogue_keeps_its_last_rating():
    model = Improviser()
    rows = await measure(
        GoalCurveConfig(model="m", samples=1), talk("speak", "speak", "leave"), model
    )
    assert [prompt.count("Turn #") for prompt in model.prompts("rating")] == [1, 2, 3]
    assert rows["deadlocks"][0]["final"] == rows["ratings"][2]["current"]

    ratings = pl.LazyFrame(
        {"episode_id": list("aaab"), "turn": [0, 1, 2, 0], "current": [2.0, 4, 6, 8], "judge": "j"}
    )
    episodes = pl.LazyFrame(
        {"episode_id": ["a", "b"], "policies": [["p", "p"]] * 2, "tested_seat": 0}
    )
    assert goal_curves(episodes, ratings, "j").select("mean", "running").rows() == [
        (5, 2),
        (6, 1),
        (7, 1),
    ]


async def test_a_verdict_that_never_came_fails_the_unit():
    model = Improviser(relevance=lambda _: Delivery(None, reason="timeout"))
    assert (await measure(SifConfig(model="m"), talk("speak"), model))["units"][0][
        "reason"
    ] == "timeout"


def test_the_means_follow_the_tested_policy_into_either_seat():
    ids = {"episode_id": list("abc"), "judge": "j"}
    episodes = pl.LazyFrame(
        ids | {"policies": list(map(list, ["tp", "pt", "tp"])), "tested_seat": [0, 1, 0]}
    )
    stuck = {
        "deadlock_turn": [9, 12, None],
        "recovered": [True, False, None],
        "gain": [2.0, 1.0, None],
    }
    assert deadlock_rates(episodes, pl.LazyFrame(ids | stuck), "j").rows() == [
        ("t", "p", 3, 2 / 3, 0.5, 1.5, 2)
    ]

    figures = {
        "diversity": [0.25, 0.75, 0.0],
        "relevance": [1.0, None, 0.0],
        "sif": [0.625, None, 0.0],
    }
    sif = pl.LazyFrame(
        ids | figures | {"seat": [0, 1, 1], "num_unreadable": [0, 3, 9], "num_actions": [2, 3, 9]},
        schema_overrides={"seat": pl.Int64},
    )
    assert mean_sif(episodes, sif, "j").rows() == [("t", "p", 2, 3, 2.5, 0.5, 2, 1.0, 1, 0.625, 1)]


def test_the_shares_of_strategies_are_of_the_kept_attempts():
    traces = [[{"strategy": name} for name in names] for names in ("nns", "n", "sss")]
    attempts = pl.LazyFrame(
        {"episode_id": list("abc"), "kept": [True, True, False], "trace": traces}
    )
    assert strategy_shares(attempts).rows() == [("n", 0.75, 1.0), ("s", 0.25, 0.5)]
