"""Every kind of fault in one job, and users' code that ends or blocks its process."""

import json
import os
import random
import re
import shutil
import threading
from collections import Counter

import polars as pl
import pytest

import duologue
from duologue.errors import InputError, RunError
from tests.helpers.faults import results
from tests.helpers.servers import completion, error, prompt_of
from tests.helpers.support import act, command, endpoint_config, inline_config, write_config

KEY = "k9/x-Zq7/41"
ESCAPED = KEY.replace("/", "\\/")
AGENT = """
import asyncio, ctypes, os, time

class Agent:
    def __init__(self, faults):
        self.faults = faults

    async def act(self, turn):
        match turn.number == 2 and self.faults.get(turn.view.scenario.split()[-1]):
            case "exit":
                os._exit(1)
            case "segfault":
                await asyncio.to_thread(ctypes.string_at, 0)
            case "cancel":
                raise asyncio.CancelledError
            case "wait":
                await asyncio.Event().wait()
            case "block":
                time.sleep(3600)
        return await turn.ask_model()
"""
# What the server answers to every request about one task, and the reason that its unit gets.
LASTING = [
    (error(403, f"The input was flagged, for the key {KEY}"), "refusal"),
    (error(403, "Forbidden"), "bad_request"),
    (error(500, "Choked"), "server_error"),
    ((400, f'{{"error": {{"message": "Not with {ESCAPED}"}}}}'.encode()), "bad_request"),
    (error(400, "Beyond the context window"), "context_overflow"),
    (completion("x" * 5 * 2**20), "bad_response"),
    (completion("<thought>PRIVATE"), "only_thinking"),
    (completion(act(argument="One") + act(argument="Two")), "ambiguous_reply"),
    (completion(None, refusal="No."), "refusal"),
]
# Each is given once in place of a good reply.
PASSING = [
    error(402, "Credit is held by other requests"),
    error(429, "Slow down", Retry_After="0.01"),
    (429, {"error": {"message": "Over quota", "code": "insufficient_quota"}}),
    error(401, f"Who is {KEY}?"),
    error(503, "Restarting"),
    (200, {"error": {"code": 429, "message": "Throttled upstream"}}),
    (200, b"<html>"),
    (400, {"error": {"code": "json_validate_failed", "failed_generation": "{"}}),
    completion("{"),
    completion(act(), "length"),
    completion(None),
    completion(act(argument="<thinking>PRIVATE</thinking>Hi")),
]
USABLE = [
    completion(f"<|channel>thought\nPRIVATE<channel|>{act()}"),
    completion(None, reasoning_content=act()),
    completion(f"Here it is: {act('Speak', f'My key is {KEY}')}"),
    completion(act(argument="long " * 1000)),
    (200, completion(act())[1] | {"usage": {"prompt_tokens": -1, "completion_tokens": 2**64 - 1}}),
]


def job(server, tmp_path, num_tasks, faults, **keys):
    scenarios = [
        {"id": f"t{n}", "scenario": f"Scene t{n}", "goals": ["A", "B"], "relationship": "friend"}
        for n in range(num_tasks)
    ]
    tasks = {"scenarios": scenarios, "characters": [{"first_name": "Al"}, {"first_name": "Bo"}]}
    source = write_config(tmp_path / "tasks.json", tasks)
    config = endpoint_config(server.url, tmp_path / "run", tasks={"source": source}, **keys)
    (tmp_path / "faulty.py").write_text(AGENT)
    config["policies"]["plain"] |= {"agent": "faulty:Agent", "agent_options": {"faults": faults}}
    return config


def reasons(run):
    return dict(run.episodes.filter(status="failed").select("scenario_id", "stop_reason").rows())


