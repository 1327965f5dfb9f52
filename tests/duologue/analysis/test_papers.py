import json
import shutil
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest
from scipy import stats

import duologue
from duologue.analysis.frames import Tag, finished_seats
from duologue.analysis.partner_study import partner_study
from duologue.analysis.study import Study
from duologue.config.loading import load
from duologue.jobs.running.cell import Cell
from duologue.methods.also.report import steps
from duologue.methods.also.report.pairings import bootstrap, episode_differences, episode_means
from duologue.methods.labels.files import SCENARIO_TYPES
from duologue.methods.labels.report.scenario_types import matched, type_scores
from duologue.store.folder import Folder
from duologue.store.manifest import Training
from tests.helpers.labelled import JUDGE, Analysed, play
from tests.helpers.local_jobs import commit, run_locally
from tests.helpers.scored import PLAY_FAILS, UNPLAYED, policies, write_scored
from tests.helpers.steering import Improviser, WatchedFitter

approx = pytest.approx


def test_a_plain_run_has_none_of_these_analyses(tmp_path):
    assert Analysed(play(tmp_path / "run", tasks={"limit": 1})).blocks == {}


def test_turn_budget_and_partner_study(tmp_path):
    other = JUDGE | {"first_turns": 3, "temperature": 0.5}
    judges = [JUDGE, JUDGE | {"first_turns": 1}, JUDGE | {"first_turns": 2}, other]
    found = Analysed(play(tmp_path / "run", pairings=[["toma", "base"]], judge=judges))
    assert found.rows("turn-budget", "Policy", "Turns read", "In the mean", "Goal") == [
        *(("base", turns, 3, 3) for turns in (1, 2, 4)),
        ("toma", 1, 3, 5),
        ("toma", 2, 3, 5),
        ("toma", 4, 3, 7),
    ]
    assert found.rows("partner-study", "Target", "Target's", "Partner's", "Combined") == [
        ("base", 3, 7, 5),
        ("toma", 7, 3, 5),
    ]
    assert "toma" in found.drawn("turn-budget-chart")


def test_a_turn_budget_compares_the_same_seats_at_every_length(tmp_path):
    run = play(tmp_path / "run", judge=JUDGE | {"first_turns": 2}, tasks={"limit": 1})
    found = Analysed(play(run))
    assert found.rows("turn-budget", "Scored", "In the mean")[:2] == [(2, 2), (6, 2)]


def test_a_turn_budget_reaches_into_a_judged_copy_but_not_into_another_run(tmp_path):
    one, short = {"tasks": {"limit": 1}}, JUDGE | {"first_turns": 2}
    run = play(tmp_path / "run", **one)
    copy = run_locally(tmp_path / "copy", job="judge", source=str(run), judge=short)
    assert set(Analysed(run, copy).rows("turn-budget", "In the mean")) == {(2,)}
    config = duologue.open_run(run).info["config"]
    twin = run_locally(
        tmp_path / "twin", max_turns=4, policies=config["policies"], judge=short, **one
    )
    assert set(Analysed(run, twin).rows("turn-budget", "In the mean")) == {(0,)}


@pytest.fixture(scope="module")
def steered(tmp_path_factory):
    controller = {"kind": "also", "evaluator": "m", "surrogate": "ridge"}
    return run_locally(
        tmp_path_factory.mktemp("steered"),
        fitter=WatchedFitter(),
        tasks={"per_scenario": 1, "limit": 5},
        max_turns=8,
        policies={"_also": {"model": "m", "controller": controller}},
        judge={"model": "m"},
    )


