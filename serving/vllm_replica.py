"""Ray's vLLM server, with one more method that speaks Duologue's model protocol."""

import json
from dataclasses import fields
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ray
from pydantic import ValidationError
from ray.serve.llm import LLMConfig
from ray.serve.llm.deployment import LLMServer
from ray.serve.llm.openai_api_models import ChatCompletionRequest
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy
from vllm.engine.arg_utils import AsyncEngineArgs
from vllm.entrypoints.launchers.cli_args import FrontendArgs
from vllm.platforms import current_platform
from vllm.transformers_utils.repo_utils import any_pattern_in_repo_files

from duologue.core.model import ChatReply, ChatRequest
from duologue.errors import InputError, ModelError, suggest
from duologue.serving.adapter_upload import UploadedAdapters
from duologue.serving.engine_stats import EngineStats, gpu_readings
from duologue.serving.grammars import prose_grammar, prose_pattern, with_json_layout
from duologue.serving.openai_errors import classify
from duologue.serving.openai_format import (
    parse_completion,
    request_body,
    served_name,
    unknown_adapter,
)
from duologue.serving.replica_base import Replica
from duologue.serving.replicas import starting_replica
from duologue.serving.vllm import WORKER_EXTENSION, check_memory_share
from duologue.serving.vllm_metrics import StepTotals
from duologue.store.adapter import Adapter


def checked_llm_config(name: str, settings: dict[str, Any]) -> LLMConfig:
    options = [field.name for kind in (AsyncEngineArgs, FrontendArgs) for field in fields(kind)]
    for key in settings["engine_kwargs"]:
        if key not in options:
            raise InputError(
                f"models.{name}.engine_kwargs: vLLM has no option '{key}'. {suggest(key, options)}"
            )
    try:
        return LLMConfig(**settings)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, ["models", name, *problem["loc"][:1]]))
        raise InputError(f"{key}: {problem['msg']}") from None


def _matrices_of(adapter: Adapter, source: str, options: dict[str, Any]) -> Any:
    from duologue.serving.lora import matrices_for_vllm

    return matrices_for_vllm(
        adapter,
        source,
        revision=options.get("revision"),
        token=options.get("hf_token"),
        trust_remote_code=options.get("trust_remote_code", False),
    )


def _with_usable_tokenizer(source: str, options: dict[str, Any]) -> dict[str, Any]:
    """llguidance cannot use Mistral's own older tokenizers, which vLLM would choose."""

    def has(pattern: str) -> bool:
        revision, token = options.get("revision"), options.get("hf_token")
        return any_pattern_in_repo_files(source, [pattern], revision=revision, token=token)

    if has("tokenizer.model.v*") and has("tokenizer.json") and not has("tekken.json"):
        return {"tokenizer_mode": "hf"} | options
    return options


def _for_cpu_kernels(options: dict[str, Any]) -> dict[str, Any]:
    """Works around two faults of vLLM's CPU build."""
    # A seeded request whose prompt is split over two steps kills the engine.
    options = {"enable_chunked_prefill": False} | options
    if "max_loras" in options:
        # The base's requests in a mixed batch get whatever is in the last slot, so that one stays
        # empty: https://github.com/vllm-project/vllm/pull/48421
        options["max_loras"] += 1
    return options


def _shared_gpus(gpu_fraction: float) -> list[Any]:
    """Ray's id of the GPU that this replica's worker will share. Only a task on it can tell."""
    if gpu_fraction == 1:
        return []
    group: Any = ray.util.get_current_placement_group()
    own_bundle = PlacementGroupSchedulingStrategy(group, 0)
    ask = ray.remote(lambda: ray.get_gpu_ids())
    return ray.get(
        ask.options(num_cpus=0, num_gpus=gpu_fraction, scheduling_strategy=own_bundle).remote()
    )


