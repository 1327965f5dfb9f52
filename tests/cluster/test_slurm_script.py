"""The Slurm script, with stand-ins for Slurm, Ray and Duologue."""

import json
import os
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from tests.helpers.stand_ins import parsed, write_stand_ins

SCRIPT = Path(__file__).parents[2] / "cluster/slurm.sh"


class Slurm:
    """Runs the script as `sbatch` would on node2 of three. `make test-slurm` has a real Slurm."""

    def __init__(self, folder):
        self.folder, self._calls = folder, write_stand_ins(folder)

    def start(self, *arguments, **variables):
        environment = {
            "PATH": f"{self.folder}:{os.defpath}",
            "CALLS": self._calls,
            "SLURM_JOB_ID": "123456",
            "SLURM_JOB_NODELIST": "node[1-3]",
            "HOSTS": "node1 node2 node3",
            "STATE": "RUNNING",
            "SLURMD_NODENAME": "node2",
            "SLURM_CPUS_PER_TASK": "48",
        }
        return subprocess.Popen(
            ["bash", "-x", SCRIPT, *arguments],
            env=environment | variables,
            cwd=self.folder,
            start_new_session=True,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def calls(self, name):
        return [path.read_text().split("\0")[:-1] for path in self._calls.glob(f"{name}-*")]

    def signal_when_running(self, script, number):
        """To its whole process group, as some of Slurm's process trackers do with SIGTERM."""
        while script.poll() is None and not (self.folder / "running").exists():
            time.sleep(0.02)
        (os.killpg if number == signal.SIGTERM else os.kill)(script.pid, number)

    def output(self, script, status):
        """Its pipe closes only when every step has ended too."""
        output, _ = script.communicate(timeout=120)
        assert script.returncode == status
        return output


@pytest.fixture
def slurm(tmp_path):
    return Slurm(tmp_path)


def test_slurm_starts_a_node_on_each_host_with_a_token_that_only_the_environment_holds(slurm):
    arguments = ["my job.yaml", "grid.max_turns=[10, 20]"]
    output = slurm.output(slurm.start(*arguments, STATUS="2"), status=2)
    (job,) = slurm.calls("duologue")
    mode, token, usage, address = settings = job[:4]
    assert (mode, len(token), usage, job[4:]) == ("token", 64, "0", ["run", *arguments])
    nodes = {}
    for call in slurm.calls("srun"):
        assert call[:4] == settings
        assert "--export=ALL" in call
        assert token not in json.dumps(call[4:]) + output
        (host,) = re.findall(r"--nodelist=(\w+)", " ".join(call))
        nodes[host] = parsed(call[call.index("start") + 1 :])
    (call,) = slurm.calls("ray")
    assert call[:4] == settings
    head = parsed(call[5:])
    assert (head["head"], head["include_dashboard"]) == (True, False)
    assert address == f"node2:{head['port']}"
    assert {host: one["address"] for host, one in nodes.items()} == dict.fromkeys(
        ["node1", "node3"], address
    )


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["mock"], ["run", "mock", "out=runs/slurm-123456"]),
        (["run", "own.yaml"], ["run", "own.yaml"]),
        (["check", "mock", "--json"], ["check", "mock", "--json"]),
    ],
)
def test_on_one_node_duologue_starts_ray_and_only_a_run_with_no_out_is_given_one(
    slurm, arguments, expected
):
    (slurm.folder / "own.yaml").write_text("{extends: mock, out: mine}")
    script = slurm.start(*arguments, HOSTS="node2", STATUS="0", RAY_ADDRESS="elsewhere:1")
    slurm.output(script, status=0)
    assert [call[3:] for call in slurm.calls("duologue")] == [["local", *expected]]
    assert slurm.calls("ray") == slurm.calls("srun") == []


@pytest.mark.parametrize(
    ("subcommand", "number", "variables", "is_requeued"),
    [
        ("run", signal.SIGUSR1, {}, True),
        ("run", signal.SIGUSR1, {"STATE": "COMPLETING"}, False),
        ("check", signal.SIGUSR1, {}, False),
        ("check", signal.SIGTERM, {}, False),
    ],
    ids=["time limit", "cancelled while stopping", "check", "SIGTERM"],
)
def test_a_signal_stops_the_job_while_its_nodes_are_up_and_only_a_time_limit_requeues_a_run(
    slurm, subcommand, number, variables, is_requeued
):
    script = slurm.start(subcommand, "job.yaml", **variables)
    slurm.signal_when_running(script, number)
    slurm.output(script, status=130)
    assert (["requeue", "123456"] in [call[4:] for call in slurm.calls("scontrol")]) == is_requeued


@pytest.mark.parametrize(
    ("arguments", "variables", "status", "message"),
    [
        ([], {}, 2, "Start it with: sbatch"),
        (["check"], {}, 2, "Start it with: sbatch"),
        (["job.yaml"], {"DUOLOGUE_MAX_RESTARTS": "many"}, 2, "should be a whole number"),
        (["job.yaml"], {"SLURM_RESTART_COUNT": "21"}, 1, "has used its 20 restart(s)"),
        (["check", "job.yaml"], {"BROKEN": "head"}, 1, "A Ray node did not start"),
        (["check", "x"], {"BROKEN": "none", "DUOLOGUE_START_TIMEOUT_S": "0"}, 1, "were not up"),
    ],
)
def test_slurm_runs_no_job_without_a_config_or_its_nodes(
    slurm, arguments, variables, status, message
):
    assert message in slurm.output(slurm.start(*arguments, **variables), status)
    assert slurm.calls("duologue") == []
