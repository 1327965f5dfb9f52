import json
from random import Random

import numpy as np
import polars as pl
import pytest
from scipy import stats

import duologue
from duologue.analysis.blocks import Chart, Note, Table
from duologue.analysis.charts import to_svg
from duologue.analysis.stats.sections import sections
from duologue.analysis.study import Study
from duologue.config.tasks import TasksConfig
from duologue.data.selection import select_tasks
from duologue.errors import InputError
from duologue.validation import validate
from tests.helpers.scored import PLAY_FAILS, UNPLAYED, policies, write_scored
from tests.helpers.support import invoke

SKILL, KINDNESS = {"a": 0, "b": 1, "c": 2}, {"a": 4, "b": 0, "c": 0}
TASKS = {"limit": 6}
THREE = {"tasks": TASKS, "policies": policies("c", "b", "a", c={"thought": "plan"})}


def additive(play, seat):
    own, other = (play.policies[one].name for one in (seat, 1 - seat))
    return SKILL[own] + KINDNESS[other] + Random(play.task.scenario.id).randint(0, 3) + seat


def noisy(play, seat):
    return Random(f"{play.id}{seat}").randint(0, 8) + SKILL[play.policies[seat].name]


def goal(frames, name):
    return frames[name].filter(dimension="goal")


def test_self_play_is_the_paired_t_test_with_holms_correction(tmp_path):
    run = write_scored(tmp_path / "run", noisy, pairings="self", **THREE)
    frames = duologue.compare(run)
    seats = Study.open([run]).panels[0].seats
    means = seats.group_by("policy", "task_id").agg(pl.col("goal").mean()).sort("task_id")
    tests = [stats.ttest_rel(*(means.filter(policy=p)["goal"] for p in (one, "b"))) for one in "ac"]
    table = goal(frames, "differences")
    assert table.select("policy", "baseline", "match", "pairs").rows() == [
        (one, "b", "self-play", 12) for one in "ac"
    ]
    assert table["p"].to_list() == pytest.approx([test.pvalue for test in tests])
    assert table["low"].to_list() == pytest.approx(
        [test.confidence_interval().low for test in tests]
    )
    assert table["p_holm"].min() == pytest.approx(min(1, 2 * table["p"].min()))
    error = (table["high"][0] - table["difference"][0]) / stats.t.ppf(0.975, 5)
    power = stats.nct.sf(stats.t.ppf(1 - 0.025 / 2, 5), 5, table["detectable"][0] / error)
    assert power == pytest.approx(0.8)
    assert frames["effects"]["effect"].count() == 0


def test_a_kind_partner_neither_lifts_a_rank_nor_passes_for_skill(tmp_path):
    pairings = [["b", "a"], ["b", "c"], ["c", "c"], ["a", "a"]]
    keys = THREE | {"tasks": TASKS | {"tested_seat": 1}, "pairings": pairings}
    frames = duologue.compare(write_scored(tmp_path / "run", additive, **keys), baseline="b")
    board = frames["leaderboard"].drop_nulls("rank")
    assert board.height == 2
    assert board["shared_mean"][0] - board["shared_mean"][1] == pytest.approx(1)
    assert SKILL[board["policy"][0]] > SKILL[board["policy"][1]]
    assert board["mean"][0] < board["mean"][1]
    effects = frames["effects"].select("role", "name", pl.col("effect").round(9))
    assert effects.rows() == [
        *(("policy", name, skill - 1) for name, skill in SKILL.items()),
        ("partner", "a", 2),
        ("partner", "c", -2),
    ]
    assert goal(frames, "differences")["difference"].to_list() == [-1, 1]


def test_a_fixed_partner_is_neither_ranked_nor_the_baseline(tmp_path):
    keys = {"policies": policies("a", "b", "c"), "pairings": [["b", "a"], ["c", "a"]]}
    run = write_scored(tmp_path / "run", additive, tasks=TASKS, **keys)
    frames = duologue.compare(run)
    assert frames["leaderboard"].select("policy", "rank").rows() == [
        ("c", 1),
        ("b", 2),
        ("a", None),
    ]
    assert goal(frames, "differences").select("policy", "baseline").rows() == [("c", "b")]
    assert frames["effects"].filter(role="policy")["effect"].round(9).to_list() == [None, -0.5, 0.5]


def test_two_policies_that_only_met_each_other_are_matched_head_to_head(tmp_path):
    keys = {"policies": policies("b", "c"), "pairings": [["b", "c"], ["c", "b"]], "tasks": TASKS}
    table = goal(duologue.compare(write_scored(tmp_path / "run", additive, **keys)), "differences")
    assert table.select("match", "difference", "p").rows() == [("head to head", 1, None)]


def test_failures_are_flagged_and_bounded(tmp_path):
    def fate(play):
        return PLAY_FAILS if (play.policies[0].name, play.repeat) == ("c", 0) else None

    keys = THREE | {"pairings": [["b", "a"], ["c", "a"]], "repeats": 4}
    keys["tasks"] = TASKS | {"tested_seat": 0}
    run = write_scored(
        tmp_path / "run", lambda play, _: 4 * SKILL[play.policies[0].name], fate, **keys
    )
    frames = duologue.compare(run)
    columns = ["planned", "scored", "failed", "worst", "best"]
    assert goal(frames, "means").select("mean", *columns).row(1) == (8, 24, 18, 6, 6, 8.5)
    assert goal(frames, "differences").select("difference", *columns).row(0) == (
        4,
        24,
        18,
        6,
        2,
        4.5,
    )
    assert "from 0.0% of seats (b) to 25.0% (c)" in frames["notes"]["text"][0]
    against_c = goal(duologue.compare(run, baseline="c"), "differences")
    assert against_c.select("worst", "best").row(0) == (-4.5, -2)