def test_alsos_figures_match_those_worked_out_from_the_tables(steered):
    run, found = duologue.open_run(steered), Analysed(steered)
    rewarded = run.steps.drop_nulls("reward").rows(named=True)
    pairs = [
        (one["predictions"][one["arm"]], one["reward"]) for one in rewarded if one["predictions"]
    ]
    rho = stats.spearmanr(np.round(pairs, 9)).statistic
    assert found.rows("surrogate-quality", "Steps", "Spearman") == [(20, approx(rho))]

    curve = dict(found.rows("reward-by-turn", "Turn", "Mean reward"))
    assert curve[3] == approx(np.mean([one["reward"] for one in rewarded if one["turn"] == 3]))
    assert curve[7] is None
    for name, variance in found.rows("reward-by-strategy", "Strategy", "Variance x 1,000"):
        own = [one["reward"] for one in rewarded if (one["strategy"], one["seat"]) == (name, 0)]
        assert variance == (approx(1000 * np.var(own, ddof=1)) if len(own) > 1 else None)

    overall = run.scores.group_by("episode_id").agg(pl.mean("score"))["score"]
    assert found.rows("episode-means", "Scored", "Overall", "Overall SE") == [
        (5, approx(overall.mean()), approx(stats.sem(overall)))
    ]
    by_strategy = found.rows("strategy-means", "Scored", "Mean Overall")
    assert sum(count * mean for count, mean in by_strategy) == approx(10 * overall.mean())
    assert found.rows("strategy-counts", "Policy", "Planned", "Failed") == [("_also", 10, 0)]
    assert "_also" in found.drawn("selection-trajectories")


def test_a_large_run_is_sampled_and_says_so(steered, monkeypatch):
    monkeypatch.setattr(steps, "MAX_EPISODES", 2)
    found = Analysed(steered)
    assert "2 of the 5 steered episodes" in found.notes[0]
    assert set(found.rows("reward-by-turn", "Steps")) == {(2,)}


def test_a_tie_between_strategies_goes_to_the_later():
    seat = dict.fromkeys(steps.SEAT, "x")
    played = pl.DataFrame([seat | {"turn": n, "strategy": one} for n, one in enumerate("abbac")])
    assert steps.most_frequent_strategies(played)["strategy"].to_list() == ["a"]


def test_the_bootstrap_resamples_whole_scenarios():
    means_s = np.random.default_rng(1).normal(size=200)
    low, high = bootstrap(list(5 * means_s), [5] * 200)
    assert (high - low) / 2 == approx(1.96 * stats.sem(means_s), rel=0.1)
    assert bootstrap([3.0], [5]) == (None, None)


def panel_of(*runs):
    return Study.open(runs).panels[0]


def table_of(blocks, name):
    return next(one.frame for one in blocks if getattr(one, "name", None) == name)


def number(play):
    return int(play.task.scenario.id[1:])


def by_type(panel, name, baseline=None):
    kinds = pl.Series(["conflict"] * 3 + ["persuasion"] * 3, dtype=pl.Enum(SCENARIO_TYPES))
    types = pl.DataFrame({"scenario_id": [f"s{n}" for n in range(6)], "type": kinds})
    return table_of(type_scores(panel, SimpleNamespace(credit=""), types, baseline, Tag()), name)


def test_intervals_cover_training_seeds_or_are_left_out(tmp_path):
    def goal(play, seat):
        return number(play) % 2 + 4 * play.repeat * (play.policies[seat].name == "t")

    keys = {"tasks": {"limit": 2}, "repeats": 3, "pairings": "all", "policies": policies("b", "t")}
    panel = panel_of(write_scored(tmp_path / "run", goal, **keys))
    seats = panel.seats.with_columns(
        training_seed=pl.when(policy="t").then("repeat"),
        partner_training_seed=pl.when(partner="t").then("repeat"),
    )
    seeded = replace(panel, seats=seats, ranges={})
    table = table_of(partner_study(seeded, Tag()), "partner-study")
    half = np.hypot(stats.t.ppf(0.975, 1) / 2, stats.t.ppf(0.975, 2) * stats.sem([0, 2, 4]))
    assert table.filter(Target="b", Partner="t")["Combined high"].item() == approx(2.5 + half)
    assert table["Combined high"][-1] == approx(table["Target's high"][-1])
    lows = table_of(episode_means(seeded, Tag()), "episode-means")["Overall, bootstrap low"]
    assert lows.is_null().to_list() == [False, True, True, True]
    paired = table_of(episode_differences(seeded, "t", Tag()), "episode-differences")
    assert (paired["95% low"].count(), paired["Bootstrap low"].count()) == (paired.height, 0)

    (run,) = panel.runs
    run = replace(run, policies={"t": run.policies["t"]._replace(training=Training("recipe", 7))})
    assert set(finished_seats(run, {"t": "t*"}).collect()["training_seed"]) == {7}