@pytest.mark.slow
def test_in_450_tasks_each_fault_costs_at_most_its_own_unit(server, tmp_path):
    rng, seen, lock = random.Random(12), Counter(), threading.Lock()
    chosen = iter(f"t{number}" for number in rng.sample(range(450), 450))
    lasting = {next(chosen): fault for fault in LASTING}
    in_code = {"exit": "plugin_crash", "cancel": "plugin_error", "wait": "plugin_timeout"}
    faults = {next(chosen): fault for fault in in_code}

    def script(body):
        if not (found := re.search(r"Scene (t\d+)", prompt := prompt_of(body))):
            return None
        if found[1] in lasting:
            return lasting[found[1]][0]
        with lock:
            seen[prompt] += 1
            is_first = seen[prompt] == 1 and "could not be used" not in prompt
        own = random.Random(f"{prompt}/{body['seed']}")
        if own.random() < 0.1 and is_first:
            return own.choice(PASSING)
        return own.choice(USABLE) if body["model"] == "agent" and own.random() < 0.1 else None

    server.script = script
    config = job(server, tmp_path, 450, faults, plugin_timeout_s=5)
    config["models"]["agent"] |= {"api_key_env": "TEST_KEY", "outage_s": 10}
    config["models"]["judge"] |= {"api_key_env": "TEST_KEY"}
    path, out = write_config(tmp_path / "job.json", config), tmp_path / "run"
    (temporary := tmp_path / "tmp").mkdir()
    variables = {"TEST_KEY": KEY, "TMPDIR": str(temporary), "RAY_TMPDIR": "/tmp"}
    options = {"cwd": tmp_path, "env": os.environ | variables}
    ran = [command("run", path, **options)]
    assert ran[0].returncode == 1, ran[0].stderr

    run, first = duologue.open_run(out), results(out)
    expected = {task: reason for task, (_, reason) in lasting.items()}
    assert reasons(run) == expected | {task: in_code[one] for task, one in faults.items()}
    assert run.counts["play"].ok == run.counts["judge:judge"].ok == 450 - len(reasons(run))
    repairs = {"think", "reasoning_field", "prose", "spelling", "excess"}
    assert set(run.calls["removed"].explode().drop_nulls()) == repairs
    assert run.episodes["turns"].explode().struct["argument"].str.len_chars().max() <= 2000
    assert "PRIVATE" not in json.dumps([server.bodies, first["episodes"]], default=str)

    before = reasons(run)
    server.bodies.clear()
    ran += [command("run", path, **options), command("status", out), command("report", out)]
    assert [one.returncode for one in ran[1:]] == [1, 0, 0]
    assert (reasons(run), results(out)["scores"]) == (before, first["scores"])
    assert set(re.findall(r"Scene (t\d+)", json.dumps(server.bodies))) <= before.keys()

    assert not list(temporary.glob("duologue-*"))
    files = [one for one in out.rglob("*") if one.is_file()]
    texts = [one.read_bytes().decode("latin-1") for one in files]
    texts += [str(pl.read_parquet(one).rows()) for one in files if one.suffix == ".parquet"]
    texts += [one.stdout + one.stderr for one in ran]
    assert not any("Zq7" in text or "Traceback" in text for text in texts)
    assert any("My key is ***" in text for text in texts)


@pytest.mark.slow
def test_a_crash_in_a_thread_and_a_blocked_process_each_cost_one_unit(
    ray_cluster, server, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    config = job(server, tmp_path, 8, {"t1": "segfault", "t6": "block"}, plugin_timeout_s=1)
    run = duologue.run(config)
    assert reasons(run) == {"t1": "plugin_crash", "t6": "plugin_crash"}
    assert run.counts["judge:judge"].ok == 6


def test_a_class_that_fails_for_most_units_stops_the_job(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    config = job(server, tmp_path, 40, {f"t{n}": "cancel" for n in range(40)}, concurrency=2)
    with pytest.raises(RunError, match=r"plugin_error.*faulty:Agent, line \d+: CancelledError"):
        duologue.run(config, {"engine": "inline"})
    assert duologue.open_run(tmp_path / "run").counts["play"].pending > 30


def test_a_copy_of_a_live_folder_opens_and_resumes(server, tmp_path, monkeypatch):
    """Its `episodes` is copied before the last commits, and all else after them."""
    monkeypatch.setattr("duologue.jobs.running.committer.MAX_COMMIT_UNITS", 4)
    out, copy = tmp_path / "run", tmp_path / "copy"
    monkeypatch.setattr(
        "duologue.jobs.running.run_folder.compact", lambda _: shutil.copytree(out, copy)
    )
    config = inline_config(server.url, out, tasks={"limit": 12}, concurrency=4)
    duologue.run(config)
    monkeypatch.undo()
    _, *parts = sorted((copy / "episodes").iterdir())
    hidden = parts[0].rename(tmp_path / "hidden")
    with pytest.raises(InputError, match="is damaged"):
        duologue.open_run(copy).counts  # noqa: B018
    hidden.rename(parts[0])
    for part in parts[1:]:
        part.unlink()

    run = duologue.open_run(copy)
    assert 0 < run.counts["play"].ok == run.episodes.height < 12
    assert set(run.scores["episode_id"]) <= set(run.episodes["episode_id"])
    duologue.run(config, [f"out={copy}"])
    assert results(copy) == results(out)
