"""A replica that fails to start, on real Serve, and the logs of engines that did."""

import os

import pytest
from ray import serve

import duologue
from benchmarks.scripted_replica import ScriptedReplica, scripted_vllm
from duologue.errors import StartupError
from duologue.serving.replica_logs import last_error
from duologue.serving.replicas import starting_replica
from duologue.serving.startup import MAX_TRIES
from duologue.serving.vllm import llm_settings
from tests.helpers.support import invoke

KEY = "hf_a_key_in_the_options"


@pytest.fixture
def run_with_failures(ray_cluster, tmp_path, monkeypatch):
    """Runs a job whose replica raises `error` in its first `times` starts."""
    tries = tmp_path / "tries"
    tries.mkdir()

    def run(error, times):
        class Failing(ScriptedReplica):
            def __init__(self):
                with starting_replica():
                    (tries / str(os.getpid())).touch()
                    if len(os.listdir(tries)) <= times:
                        raise error
                super().__init__(0, 10**9)

        def application(_, config, adapters):
            return serve.deployment(**llm_settings(config)["deployment_config"])(Failing).bind()

        with scripted_vllm(0) as model, monkeypatch.context() as patches:
            patches.setattr("duologue.serving.hosting.vllm_application", application)
            models = {"m": model | {"engine_kwargs": {"hf_token": KEY}}}
            job = {"out": tmp_path / "run", "models": models, "tasks": {"limit": 1}, "max_turns": 2}
            return duologue.run(job)

    return run


@pytest.mark.slow
def test_a_download_that_breaks_off_is_tried_again(run_with_failures):
    run = run_with_failures(ConnectionError("Connection reset by peer"), MAX_TRIES - 1)
    assert run.episodes["status"].to_list() == ["ok"]


def test_an_error_that_would_come_again_is_shown_at_once_and_kept(run_with_failures, tmp_path):
    with pytest.raises(StartupError, match=r"models\.m failed to load: ValueError: No room"):
        run_with_failures(ValueError(f"No room for the KV cache, with token {KEY}"), 1)
    log = (tmp_path / "run" / "job-error.log").read_text()
    assert "Traceback" in log
    assert "with token ***" in log
    assert KEY not in log
    assert "No room for the KV cache" in invoke("status", tmp_path / "run").output


def test_the_cause_is_taken_rather_than_the_error_that_points_to_it():
    log = (
        "(EngineCore pid=7) ERROR 01-31 12:00:00 [core.py:9] Traceback (most recent call last):\n"
        "(EngineCore pid=7) ERROR 01-31 12:00:00 [core.py:9] ValueError: The cache is too small.\n"
        "(EngineCore pid=7) ERROR 01-31 12:00:00 [core.py:9]   Lower max_model_len.\n"
        "INFO 01-31 12:00:01 Shutting down.\n"
        "\x1b[31mRuntimeError: Engine core initialization failed. See root cause above.\x1b[0m\n"
    )
    assert last_error(log) == "ValueError: The cache is too small. Lower max_model_len."
    assert last_error("INFO All is well.") == ""