def test_alsos_table_keeps_tested_seats_apart(tmp_path):
    run = write_scored(
        tmp_path / "run",
        lambda play, seat: 8 if play.policies[seat].name == "a" else 2,
        tasks={"limit": 2},
        policies=policies("a", "b"),
        pairings={"tested": ["a", "b"], "against": ["a", "b"]},
    )
    table = table_of(episode_means(panel_of(run), Tag()), "episode-means")
    rows = table.filter(**{"Seat 0": "a", "Seat 1": "b"}).select("Counted", "Planned", "Goal")
    assert rows.rows() == [("seat 0", 2, 8), ("seat 1", 2, 2)]


@pytest.fixture(scope="module")
def uneven(tmp_path_factory):
    """`toma` gains its scenario's number, fails in the first, and has yet to play the last."""

    def fate(play):
        return {("toma", 0): PLAY_FAILS, ("toma", 5): UNPLAYED}.get(
            (play.policies[0].name, number(play))
        )

    return panel_of(
        write_scored(
            tmp_path_factory.mktemp("uneven") / "run",
            lambda play, seat: seat + number(play) * (play.policies[seat].name == "toma"),
            fate,
            tasks={},
            pairings="self",
            policies=policies("toma", "plain", toma={"thought": "mental_state"}),
        )
    )


def test_planned_is_given_where_it_is_known(uneven):
    table = table_of(episode_means(uneven, Tag()), "episode-means")
    assert table.select("Planned", "Scored", "Failed").rows() == [(6, 6, 0), (6, 4, 1)]
    table = by_type(uneven, "type-means").filter(Type="persuasion")
    assert table.select("Policy", "Planned", "Played").rows() == [
        ("plain", 6, 6),
        ("toma", None, 4),
    ]


def test_types_take_the_statistics_baseline_interval_and_counts(uneven):
    table = by_type(uneven, "type-differences").filter(Type="conflict")
    columns = ["Policy", "Pairs", "Mean", "95% high", "Failed", "Baseline failed"]
    high = stats.ttest_1samp([1, 2], 0).confidence_interval().high
    assert table.select(columns).rows() == [("toma", 2, 1.5, approx(high), 2, 0)]
    assert by_type(uneven, "type-differences", "toma")["Mean"].to_list() == [-3.5, -1.5]


def test_a_paired_difference_has_a_bootstrap_interval(uneven):
    table = table_of(episode_differences(uneven, None, Tag()), "episode-differences")
    assert table.select("Difference", "Bootstrap low", "Bootstrap high").rows() == [
        approx((1.25, *bootstrap([1, 2, 3, 4], [2] * 4)))
    ]


def test_types_do_not_pair_tasks_of_one_id_and_two_texts(tmp_path):
    base = write_scored(tmp_path / "base", tasks={"limit": 2}, policies=policies("base"))
    source = tmp_path / "other.json"
    source.write_text((tmp_path / "six.json").read_text().replace("Scene 0", "Other"))
    tasks = {"source": str(source), "limit": 2}
    other = write_scored(tmp_path / "toma", tasks=tasks, policies=policies("toma"))
    assert matched(panel_of(base, other), "base")["scenario_id"].to_list() == ["s1"]


