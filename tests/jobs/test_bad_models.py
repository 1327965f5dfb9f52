"""Models that misbehave."""

import itertools
import json
import threading
import time

import polars as pl
import pytest

import duologue
from benchmarks.harness import mock_endpoint, mock_stats
from benchmarks.mock_endpoint import WORDS
from duologue.errors import RunError
from tests.helpers.faults import NUM_CALLS, NUM_EPISODES, long_job, wait_for
from tests.helpers.servers import completion, error, prompt_of
from tests.helpers.support import act, endpoint_config, inline_config


def test_a_tenth_of_replies_are_faulty(tmp_path):
    with mock_endpoint("--latency-ms", 5, "--faults", 0.1) as url:
        config = inline_config(url, tmp_path, tasks={"limit": 40}, repeats=5, max_turns=20)
        run = duologue.run(config)
        stats = mock_stats(url)
    assert 0.08 < stats["faults"] / stats["requests"] < 0.12
    assert run.counts["judge:judge"].ok >= 0.99 * 200
    assert set(run.calls["status"]) == {"ok", "malformed_json", "truncated", "empty_reply"}
    # The mock only ever speaks, and every text of its own is forty of its words.
    turns = run.episodes["turns"].explode().struct.unnest()
    assert set(turns["action_type"]) == {"speak"}
    for text in (*turns["argument"], *run.scores["reasoning"]):
        words = text.removesuffix(".").split()
        assert len(words) == 40
        assert set(words) <= set(WORDS)


def test_lasting_faults_stop_the_job_name_the_cause_and_leave_it_resumable(server, tmp_path):
    config = long_job(server.url, tmp_path, engine="inline")
    config["models"]["agent"]["outage_s"] = 1
    for response, message in (
        (error(401, "Key revoked"), r"bad_key.*model 'agent'.*Key revoked"),
        (error(404, "The model `agent` does not exist"), "unknown_model.*does not exist"),
        (error(503, "Down for repairs"), "outage.*Down for repairs"),
    ):
        numbers = itertools.count()
        server.script = lambda body, n=numbers, fault=response: (
            fault if next(n) >= 45 and body["model"] == "agent" else None
        )
        server.bodies.clear()
        with pytest.raises(RunError, match=message):
            duologue.run(config)
        assert len(server.bodies) < 90
        counts = duologue.open_run(tmp_path).counts["play"]
        assert counts.failed
        assert counts.pending
    server.script = lambda _: None
    run = duologue.run(config)
    assert run.counts["judge:judge"].ok == NUM_EPISODES
    assert run.calls.filter(status="ok").height == NUM_CALLS
    assert set(run.calls["status"]) == {"ok", "bad_key", "unknown_model", "outage"}


def test_each_odd_reply_has_its_own_handling_and_reason(server, tmp_path):
    replies = {
        "overflow": error(400, "This model's maximum context length is 8 tokens"),
        "refusal": completion(None, refusal="I cannot help."),
        "null": completion(None),
        "think": completion(f"<think>MY PLAN</think>{act()}"),
        "fence": completion(f"```json\n{act()}\n```"),
        "poison": error(400, "Unreadable"),
    }
    server.script = lambda body: (
        None if "connection check" in prompt_of(body) else replies.get(body["model"])
    )
    config = inline_config(server.url, tmp_path, tasks={"limit": 1}, max_turns=2)
    config["models"] |= {name: config["models"]["agent"] | {"model": name} for name in replies}
    config["policies"] = {name: {"model": name} for name in replies}
    run = duologue.run(config)
    assert dict(run.episodes.select("policy_0", "stop_reason").rows()) == {
        "overflow": "context_overflow",
        "refusal": "refusal",
        "null": "empty_reply",
        "think": "max_turns",
        "fence": "max_turns",
        "poison": "bad_request",
    }
    assert [len(server.prompts(name)) for name in ("overflow", "refusal", "null")] == [1, 3, 3]
    assert run.calls.filter(model="think")["removed"].to_list() == [["think"]] * 2
    assert run.calls.filter(model="fence")["removed"].to_list() == [["fence"]] * 2
    assert len(server.prompts("judge")) == 2
    assert "MY PLAN" not in json.dumps(server.bodies)


