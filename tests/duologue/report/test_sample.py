from itertools import product

import polars as pl
import pytest

from duologue.report.sample import choose_contexts, choose_episodes

ROWS = [
    {
        "run": "run",
        "episode_id": str(number),
        "task_id": f"{scenario}:{task}",
        "scenario_id": str(scenario),
        "repeat": repeat,
        "tested_seat": None,
        "policy_0": first,
        "policy_1": second,
        "status": "failed" if number % 50 == 0 else "ok",
        "stop_reason": "rare" if number == 100 else "common",
        "has_failure": number % 50 == 0,
    }
    for number, (scenario, task, repeat, first, second) in enumerate(
        product(range(9), range(5), range(2), "abcdef", "abcdef")
    )
]
EPISODES = pl.DataFrame(ROWS, schema_overrides={"tested_seat": pl.Int64})


def test_a_sample_has_every_scenario_and_kind_of_failure_and_matches_to_compare():
    chosen = choose_episodes(EPISODES, 60)
    failed, others = chosen[:6], chosen[6:]
    assert failed["has_failure"].all()
    assert set(failed["stop_reason"]) == {"rare", "common"}
    assert others["scenario_id"].n_unique() == 9
    draws = others.group_by("task_id", "repeat", "policy_1").agg(pl.col("policy_0").n_unique())
    assert draws["policy_0"].median() == 6


def test_the_order_of_the_parts_does_not_change_the_sample():
    assert choose_episodes(EPISODES, 60).equals(choose_episodes(EPISODES.reverse(), 60))


@pytest.mark.parametrize("limit", [0, 1, 7, 1000, len(ROWS) - 1, len(ROWS) + 1])
def test_the_limit_is_filled_without_repeats(limit):
    contexts = EPISODES.select("run", "status", "has_failure", id="episode_id")
    for chosen in (choose_episodes(EPISODES, limit), choose_contexts(contexts, limit)):
        assert chosen.height == chosen.n_unique() == min(limit, len(ROWS))
