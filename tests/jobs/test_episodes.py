import json
import threading
import time

import polars as pl
import pytest

import duologue
from duologue.store.folder import Folder
from duologue.store.manifest import Counts
from duologue.store.task_table import read_tasks
from tests.helpers.leaks import assert_nothing_leaks
from tests.helpers.servers import completion, prompt_of
from tests.helpers.support import endpoint_config, inline_config


@pytest.mark.slow
def test_the_450_official_tasks(mock_url, sotopia_data, tmp_path):
    tasks = {"source": sotopia_data / "export"}
    duologue.run(inline_config(mock_url, tmp_path, tasks=tasks, max_turns=20))
    episodes, scores, calls = (
        pl.scan_parquet(tmp_path / table).collect() for table in ("episodes", "scores", "calls")
    )
    assert episodes.group_by("status", "num_turns").len().rows() == [("ok", 20, 450)]
    assert episodes["task_id"].n_unique() == 450
    assert scores.height == scores.n_unique(["episode_id", "seat", "dimension"]) == 6300
    assert calls.height == 450 * 21


def test_the_tested_policy_takes_the_tested_seat(server, sotopia_data, tmp_path):
    config = inline_config(
        server.url,
        tmp_path,
        tasks={"source": sotopia_data / "export", "split": "hard-100"},
        policies={"tested": {"model": "agent"}, "partner": {"model": "judge"}},
        pairings=[["tested", "partner"]],
        max_turns=2,
        judge=None,
    )
    episodes = duologue.run(config).episodes
    seated = episodes.group_by("tested_seat", "policy_0", "policy_1").len().sort("tested_seat")
    assert seated.rows() == [(0, "tested", "partner", 55), (1, "partner", "tested", 45)]
    assert sum("It is turn #1." in prompt for prompt in server.prompts("agent")) == 45


@pytest.mark.usefixtures("ray_cluster")
def test_pools_pairings_repeats_and_judges_within_a_models_limit(server, tmp_path):
    lock, open_now, peaks = threading.Lock(), [], []

    def count_concurrent(body):
        with lock:
            open_now.append(body)
            peaks.append(len(open_now))
        time.sleep(0.02)
        with lock:
            open_now.pop()

    server.script = count_concurrent
    config = endpoint_config(
        server.url,
        tmp_path,
        policies={"a": {"model": "agent"}, "b": {"model": "agent", "temperature": 0.3}},
        pairings="all",
        repeats=2,
        max_turns=2,
        judge=[
            {"model": "agent", "name": "full"},
            {"model": "agent", "name": "brief", "dimensions": ["goal"]},
        ],
        cluster={"runners": 2, "agents": 2},
    )
    run = duologue.run(config, ["models.agent.max_concurrency=5"])
    whole = Counts(planned=24, ok=24, failed=0, pending=0)
    assert run.counts == {"play": whole, "judge:full": whole, "judge:brief": whole}
    assert run.episodes.n_unique(["task_id", "policy_0", "policy_1", "repeat"]) == 24
    assert dict(run.scores.group_by("judge").len().rows()) == {"full": 24 * 14, "brief": 24 * 2}
    assert 1 < max(peaks) <= 5
    task = next(iter(read_tasks(Folder(tmp_path)).values()))
    opening = [p for p in server.prompts("agent") if task.scenario.text in p and "turn #0." in p]
    assert len(opening) == 8
    assert_nothing_leaks(opening[0], task, seat=0)


def test_failures_are_counted_and_a_second_run_asks_only_what_is_missing(
    server, tmp_path, monkeypatch
):
    def spoil_one_turn_and_one_verdict(body):
        wanted = "picnic" if body["model"] == "agent" else "lamp"
        if wanted in prompt_of(body) and "turn #0." not in prompt_of(body):
            return completion("Gladly! sk-TOPSECRET-0123456789")
        return None

    monkeypatch.setenv("TEST_KEY", "sk-TOPSECRET-0123456789")
    server.script = spoil_one_turn_and_one_verdict
    config = inline_config(server.url, tmp_path)
    config["models"]["agent"]["api_key_env"] = config["models"]["judge"]["api_key_env"] = "TEST_KEY"
    run = duologue.run(config)
    assert run.counts == {"play": Counts(3, 2, 1, 0), "judge:judge": Counts(3, 1, 1, 1)}
    failed = run.episodes.filter(status="failed")
    assert failed.select("stop_reason", "num_turns").rows() == [("malformed_json", 1)]
    assert run.scores.height == 14

    server.script, server.bodies = lambda body: None, []
    run = duologue.run(config)
    assert (len(server.prompts("agent")), len(server.prompts("judge"))) == (3, 2)
    assert pl.read_parquet(tmp_path / "episodes")["status"].to_list() == ["ok"] * 3
    assert pl.read_parquet(tmp_path / "scores").height == 42
    assert run.calls.filter(status="malformed_json").height == 6
    assert not any("TOPSECRET" in reply for reply in run.calls["reply"])

    text = (tmp_path / "run.json").read_text()
    info = json.loads(text)
    assert "TOPSECRET" not in text
    assert info["counts"]["play"] == {"planned": 3, "ok": 3, "failed": 0, "pending": 0}
    assert info["jobs"][0]["served_models"] == {"agent": "served-name", "judge": "served-name"}
    assert not (tmp_path / "journal").exists()
