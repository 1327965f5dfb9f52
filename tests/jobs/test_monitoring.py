"""What `duologue status` shows of a job that is starting, running or stopped."""

import shutil
from types import SimpleNamespace

import pytest

import duologue
from duologue.config.loading import load_config
from duologue.config.models import EndpointModel, VllmModel
from duologue.core.model import ChatReply, ChatRequest, Sampling, Schema
from duologue.errors import InputError, RunError, StartupError
from duologue.jobs.running.activity import Activity, tracked
from duologue.jobs.running.model_meter import ModelMeter
from duologue.jobs.train.progress import TrainingProgress
from duologue.logs import copied_to
from duologue.serving.engine_stats import EngineStats
from duologue.serving.load import ModelLoad
from duologue.store.folder import Folder
from duologue.store.job_status import ERROR_LOG
from duologue.store.lock import locked
from duologue.training.trial import Step, Stepped
from tests.helpers.faults import wait_for
from tests.helpers.readings import reading
from tests.helpers.servers import prompt_of
from tests.helpers.support import endpoint_config, invoke

GRID = {"grid": {"max_turns": [1, 2]}}


def status(out):
    return " ".join(invoke("status", out).stdout.split())


@pytest.fixture
def fail_start(monkeypatch):
    """Makes the start of Ray raise an error, and gives the list of statuses seen just before."""

    def fail_start(error, *folders):
        def connect(_):
            seen.extend(map(status, folders))
            raise error

        seen = []
        monkeypatch.setattr("duologue.cluster.connection.Cluster.connected", connect)
        return seen

    return fail_start


@pytest.mark.parametrize("keys", [{}, GRID])
def test_an_engines_error_and_log_are_kept_without_any_key(
    keys, server, tmp_path, fail_start, monkeypatch, capsys
):
    monkeypatch.setenv("MINE", "named-by-the-config")
    monkeypatch.setenv("HF_TOKEN", "hf_from_the_environment")
    config = endpoint_config(server.url, out := tmp_path / "run", **keys)
    config["models"]["agent"] |= {"api_key_env": "MINE", "extra_body": {"api_key": "in-the-config"}}
    leaks = "named-by-the-config hf_from_the_environment in-the-config http://me:pass@proxy"
    error = StartupError(f"Out of memory \x1b[2J {leaks}", "models.agent", f"CUDA says no {leaks}")
    folders = [out, *([out / "episodes+max_turns-2"] if keys else [])]
    seen = fail_start(error, *folders)
    with pytest.raises(StartupError):
        duologue.run(config)

    assert f"kept in {out / ERROR_LOG}" in capsys.readouterr().err
    for folder, before in zip(folders, seen, strict=True):
        assert ": starting" in before
        assert "Checking the endpoints" in before
        after = status(folder)
        assert ": did not start" in after
        assert "Error: Out of memory \\u001b[2J *** *** *** http://***@proxy" in after
        assert f"Its log is in {out / ERROR_LOG}" in after
    assert "CUDA says no *** *** ***" in (out / ERROR_LOG).read_text()
    stored = "".join(path.read_text() for path in out.rglob("*") if path.is_file())
    assert [leak for leak in leaks.split() if leak in stored] == []


def test_a_slip_in_the_next_try_leaves_the_kept_error_as_it_was(server, tmp_path, fail_start):
    config = endpoint_config(server.url, tmp_path)
    fail_start(KeyError("a bug"))
    with pytest.raises(KeyError):
        duologue.run(config)
    assert "Traceback" in (tmp_path / ERROR_LOG).read_text()
    before = status(tmp_path)
    with pytest.raises(InputError, match="nowhere"):
        duologue.run(config, ["tasks.source=nowhere"])
    assert "Error: KeyError: 'a bug'" in status(tmp_path) == before
    with pytest.raises(InputError, match="did not start"):
        duologue.open_run(tmp_path)


@pytest.mark.parametrize("keys", [{}, GRID])
def test_a_slip_leaves_no_folder_and_someone_elses_folder_is_untouched(keys, server, tmp_path):
    config = endpoint_config(server.url, tmp_path / "run", **keys)
    with pytest.raises(InputError, match="nowhere"):
        duologue.run(config, ["tasks.source=nowhere"])
    assert list(tmp_path.iterdir()) == []
    (tmp_path / "mine").write_text("")
    with pytest.raises(InputError, match="holds other files"):
        duologue.run(config | {"out": tmp_path})
    assert {path.name for path in tmp_path.iterdir()} == {"mine", ".lock"}


def test_a_job_that_was_killed_or_interrupted_is_not_shown_as_starting(
    server, tmp_path, fail_start
):
    with locked(folder := Folder(tmp_path / "killed")):
        Activity(folder).starting("Loading a large model.")
        assert "killed: starting" in status(folder.label)
    assert "did not start The latest job was killed while starting" in status(folder.label)
    assert "Its last step was: Loading a large model." in status(folder.label)
    fail_start(KeyboardInterrupt())
    with pytest.raises(KeyboardInterrupt):
        duologue.run(endpoint_config(server.url, folder.label))
    assert "was interrupted while starting" in status(folder.label)


