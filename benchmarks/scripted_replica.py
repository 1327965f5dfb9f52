"""Puts a script where vLLM would be, behind the same Serve options and client."""

import asyncio
import json
import os
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import ray
from ray import serve

from benchmarks.mock_endpoint import fill
from duologue.cluster.capacity import num_workers
from duologue.config.models import VllmModel
from duologue.core.model import ChatReply, ChatRequest
from duologue.core.usage import CHARS_PER_TOKEN
from duologue.serving.adapter_upload import UploadedAdapters
from duologue.serving.engine_stats import EngineStats
from duologue.serving.replica_base import Replica
from duologue.serving.replicas import REPLICA_CPUS
from duologue.serving.vllm import llm_settings


class ScriptedReplica(Replica):
    """Gives its process id as the served model's name, so that `calls` shows who answered."""

    def __init__(self, latency_s: float, cache_tokens: int) -> None:
        self._latency_s = latency_s
        self._cache_tokens = cache_tokens
        self._num_running = self._prompt_tokens = self._generation_tokens = 0

    async def complete(self, request: ChatRequest) -> ChatReply:
        self._num_running += 1
        try:
            await asyncio.sleep(self._latency_s)
        finally:
            self._num_running -= 1
        content = "A thought."
        if request.schema.text:
            schema = json.loads(request.schema.text)
            content = json.dumps(fill(schema, schema, random.Random(request.seed), 0))
        self._prompt_tokens += len(request.prompt) // CHARS_PER_TOKEN
        self._generation_tokens += len(content) // CHARS_PER_TOKEN
        return ChatReply(content, served_model=str(os.getpid()))

    def engine_stats(self) -> EngineStats:
        return EngineStats(
            num_running=self._num_running,
            num_waiting=0,
            prompt_tokens=self._prompt_tokens,
            generation_tokens=self._generation_tokens,
        )

    async def cache_tokens(self, _: None) -> int:
        return self._cache_tokens


def replica_group(
    config: VllmModel, adapters: UploadedAdapters
) -> tuple[list[dict[str, float]], str]:
    """The bundles and strategy of a replica's placement group, as Ray Serve LLM makes them."""
    placement = llm_settings(config, adapters)["placement_group_config"]
    size = num_workers(config) // config.min_replicas
    first, *others = [placement["bundle_per_worker"]] * size
    return [first | {"CPU": REPLICA_CPUS}, *others], placement.get("strategy", "PACK")


@contextmanager
def scripted_vllm(latency_s: float, cache_tokens: int = 10**9) -> Iterator[dict[str, Any]]:
    """Gives a config's entry for a `vllm` model that jobs in this process will find scripted.

    With `device: gpu`, a replica reserves its workers' share of a cluster's logical GPUs.
    """

    def application(_: str, config: VllmModel, adapters: UploadedAdapters) -> serve.Application:
        options = llm_settings(config, adapters)["deployment_config"]
        if config.device == "gpu" and ray.cluster_resources().get("GPU"):
            bundles, strategy = replica_group(config, adapters)
            options |= {"placement_group_bundles": bundles, "placement_group_strategy": strategy}
        return serve.deployment(**options)(ScriptedReplica).bind(latency_s, cache_tokens)

    with (
        patch("duologue.serving.vllm.check_vllm"),
        patch("duologue.serving.hosting.vllm_application", application),
    ):
        yield {"backend": "vllm", "model": "scripted", "device": "cpu"}
