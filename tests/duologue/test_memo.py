from itertools import count

import pytest

from duologue.jobs.estimate.stages import estimate
from duologue.memo import memoized, memoizing


def test_a_result_is_kept_only_within_the_block_and_only_under_a_hashable_key():
    compute = count().__next__
    with memoizing():
        with memoizing():
            assert memoized(("a",), compute) == 0
        assert [memoized(key, compute) for key in [("a",), ("b",), ([],), ([],)]] == [0, 1, 2, 3]
    assert [memoized(("a",), compute) for _ in range(2)] == [4, 5]


def test_a_grid_is_planned_as_the_sum_of_its_cells_planned_alone(tmp_path):
    model = {"backend": "openai", "model": "m", "base_url": "http://127.0.0.1:1/v1"}
    config = {"out": str(tmp_path / "run"), "models": {"m": model}, "judge": {"model": "m"}}
    cells = [{"seed": seed, "max_turns": turns} for seed in (1, 2) for turns in (2, 6)]
    (grid,) = estimate(config | {"grid": {"seed": [1, 2], "max_turns": [2, 6]}})
    alone = [estimate(config | cell)[0] for cell in cells]
    for case, tally in grid.whole.use.items():
        assert tally["m", "agent"].calls == sum(
            x.whole.use[case]["m", "agent"].calls for x in alone
        )


@pytest.mark.parametrize("partner", [None, "a"])
def test_policies_that_share_a_dry_run_are_each_counted_under_their_own_models(
    tmp_path, monkeypatch, partner
):
    model = {"backend": "openai", "model": "m", "base_url": "http://127.0.0.1:1/v1"}
    search = {"samples": 2, "horizon": 1, "judge": "b", "partner": partner}
    config = {
        "out": str(tmp_path / "run"),
        "models": {"a": model, "b": model, "c": model, "d": model | {"response_format": "never"}},
        "policies": {"one": {"model": "a", "search": search}},
        "grid": {"policies.one.model": list("abcd"), "policies.one.temperature": [0.2, 0.4]},
        "tasks": {"limit": 1},
        "max_turns": 1,
    }
    (shared,) = estimate(config)
    monkeypatch.setattr("duologue.jobs.estimate.usage.memoized", lambda _, compute: compute())
    assert shared.whole == estimate(config)[0].whole
