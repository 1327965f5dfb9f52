"""Whatever dies, the results are those of a run in which nothing did."""

import json
import os
import resource
import signal
import subprocess
import sys
import time
import uuid
from collections import defaultdict

import polars as pl
import pytest
import ray

import duologue
from benchmarks.harness import ROOT
from benchmarks.scripted_replica import scripted_vllm
from duologue.errors import InputError, RunError
from duologue.store.folder import Folder
from duologue.store.journal import read_journal
from duologue.store.manifest import Counts
from tests.helpers.faults import (
    EVERY_POOL,
    NUM_CALLS,
    NUM_EPISODES,
    NUM_TURNS,
    actor_process,
    at_requests,
    live_actors,
    long_job,
    processes_with,
    results,
    wait_for,
)
from tests.helpers.servers import prompt_of
from tests.helpers.support import DUOLOGUE, WITHOUT_RAY, write_config

pytestmark = pytest.mark.usefixtures("ray_cluster")


def test_each_kind_of_actor_is_killed_and_the_job_finishes_whole(server, tmp_path, undisturbed):
    killed = []

    def kill(role):
        def action():
            actor_process(role).kill()
            killed.append(role)

        return action

    def start_a_second_job():
        with pytest.raises(InputError, match="another job is writing"):
            duologue.run(config)
        killed.append("none: the second job was refused")

    # The writer is last, since a runner that dies while it restarts loses more.
    roles = {30: "-agent-0", 60: "-limiter", 110: "-runner-0", 140: "-judge-0", 170: "-writer"}
    actions = {number: kill(role) for number, role in roles.items()} | {10: start_a_second_job}
    server.script = at_requests(actions, delay_s=0.03)
    config = long_job(server.url, tmp_path, cluster=EVERY_POOL)
    duologue.run(config)
    assert len(killed) == 6
    assert results(tmp_path) == undisturbed
    # Four open calls for each death, and the runner's last half second: not whole episodes.
    assert len(server.bodies) < NUM_CALLS + 50


def test_a_killed_runners_units_are_replayed_from_the_journal(server, tmp_path):
    def kill_once_the_journal_has_caught_up():
        folder, num_answered = Folder(tmp_path), len(server.prompts("agent")) - 1
        wait_for(lambda: sum(map(len, read_journal(folder, bool).values())) == num_answered)
        actor_process("-runner-0").kill()

    server.script = at_requests({7: kill_once_the_journal_has_caught_up})
    run = duologue.run(long_job(server.url, tmp_path, tasks={"limit": 1}, judge=None))
    assert run.calls.height == 8
    assert len(server.prompts("agent")) == 9


@pytest.mark.slow
def test_kill_9_then_ctrl_c_then_sigterm_lose_only_the_last_moments(server, tmp_path, undisturbed):
    answered = defaultdict(list)

    def script(body, delay_s=0.3):
        time.sleep(delay_s)
        if "connection check" not in prompt_of(body):
            answered[prompt_of(body), body["seed"]].append(time.monotonic())

    def run_until(num_calls, signal_number, environment, *overrides):
        command, target = [DUOLOGUE, "run", path, *overrides], len(answered) + num_calls
        options = {"stderr": subprocess.PIPE, "text": True, "start_new_session": True}
        with subprocess.Popen(command, env=environment, **options) as job:
            try:
                wait_for(lambda: len(answered) >= target or job.poll() is not None)
            finally:
                # A terminal sends Ctrl-C to the whole group.
                (os.killpg if signal_number == signal.SIGINT else os.kill)(job.pid, signal_number)
            return time.monotonic(), job.stderr.read(), job.wait()

    server.script = script
    config = long_job(server.url, tmp_path / "run")
    path = write_config(tmp_path / "job.json", config)
    marker = f"DUOLOGUE_TEST_{uuid.uuid4().hex}"
    own_ray = WITHOUT_RAY | {marker: "1", "SPT_NOENV": "1"}
    shared_ray = os.environ | {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}

    killed_at, _, status = run_until(64, signal.SIGKILL, own_ray)
    assert status == -signal.SIGKILL
    wait_for(lambda: not processes_with(marker), seconds=30)
    for stop in ((signal.SIGINT, own_ray), (signal.SIGTERM, shared_ray, "cluster.judges=1")):
        _, printed, status = run_until(12, *stop)
        assert status == 130, printed
        assert f"To resume, run the same command with out={tmp_path / 'run'}" in printed
        assert "Traceback" not in printed
        assert not processes_with(marker)
    assert 0 < duologue.open_run(tmp_path / "run").counts["play"].ok < NUM_EPISODES

    server.script = lambda body: script(body, delay_s=0)
    duologue.run(config, {"engine": "inline"})
    assert results(tmp_path / "run") == undisturbed
    paid_twice = [times[0] - killed_at for times in answered.values() if len(times) > 1]
    assert [seconds for seconds in paid_twice if abs(seconds) > 2] == []
    assert sum(times[0] < killed_at - 2 for times in answered.values()) > 20