def tuned_on(pipeline, states):
    """A lookahead and its export, and in place of their training, the folder that it leaves."""
    ahead, data, train = (pipeline / f"{stage}{states}" for stage in ("ahead", "data", "train"))
    search = {"target": "m", "contexts": 2, "states": states, "horizon": 1}
    run_locally(ahead, job="lookahead", lookahead=search)
    duologue.run({"job": "export", "out": str(data), "export": {"source": str(ahead)}})
    models = {"m": {"backend": "local", "model": "tiny"}}
    settings = {"data": str(data), "model": "m"}
    config = load({"job": "train", "out": str(train), "models": models, "train": settings})
    Cell(config).begin({})
    folder = Folder(train)
    unit = {"unit_id": "u", "trial": "t", "kind": "train", "status": "ok"}
    losses = [unit | {"step": step, "loss": 2 / step} for step in (1, 2)]
    commit(folder, {"trials": [unit | {"num_steps": 2}], "losses": losses, "units": [unit]})
    folder.write("adapter/adapter_config.json", json.dumps({"peft_type": "LORA"}).encode())
    folder.write("adapter/adapter_model.safetensors", bytes([states]))
    return {"model": "m", "prompt": "toma", "adapter": str(train)}


def test_each_tuned_policy_stands_beside_its_own_lookahead_even_after_a_move(tmp_path):
    pipeline = tmp_path / "pipeline"
    tuned = {"many": tuned_on(pipeline, 3), "few": tuned_on(pipeline, 1), "base": {"model": "m"}}
    play(pipeline / "results", policies=tuned, tasks={"limit": 1})
    moved = shutil.move(pipeline, tmp_path / "moved")
    found = Analysed(*sorted(moved.iterdir()))
    calls = {k: duologue.open_run(moved / f"ahead{k}").calls.height for k in (1, 3)}
    assert found.rows("search", "Policy", "K", "J", "Calls", "Goal") == [
        ("base", None, None, None, 3),
        ("few", 1, 2, calls[1], 3),
        ("many", 3, 2, calls[3], 3),
    ]
    assert found.rows("lookahead", "Finished", "Candidates") == [(2, 4), (2, 12)]
    bars = found.blocks["candidate-scores"].figure.axes[1].patches
    assert sum(bar.get_height() for bar in bars) == 12
    assert found.blocks["training-curve-1"].figure.axes[0].lines[0].get_ydata().tolist() == [2, 1]
    assert "Lookahead calls" in found.drawn("search-chart")


def test_a_corpus_and_its_metrics(tmp_path):
    def rating(request):
        scores = dict.fromkeys(("goal_1", "goal_2", "forecast_1", "forecast_2"), 5) | {
            "has_more": 1
        }
        reply = {name: {"analysis": "Stuck.", "score": score} for name, score in scores.items()}
        return [reply] * request.sampling.n

    run = run_locally(
        tmp_path / "corpus",
        Improviser(rating=rating),
        job="corpus",
        tasks={"limit": 1},
        max_turns=10,
        corpus={"expert": "m", "variant": "no_filter"},
    )
    metrics = {"goal_curve": {"model": "m"}, "sif": {"model": "m"}}
    run_locally(run, Improviser(rating=rating), job="judge", metrics=metrics)
    found = Analysed(run)
    assert found.rows("corpus-shares", "Strategy", "Of kept turns (%)") == [
        ("native", approx(60)),
        ("negotiation", approx(40)),
    ]
    assert found.rows("corpus", "Planned", "Kept", "Accepted (%)") == [(1, 1, 100)]
    assert found.rows("goal-curve", "Mean", "Running") == [(5, 1)] * 10
    assert found.rows("deadlocks", "Deadlocked (%)", "Of those, recovered (%)") == [(100, 0)]
    assert found.rows("s-if", "S_sif") == [(approx(duologue.open_run(run)["sif"]["sif"].mean()),)]
