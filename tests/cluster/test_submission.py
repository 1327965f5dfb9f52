import json
from pathlib import Path

import pytest

from duologue.cluster import submission
from duologue.cluster.submission import Jobs
from duologue.errors import InputError, RunError
from duologue.jobs.submit.watching import follow

KEY = "sk-0123456789"


@pytest.fixture
def jobs(server, monkeypatch):
    """The address in the environment must lose to the one that is given."""
    monkeypatch.setenv("RAY_ADDRESS", f"{server.url}/elsewhere")
    server.files["/api/version"] = b'{"ray_version": "2.9.0"}'
    return Jobs(server.url.removesuffix("/v1"))


def test_a_cluster_with_another_ray_gets_no_upload(jobs):
    with pytest.raises(InputError, match=r"runs Ray 2\.9\.0, and Duologue needs"):
        jobs.submit("id", "true", Path("unread.zip"), "/out", {}, ())


def test_a_server_that_is_not_ray_and_an_unknown_job_are_explained(jobs, server):
    with pytest.raises(RunError, match="this is the cluster's dashboard"):
        Jobs(server.url).listed()
    with pytest.raises(InputError, match="has no job 'typo'"):
        jobs.details("typo")


@pytest.mark.parametrize(
    ("status", "code", "passed_on"),
    [("SUCCEEDED", 0, 0), ("FAILED", 2, 2), ("FAILED", -9, 1), ("STOPPED", None, 130)],
)
def test_a_log_is_shown_once_across_a_lost_connection_as_text_and_without_keys(
    jobs, server, monkeypatch, capsys, status, code, passed_on
):
    job = {"type": "SUBMISSION", "entrypoint": "", "status": status, "driver_exit_code": code}
    job["runtime_env"] = {"env_vars": {"MY_KEY": KEY}}
    server.files["/api/jobs/first"] = json.dumps(job).encode()
    connections = iter([["one\n", None], [f"one\n{KEY}\n", "\x1b[2J\n"]])

    async def tail(*_):
        for text in next(connections):
            if text is None:
                raise RuntimeError("WebSocket connection closed unexpectedly")
            yield text

    monkeypatch.setattr(submission._Client, "tail_job_logs", tail)
    monkeypatch.setattr(submission, "RECONNECT_WAIT_S", 0)
    assert follow(jobs, "first") == passed_on
    assert capsys.readouterr().out == "one\n***\n\\u001b[2J\n"