def test_the_benchmark_commands_interval(tmp_path):
    keys = {"policies": policies("a"), "tasks": TASKS | {"tested_seat": 1}, "repeats": 3}
    run = write_scored(tmp_path / "run", noisy, **keys)
    scores = Study.open([run]).panels[0].seats.sort("scenario_id")["goal"].to_numpy().reshape(6, 3)
    half = stats.t.ppf(0.975, 17) * np.sqrt(scores.var(axis=1, ddof=1).mean() / 18)
    found = goal(duologue.compare(run), "benchmark").select("mean", "half_width", "groups", "n")
    assert found.row(0) == pytest.approx((scores.mean(), half, 6, 18))


def test_tasks_of_one_id_and_two_texts_are_not_matched(tmp_path):
    for name in "ab":
        scenario = {"id": "s", "scenario": name, "relationship": 0, "agent_goals": ["x", "y"]}
        source = {"scenario": scenario, "characters": [{"first_name": "A"}, {"first_name": "B"}]}
        (path := tmp_path / f"{name}.json").write_text(json.dumps(source))
        write_scored(tmp_path / name, policies=policies(name), tasks={"source": str(path)})
    frames = duologue.compare(tmp_path / "a", tmp_path / "b")
    assert frames["differences"].is_empty()
    assert frames["notes"]["text"].str.contains("different texts").any()


def test_every_table_has_counts_under_a_name_of_its_own_and_the_terminal_prints_them(tmp_path):
    odd = {"name": "policy", "low": 0, "high": 1, "rubric": "Any."}
    judges = [{"model": "j"}, {"model": "k", "dimensions": [odd]}]
    run = write_scored(tmp_path / "run", noisy, pairings="all", judge=judges, **THREE)
    found = sections(Study.open([run]), dimension="GOAL")
    blocks = [one for section in found for one in section.blocks if not isinstance(one, Note)]
    assert len({one.name for one in blocks}) == len(blocks)
    for table in (one for one in blocks if isinstance(one, Table)):
        assert {"Planned", "Scored", "Failed"} <= set(table.frame.columns)
    heat_map, forest = [one for one in blocks if isinstance(one, Chart)][:2]
    mean = Study.open([run]).panels[0].seats.filter(policy="c", partner="a")["goal"].mean()
    assert heat_map.figure.axes[0].collections[0].get_array()[2, 0] == pytest.approx(mean)
    assert "c, self-play" in to_svg(forest.figure)
    printed = invoke("compare", run, "--baseline", "a").output
    assert "GOAL against a" in printed
    assert f"{mean:.2f}" in printed


@pytest.mark.parametrize("fate", [UNPLAYED, PLAY_FAILS])
def test_a_run_with_no_score_yet_shows_its_counts(tmp_path, fate):
    run = write_scored(tmp_path / "run", fate=lambda _: fate, pairings="all", **THREE)
    leaderboard, *_ = (
        one for one in sections(Study.open([run]))[0].blocks if isinstance(one, Table)
    )
    assert leaderboard.frame.select("GOAL", "Planned").rows() == [(None, 36)] * 3


def test_what_cannot_be_compared_is_refused(tmp_path):
    run = write_scored(tmp_path / "run", **THREE, pairings="self")
    with pytest.raises(InputError, match="no scores count for 'x'"):
        duologue.compare(run, baseline="x")
    with pytest.raises(InputError, match="Did you mean 'goal'"):
        duologue.compare(run, dimension="gaol")
    with pytest.raises(InputError, match="job: judge"):
        duologue.compare(write_scored(tmp_path / "bare", judge=None, **THREE, pairings="self"))


@pytest.mark.parametrize("name", ["hard.yaml", "hard.json"])
def test_a_mined_subset_is_a_split_with_tested_seats(tmp_path, name):
    def score(play, seat):
        is_hard = play.policies[seat].name == "a" and play.task.scenario.id == "yard-sale-lamp"
        return (2 if is_hard and seat else 6) + play.repeat

    tasks = {"source": "bundled", "per_scenario": 1, "limit": 3}
    keys = {"policies": policies("a", "b"), "pairings": "self", "tasks": tasks, "repeats": 2}
    run, out = write_scored(tmp_path / "run", score, **keys), tmp_path / name
    arguments = ("hard", run, "--policy", "a", "--size", 1, "--out", out)
    invoke(*arguments)
    # Everyone's 2, 3, 6 and 7 reach past the ceiling of 10.
    assert f"{10 - (2.5 - 3 * np.std([2, 3], ddof=1)):.4f}" in out.read_text()
    chosen = select_tasks(TasksConfig(split=str(out)), 0).assignments
    assert [(task.scenario.id, seat) for task, seat in chosen] == [("yard-sale-lamp", 1)] * 2
    with pytest.raises(InputError, match="File exists"):
        invoke(*arguments)


@pytest.mark.parametrize(
    ("text", "keys", "message"),
    [
        ("entries: [{scenario: gone, seat: 0}]", {}, "lacks 1 of the scenarios .* 'gone'"),
        ("entries: [{scenario: x, seat: 6}]", {}, r"split\.yaml: entries\.0\.seat"),
        ("entries: []", {}, "at least 1"),
        ("entries: [{scenario: x, seat: 0}]", {"tested_seat": 0}, "Remove tested_seat"),
    ],
)
def test_a_bad_split_file_is_refused(tmp_path, text, keys, message):
    (path := tmp_path / "split.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        select_tasks(validate(TasksConfig, {"split": str(path)} | keys, "tasks"), 0)