@pytest.mark.slow
def test_a_killed_serve_replica_and_episodes_within_the_kv_cache(tmp_path, monkeypatch, capsys):
    from duologue.jobs.running.driver import Driver

    real_admit, in_flight, killed = Driver._admit, [], []

    def admit(driver):
        real_admit(driver)
        in_flight.append(driver._admission.num_running)
        if not killed and driver._progress.calls > 20:
            killed.append(actor_process("ScriptedReplica"))
            killed[0].kill()

    monkeypatch.setattr(Driver, "_admit", admit)
    with scripted_vllm(latency_s=0.1, cache_tokens=8000) as model:
        config = {"out": tmp_path, "tasks": {"limit": 24}, "max_turns": 8, "cluster": EVERY_POOL}
        run = duologue.run(config | {"models": {"m": model | {"replicas": 2}}})
    assert run.counts["play"] == Counts(24, 24, 0, 0)
    assert run.calls["status"].to_list() == ["ok"] * 24 * 8
    assert str(killed[0].pid) in run.calls["served_model"]
    assert "for 14 sequences" in capsys.readouterr().err
    assert max(in_flight) == 7
    assert not live_actors("ScriptedReplica")


@pytest.mark.slow
def test_a_job_grows_onto_a_new_node_and_outlives_the_loss_of_the_first(tmp_path, undisturbed):
    command = [sys.executable, "-m", "tests.helpers.two_nodes", str(tmp_path)]
    finished = subprocess.run(command, cwd=ROOT, env=WITHOUT_RAY, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    seen = json.loads(finished.stdout.splitlines()[-1])
    assert (seen["first"], seen["second"]) == (["runner-0"], ["runner-1"])
    assert seen["num_shards"] == 2
    assert results(tmp_path) == undisturbed
    # Its open calls and its replies of the last half second: not whole episodes.
    assert seen["num_requests"] < NUM_CALLS + 20


def test_one_of_several_runners_dies_with_results_that_it_has_not_committed(
    server, tmp_path, undisturbed, monkeypatch
):
    def kill_once_the_journal_has_caught_up():
        wait_for(lambda: max(map(len, read_journal(Folder(tmp_path), bool).values())) == NUM_TURNS)
        assert duologue.open_run(tmp_path).units.is_empty()
        time.sleep(1)
        actor_process("-runner-1").kill()

    monkeypatch.setattr("duologue.jobs.running.committer.COMMIT_INTERVAL_S", 30)
    server.script = at_requests({100: kill_once_the_journal_has_caught_up})
    duologue.run(long_job(server.url, tmp_path, cluster={"runners": 2}))
    assert results(tmp_path) == undisturbed
    assert len(server.bodies) < NUM_CALLS + 10
    assert not (tmp_path / "journal").exists()


def test_a_disk_that_takes_no_more_stops_the_job_and_breaks_no_part(server, tmp_path, undisturbed):
    def fill_the_disk():
        wait_for(lambda: duologue.open_run(tmp_path).counts["play"].ok)
        actor_process("-runner-0").rlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    server.script = at_requests({50: fill_the_disk}, delay_s=0.2)
    config = long_job(server.url, tmp_path)
    with pytest.raises(RunError, match=rf"Could not write .* in {tmp_path}: File too large"):
        duologue.run(config)
    assert sum(pl.read_parquet(part).height for part in tmp_path.glob("episodes/*")) > 0
    server.script = lambda body: None
    duologue.run(config, {"engine": "inline"})
    assert results(tmp_path) == undisturbed