def test_a_stuck_model_and_a_stuck_judge_hold_up_no_other_unit(server, tmp_path):
    others_are_done = threading.Event()

    def script(body):
        if body["model"] != "agent" and "connection check" not in prompt_of(body):
            others_are_done.wait(60)

    def release_when_the_healthy_pairing_is_done():
        wait_for(lambda: len(server.prompts("agent")) == 30 * 2, seconds=50)
        others_are_done.set()

    server.script = script
    config = inline_config(server.url, tmp_path, tasks={"limit": 30}, max_turns=2, concurrency=9)
    config["models"]["stuck"] = config["models"]["agent"] | {"model": "stuck"}
    config["policies"] = {"first": {"model": "stuck"}, "second": {"model": "agent"}}
    threading.Thread(target=release_when_the_healthy_pairing_is_done).start()
    run = duologue.run(config)
    assert others_are_done.is_set()
    assert run.counts["judge:judge"].ok == 60


@pytest.mark.usefixtures("ray_cluster")
def test_a_rate_limit_holds_across_actors(server, tmp_path):
    arrivals = []
    server.script = lambda body: arrivals.append(time.monotonic())
    config = endpoint_config(server.url, tmp_path, tasks={"limit": 24}, judge={"model": "agent"})
    duologue.run(config, ["models.agent.requests_per_minute=1200", "cluster.agents=2"])
    work = arrivals[2:]
    assert len(work) == 120
    # Twenty a second, after a burst of up to a second's worth and each actor's half second.
    assert all(count <= 20 * (at - work[0]) + 20 + 3 * 11 for count, at in enumerate(work))


def test_concurrency_shrinks_to_what_a_server_takes(server, tmp_path):
    slots, refused = threading.Semaphore(6), []

    def script(body):
        if not slots.acquire(blocking=False):
            refused.append(len(server.bodies))
            return error(429, "Too many at once")
        time.sleep(0.1)
        slots.release()
        return None

    server.script = script
    run = duologue.run(
        inline_config(server.url, tmp_path, tasks={"limit": 48}, max_turns=6, judge=None)
    )
    assert run.counts["play"].ok == 48
    total = len(server.bodies)
    assert sum(number <= 48 for number in refused) > 10
    assert sum(number > total - 100 for number in refused) < 15


@pytest.mark.usefixtures("ray_cluster")
def test_a_budget_buys_whole_episodes_and_holds_across_resumes(mock_url, tmp_path):
    config = long_job(mock_url, tmp_path, concurrency=1000, budget={"money": 0.25})
    config["models"]["agent"]["price"] = {"prompt": 2, "completion": 8}
    config["models"]["judge"]["price"] = {"prompt": 4, "completion": 16}
    with pytest.raises(RunError, match=r"budget.money is used up: 0\.2\d* of 0.25"):
        duologue.run(config)
    run = duologue.open_run(tmp_path)
    rate = pl.when(pl.col("model") == "judge").then(4e-6).otherwise(2e-6)
    stored = run.calls.select(
        (rate * (pl.col("prompt_tokens") + 4 * pl.col("completion_tokens"))).sum()
    )
    assert 0.2 < stored.item() < 0.3
    assert run.counts["play"].failed == 0
    assert run.counts["play"].pending > 10

    config["engine"] = "inline"
    requests = mock_stats(mock_url)["requests"]
    with pytest.raises(RunError, match="used up"):
        duologue.run(config)
    assert mock_stats(mock_url)["requests"] == requests
    assert duologue.run(config, ["budget.money=100"]).counts["judge:judge"].ok == NUM_EPISODES
