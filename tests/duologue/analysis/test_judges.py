import numpy as np
import polars as pl
import pytest
from scipy.stats import pearsonr

from duologue.analysis.blocks import Chart
from duologue.analysis.charts import to_svg
from duologue.analysis.judges import data
from duologue.analysis.judges.estimates import correlation, residuals, share, slope
from tests.helpers.ratings import Found, episode, judge, write_run
from tests.helpers.scored import policies, write_scored


def two_judges(path, judges, num_episodes=24):
    goals = np.random.default_rng(0).integers(0, 6, (2, num_episodes, 2))
    goals[1] += goals[0]
    names = [one.settings["name"] for one in judges]
    episodes = [
        episode(index, index % 6, dict(zip(names, goals[:, index].tolist(), strict=True)))
        for index in range(num_episodes)
    ]
    episodes[0][1][names[1]] = None
    return write_run(path, episodes, judges), goals[:, 1:].reshape(2, -1)


def test_two_judges_are_compared_on_the_seats_that_both_scored(tmp_path):
    run, (first, second) = two_judges(tmp_path, [judge("a"), judge("b", model="other")])
    found = Found(run)
    goal = found.row("judge-agreement", Dimension="GOAL")
    assert (goal["Seats"], goal["Scenarios"]) == (46, 6)
    assert goal["r"] == pytest.approx(pearsonr(first, second).statistic)
    assert goal["Low"] < goal["r"] < goal["High"]
    assert goal["Difference"] == pytest.approx(first.mean() - second.mean())
    assert found.row("judge-agreement", Dimension="REL")["r"] is None
    assert found.row("judge-means", Judge="b", Policy="beta")["GOAL"] == pytest.approx(
        second[1::2].mean()
    )
    assert found.tables["judge-counts"].rows()[1] == ("b", "other", 24, 23, 1)
    assert "judge-repeats" not in found.tables
    (chart,) = (one for one in found.blocks if isinstance(one, Chart))
    assert "a and b" in to_svg(chart.figure)


@pytest.mark.parametrize(
    ("settings", "table", "is_noted"),
    [
        (({}, {}), "judge-repeats", True),
        (({"temperature": 1}, {"temperature": 1}), "judge-repeats", False),
        (({"temperature": 1}, {}), "judge-agreement", False),
        (({}, {"first_turns": 5}), None, False),
    ],
)
def test_one_judge_under_two_names_is_a_repeat(tmp_path, settings, table, is_noted):
    found = Found(two_judges(tmp_path, [judge("a", **settings[0]), judge("b", **settings[1])])[0])
    assert {"judge-repeats", "judge-agreement"} & set(found.tables) == {table} - {None}
    assert ("temperature 0" in found.notes) == is_noted


def test_runs_are_matched_by_transcript_and_not_by_id_alone(tmp_path):
    def run(name, one, said, indexes=range(6)):
        scores = [{one.settings["name"]: (index, 3)} for index in range(12)]
        episodes = [episode(index, index, scores[index], (said, "Ok.")) for index in indexes]
        return write_run(tmp_path / name, episodes, [one])

    first, rest = run("first", judge("a"), "Hi."), run("rest", judge("a"), "Hi.", range(6, 10))
    copy = run("copy", judge("b", model="other"), "Hi.", range(10))
    replayed = run("replayed", judge("b", model="other"), "Good day.")
    assert Found(first, rest, copy).row("judge-agreement", Dimension="GOAL")["Seats"] == 20
    assert "judge-agreement" not in Found(first, replayed).tables
    again = Found(first, run("again", judge("a"), "Hi."))
    assert again.row("judge-repeats", Dimension="GOAL")["Second"] == "a (again)"
    assert "the same seeds" in again.notes


def test_judges_are_compared_only_under_the_same_rules(tmp_path):
    judges = [{"model": name, "name": name, "dimensions": ["goal"]} for name in "jk"]
    keys = {"tasks": {"limit": 2}, "policies": policies("a"), "judge": judges}
    runs = [
        write_scored(tmp_path / name, words=words, max_turns=turns, **keys)
        for name, words, turns in (("x", "Hi.", 2), ("y", "Bye.", 4), ("z", "Hi.", 6))
    ]
    tables = Found(*runs).tables
    assert tables["judge-agreement"].select("First", "Second", "Seats").rows() == [
        (f"j ({name})", f"k ({name})", 4) for name in "xyz"
    ]
    assert "judge-repeats" not in tables