class VllmReplica(LLMServer, Replica):
    """A replica with a vLLM engine. A restart loses only its prefix cache and open calls.

    vLLM keys that cache by an adapter's name, which here holds the hash of its files.
    """

    async def __init__(  # type: ignore[misc]
        self,
        settings: dict[str, Any],
        chat_template_kwargs: dict[str, Any],
        adapters: UploadedAdapters,
    ) -> None:
        self._model_id = settings["model_loading_config"]["model_id"]
        self._chat_template_kwargs = chat_template_kwargs or None
        self._adapter_ids = adapters.ids
        self._folder = TemporaryDirectory(prefix="duologue-adapters-")
        gpu_fraction = settings["placement_group_config"]["bundle_per_worker"].get("GPU", 1)
        try:
            with starting_replica(_shared_gpus(gpu_fraction)):
                await self._start(settings, adapters)
                await self._watch_engine(gpu_fraction)
        except BaseException:
            self._folder.cleanup()
            raise

    async def __del__(self) -> None:
        # First, since Serve may kill the replica while its engine shuts down.
        self._folder.cleanup()
        await super().__del__()

    async def complete(self, request: ChatRequest) -> ChatReply | ModelError:
        adapter = request.sampling.adapter
        if adapter is not None and adapter not in self._adapter_ids:
            return unknown_adapter(self._model_id, adapter)
        body = self.body_of(request)
        result = await self._chat(body)
        if isinstance(result, ModelError) and result.reason == "context_overflow":
            # vLLM counts max_tokens against the window. Without it, a reply gets what is left.
            del body["max_tokens"]
            result = await self._chat(body)
        return result

    def body_of(self, request: ChatRequest) -> dict[str, Any]:
        """The request as vLLM's own HTTP server would take it."""
        schema, name = request.schema, served_name(self._model_id, request.sampling.adapter)
        body = request_body(name, request, schema_in_prompt=False)
        if schema.text:
            laid_out = json.loads(with_json_layout(schema.text))
            body["response_format"]["json_schema"]["schema"] = laid_out
        elif self._client.vllm_config.structured_outputs_config.backend == "guidance":
            body["structured_outputs"] = {"grammar": prose_grammar(schema.max_chars, self._end_ids)}
        else:
            body["structured_outputs"] = {"regex": prose_pattern(schema.max_chars)}
        return body

    async def cache_tokens(self, _: None) -> int | None:
        cache = self._client.vllm_config.cache_config
        return cache.kv_cache_size_tokens or (cache.num_gpu_blocks or 0) * cache.block_size or None

    def engine_stats(self) -> EngineStats:
        return EngineStats(**self._readings, **gpu_readings(self._gpu_uuids))

    @property
    def _client(self) -> Any:
        engine: Any = self.engine
        return engine._engine_client

    async def _start(self, settings: dict[str, Any], adapters: UploadedAdapters) -> None:
        options = settings["engine_kwargs"]
        if current_platform.is_cpu():
            options = _for_cpu_kernels(options)
        checked = {}
        # A model in a bucket has no files to read until Ray has downloaded it.
        if "://" not in self._model_id:
            options = _with_usable_tokenizer(self._model_id, options)
            # Before the engine takes minutes to load, and replaces transformers' config classes.
            for adapter in adapters.fetch():
                checked[adapter.id] = _matrices_of(adapter, self._model_id, options)
        await super().__init__(LLMConfig(**settings | {"engine_kwargs": options}))
        model_config = self._client.model_config
        ends = model_config.try_get_generation_config().get("eos_token_id") or []
        own_end = self._client.get_tokenizer().eos_token_id
        self._end_ids = sorted(set(ends if isinstance(ends, list) else [ends]) - {own_end})
        for adapter in adapters.fetch():
            from duologue.serving.vllm_adapters import load_adapter

            matrices = checked.get(adapter.id) or _matrices_of(adapter, model_config.model, options)
            name, folder = served_name(self._model_id, adapter.id), Path(self._folder.name)
            await load_adapter(self.engine, adapter, matrices, name, folder / adapter.id)

    async def _watch_engine(self, gpu_fraction: float) -> None:
        self._readings: dict[str, Any] = {}
        if loggers := self._client.logger_manager:
            loggers.stat_loggers.append(totals := StepTotals())
            self._readings = totals.readings
        gpus = []
        if self._client.vllm_config.parallel_config.worker_extension_cls == WORKER_EXTENSION:
            gpus = [gpu for gpu in await self._client.collective_rpc("duologue_gpu") if gpu]
        self._gpu_uuids = [gpu["uuid"] for gpu in gpus]
        check_memory_share(max((gpu["memory_share"] for gpu in gpus), default=0), gpu_fraction)

    async def _chat(self, body: dict[str, Any]) -> ChatReply | ModelError:
        try:
            request = ChatCompletionRequest(**body, chat_template_kwargs=self._chat_template_kwargs)
        except ValidationError as invalid:
            return ModelError("bad_request", invalid.errors()[0]["msg"])
        response: Any
        (response,) = [item async for item in await self.chat(request)]
        if error := getattr(response, "error", None):
            return classify(error.code, error.message)
        try:
            return parse_completion(response.model_dump(mode="json"))
        except ModelError as fault:
            return fault
