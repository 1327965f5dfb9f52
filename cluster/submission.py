"""A cluster's Jobs API, with Ray's failures turned into messages that say what to do."""

import asyncio
import logging
import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import aiohttp
import ray
import requests
from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails, JobSubmissionClient

from duologue.cluster.connection import environment
from duologue.errors import DuologueError, InputError, RunError
from duologue.files import read_text
from duologue.keys import masked_log

# Between SIGTERM and SIGKILL. Ray's 3 s would end a job before it has stored its last replies.
STOP_GRACE_S = 120
CONNECT_TIMEOUT_S = 15
# Without a byte in either direction.
SILENCE_TIMEOUT_S = 120
POLL_S = 0.5
MAX_RECONNECTIONS = 5
RECONNECT_WAIT_S = 2.0
MAX_CAUSE_CHARS = 300
_OUT = "duologue_out"
_EXAMPLE = "the cluster's dashboard, such as http://127.0.0.1:8265"


class _Client(JobSubmissionClient):
    """Ray's own would wait for ever for a server that has gone silent."""

    def _do_request(self, *args: Any, **options: Any) -> requests.Response:
        timeout = (CONNECT_TIMEOUT_S, SILENCE_TIMEOUT_S)
        return super()._do_request(*args, timeout=timeout, **options)


class Jobs:
    """A client of Ray's Jobs API, which connects when it is first used."""

    def __init__(self, address: str | None) -> None:
        self.address, self._headers = _chosen_address(address), _token_header()

    @cached_property
    def _client(self) -> _Client:
        for name in ("ray", JobSubmissionClient.__module__, "ray.dashboard.modules.dashboard_sdk"):
            logging.getLogger(name).setLevel(logging.ERROR)
        # Ray's client lets these two overrule the address that it is given.
        with environment({"RAY_ADDRESS": "", "RAY_API_SERVER_ADDRESS": ""}), self._explained():
            return _Client(self.address, headers=dict(self._headers))

    def submit(
        self,
        id: str,
        entrypoint: str,
        upload: Path,
        out: str,
        variables: Mapping[str, str],
        packages: Sequence[str],
    ) -> None:
        if (theirs := self._client._server_ray_version) != ray.__version__:
            raise InputError(
                f"The cluster at {self.address} runs Ray {theirs}, and Duologue needs Ray "
                f"{ray.__version__}. Start it from an image that has that version."
            )
        runtime_env: dict[str, Any] = {
            "working_dir": str(upload),
            "env_vars": {"RAY_JOB_STOP_WAIT_TIME_S": str(STOP_GRACE_S), **variables},
        }
        if packages:
            runtime_env |= {"pip": list(packages), "config": {"setup_timeout_seconds": -1}}
        with self._explained(secrets=list(variables.values())):
            self._client.submit_job(
                submission_id=id,
                entrypoint=entrypoint,
                runtime_env=runtime_env,
                metadata={_OUT: out},
            )

    def listed(self) -> list[JobDetails]:
        """Duologue's jobs, however they were submitted, the oldest first."""
        with self._explained():
            every = self._client.list_jobs()
        ours = (
            job
            for job in every
            if job.submission_id and any(one in job.entrypoint for one in ("-m jobs", "duologue"))
        )
        return sorted(ours, key=lambda job: job.start_time or 0)

    def details(self, id: str) -> JobDetails:
        client = self._client
        with self._explained():
            try:
                return client.get_job_info(quote(id, safe=""))
            except RuntimeError as error:
                if "status code 404" not in str(error):
                    raise
        raise InputError(f"{self.address} has no job '{id}'. `duologue submit --list` shows them.")

    def stop(self, id: str) -> JobDetails:
        """Returns when the job has ended."""
        with self._explained():
            self._client.stop_job(id)
        while not (job := self.details(id)).status.is_terminal():
            time.sleep(POLL_S)
        return job

    def follow(self, id: str, show: Callable[[str], None]) -> JobDetails:
        """Shows the whole log once, also across lost connections, until the job ends."""
        num_shown = 0

        async def tail() -> None:
            nonlocal num_shown
            num_read = 0
            async for text in self._client.tail_job_logs(id):
                if new := text[max(0, num_shown - num_read) :]:
                    show(new)
                num_read += len(text)
                num_shown = max(num_shown, num_read)

        num_losses = 0
        while num_losses <= MAX_RECONNECTIONS:
            before = num_shown
            with suppress(aiohttp.ClientError, TimeoutError, RuntimeError):
                asyncio.run(tail())
                if (job := self.details(id)).status.is_terminal():
                    return job
            num_losses = 1 if num_shown > before else num_losses + 1
            time.sleep(RECONNECT_WAIT_S)
        if (job := self.details(id)).status.is_terminal():
            return job
        raise RunError(f"The log of {id} cannot be read from {self.address}.")

    @contextmanager
    def _explained(self, secrets: Sequence[str] = ()) -> Iterator[None]:
        try:
            yield
        except DuologueError:
            raise
        except AuthenticationError:
            problem = "refused the token" if self._headers else "wants a valid token"
            raise InputError(
                f"The cluster at {self.address} {problem}. Put the cluster's token in "
                "RAY_AUTH_TOKEN, or name its file in RAY_AUTH_TOKEN_PATH."
            ) from None
        except (OSError, RuntimeError, ValueError, KeyError) as error:
            cause = masked_log(str(error), secrets).strip().rpartition("\n")[2][:MAX_CAUSE_CHARS]
            raise RunError(
                f"Ray's Jobs API at {self.address} did not answer as it should ({cause}). Check "
                f"that the cluster is up, that any tunnel is open, and that this is {_EXAMPLE}."
            ) from None


def out_of(job: JobDetails) -> str | None:
    return (job.metadata or {}).get(_OUT)


def secrets_of(job: JobDetails) -> list[str]:
    return list((job.runtime_env or {}).get("env_vars", {}).values())


def _chosen_address(given: str | None) -> str:
    """From the environment it may also be a head's own, which Ray asks for its dashboard."""
    address = given or os.environ.get("RAY_API_SERVER_ADDRESS") or os.environ.get("RAY_ADDRESS")
    if not address or address == "local":
        raise InputError(f"--address: Missing. Give {_EXAMPLE}, or set RAY_ADDRESS to it.")
    if "@" in address:
        raise InputError("--address: Must hold no password. Put Ray's token in RAY_AUTH_TOKEN.")
    if not given and "://" not in address:
        return address
    with suppress(ValueError):
        parts = urlsplit(address)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return address.rstrip("/")
    raise InputError(f"{'--address' if given else 'RAY_ADDRESS'}: Should be {_EXAMPLE}.")


def _token_header() -> dict[str, str]:
    """Ray reads these only with RAY_AUTH_MODE=token, and then also ~/.ray/auth_token."""
    token = os.environ.get("RAY_AUTH_TOKEN", "").strip()
    if not token and (path := os.environ.get("RAY_AUTH_TOKEN_PATH")):
        try:
            token = read_text(Path(path)).strip()
        except InputError as error:
            raise InputError(f"RAY_AUTH_TOKEN_PATH: {error}") from None
    if not (token.isascii() and token.isprintable()):
        raise InputError("Ray's token should be one line of plain text. Copy it again.")
    return {"authorization": f"Bearer {token}"} if token else {}