@pytest.mark.usefixtures("ray_cluster")
def test_a_grid_takes_over_a_failed_folder_and_shows_and_keeps_its_readings(
    server, tmp_path, fail_start, monkeypatch
):
    fail_start(RunError("No cluster."))
    with pytest.raises(RunError):
        duologue.run(endpoint_config(server.url, tmp_path))
    monkeypatch.undo()
    seen = []

    def answer_the_first_call_once_status_shows_the_queue(body):
        if not seen and "connection check" not in prompt_of(body):
            seen.append(wait_for(lambda: "max_concurrency" in (now := status(tmp_path)) and now))

    server.script = answer_the_first_call_once_status_shows_the_queue
    config = endpoint_config(server.url, tmp_path, judge=None, **GRID)
    config["models"]["agent"] |= {"model": "another", "max_concurrency": 1}
    duologue.run(config)

    assert "Stage episodes, in 2 cells, has been running" in seen[0]
    # No reply had come, so the tokens and the time left were unknown.
    assert "with 6 running and 6 unfinished. Time left: unknown." in seen[0]
    assert " agent 0 - - " in seen[0]
    first, second = (duologue.open_run(one)["readings"] for one in tmp_path.glob("episodes+*"))
    assert first.equals(second)
    assert first["calls_waiting"].max() == pytest.approx(5, abs=1.5)
    assert first["kv_cache_usage"].count() == 0
    assert "No cluster" not in status(tmp_path)
    assert not (tmp_path / ERROR_LOG).exists()


def test_a_missing_reading_is_shown_as_missing(played):
    engine = {"backend": "vllm", "replicas": 2, "requests_running": 90, "requests_waiting": 0}
    shown = reading(seconds_left=3725, kv_cache_usage=0.5, nothing_to_start=1, **engine)
    with locked(folder := Folder(played.out)):
        (activity := Activity(folder)).running()
        activity.show([shown])
        text = status(played.out)
    assert "it made 100 calls/s" in text
    assert "Time left: about 1:02:05." in text
    assert " m 2 90 0 50% - - - Bottleneck: Every unit" in text


def test_a_status_that_cannot_be_written_stops_nothing(tmp_path):
    out = tmp_path / "run"
    config = load_config(endpoint_config("http://127.0.0.1:1/v1", out))
    with tracked(Folder(out), lambda: None, [config]) as activity:
        activity.starting("Planning.")
        shutil.rmtree(out)
        out.write_text("in the way")
        activity.running("Going on.")
    assert out.read_text() == "in the way"


def test_a_replica_that_restarts_or_is_silent_gives_no_false_rate():
    def stats(tokens, hits):
        counts = {"prefix_cache_queries": tokens, "prefix_cache_hits": hits}
        return EngineStats(generation_tokens=tokens, num_running=3, kv_cache_usage=0.5, **counts)

    meter = ModelMeter(VllmModel(backend="vllm", model="m", replicas=2))
    assert "prefix_hit_rate" not in meter.of_replicas({"a": stats(100, 0), "b": stats(900, 0)}, 1)
    assert meter.of_replicas({"a": stats(200, 90), "b": stats(1200, 210)}, 10) == {
        "replicas": 2,
        "requests_running": 6,
        "kv_cache_usage": 0.5,
        "prefix_hit_rate": 0.75,
        "completion_tokens_per_s": 40,
    }
    restarted = meter.of_replicas({"a": stats(300, 140), "c": stats(5, 0)}, 10)
    assert restarted["prefix_hit_rate"] == 0.5
    assert "completion_tokens_per_s" not in restarted
    assert meter.of_replicas({}, 10) == {"replicas": 0}


def test_a_servers_queue_is_told_from_a_longer_kind_of_call():
    def read(kind, latency_s):
        load = ModelLoad()
        request = ChatRequest("", Schema(kind, ""), "", Sampling(1, 1, 100), 0, "")
        for _ in range(60):
            load.add_reply(request, ChatReply("", prompt_tokens=10), latency_s)
        return meter.of_callers([(load, 2), (ModelLoad(), 3)])

    meter = ModelMeter(EndpointModel(backend="openai", model="m"))
    first = read("action", 1)
    assert (first["calls_per_s"], first["prompt_tokens_per_s"]) == (30, 300)
    assert (first["completion_tokens_per_s"], first["cached_share"]) == (None, None)
    assert read("verdict", 9)["server_queue_s"] == 0
    assert read("action", 3)["server_queue_s"] == 2


def test_training_shows_its_rate_and_time_left(tmp_path):
    point, config = SimpleNamespace(name="point"), SimpleNamespace(warmup_steps=0)
    trials = [
        SimpleNamespace(id=id, point=point, config=config, check_steps=lambda _: ()) for id in "ab"
    ]
    activity = Activity(folder := Folder(tmp_path))
    with locked(folder), copied_to(activity.step):
        activity.running()
        progress = TrainingProgress(activity, trials, iter([0, 0, 4, 8]).__next__)
        for step in range(3):
            progress.stepped(trials[0], Stepped(Step(step=step, epoch=0), planned_steps=10))
        text = status(tmp_path)
    assert "point: step 0/10" in text
    assert (
        "15.0 steps a minute, with 18 steps to go in 2 trial(s). Time left: about 0:01:12" in text
    )
