"""Runs a job on real vLLM, and then sends the same requests to the same engine without Duologue.

The bare client is a loop in the replica's own process, so it pays for neither HTTP nor Ray.
"""

import asyncio
import json
import sys
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch

from ray import serve

import duologue
from benchmarks.cpu_vllm import Throughput
from benchmarks.pilot import official_tasks
from duologue.core.model import ChatReply, ChatRequest
from duologue.errors import ModelError
from duologue.serving import hosting
from duologue.serving.vllm_replica import VllmReplica

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NUM_EPISODES, NUM_TURNS = 16, 6


class RecordingReplica(VllmReplica):
    """Keeps each episode's requests in order, and when the first came and the last was answered."""

    async def __init__(self, *arguments: Any) -> None:  # type: ignore[misc]
        await super().__init__(*arguments)
        self._episodes: dict[str, list[dict[str, Any]]] = defaultdict(list)
        self._tokens: list[int] = []
        self._began = self._ended = 0.0

    async def complete(self, request: ChatRequest) -> ChatReply | ModelError:
        if "connection check" in request.prompt:
            return await super().complete(request)
        self._began = self._began or time.monotonic()
        self._episodes[request.affinity].append(self.body_of(request))
        return self._counted(await super().complete(request))

    async def compare(self) -> tuple[Throughput, Throughput]:
        job = self._throughput()
        if not await self._client.reset_prefix_cache():
            raise RuntimeError("The prefix cache still holds the job's prompts.")
        self._tokens, self._began = [], time.monotonic()
        await asyncio.gather(*map(self._send_in_order, self._episodes.values()))
        return self._throughput(), job

    async def _send_in_order(self, bodies: list[dict[str, Any]]) -> None:
        for body in bodies:
            self._counted(await self._chat(body))

    def _counted(self, reply: ChatReply | ModelError) -> ChatReply:
        if isinstance(reply, ModelError):
            raise reply
        self._tokens.append(reply.completion_tokens or 0)
        self._ended = time.monotonic()
        return reply

    def _throughput(self) -> Throughput:
        return Throughput(len(self._tokens), sum(self._tokens), self._ended - self._began)


def main(scratch: Path) -> None:
    hosted = hosting.hosted

    @contextmanager
    def hosted_and_compared(*arguments: Any) -> Iterator[dict[str, Any]]:
        with hosted(*arguments) as backends:
            yield backends
            handle: Any = serve.get_app_handle(backends["models.smol"].application)
            (scratch / "throughput.json").write_text(json.dumps(handle.compare.remote().result()))

    engine = {"enforce_eager": True, "max_model_len": 4096}
    job = {
        "out": str(scratch / "run"),
        "tasks": {"limit": NUM_EPISODES},
        "models": {"smol": {"backend": "vllm", "model": MODEL, "engine_kwargs": engine}},
        "policies": {"plain": {"model": "smol", "max_chars": 160}},
        "judge": None,
        "max_turns": NUM_TURNS,
        "action_types": ["speak"],
    }
    with (
        patch("duologue.serving.vllm_replica.VllmReplica", RecordingReplica),
        patch("duologue.serving.hosting.hosted", hosted_and_compared),
    ):
        duologue.run(job, [official_tasks()])


if __name__ == "__main__":
    # By its module's name, under which a replica can import the class.
    from benchmarks import bare_client

    bare_client.main(Path(sys.argv[1]))
