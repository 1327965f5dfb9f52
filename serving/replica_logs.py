"""Fetches a replica's logs from the nodes that hold them, and finds its engine's own error."""

import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import ray
from ray._private.state import state
from ray.core.generated.gcs_pb2 import ActorTableData  # type: ignore[attr-defined]
from ray.exceptions import RayError
from ray.serve.schema import ReplicaDetails
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from duologue.keys import masked_log
from duologue.serving.replicas import CONSTRUCTOR_FAILED

MAX_LOG_LINES = 200
MAX_LINE_CHARS = 2000
MAX_CAUSE_LINES = 4
# Of each file. An engine's error may be followed by several tracebacks that only pass it on.
TAIL_BYTES = 2**17
FETCH_TIMEOUT_S = 60

_CONTROL_CODES = re.compile(r"\x1b\[[\d;]*[A-Za-z]|[\x00-\x08\x0b-\x1f\x7f]")
# What vLLM puts before a line, such as "(EngineCore pid=7) ERROR 01-31 12:00:00 [core.py:9] ".
_PREFIX = re.compile(r"^(\(\w+ pid=\d+\) )*(ERROR [\d: -]+\[[\w./]+:\d+\] ?)?", re.M)
_EXCEPTION = re.compile(r"[\w.]*(Error|Exception|Timeout)\b")
_POINTS_ELSEWHERE = re.compile(
    r"See root cause above|See stack trace|failed to be inspected|EngineDeadError|RayTaskError"
)
_END_OF_MESSAGE = re.compile(
    r"$|Traceback|\[rank|(\d{4}-[\d-]+ \S+\s+)?(INFO|WARNING|ERROR|DEBUG)\b"
)
# Ray Serve LLM reads a model's config in this task, and a model's code is first imported there.
_CONFIG_TASK = ":task_name:_get_vllm_engine_config"


class ReplicaLog(NamedTuple):
    """The end of a replica's logs, and the error that they name, or "" if they name none."""

    text: str
    error: str
    last_line: str


def read_replica_log(replica: ReplicaDetails, keys: Collection[str]) -> ReplicaLog:
    """With `keys`, and those in the nodes' environments, masked. A lost node's part is missing."""
    job_id = ray.get_runtime_context().get_job_id()
    references = [
        ray.remote(_read_tails)
        .options(
            num_cpus=0,
            max_retries=0,
            scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
        )
        .remote(workers, job_id, replica.start_time_s, keys)
        for node, workers in _processes_of(replica).items()
    ]
    files: dict[str, str] = {}
    for reference in references:
        with suppress(RayError):
            files |= ray.get(reference, timeout=FETCH_TIMEOUT_S)
    return summary_of(files, replica.worker_id or "")


def summary_of(files: Mapping[str, str], own_id: str) -> ReplicaLog:
    """The replica's own files, whose names hold `own_id`, come last and get the most lines."""
    names = sorted(files, key=lambda name: (own_id in name, name.endswith(".err"), name))
    lines = {name: _lines_of(files[name]) for name in names}
    lines = {name: own for name, own in lines.items() if own}
    sections, room = [], MAX_LOG_LINES
    for left, name in reversed(list(enumerate(lines, start=1))):
        count = min(room, max(room // left, MAX_LOG_LINES // 3 if own_id in name else 0))
        if count > 1:
            sections.append([f"==> {name} <==", *lines[name][1 - count :]])
            room -= len(sections[-1])
    whole = "\n".join(line for own in lines.values() for line in own)
    output = [own for name, own in lines.items() if name.endswith(".out")] or list(lines.values())
    return ReplicaLog(
        text="\n".join(line for section in reversed(sections) for line in section),
        error=last_error(whole),
        last_line=output[-1][-1] if output else "",
    )


def last_error(text: str) -> str:
    """The last exception in `text` that is a cause, rather than a pointer to an earlier one."""
    lines = _PREFIX.sub("", _CONTROL_CODES.sub("", text)).splitlines()
    errors = []
    for index, line in enumerate(lines):
        if _EXCEPTION.match(line):
            message = [line]
            for more in lines[index + 1 : index + MAX_CAUSE_LINES]:
                if _END_OF_MESSAGE.match(more) or more == CONSTRUCTOR_FAILED:
                    break
                message.append(more.strip())
            errors.append(" ".join(message))
    causes = [error for error in errors if not _POINTS_ELSEWHERE.search(error)]
    return (causes or errors or [""])[-1]


def _lines_of(text: str) -> list[str]:
    """Without the lines, such as ":job_id:01", by which Ray marks whose file it is."""
    lines = (_CONTROL_CODES.sub("", line)[:MAX_LINE_CHARS] for line in text.splitlines())
    return [line for line in lines if not re.match(r":(job_id|actor_name|task_name):", line)]


def _processes_of(replica: ReplicaDetails) -> dict[str, list[str]]:
    """The ids of the replica's process and of its placement group's other actors, by node."""
    if not (replica.node_id and replica.worker_id and replica.actor_id):
        return {}
    gcs: Any = state._connect_and_get_accessor()
    processes = {replica.node_id: [replica.worker_id]}
    record = gcs.get_actor_info(ray.ActorID.from_hex(replica.actor_id))
    if record and (group := ActorTableData.FromString(record).placement_group_id):
        for actor in map(ActorTableData.FromString, gcs.get_actor_table(None, None)):
            if actor.placement_group_id == group and actor.address.worker_id:
                node, worker = actor.address.node_id.hex(), actor.address.worker_id.hex()
                processes.setdefault(node, []).append(worker)
    return processes


def _read_tails(
    worker_ids: list[str], job_id: str, since: float, keys: Collection[str]
) -> dict[str, str]:
    """Runs on a node. Gives the end of each of those processes' files, by the file's name."""
    node: Any = ray._private.worker._global_node
    folder = Path(node.get_logs_dir_path())
    own = {path for worker in worker_ids for path in folder.glob(f"worker-{worker}-*")}
    tails = {}
    for path in own.union(folder.glob(f"worker-*-{job_id}-*.out")):
        if path in own or path.stat().st_mtime > since:
            with path.open("rb") as file:
                file.seek(max(0, path.stat().st_size - TAIL_BYTES))
                text = file.read().decode(errors="replace")
            if path in own or (_CONFIG_TASK in text and "ERROR" in text):
                tails[path.name] = masked_log(text, keys)
    return tails
