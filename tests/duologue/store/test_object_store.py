"""Run folders on a real S3 server, on loopback."""

import errno
import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

import duologue
from duologue.errors import InputError, RunError
from duologue.store import lock
from duologue.store.folder import Folder, join_path
from tests.helpers.faults import KEYS, at_requests, long_job, wait_for
from tests.helpers.reported import Page
from tests.helpers.servers import error
from tests.helpers.support import command, invoke


@pytest.fixture
def quick_leases(monkeypatch):
    monkeypatch.setattr(lock, "HEARTBEAT_S", 0.1)
    monkeypatch.setattr(lock, "SETTLE_S", 0)


@pytest.mark.usefixtures("ray_cluster")
def test_a_job_on_s3_stops_resumes_and_is_read(uri, server, undisturbed):
    def revoke_the_key():
        server.script = lambda body: error(401, "Revoked") if body["model"] == "judge" else None

    server.script = at_requests({60: revoke_the_key}, delay_s=0.02)
    with pytest.raises(RunError, match="bad_key"):
        duologue.run(long_job(server.url, uri))
    server.script = lambda body: None
    run = duologue.run(long_job(server.url, uri, engine="inline", concurrency=100))
    assert run.episodes.sort(KEYS["episodes"]).rows() == undisturbed["episodes"]
    assert len(server.prompts("agent")) == 24 * 8
    assert run.scores.height == 24 * 14
    assert len(Folder(uri).names("scores")) == 1
    assert "complete" in command("status", uri).stdout.splitlines()[0].split()


def test_an_object_that_fails_midway_never_appears(uri):
    def write_half():
        with Folder(uri).create("scores/part") as file:
            file.write(b"half")
            raise OSError(errno.EIO, "failed")

    with pytest.raises(RunError):
        write_half()
    assert not Folder(uri).exists("scores/part")


@pytest.mark.usefixtures("quick_leases")
def test_a_live_lease_refuses_a_second_job(uri):
    with lock.locked(Folder(uri)):
        assert lock.is_locked(Folder(uri))
        with pytest.raises(InputError, match="another job"), lock.locked(Folder(uri)):
            pass
    assert not lock.is_locked(Folder(uri))


@pytest.mark.usefixtures("quick_leases")
@pytest.mark.parametrize("is_here", [True, False])
def test_a_dead_jobs_lease_does_not_block(uri, is_here):
    with subprocess.Popen([sys.executable, "-c", ""]) as dead:
        machine = lock._machine() if is_here else "elsewhere"
    holder = {"id": "dead", "machine": machine, "pid": dead.pid, "time": time.time()}
    Folder(uri).write(lock.LEASE, json.dumps(holder).encode())
    with lock.locked(Folder(uri)):
        assert json.loads(Folder(uri).read(lock.LEASE))["id"] != "dead"


@pytest.mark.usefixtures("quick_leases")
def test_a_file_system_without_locks_uses_a_lease_and_notices_losing_it(tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "no locks")

    def is_lost():
        folder.write(lock.LEASE, json.dumps({"id": "usurper"}).encode())
        try:
            check()
        except RunError:
            return True
        return False

    monkeypatch.setattr("fcntl.flock", unsupported)
    folder = Folder(tmp_path)
    with lock.locked(folder) as check:
        assert folder.exists(lock.LEASE)
        assert wait_for(is_lost, seconds=10)


def test_a_missing_bucket_and_a_key_in_the_address_are_refused(uri):
    with (
        pytest.raises(InputError, match="cannot write to"),
        lock.locked(Folder(uri.replace("bucket", "none"))),
    ):
        pass
    with pytest.raises(InputError, match="must hold no key") as refused:
        Folder(uri.replace("s3://", "s3://me:TOPSECRET@"))
    assert "TOPSECRET" not in str(refused.value)


def test_a_report_is_written_beside_the_run(uri):
    run, folder = Path(__file__).parents[2] / "fixtures/format-1/episodes", Folder(uri)
    for path in run.rglob("*.*"):
        folder.write(str(path.relative_to(run)), path.read_bytes())
    for _ in ("new", "replaced"):
        invoke("report", uri, "--export", join_path(uri, "tables"))
    assert len(Page(folder.read("report.html").decode()).data["items"]) == 2
    assert "leaderboard.tex" in folder.names("tables")
