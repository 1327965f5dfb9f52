"""Jobs on a two-node cluster that has no Duologue, sent from a folder that is not the checkout."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import requests

import duologue
from benchmarks.harness import ROOT
from tests.helpers.bare_cluster import bare_cluster, bare_python
from tests.helpers.faults import EVERY_POOL, NUM_EPISODES, NUM_TURNS, long_job, wait_for
from tests.helpers.servers import ScriptedServer, prompt_of
from tests.helpers.support import DUOLOGUE, endpoint_config, write_config
from tests.helpers.training import QUICK, save_tiny_model

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200), pytest.mark.xdist_group("many_nodes")]

PATIENCE_S = 400
KEY, CLUSTERS_KEY = "sk-passed-0123456789abcdefghij", "sk-clusters-0123456789abcdefgh"
RAY = str(Path(sys.executable).with_name("ray"))
PLUGIN = """
import duologue

class Whence:
    async def act(self, turn):
        return {"action_type": "speak", "argument": duologue.__file__}
"""
HOLDER = """
import os, signal, sys
import duologue
from benchmarks.scripted_replica import scripted_vllm

signal.signal(signal.SIGTERM, signal.default_int_handler)
with scripted_vllm(latency_s=0.1) as model:
    open(sys.argv[1] + ".pid", "w").write(str(os.getpid()))
    model["device"] = "gpu"
    duologue.run({"out": sys.argv[1], "models": {"m": model}, "concurrency": 1, "repeats": 1000})
"""


class User:
    """Someone with the cluster's token, in a folder of their own."""

    def __init__(self, cluster, folder, stack):
        self.cluster, self.folder, self._stack = cluster, folder, stack

    def start(self, *command, cwd=None, **variables):
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=cwd or self.folder,
            env=self.cluster.environment | variables,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            # A shell's background job, as CI may be, ignores Ctrl-C.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        self._stack.enter_context(process)
        self._stack.callback(process.kill)
        return process

    def submit(self, *arguments, **variables):
        return self.start(
            DUOLOGUE, "submit", *arguments, "--address", self.cluster.url, **variables
        )

    def ray_submit(self, checkout, *command):
        options = ["--address", self.cluster.url, "--working-dir", "."]
        return self.start(RAY, "job", "submit", *options, "--", "python", *command, cwd=checkout)

    def ask(self, route):
        headers = {"Authorization": f"Bearer {self.cluster.environment['RAY_AUTH_TOKEN']}"}
        reply = requests.get(f"{self.cluster.url}/api/{route}", headers=headers, timeout=100)
        time.sleep(0.5)  # Asked in loops, and the dashboard shares the cores.
        return reply.json()

    def state(self, kind, state):
        found = self.ask(f"v0/{kind}?limit=1000&detail=1")["data"]["result"]["result"]
        return [one for one in found if one["state"] == state]

    def gpu_holders(self):
        groups = self.state("placement_groups", "CREATED")
        return {one["placement_group_id"] for one in groups if "GPU" in str(one["bundles"])}


def ended(process, status):
    output, _ = process.communicate(timeout=PATIENCE_S)
    assert process.returncode == status, output
    return output


def until(condition, *running):
    def checked():
        for process in running:
            assert process.poll() is None, process.stdout.read()
        return condition()

    return wait_for(checked, PATIENCE_S)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    python = bare_python(tmp_path_factory.mktemp("python"))
    lacking = subprocess.run([python, "-I", "-c", "import duologue"], capture_output=True)
    assert b"ModuleNotFoundError" in lacking.stderr
    with bare_cluster(python, CLUSTERS_KEY=CLUSTERS_KEY) as running:
        yield running


@pytest.fixture
def user(cluster, tmp_path):
    folder = tmp_path / "project"
    for name in ("jobs", "configs", "actors"):
        (folder / name).mkdir(parents=True)
        (folder / name / "__init__.py").write_text("raise SystemExit('the user has this name too')")
    with ExitStack() as stack:
        yield User(cluster, folder, stack)


