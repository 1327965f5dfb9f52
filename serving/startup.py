"""Watches a deployment start, and decides how often Serve may start a failed replica again."""

import re
from collections.abc import Collection

from ray.serve.schema import DeploymentDetails, DeploymentStatus, ReplicaDetails, ReplicaState

from duologue.errors import RunError, StartupError
from duologue.keys import masked_log
from duologue.logs import log
from duologue.serving.replica_logs import ReplicaLog, last_error, read_replica_log
from duologue.serving.replicas import CONSTRUCTOR_FAILED

# For each replica. Serve has the same limit, but only while none of the replicas runs.
MAX_TRIES = 3
# Errors that another try may not meet. Any other, such as a model that does not fit, would come
# again after minutes of GPU time.
_TRANSIENT = re.compile(
    # A download, or a connection between an engine's processes.
    r"Connect(ion)? ?(Error|reset|refused|aborted|closed|broken)|couldn't connect|Timeout"
    r"|timed out|IncompleteRead|ProtocolError|ReadError|name resolution|Consistency check failed"
    r"|Server error|Too Many Requests|CAS service|NCCL error|DistNetworkError"
    # A port that another process took first.
    r"|Address already in use|EADDRINUSE"
    # A lost node or process. vLLM says no more than the last of these when its engine is killed.
    r"|ActorDied|ActorUnavailable|NodeDied|WorkerCrashed|OwnerDied|See root cause above"
    # A GPU whose memory another process was still giving back.
    r"|Free memory on device|Error in memory profiling|busy or unavailable",
    re.I,
)


class StartupWatch:
    """Follows the replicas of one section of the config. `keys` are masked in all that it says."""

    def __init__(self, section: str, keys: Collection[str]) -> None:
        self._section, self._keys = section, keys
        self._seen_dead: set[str] = set()
        self._num_running = self._num_failures = 0
        self._last_failure = ReplicaLog("", "", "")

    def check(self, deployment: DeploymentDetails) -> None:
        """Raises `StartupError` once it is not worth waiting for the deployment."""
        num_running = sum(one.state == ReplicaState.RUNNING for one in deployment.replicas)
        if num_running > self._num_running:
            self._num_failures = 0
        self._num_running = num_running
        num_missing = max(1, deployment.target_num_replicas - num_running)
        for replica in self._newly_dead(deployment):
            output = read_replica_log(replica, self._keys)
            has_raised = CONSTRUCTOR_FAILED in output.text and output.error
            cause = output.error if has_raised else self._serves_cause(deployment)
            self._last_failure = output._replace(error=cause)
            self._num_failures += 1
            if has_raised and not _TRANSIENT.search(cause):
                raise self._error(f"failed to load: {cause}", output)
            if self._num_failures >= MAX_TRIES * num_missing:
                raise self._error(f"failed to load in {self._num_failures} tries: {cause}", output)
            log.info(f"A replica of {self._section} failed to start, and starts again: {cause}")
        is_stopping = any(one.state == ReplicaState.STOPPING for one in deployment.replicas)
        if deployment.status == DeploymentStatus.DEPLOY_FAILED and not is_stopping:
            cause = self._serves_cause(deployment)
            raise self._error(f"failed to load: {cause}", self._last_failure)

    def timed_out(self, deployment: DeploymentDetails | None, timeout_s: float) -> StartupError:
        problem = f"was not up within cluster.startup_timeout_s ({timeout_s:g} s)."
        replicas = deployment.replicas if deployment else []
        loading = [one for one in replicas if one.state == ReplicaState.STARTING and one.worker_id]
        if loading:
            output = read_replica_log(loading[0], self._keys)
            problem += " It was still loading, so a higher limit may be enough."
            if output.error or output.last_line:
                problem += f" Its log ends with: {output.error or output.last_line}"
        else:
            output = self._last_failure
            problem += " A replica had no place on the cluster. Another job may hold its GPUs."
            if deployment:
                problem += f" {masked_log(deployment.message, self._keys)}"
        if earlier := self._last_failure.error:
            problem += f" An earlier try failed with: {earlier}"
        return self._error(problem.rstrip(), output)

    def explained(self, error: RunError, deployment: DeploymentDetails) -> StartupError | None:
        """For a job that a replica's death stopped: `error` and the engine's last error."""
        dead = self._newly_dead(deployment)
        num_running = sum(one.state == ReplicaState.RUNNING for one in deployment.replicas)
        is_down = num_running < deployment.target_num_replicas or "replica_error" in str(error)
        if not (dead and is_down):
            return None
        output = read_replica_log(dead[-1], self._keys)
        cause = output.error or self._serves_cause(deployment)
        message = f"{error}\nA replica of {self._section} stopped with: {cause}"
        return StartupError(message, self._section, output.text)

    def _newly_dead(self, deployment: DeploymentDetails) -> list[ReplicaDetails]:
        recent = deployment.recent_dead_replicas
        dead = [one for one in recent if one.replica_id not in self._seen_dead]
        self._seen_dead.update(one.replica_id for one in dead)
        return dead

    def _serves_cause(self, deployment: DeploymentDetails) -> str:
        message = masked_log(deployment.message, self._keys)
        return last_error(message) or message or "Its process ended, or its node was lost."

    def _error(self, problem: str, output: ReplicaLog) -> StartupError:
        return StartupError(f"{self._section} {problem}", self._section, output.text)