def test_one_transcript_that_coincides_does_not_make_a_repeat(tmp_path):
    def run(name):
        scores = dict.fromkeys("ab", (1, 2))
        episodes = [episode(n, n, scores, (name if n else "Bye.", "Ok.")) for n in range(4)]
        return write_run(tmp_path / name, episodes, [judge("a"), judge("b", model="other")])

    found = Found(run("first"), run("second"))
    assert found.row("judge-agreement", Dimension="GOAL")["Seats"] == 14
    assert "judge-repeats" not in found.tables


def test_a_large_study_is_sampled_and_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr(data, "MAX_EPISODES", 12)
    found = Found(two_judges(tmp_path, [judge("a"), judge("b")])[0])
    assert found.row("judge-repeats", Dimension="GOAL")["Seats"] in (22, 24)
    assert "(50.0%)" in found.notes


def test_planted_biases_are_told_from_a_wordy_policys_skill(tmp_path):
    rng, episodes = np.random.default_rng(0), []
    for index in range(48):
        policies = ("wordy", "terse") if index % 4 else ("terse", "wordy")
        doublings = rng.integers(1, 4, 2) + [2 * (one == "wordy") for one in policies]
        goals = doublings + [2 * (one == "wordy") for one in policies] + [0, 1] + index // 24
        said = ["word " * (2**count - 1) for count in doublings]
        episodes.append(episode(index, index // 8, {"a": goals.tolist()}, said, policies))
    found = Found(write_run(tmp_path, episodes, [judge("a")]))
    by_length = found.row("judge-length", Dimension="GOAL")
    assert by_length["Adjusted"] == pytest.approx(1)
    assert by_length["Unadjusted"] > 1.3
    assert found.row("judge-seat", Dimension="GOAL")["Unadjusted"] < 0
    assert found.row("judge-seat", Dimension="GOAL")["Adjusted"] == pytest.approx(1, abs=0.4)


def test_a_seat_that_one_policy_always_has_gets_no_figure(tmp_path):
    episodes = [episode(index, index, {"a": (2, 7 + index % 2)}) for index in range(8)]
    found = Found(write_run(tmp_path, episodes, [judge("a")]))
    assert found.tables == {}
    assert "Seat cannot be told apart from policy" in found.notes
    assert "Length cannot be told apart" in found.notes


def test_residuals_are_those_of_least_squares():
    rng = np.random.default_rng(0)
    many, few, values = rng.integers(0, 9, 40), rng.integers(0, 4, 40), rng.normal(size=(40, 2))
    design = np.hstack([np.eye(9)[many], np.eye(4)[few]])
    expected = values - design @ np.linalg.lstsq(design, values)[0]
    assert residuals(values, many, few) == pytest.approx(expected)


@pytest.mark.parametrize("num_scenarios", [14, 90])
def test_intervals_cover_the_truth_when_scenarios_differ(num_scenarios):
    rng, scenario = np.random.default_rng(0), np.repeat(np.arange(num_scenarios), 10)
    covered = np.zeros(2)
    for _ in range(600):
        shared, own, other = rng.normal(size=(3, num_scenarios))[:, scenario] + rng.normal(
            size=(3, len(scenario))
        )
        r = correlation(shared + own, shared + other, scenario)
        x = shared - (np.bincount(scenario, shared) / 10)[scenario]
        effect = slope(x, (0.3 + rng.normal(size=num_scenarios)[scenario]) * x + own, scenario)
        covered += r.low < 0.5 < r.high, effect.low < 0.3 < effect.high
    assert covered / 600 == pytest.approx([0.95, 0.95], abs=0.03)


def test_a_unanimous_share_still_has_an_interval():
    items = pl.DataFrame({"scenario_id": [str(index % 10) for index in range(30)], "rate": 1.0})
    assert share(items, pl.col("rate")) == pytest.approx((1, 10 / (10 + 2.2622**2), 1), abs=1e-4)
