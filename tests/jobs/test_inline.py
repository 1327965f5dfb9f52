"""`engine: inline` gives Ray's rows in the caller's own process."""

import subprocess
import sys
import threading
import time
from importlib.metadata import version

import psutil
import pytest

import duologue
from duologue.errors import InputError, RunError
from tests.helpers.faults import NUM_CALLS, long_job, results
from tests.helpers.support import DUOLOGUE, inline_config, invoke, write_config
from tests.helpers.tiny_models import tiny_llama

WITHOUT_RAY = """
import sys
sys.modules["ray"] = None  # Any import of it now fails.
import duologue
from duologue.jobs.cli import main

class Stopping:
    async def act(self, turn):
        if turn.number == 1:
            breakpoint()
        return await turn.ask_model()

run = duologue.run("job.json", {"policies.plain.agent": Stopping})
print("done", run.counts["play"].ok, run.scores.height)
sys.argv = ["duologue", "check", "job.json", "out=other"]
main()
"""


def test_it_gives_the_rows_that_ray_gives(undisturbed, server, tmp_path):
    duologue.run(long_job(server.url, tmp_path, engine="inline", concurrency=100))
    assert results(tmp_path) == undisturbed


def test_a_job_that_was_killed_inline_resumes_on_ray(undisturbed, server, tmp_path):
    is_half_done, is_killed = threading.Event(), threading.Event()

    def script(body):
        if len(server.bodies) > NUM_CALLS // 2:
            is_half_done.set()
            is_killed.wait(60)

    server.script, config = script, long_job(server.url, tmp_path / "run")
    path = write_config(tmp_path / "job.json", config)
    with psutil.Popen([DUOLOGUE, "run", path, "engine=inline"]) as job:
        assert is_half_done.wait(60)
        time.sleep(1.5)  # For the journal.
        job.kill()
    is_killed.set()
    duologue.run(config, {"concurrency": 100})
    assert results(tmp_path / "run") == undisturbed
    asked = server.prompts("agent") + server.prompts("judge")
    assert NUM_CALLS < len(asked) <= NUM_CALLS + config["concurrency"]


def test_it_needs_no_ray_and_reaches_a_breakpoint(server, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONBREAKPOINT", raising=False)  # Ray sets it for the tests' process.
    write_config(tmp_path / "job.json", inline_config(server.url, "run", tasks={"limit": 1}))
    typed = "p ('seat', turn.seat)\ncontinue\n"
    ended = subprocess.run(
        [sys.executable, "-c", WITHOUT_RAY],
        cwd=tmp_path,
        input=typed,
        capture_output=True,
        text=True,
    )
    assert ended.returncode == 0, ended.stderr
    assert "('seat', 1)" in ended.stdout
    assert "done 1 14" in ended.stdout
    assert "Unclosed" not in ended.stderr


def test_a_local_model_is_loaded_into_this_process(tmp_path):
    models = {"m": {"backend": "local", "model": str(tiny_llama(tmp_path / "model"))}}
    keys = {"engine": "inline", "tasks": {"limit": 2}, "max_turns": 2, "action_types": ["speak"]}
    keys |= {"models": models, "policies": {"plain": {"model": "m", "max_chars": 20}}}
    run = duologue.run(keys | {"out": str(tmp_path / "run")})
    with duologue.Session(keys) as session:
        episode = session.play(session.tasks[0])
    stored = run.episodes.filter(episode_id=episode.id)["turns"].item()
    assert [move.argument for move in episode.moves] == [turn["argument"] for turn in stored]
    assert run.counts["play"].ok == 2

    (tmp_path / "model/model.safetensors").write_text("damaged")
    with pytest.raises(RunError, match=r"models\.m: did not load: "):
        duologue.run(keys | {"out": str(tmp_path / "other")})


def test_what_needs_ray_is_refused(tmp_path):
    config = inline_config("http://127.0.0.1:1/v1", tmp_path / "run")
    with pytest.raises(InputError, match=r"models\.agent: engine: inline cannot host a vllm"):
        duologue.run(config, {"models.agent": {"backend": "vllm", "model": "any/model"}})
    path = write_config(tmp_path / "job.json", config | {"out": "s3://bucket/run"})
    with pytest.raises(InputError, match="Add engine=ray"):
        invoke("submit", path, "--address", "http://127.0.0.1:1")


def test_the_version_is_printed():
    assert invoke("--version").output == f"duologue {version('duologue')}\n"
