"""`duologue table`, `--drop` and `--label`."""

import json
import random
import re
import shutil
import subprocess
from collections import defaultdict
from itertools import product
from statistics import fmean

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy.stats import ttest_1samp

import duologue
from duologue.analysis.frames import Tag
from duologue.analysis.partner_study import partner_study
from duologue.analysis.stats.intervals import clustered_means
from duologue.analysis.stats.means import mean_table
from duologue.analysis.study import Study
from duologue.errors import InputError
from tests.helpers.reported import Page, report_of
from tests.helpers.scored import PLAY_FAILS, policies, write_scored
from tests.helpers.support import invoke

# By model, what each method adds to the goal score.
GAINS = {
    "m": {"plain": 0, "think": 3, "warm": 0, "cold": -3},
    "j": {"plain": 0, "think": 1, "warm": 2, "cold": 0},
    "k": {"plain": 0, "think": 0, "warm": 0, "cold": 1},
}
SETTINGS = {"think": {"thought": "mental_state"}, "warm": {"top_p": 0.9}, "cold": {"top_p": 0.5}}


def goal(play, seat):
    method, _, model = play.policies[seat].name.partition("+model-")
    noise = random.Random(f"{play.id}/{seat}").choice([-1, 0, 0, 1])
    return 4 + int(play.task.scenario.id[1:]) % 2 + GAINS.get(model, {}).get(method, 0) + noise


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Three models by four methods, against one partner."""
    return write_scored(
        tmp_path_factory.mktemp("table") / "sweep",
        goal,
        tasks={},
        repeats=2,
        policies=policies(*GAINS["m"], "partner", **SETTINGS),
        pairings={"against": "partner"},
        grid={f"policies.{name}.model": list(GAINS) for name in GAINS["m"]},
    )


def table(tmp_path, *arguments):
    printed = invoke("table", *arguments, "--out", tmp_path / "paper").stdout
    return pl.read_csv(tmp_path / "paper/main.csv").fill_null(""), " ".join(printed.split())


def rows_of(cells):
    return cells.select("group", "row").unique(maintain_order=True).rows()


def by_hand(run):
    """Each cell's mean and mark, from the Parquet files, with none of Duologue's statistics."""
    episodes = {one["episode_id"]: one for one in pl.read_parquet(run / "episodes").to_dicts()}
    scores = defaultdict(lambda: defaultdict(list))
    for one in pl.read_parquet(run / "scores").filter(dimension="goal").to_dicts():
        if (episode := episodes[one["episode_id"]])["tested_seat"] == one["seat"]:
            method, model = episode[f"policy_{one['seat']}"].split("+model-")
            scores[model, method][episode["scenario_id"]].append(one["score"])
    means = {key: [fmean(own[id]) for id in sorted(own)] for key, own in scores.items()}
    expected = {}
    for model, methods in GAINS.items():
        base, tests, corrected = means[model, "plain"], [], 0
        expected[f"served-{model}", "plain"] = pytest.approx(fmean(base)), ""
        for method in list(methods)[1:]:
            gains = [a - b for a, b in zip(means[model, method], base, strict=True)]
            tests.append((ttest_1samp(gains, 0).pvalue, fmean(gains), method))
        for place, (p, gain, method) in enumerate(sorted(tests)):
            corrected = max(corrected, p * (len(tests) - place))
            mark = ("*" if gain > 0 else "†") * int(sum([corrected < 0.05, corrected < 0.01]))
            expected[f"served-{model}", method] = pytest.approx(fmean(means[model, method])), mark
    return expected


def test_a_sweep_becomes_the_main_table_and_its_marks_agree_with_a_t_test(sweep, tmp_path):
    cells, printed = table(tmp_path, sweep)
    assert rows_of(cells) == list(product([f"served-{one}" for one in GAINS], GAINS["m"]))
    goals, expected = cells.filter(dimension="goal"), by_hand(sweep)
    found = {
        (group, row): rest for group, row, *rest in goals["group", "row", "mean", "mark"].rows()
    }
    assert found == {key: list(value) for key, value in expected.items()}
    assert {"", "**", "††"} <= set(goals["mark"])
    assert goals.filter("is_best")["row"].to_list() == ["think", "warm", "cold"]
    assert not cells.filter(dimension="secret")["is_best"].any()
    best = f"{goals['mean'][1]:.2f}"
    assert f"think [{best}]**" in printed
    assert f"| think | **{best}**\\*\\* |" in (tmp_path / "paper/main.md").read_text()
    assert f"think & \\textbf{{{best}}}\\rlap" in (tmp_path / "paper/main.tex").read_text()
    assert "Warning" not in printed


def test_the_methods_paragraph_gives_the_runs_own_facts(sweep, tmp_path):
    _, printed = table(tmp_path, sweep)
    for fact in (
        "12 policies on 6 tasks from 6 scenarios (source six.json, split all)",
        "at most 20 turns",
        "against partner (served-m)",
        "served-m, served-j, served-k at temperature 1 and top-p 0.9",
        "The judge, served-j, scored each episode on goal (0 to 10), secret (-10 to 0), at "
        "temperature 0",
        "Of 288 planned seats, 288 were scored and 0 failed",
        f"Duologue {duologue.open_run(sweep).info['jobs'][0]['versions']['duologue']}",
    ):
        assert fact in printed


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_its_latex_compiles_whatever_the_names_hold(sweep, tmp_path):
    table(tmp_path, sweep, "--label", r"think=[Ω] 50% & $x_1^2$ \input{none} #1 ~")
    invoke("report", sweep, "--out", tmp_path / "r.html", "--export", tmp_path / "all")
    inputs = ["paper/methods", "paper/main", "all/leaderboard", "all/differences"]
    (tmp_path / "paper.tex").write_text(
        r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
        + "".join(rf"\input{{{name}}}" for name in inputs)
        + r"\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stdout
    assert (tmp_path / "paper.pdf").stat().st_size > 10_000


def test_other_keys_columns_and_baselines(sweep, tmp_path):
    options = ["--groups", "policies.*.top_p", "--rows", "model", "--drop", "think"]
    cells, _ = table(tmp_path, sweep, *options, "--baseline", "served-j", "--dimension", "GOAL")
    models = ["served-j", "served-m", "served-k"]
    assert rows_of(cells) == list(product(["none", "0.9", "0.5"], models))
    assert set(cells["dimension"]) == {"goal"}
    cells, _ = table(tmp_path, sweep, "--label", "warm=Ours", "--baseline", "warm")
    assert set(cells["baseline"]) == {"Ours"}


def test_tags_place_the_policies_of_several_runs_and_can_be_edited(tmp_path):
    def play(name, model, method):
        tagged = policies("a", "b", a={"model": model}, b={"model": model, "top_p": 0.5})
        tagged["b"]["tags"] = {"method": method}
        return write_scored(tmp_path / name, goal, tasks={}, policies=tagged)

    runs = [play("one", "m", "Old"), play("two", "k", "New")]
    play("one", "m", "New")
    cells, _ = table(tmp_path, *runs)
    assert rows_of(cells) == list(product(["served-m", "served-k"], ["a", "New"]))
    cells, printed = table(tmp_path, *runs, "--label", "b=Ours")
    assert set(cells["row"]) == {"a", "Ours"}
    assert "top-p 0.5 for Ours; " in printed


def test_runs_with_other_rules_need_groups_of_their_own(tmp_path):
    keys = {"tasks": {}, "policies": policies("a", "b")}
    runs = [write_scored(tmp_path / str(n), goal, max_turns=n, **keys) for n in (4, 8)]
    with pytest.raises(InputError, match="cannot share a group"):
        table(tmp_path, *runs)
    cells, _ = table(tmp_path, *runs, "--groups", "max_turns")
    assert rows_of(cells) == list(product([4, 8], "ab"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--groups", "modle"], "no tag.*Did you mean"),
        (["--rows", "temperature"], "would both be the row '1.0'"),
        (["--baseline", "plian"], "No row is named 'plian'"),
        (["--dimension", "wit"], "does not score 'wit'"),
        (["--judge", "x"], "No judge is named 'x'"),
        (["--drop", "thnik"], "No policy is named 'thnik'"),
        (["--drop", "partner"], "none would be left"),
        (["--label", "warm"], "Write POLICY=TEXT"),
        (["--label", "warm= "], "Give warm a text"),
        (["--label", "warm=cold"], "would be pooled"),
    ],
)
def test_a_wrong_option_is_named_and_nothing_is_written(sweep, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        table(tmp_path, sweep, *options)
    assert not (tmp_path / "paper").exists()


def test_a_file_that_was_edited_is_not_replaced(sweep, tmp_path):
    table(tmp_path, sweep)
    (tmp_path / "paper/methods.tex").write_text("My own words.")
    before = (tmp_path / "paper/main.tex").read_text()
    with pytest.raises(InputError, match=r"methods\.tex that you wrote or edited"):
        table(tmp_path, sweep, "--drop", "cold")
    assert (tmp_path / "paper/main.tex").read_text() == before


def test_warnings_go_into_the_latex_of_the_table_and_of_the_report(tmp_path):
    def fate(play):
        return PLAY_FAILS if (play.policies[0].name, play.task.scenario.id) == ("b", "s0") else None

    run = write_scored(tmp_path / "run", goal, fate, tasks={}, policies=policies("a", "b"))
    _, printed = table(tmp_path, run)
    assert "22 were scored and 2 failed" in printed
    assert "due to timeout" in printed
    invoke("report", run, "--export", tmp_path / "all")
    for name in ("paper/main.tex", "all/leaderboard.tex", "all/differences.md"):
        assert "Warning: Failure rates are unequal" in (tmp_path / name).read_text()
    assert "Warning: Incomplete" in (tmp_path / "all/leaderboard.tex").read_text()


def test_a_dropped_policy_is_as_if_it_had_never_played(tmp_path):
    def play(name, *names):
        return write_scored(
            tmp_path / name, goal, tasks={}, policies=policies(*names), pairings="all"
        )

    whole, without = play("whole", "a", "b", "zed"), play("without", "a", "b")
    dropped, expected = duologue.compare(whole, drop="zed"), duologue.compare(without)
    for name in ("leaderboard", "pairings", "differences", "notes"):
        assert_frame_equal(dropped[name], expected[name])
    printed = invoke("compare", whole, "--drop", "zed", "--label", "a=First").stdout
    assert printed.count("zed") == 1
    assert "against First" in printed
    invoke("report", whole, "--drop", "zed", "--label", "a=First")
    items = Page((whole / "report.html").read_text()).data["items"]
    assert len(items) == 4 * 6
    assert "First" in str(items)
    assert "zed" not in str(items)


def test_a_page_shows_one_interval_for_a_mean_and_none_where_there_is_no_spread(tmp_path):
    def near_the_top(play, seat):
        return 6 if play.task.scenario.id == "s0" else 10

    keys = {"tasks": {}, "policies": policies("a", "b")}
    run = write_scored(tmp_path / "all", near_the_top, pairings="all", **keys)
    page = report_of(run)
    (high,) = {row["95% high"] for row in page.rows("pairings")}
    assert float(high) > 10
    others = [
        name for name in re.findall(r'download="([\w-]+)\.csv"', page.html) if "partner" in name
    ]
    assert any(high in page.file(f"{name}.csv") for name in others)

    run = write_scored(tmp_path / "against", near_the_top, pairings={"against": "b"}, **keys)
    assert "block-benchmark" not in report_of(run, "--export", tmp_path / "files").html
    assert (
        pl.read_csv(tmp_path / "files/benchmark.csv")["± (official)"].drop_nulls().is_in([""]).all()
    )


def test_the_paragraph_describes_only_the_tables_runs_and_no_run_goes_missing(tmp_path):
    def play(name, policy, **keys):
        return write_scored(tmp_path / name, goal, tasks={}, policies=policies(policy), **keys)

    first, second = play("x", "a"), play("w", "q", seed=7)
    assert "seed was 0." in table(tmp_path, first, second, "--drop", "q")[1]
    other_judge = play("y", "c", judge={"model": "k", "dimensions": ["goal"]})
    with pytest.raises(InputError, match="y has no scores by j"):
        table(tmp_path, first, other_judge)


def test_dropping_a_partner_sets_aside_the_looks_that_saw_it(tmp_path):
    def by_partner(play, seat):
        gain = 4 if play.policies[1 - seat].name == "p2" else -1
        is_odd = int(play.task.scenario.id[1:]) % 2
        return 4 + (gain + is_odd) * (play.policies[seat].name == "b")

    keys = {"policies": policies("a", "b", "p1", "p2"), "pairings": {"against": ["p1", "p2"]}}
    run = write_scored(tmp_path / "run", by_partner, tasks={}, stopping={"baseline": "a"}, **keys)
    manifest = json.loads((run / "run.json").read_text())
    manifest["stopping"]["comparisons"]["b"] |= {"look": 1, "difference": 2.0, "p": 0.001}
    (run / "run.json").write_text(json.dumps(manifest))
    for options, difference in (([], 2.0), (["--drop", "p2"], -0.5)):
        cells, _ = table(tmp_path, run, *options)
        assert float(cells.filter(row="b", dimension="goal")["difference"].item()) == difference


def test_with_stopping_a_papers_section_has_the_leaderboards_intervals(tmp_path):
    keys = {"policies": policies("a", "b"), "pairings": "all", "stopping": {"baseline": "a"}}
    study = Study.open([write_scored(tmp_path / "run", goal, tasks={}, repeats=4, **keys)])
    (panel,) = study.panels
    *_, shown = partner_study(panel, Tag())
    pairings = mean_table(panel, ["policy", "partner"]).filter(dimension="goal")
    assert shown.frame["Target's high"].to_list() == pytest.approx(pairings["high"].to_list())
    plain = clustered_means(panel.seats, "goal", ["policy", "partner"])
    assert (pairings["high"] > plain["high"]).all()
    assert "widened for the repeated looks" in shown.caption


def test_a_games_table_compares_scripted_agents_and_shows_outcomes(tmp_path):
    agents = {"plain": {"agent": "conceder"}, "partner": {"agent": "conceder"}}
    agents["firm"] = {"agent": "threshold", "agent_options": {"points": 24}}
    config = {"out": str(tmp_path / "run"), "engine": "inline", "environment": "casino"}
    config |= {"tasks": {"limit": 3}, "policies": agents, "pairings": {"against": "partner"}}
    run = duologue.run(config | {"stopping": {"baseline": "plain"}})
    cells, printed = table(tmp_path, run.path, "--label", "plain=Conceder")
    assert cells["row", "dimension", "baseline"].rows() == [
        ("Conceder", "points", "Conceder"),
        ("firm", "points", "Conceder"),
    ]
    assert "paired difference from Conceder in points" in printed
    assert "partner (the scripted agent conceder)" in printed
    assert "We sampled" not in printed
    assert "(generated by the game, split all)" in printed

    cells, _ = table(tmp_path, run.path, "--dimension", "joint_points")
    firm = run.episodes.filter(pl.col("policies").list.contains("firm"))
    joint = run["outcomes"].filter(name="joint_points").join(firm, on="episode_id")
    assert cells.filter(row="firm")["mean"].item() == pytest.approx(joint["value"].mean())


def test_models_that_have_one_policy_each_are_compared_in_one_group(tmp_path):
    keys = {"tasks": {}, "policies": policies("a", "b", b={"model": "k"})}
    cells, _ = table(tmp_path, write_scored(tmp_path / "run", goal, **keys))
    assert set(cells["group", "baseline"].rows()) == {("", "a")}
