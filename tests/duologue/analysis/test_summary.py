import polars as pl
import pytest

from duologue.analysis.summary import mean_scores, usage
from duologue.judging.dimensions import SOTOPIA_EVAL


def episodes(*rows):
    columns = {"episode_id": str, "policy_0": str, "policy_1": str, "tested_seat": pl.Int64}
    frame = pl.LazyFrame(rows, schema=columns, orient="row")
    return frame.with_columns(policies=pl.concat_list("policy_0", "policy_1"))


def scores(*rows):
    return pl.LazyFrame(rows, ["episode_id", "judge", "seat", "dimension", "score"], orient="row")


def test_an_unscored_episode_is_counted_but_never_averaged_in():
    played = episodes(("1", "a", "b", None), ("2", "b", "a", None), ("unscored", "a", "b", None))
    given = scores(
        ("1", "j", 0, "goal", 8),
        ("1", "j", 1, "goal", 2),
        ("2", "j", 0, "goal", 3),
        ("2", "j", 1, "goal", 10),
        ("1", "other judge", 0, "goal", 0),
    )
    assert mean_scores(played, given, "j").rows() == [
        ("a", "b", 3, "goal", 9.0, 2),
        ("b", "a", 3, "goal", 2.5, 2),
    ]


def test_only_the_tested_seat_counts_even_in_self_play():
    played = episodes(("1", "a", "a", 1))
    given = scores(("1", "j", 0, "goal", 0), ("1", "j", 1, "goal", 6))
    assert mean_scores(played, given, "j").rows() == [("a", "a", 1, "goal", 6.0, 1)]


def test_overall_is_the_plain_mean_of_the_seven():
    raw = zip(SOTOPIA_EVAL, (9, 2, 5, 0, -1, 1, 7), strict=True)
    given = scores(*(("1", "j", 0, name, score) for name, score in raw))
    means = mean_scores(episodes(("1", "a", "b", 0)), given, "j")
    assert means["mean"].mean() == pytest.approx(3.285714)


def test_tokens_that_nobody_reported_are_null_not_zero():
    calls = pl.LazyFrame(
        {
            "model": "m",
            "status": ["ok", "truncated"],
            "prompt_tokens": [5, 6],
            "completion_tokens": [0, 0],
        }
    ).with_columns(cached_tokens=pl.lit(None, pl.Int64))
    assert usage(calls.with_columns(answered=True, attempts=1)).rows() == [("m", 2, 1, 11, None, 0)]
