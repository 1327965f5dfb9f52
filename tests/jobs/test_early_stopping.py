"""Sweeps with `stopping`, as whole jobs."""

import json
import math
import random
import shutil
import sys
import threading
import time
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import polars as pl
import psutil
import pytest

import duologue
from benchmarks.planted_game import planted_config
from duologue.config.loading import load_config
from duologue.errors import InputError
from duologue.jobs.check.sampling import PilotCell
from duologue.jobs.running.cell import Cell
from duologue.store.manifest import Counts
from tests.helpers.servers import ScriptedServer, completion, prompt_of
from tests.helpers.support import act, inline_config, invoke, verdict, write_config

STOPPING = {"baseline": "plain", "margin": 1.5}
# `noisy` is as good as `plain`, and so is `twin`, which follows it far more closely.
DRAWS = {"plain": (4, 5), "good": (9, 10), "bad": (0, 1), "twin": (4, 5), "noisy": (0, 9)}
PLAYED = {"plain": 80, "good": 30, "bad": 30, "twin": 40, "noisy": 80}


def sweep(folder, url=None, failing=()):
    """40 scenarios of one task, in both seats."""
    rng = random.Random(0)
    planted = {
        (f"s{n}", f"t{n}"): {
            name: [rng.choice(draws), math.nan if (name, n) in failing else rng.choice(draws)]
            for name, draws in DRAWS.items()
        }
        for n in range(40)
    }
    return planted_config(planted, folder, url) | {"stopping": STOPPING}


def played(run):
    return Counter(names[seat] for names, seat in run.episodes["policies", "tested_seat"].rows())


def outcomes(run):
    return {name: one["outcome"] for name, one in run.info["stopping"]["comparisons"].items()}


def plan_of(run):
    return [run.info[key] for key in ("stopping", "counts", "planned_seats")]


def printed(*arguments):
    return " ".join(invoke(*arguments).output.split())


@pytest.fixture(scope="module")
def _stopped(tmp_path_factory):
    config = sweep(tmp_path_factory.mktemp("stopped"))
    return config, duologue.run(config)


@pytest.fixture
def stopped(_stopped, tmp_path):
    """A copy of a finished sweep, and its config."""
    config, run = _stopped
    out = str(shutil.copytree(run.path, tmp_path / "copy"))
    return SimpleNamespace(config=config | {"out": out}, run=duologue.open_run(out), out=out)


def test_decided_policies_stop_and_the_run_is_complete(stopped, logged):
    run = stopped.run
    assert played(run) == PLAYED
    expected = {"good": "better", "bad": "worse", "twin": "equivalent", "noisy": "undecided"}
    assert outcomes(run) == expected
    assert run.counts == dict.fromkeys(["play", "judge:rules"], Counts(260, 260, 0, 0))
    status = printed("status", stopped.out)
    for text in (": complete", "good stopped: better 2 of 8", "taken 140 episodes out of the plan"):
        assert text in status
    before = plan_of(run)
    duologue.run(stopped.config)
    assert any(one.startswith("Nothing to do") for one in logged)
    assert plan_of(run) == before


