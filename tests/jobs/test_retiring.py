"""The key `retired`."""

import math

import pytest

import duologue
from benchmarks.planted_game import planted_config
from duologue.errors import InputError, RunError
from duologue.store.manifest import Counts
from tests.helpers.reported import report_of
from tests.helpers.scored import (
    JUDGE_FAILS,
    MODELS,
    PLAY_FAILS,
    UNJUDGED,
    UNPLAYED,
    policies,
    write_scored,
)
from tests.helpers.support import invoke, write_config

FATES = {"s0": PLAY_FAILS, "s1": JUDGE_FAILS, "s2": UNJUDGED, "s3": UNPLAYED, "s4": UNPLAYED}
BOTH = {"tasks": {}, "policies": policies("a", "b")}


def printed(*arguments):
    return " ".join(invoke(*arguments).output.split())


def fate_of_b(play):
    return FATES.get(play.task.scenario.id) if play.policies[0].name == "b" else None


@pytest.fixture
def half(tmp_path):
    """Of b's six episodes, two are unplayed, and one each failed, was misjudged or is unjudged."""
    return write_scored(tmp_path / "run", fate=fate_of_b, **BOTH)


@pytest.mark.parametrize("listed", [("a",), ("a", "b")])
def test_a_retired_policy_leaves_the_plan_and_keeps_its_episodes(half, listed):
    run = duologue.open_run(half)
    before = run.units.sort("unit_id")
    write_scored(half, tasks={}, policies=policies(*listed), retired="b")
    assert run.counts == {"play": Counts(10, 9, 1, 0), "judge:j": Counts(8, 7, 1, 0)}
    assert run.units.sort("unit_id").equals(before)
    status = printed("status", half)
    assert ": complete b is retired, with 4 planned seats of its episodes unplayed." in status


def test_tables_warn_of_a_retired_policy_until_it_is_dropped(half):
    write_scored(half, **BOTH, retired=["b"])
    text_of_table = printed("table", half)
    for text in (printed("compare", half), text_of_table, report_of(half).html):
        assert "--drop b leaves them out" in text
        assert "not yet played or judged" not in text
        assert "Incomplete" not in text
    assert "We retired b" in text_of_table
    assert "is retired" not in printed("compare", half, "--drop", "b")


def test_it_stays_retired_until_a_config_plays_it_with_its_old_settings(half):
    run = duologue.open_run(half)
    write_scored(half, **BOTH, retired=["b"])
    write_scored(half, tasks={}, policies=policies("c"))
    assert run.counts == {"play": Counts(16, 15, 1, 0), "judge:j": Counts(14, 13, 1, 0)}
    with pytest.raises(InputError, match=r"temperature: was 1\.0, is now 0\.5"):
        write_scored(half, tasks={}, policies=policies("b", b={"temperature": 0.5}))
    write_scored(half, tasks={"limit": 1}, policies=policies("b"), fate=lambda play: UNPLAYED)
    assert [one.planned for one in run.counts.values()] == [18, 18]
    write_scored(half, **BOTH)
    assert set(run.counts.values()) == {Counts(18, 18, 0, 0)}
    assert "is retired" not in printed("status", half)


def test_what_other_configs_have_left_to_play_stays_planned(half):
    write_scored(half, tasks={}, policies=policies("c"), fate=lambda play: UNPLAYED)
    write_scored(half, tasks={}, policies=policies("a"), retired=["b"])
    assert duologue.open_run(half).counts["play"] == Counts(16, 9, 1, 6)


@pytest.mark.parametrize("is_copy", [False, True])
def test_a_new_judge_leaves_out_a_retired_policy(half, tmp_path, is_copy):
    write_scored(half, **BOTH, retired=["b"])
    out, source = (tmp_path / "copy", {"source": str(half)}) if is_copy else (half, {})
    judge = {"model": "k", "dimensions": ["goal"]}
    write_scored(out, job="judge", judge=judge, models=MODELS, **source)
    assert duologue.open_run(out).counts["judge:k"] == Counts(6, 6, 0, 0)
    assert ": complete b is retired" in printed("status", out)


def test_a_name_stands_for_its_variants_and_retires_a_partner_too(tmp_path):
    keys = {**BOTH, "pairings": "all", "grid": {"policies.b.top_p": [0.5, 0.9]}}
    out = write_scored(tmp_path / "run", fate=lambda play: UNPLAYED, **keys)
    run = duologue.open_run(out)
    write_scored(out, fate=lambda play: UNPLAYED, **keys, retired=["b+top_p-0.5"])
    assert run.counts["play"].planned == 4 * 6
    write_scored(out, **keys, retired=["b"])
    assert set(run.counts.values()) == {Counts(6, 6, 0, 0)}
    assert run.info["planned_seats"] == {"a": {"a": 12}}


@pytest.mark.parametrize(
    ("retired", "error"), [(["bb"], "'bb' is no policy of this"), (["a", "b"], "Every pairing has")]
)
def test_a_wrong_list_is_refused(half, retired, error):
    with pytest.raises(InputError, match=error):
        write_scored(half, **BOTH, retired=retired)


def test_a_failing_policy_is_retired_from_a_sweep_with_stopping(tmp_path):
    planted = {
        (f"s{n}", f"t{n}"): {"plain": [n % 2] * 2, "good": [9] * 2, "flaky": [math.nan, n % 3]}
        for n in range(20)
    }
    config = planted_config(planted, tmp_path) | {"stopping": {"baseline": "plain", "ahead": 0}}
    with pytest.raises(RunError, match="planted to fail"):
        duologue.run(config)
    del config["policies"]["flaky"]
    run = duologue.run(config | {"retired": ["flaky"]})
    status = printed("status", run.path)
    assert ": complete flaky is retired, with" in status
    assert "flaky retired, undecided" in status
    assert "good stopped: better" in status
    assert run.counts["play"].planned == run.episodes.height
    assert len(run.info["stopping"]["comparisons"]) == 2
    file = write_config(tmp_path / "job.json", config | {"retired": ["flaky"]})
    assert "Retired, and neither played nor judged: flaky" in printed("plan", file)
    assert invoke("check", file).exit_code == 0