@pytest.fixture
def checkout(tmp_path):
    folder = tmp_path / "checkout"
    for package in ("duologue", "jobs", "actors", "serving", "cluster", "configs", "benchmarks"):
        shutil.copytree(ROOT / package, folder / package, symlinks=True)
    for name in ("pyproject.toml", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    for name in (".venv", "runs"):
        (folder / name).mkdir()
        (folder / name / "stay-at-home").touch()
    return folder


def pipeline(url, out, tiny):
    models = {
        "api": {"backend": "openai", "model": "agent", "base_url": url},
        "tiny": {"backend": "local", "model": tiny, "device": "cpu"},
    }
    models["api"]["api_key_env"] = "CLUSTERS_KEY"
    tuned = {"model": "tiny", "prompt": "toma", "max_chars": 10, "adapter": "${stages.train.out}"}
    ahead = {"target": "api", "contexts": 4, "horizon": 1, "threshold": 0, "thought": None}
    train = {"data": "${stages.data.out}", "model": "tiny", "device": "cpu", "validation": "none"}
    stages = {
        "lookahead": {"lookahead": ahead},
        "data": {"export": {"source": "${stages.lookahead.out}"}},
        "train": {"train": train | QUICK | {"epochs": 1}},
        "evaluate": {
            "tasks": {"limit": 1},
            "max_turns": 2,
            "policies": {"tuned": tuned},
            "judge": {"model": "api"},
        },
    }
    return {"out": str(out), "models": models, "action_types": ["speak"], "stages": stages}


def test_two_jobs_at_once_of_which_one_is_stopped_and_resumed(user, server, tmp_path):
    folder, played, piped = user.folder, tmp_path / "played", tmp_path / "piped"
    (folder / "jobs" / "mine.py").write_text(PLUGIN)
    (folder / "templates" / "agents").mkdir(parents=True)
    (folder / "templates" / "agents" / "sotopia.j2").write_text("MINE {{ turn }}")
    shutil.copy(ROOT / "duologue" / "data" / "bundled.yaml", tmp_path / "tasks.yaml")
    base = long_job(server.url, played, cluster=EVERY_POOL, prompts="templates")
    base["tasks"]["source"] = "../tasks.yaml"
    base["models"]["agent"]["api_key_env"] = "MY_KEY"
    base["policies"]["whence"] = {"model": "agent", "agent": "jobs.mine:Whence"}
    write_config(folder / "configs" / "base.json", base)
    write_config(folder / "episodes.json", {"extends": "configs/base.json"})
    episodes = ("episodes.json", "pairings=[[plain, whence]]", "--env", "MY_KEY")
    is_held, may_go_on, pipeline_may_go_on = (threading.Event() for _ in range(3))

    def hold_midway(_):
        if len(server.bodies) > 40:
            is_held.set()
            may_go_on.wait(PATIENCE_S)

    def hold_at_first(body):
        if "connection check" not in prompt_of(body):
            pipeline_may_go_on.wait(PATIENCE_S)

    with ScriptedServer() as other:
        server.script, other.script = hold_midway, hold_at_first
        first = user.submit(*episodes, MY_KEY=KEY)
        stages = pipeline(other.url, piped, save_tiny_model(tmp_path / "tiny"))
        detached = user.submit(write_config(folder / "stages.json", stages), "--detach")
        pipeline_id = ended(detached, 0).split()[-1]
        watcher = user.submit("--follow", pipeline_id)
        until(lambda: is_held.is_set() and other.prompts("agent"), first, watcher)

        actors = [one for one in user.state("actors", "ALIVE") if "duologue-" in one["name"]]
        assert len({one["node_id"] for one in actors}) == 2
        assert len({one["job_id"] for one in actors}) == 2
        listing = ended(user.submit("--list"), 0)
        assert listing.count("running") == 2
        (episodes_id,) = (line.split()[0] for line in listing.splitlines() if str(played) in line)
        watcher.send_signal(signal.SIGINT)
        assert "That does not stop it" in ended(watcher, 130)

        ended(user.submit("--stop", episodes_id), 0)
        said = ended(first, 130)
        assert "Stopped. To resume" in said
        stopped = duologue.open_run(played)
        assert stopped.info["jobs"][0]["ended"]
        assert 0 < stopped.counts["play"].ok < NUM_EPISODES

        may_go_on.set()
        pipeline_may_go_on.set()
        said += ended(user.submit(*episodes, MY_KEY=KEY), 0)
        said += ended(user.submit("--follow", pipeline_id), 0)

    run = duologue.open_run(played)
    assert run.episodes["status"].to_list() == ["ok"] * NUM_EPISODES
    assert run.scores.height == NUM_EPISODES * 2 * 7
    asked = server.prompts("agent")
    assert all(prompt.startswith("MINE") for prompt in asked)
    assert len(asked) <= NUM_EPISODES * NUM_TURNS // 2 + base["concurrency"]
    whence = {turn["argument"] for turns in run.episodes["turns"] for turn in turns[1::2]}
    assert all("working_dir_files" in path for path in whence)
    assert run.info["jobs"][1]["versions"]["duologue"]

    evaluated = duologue.open_run(piped / "evaluate")
    assert duologue.open_run(piped / "lookahead").candidates.height
    assert evaluated.scores.height == 2 * 7
    assert evaluated.info["meaning"]["policies"]["tuned"]["settings"]["sampling"]["adapter"]

    assert f"Bearer {KEY}" in server.keys
    assert set(other.keys) == {f"Bearer {CLUSTERS_KEY}"}
    stored = [path for out in (played, piped) for path in out.rglob("*") if path.is_file()]
    logs = list(user.cluster.session.glob("logs/job-driver-*.log"))
    assert logs
    for data in [said.encode(), *(path.read_bytes() for path in stored + logs)]:
        assert KEY.encode() not in data
        assert CLUSTERS_KEY.encode() not in data
    (serve,) = (one for one in user.state("actors", "ALIVE") if "CONTROLLER" in one["name"])
    assert "working_dir" not in json.dumps(serve["serialized_runtime_env"])


def test_rays_own_command_an_address_in_the_environment_and_a_wrong_token(
    user, checkout, server, tmp_path
):
    write_config(checkout / "job.json", endpoint_config(server.url, tmp_path / "plain"))
    config = shutil.copy(checkout / "job.json", user.folder)
    plain = user.ray_submit(checkout, "-m", "jobs", "run", "job.json")
    relative = user.ray_submit(checkout, "-m", "jobs", "run", "job.json", "out=runs/lost")
    attached = [
        user.start(
            *(DUOLOGUE, "run", config, f"out={tmp_path / name}"),
            cwd=folder,
            RAY_ADDRESS=user.cluster.address,
        )
        for name, folder in {"attached": tmp_path, "beside-our-names": user.folder}.items()
    ]
    keyless = user.start(
        *(DUOLOGUE, "submit", config, f"out={tmp_path}/keyless", "models.agent.api_key_env=NONE"),
        RAY_ADDRESS=user.cluster.url,
    )
    intruder = user.submit("--list", RAY_AUTH_TOKEN="not-the-token")

    assert "refused the token" in ended(intruder, 2)
    assert "NONE holds no key" in ended(keyless, 2)
    assert "'runs/lost' is relative" in ended(relative, 1)
    ended(plain, 0)
    for process in attached:
        assert "Using a running Ray cluster" in ended(process, 0)
    for name in ("plain", "attached", "beside-our-names"):
        assert duologue.open_run(tmp_path / name).scores.height == 3 * 2 * 7
    uploads = user.cluster.session / "runtime_resources" / "working_dir_files"
    assert list(uploads.glob("*/job.json"))
    assert not list(uploads.rglob("stay-at-home"))


def test_a_killed_job_frees_its_gpus_and_nobody_elses(user, checkout, tmp_path):
    (checkout / "holder.py").write_text(HOLDER)
    victim, survivor = (user.ray_submit(checkout, "holder.py", tmp_path / name) for name in "ab")
    until(lambda: all((tmp_path / name / "run.json").exists() for name in "ab"), victim, survivor)
    assert len(user.gpu_holders()) == 2
    pids = [int((tmp_path / f"{name}.pid").read_text()) for name in "ab"]

    os.kill(pids[0], signal.SIGKILL)
    until(lambda: len(user.gpu_holders()) == 1, survivor)
    done = duologue.open_run(tmp_path / "b").counts["play"].ok
    until(lambda: duologue.open_run(tmp_path / "b").counts["play"].ok > done, survivor)
    assert len(user.gpu_holders()) == 1

    os.kill(pids[1], signal.SIGTERM)
    until(lambda: not user.gpu_holders())
    until(lambda: not any("duologue-" in one["name"] for one in user.state("actors", "ALIVE")))


def test_a_users_own_method_runs_on_the_cluster(user, server, tmp_path):
    shutil.copy(ROOT / "examples" / "tournament.py", user.folder / "mine.py")
    own = {"job": "mine:Tournament", "tournament": {"rounds": 2}, "tasks": {"limit": 1}}
    policies = {"a": {"model": "agent"}, "b": {"model": "agent", "search": {"samples": 2}}}
    config = endpoint_config(server.url, tmp_path / "run", policies=policies, max_turns=2, **own)
    ended(user.submit(write_config(user.folder / "job.json", config)), 0)
    run = duologue.open_run(tmp_path / "run")
    assert (run["notes"].height, run.episodes.height, run.candidates.height) == (8, 4, 8)