def test_compare_and_the_report_have_the_intervals_that_decided(stopped, tmp_path):
    tables, looks = duologue.compare(stopped.run), stopped.run.info["stopping"]["comparisons"]
    figures = ["difference", "low", "high", "p", "pairs"]
    for row in tables["differences"].filter(dimension="goal").to_dicts():
        assert [row[one] for one in figures] == [looks[row["policy"]][one] for one in figures]
        assert row["planned"] == row["scored"] == PLAYED[row["policy"]]
    assert dict(tables["stopping"]["policy", "slots"].rows())["good"] == 20
    assert "twin stopped: within the margin" in printed("compare", stopped.out)
    invoke("report", stopped.out, "--out", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "stopped: worse" in page
    assert "Incomplete" not in page
    assert "not yet played" not in page


def test_without_stopping_the_rest_is_played_and_intervals_are_narrower(stopped):
    def widths():
        tables = duologue.compare(stopped.run, baseline="noisy")
        rows = (tables[name].filter(policy="plain") for name in ("differences", "leaderboard"))
        return [(one["high"] - one["low"])[0] for one in rows]

    before = widths()
    run = duologue.run(stopped.config | {"stopping": None})
    assert played(run) == dict.fromkeys(DRAWS, 80)
    assert (run.counts["play"], run.info["stopping"]) == (Counts(400, 400, 0, 0), None)
    assert all(wide > 1.4 * narrow for wide, narrow in zip(before, widths(), strict=True))


def test_a_changed_rule_decides_anew_with_a_warning_and_fewer_tasks_are_refused(stopped):
    with pytest.raises(InputError, match="planned for 80 episodes of each pairing"):
        duologue.run(stopped.config, {"tasks.limit": 5})
    run = duologue.run(stopped.config, {"stopping.margin": None})
    assert (played(run), outcomes(run)["twin"]) == (PLAYED | {"twin": 80}, "undecided")
    assert run.counts["play"] == Counts(300, 300, 0, 0)
    assert "changed after results were known" in run.info["warnings"][0]


def test_a_policy_that_leaves_the_config_keeps_its_result_and_still_counts(stopped):
    before = plan_of(stopped.run)
    assert plan_of(duologue.run(stopped.config, {"policies.good": None})) == before


def test_a_policy_that_is_played_on_is_compared_on_all_its_episodes(stopped):
    tables = duologue.compare(
        duologue.run(stopped.config, {"policies.bad": None, "stopping": None})
    )
    pairs = dict(tables["differences"].filter(dimension="goal")["policy", "pairs"].rows())
    assert (pairs["good"], pairs["bad"]) == (80, 20)
    assert "good played on without stopping" in printed("status", stopped.out)


def test_an_earlier_small_job_in_the_folder_costs_no_further_episodes(stopped, tmp_path):
    config = sweep(tmp_path)
    small = set(duologue.run(config, {"stopping": None, "tasks.limit": 3}).episodes["episode_id"])
    run = duologue.run(config)
    assert set(run.episodes["episode_id"]) == small | set(stopped.run.episodes["episode_id"])
    assert run.counts["play"] == Counts(run.episodes.height, run.episodes.height, 0, 0)
    assert run.info["stopping"]["comparisons"] == stopped.run.info["stopping"]["comparisons"]


def test_a_look_with_a_new_partner_does_not_stand_for_the_earlier_one(stopped):
    partner = stopped.config["policies"]["partner"]
    pairings = {"against": "other", "tested": list(DRAWS)}
    run = duologue.run(stopped.config, {"policies.other": partner, "pairings": pairings})
    good = duologue.compare(run)["differences"].filter(policy="good", dimension="goal")
    assert (good["pairs"].item(), run.info["stopping"]["comparisons"]["good"]["pairs"]) == (60, 20)
    assert "changed after results were known" in run.info["warnings"][0]
    assert "do not cover the same partners" in printed("compare", stopped.out)


def test_failed_episodes_hold_up_no_look_and_are_tried_again_without_changing_one(tmp_path):
    config = sweep(tmp_path, failing={("good", n) for n in range(2, 40, 6)})
    run = duologue.run(config)
    good, plays = run.info["stopping"]["comparisons"]["good"], run.counts["play"]
    assert (good["outcome"], good["failed"] > 0, plays.pending) == ("better", True, 0)
    assert played(run)["good"] < 80
    duologue.run(config)
    assert (run.info["stopping"]["comparisons"]["good"], run.counts["play"]) == (good, plays)
    assert run.units.filter(pl.col("earlier_errors").list.len() > 0).height == plays.failed


def test_with_fill_no_episode_waits_for_a_look_and_the_looks_are_the_same(stopped, tmp_path):
    config = sweep(tmp_path) | {"stopping": STOPPING | {"ahead": "fill"}, "concurrency": 120}
    assert sum(len(list(one)) for one in Cell(load_config(config)).streams()) == 400
    run = duologue.run(config)
    assert run.info["stopping"]["comparisons"] == stopped.run.info["stopping"]["comparisons"]
    assert 24 <= played(run)["good"] < 80
    assert run.counts["play"] == Counts(run.episodes.height, run.episodes.height, 0, 0)
    assert not Cell(load_config(config)).has_work


def test_a_killed_job_resumes_to_the_same_episodes_and_decisions(stopped, tmp_path):
    is_killed = threading.Event()

    def script(body):
        if "noisy" in prompt_of(body) and len(server.bodies) > 200:
            is_killed.wait(60)

    def is_recorded():
        return (tmp_path / "run/run.json").exists() and "better" in outcomes(
            duologue.open_run(config["out"])
        ).values()

    with ScriptedServer() as server:
        server.script, config = script, sweep(tmp_path, server.url) | {"concurrency": 30}
        path = write_config(tmp_path / "job.json", config)
        command = [sys.executable, "-m", "duologue", "run", path]
        with psutil.Popen(command, cwd=Path(__file__).parents[2]) as job:
            while job.poll() is None and not is_recorded():
                time.sleep(0.1)
            job.kill()
        is_killed.set()
        assert duologue.open_run(config["out"]).counts["play"].pending > 0
        run = duologue.run(config, {"concurrency": 7})
    assert set(run.episodes["episode_id"]) == set(stopped.run.episodes["episode_id"])
    assert plan_of(run) == plan_of(stopped.run)


def test_a_model_judge_decides_self_play_and_a_later_judge_keeps_the_record(server, tmp_path):
    def script(body):
        if body["model"] == "judge":
            scores = (9, 5, 9, 0, 0, 5, 9) if "WARM" in prompt_of(body) else (0,) * 7
            return completion(json.dumps(verdict(scores, scores)))
        return completion(act(argument="WARM" if body["temperature"] else "Cold."))

    server.script = script
    policies = {"warm": {"model": "agent"}, "cold": {"model": "agent", "temperature": 0}}
    stopping = {"baseline": "cold", "dimension": "overall", "ahead": 0, "block": 15}
    keys = {"policies": policies, "stopping": stopping, "max_turns": 1, "tasks": {}, "repeats": 3}
    config = inline_config(server.url, tmp_path / "run", **keys)
    run = duologue.run(config)
    assert run.counts["play"] == Counts(30, 30, 0, 0)
    tables = duologue.compare(run)
    assert tables["leaderboard"]["dimension"][0] == "overall"
    found = tables["stopping"].select("baseline", "match", "outcome", "difference", "pairs")
    assert found.row(0) == ("cold", "self-play", "better", pytest.approx(37 / 7), 30)

    copy = duologue.run(config | {"job": "judge", "source": run.path, "out": tmp_path / "copy"})
    assert (copy.counts, copy.info["stopping"]) == (run.counts, run.info["stopping"])


def test_plan_gives_the_most_and_the_least_and_a_pilot_draws_from_every_block(stopped, tmp_path):
    path = write_config(tmp_path / "job.json", stopped.config)
    text = printed("plan", path, f"out={tmp_path / 'new'}")
    for part in ("play 400,", "the most that the job can cost", "At least 100 more episodes"):
        assert part in text
    assert "play 400 (0 left)" in printed("plan", path)
    config = load_config(stopped.config | {"out": str(tmp_path / "pilot")})
    assert sum(len(list(one)) for one in PilotCell(config, 300, 1).streams()) == 300


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"stopping": {"baseline": "plane"}}, "stopping.baseline: .* Did you mean 'plain'"),
        ({"stopping": {"baseline": "partner"}}, "list it under pairings.tested"),
        ({"stopping": STOPPING | {"dimension": "gaol"}}, "stopping.dimension: .* mean 'goal'"),
        ({"stopping": STOPPING | {"judge": "x"}}, "stopping.judge: .* Choose from: rules"),
        ({"stopping": STOPPING | {"alpha": 5}}, "stopping.alpha: Should be less than"),
        ({"stopping": STOPPING | {"ahead": -1}}, "stopping.ahead: .* from 0, or fill"),
        ({"stopping": {"margin": 1}}, "stopping.baseline: Missing"),
        ({"environment": "casino", "tasks": {"limit": 1}}, "stopping: The tasks have one scenario"),
        ({"environment": "sotopia", "tasks": {}}, "stopping: Needs scores to decide on"),
    ],
)
def test_what_cannot_be_decided_is_refused_before_any_work(keys, message, tmp_path):
    with pytest.raises(InputError, match=message):
        Cell(load_config(sweep(tmp_path) | keys))
