"""The script that `duologue slurm` prints, under a real Slurm. `make test-slurm` runs these."""

import os
import time
from collections import Counter

import pytest

import duologue
from duologue.store.manifest import Counts
from tests.helpers.faults import NUM_EPISODES, NUM_TURNS, long_job, processes_with, wait_for
from tests.helpers.real_slurm import real_slurm, why_not_here
from tests.helpers.servers import prompt_of
from tests.helpers.stand_ins import write_stand_ins
from tests.helpers.support import invoke, write_config

pytestmark = [pytest.mark.slurm, pytest.mark.timeout(900)]
REPEATS = 10
# With it, every process that a job starts can be found.
MARKER = "DUOLOGUE_TEST_SLURM_JOB"


@pytest.fixture(scope="module")
def slurm():
    if reason := why_not_here():
        pytest.skip(reason)
    with real_slurm() as running:
        yield running
        assert running.addresses()
        assert [one for one in running.addresses() if not one.is_loopback] == []


class Job:
    """A job with no `out`, whose model answers slowly until `finish` is called."""

    def __init__(self, slurm, server, folder):
        self.slurm, self.folder = slurm, folder
        self.asked, self.delay_s = Counter(), 0.5
        server.script = self._answer
        config = long_job(server.url, None, repeats=REPEATS) | {"out": None}
        write_config(folder / "job.json", config)
        (folder / "job.sh").write_text(invoke("slurm").output)

    def _answer(self, body):
        if "connection check" not in prompt_of(body):
            self.asked[prompt_of(body), body["seed"]] += 1
            time.sleep(self.delay_s)

    def submit(self, *options, arguments=(), **variables):
        variables |= {MARKER: "1", "SPT_NOENV": "1"}
        command = (*options, "job.sh", "job.json", *arguments)
        self.id = self.slurm.submit(*command, cwd=self.folder, **variables)

    @property
    def log(self):
        return (self.folder / f"slurm-{self.id}.out").read_text()

    def await_more_calls(self):
        target = len(self.asked) + 20

        def has_made_them():
            assert self.slurm.show(self.id)["JobState"] in ("PENDING", "RUNNING"), self.log
            return len(self.asked) >= target

        wait_for(has_made_them, seconds=300)

    def set_minutes(self, minutes):
        self.slurm.call("scontrol", "update", f"JobId={self.id}", f"TimeLimit={minutes}")

    def await_state(self, *states):
        return self.slurm.await_state(self.id, *states)

    def assert_stopped_cleanly(self, times):
        assert self.log.count("Stopped. To resume") == times, self.log
        assert "Traceback" not in self.log
        wait_for(lambda: not processes_with(MARKER))

    def finish(self):
        self.delay_s = 0
        assert self.await_state("COMPLETED", "FAILED")["ExitCode"] == "0:0", self.log
        (out,) = (self.folder / "runs").iterdir()
        run, total = duologue.open_run(out), NUM_EPISODES * REPEATS
        assert list(run.counts.values()) == [Counts(total, total, 0, 0)] * 2
        # A job that is stopping waits for the replies in flight, so not even those are lost.
        assert self.asked.total() == run.calls.height == total * (NUM_TURNS + 1)


@pytest.fixture
def job(slurm, server, tmp_path):
    return Job(slurm, server, tmp_path)


def test_a_job_is_preempted_times_out_twice_and_is_cancelled_and_repeats_no_call(job, slurm):
    job.submit(DUOLOGUE_MAX_RESTARTS="2")
    job.await_more_calls()
    slurm.submit("--partition=urgent", "--nodes=2", "--wrap=true", cwd=job.folder)
    assert job.await_state("PENDING")["Restarts"] == "1"
    job.assert_stopped_cleanly(times=1)

    for state in ("PENDING", "FAILED"):
        job.await_more_calls()
        job.set_minutes(3)
        assert job.await_state(state)["Restarts"] == "2"
        if state == "PENDING":
            job.set_minutes(60)
    job.assert_stopped_cleanly(times=3)
    assert "has used its 2 restart(s)" in job.log

    out = [f"out=runs/slurm-{job.id}"]
    job.submit(arguments=out)
    job.await_more_calls()
    slurm.call("scancel", job.id)
    assert job.await_state("CANCELLED", "PENDING")["Restarts"] == "0"
    job.assert_stopped_cleanly(times=1)

    job.submit(arguments=out)
    job.finish()


@pytest.mark.parametrize("command", [("scontrol", "requeue"), ("scancel",)], ids=" ".join)
def test_each_nodes_ray_outlives_the_driver_on_two_nodes(job, slurm, command):
    """With stand-ins, since `ray start` refuses to join a head that is kept on loopback."""
    calls = write_stand_ins(job.folder, ("ray", "python", "duologue"))
    path = os.pathsep.join([str(job.folder), slurm.environment["PATH"]])
    job.submit("--nodes=2", PATH=path, CALLS=str(calls), STOPPING_S="3")
    wait_for((job.folder / "running").exists)
    assert len(list(calls.glob("ray-*"))) == 2
    slurm.call(*command, job.id)
    job.await_state("PENDING", "CANCELLED")
    assert job.log.count("The driver stopped while Ray was up.") == 1, job.log
    wait_for(lambda: not processes_with(MARKER))
    slurm.call("scancel", job.id)
