"""Loads LoRA adapters into a running vLLM engine, and checks that it applies each of them."""

import asyncio
from pathlib import Path
from typing import Any

import safetensors.torch
from vllm import SamplingParams
from vllm.entrypoints.serve.lora.protocol import LoadLoRAAdapterRequest

from duologue.serving.lora import PROBE_TEXT, Matrices, check_effect, renamed_for, spellings
from duologue.store.adapter import CONFIG, WEIGHTS, Adapter

# Each token gives one log-probability to compare.
PROBE_TOKENS = 8


async def load_adapter(
    engine: Any, adapter: Adapter, matrices: Matrices, name: str, folder: Path
) -> None:
    """`engine` is Ray's. `matrices` are those of the adapter that text passes through."""
    client, models = engine._engine_client, engine._oai_models
    candidates = [spelling for matrix in matrices for spelling in spellings(matrix)]
    # With pipeline parallelism, each worker has only some of the layers.
    answers = await client.collective_rpc("duologue_applied_matrices", args=(candidates,))
    applied = set().union(*answers)
    matrices = renamed_for(matrices, applied)
    if skipped := sorted(matrices.keys() - applied):
        raise ValueError(
            f"Adapter {adapter.id} does not fit the model: vLLM would ignore {len(skipped)} of its "
            f"{len(matrices)} matrices, such as {skipped[0]}. Merge it into its base and name the "
            "result as a model, or use backend: local."
        )
    folder.mkdir()
    (folder / CONFIG).write_bytes(adapter.files[CONFIG])
    await asyncio.to_thread(safetensors.torch.save_file, matrices, folder / WEIGHTS)
    request = LoadLoRAAdapterRequest(lora_name=name, lora_path=str(folder))
    if error := getattr(await models.load_lora_adapter(request), "error", None):
        raise ValueError(f"vLLM could not load the adapter {adapter.id}: {error.message}")
    base = await _log_probabilities(client, None)
    tuned = await _log_probabilities(client, models.lora_requests[name])
    check_effect(adapter, base, tuned)


async def _log_probabilities(client: Any, lora_request: Any) -> list[float]:
    """Of a greedy continuation. It runs alone, so nothing but an adapter changes them."""
    params = SamplingParams(
        temperature=0,
        max_tokens=PROBE_TOKENS,
        ignore_eos=True,
        logprobs=0,
        skip_reading_prefix_cache=True,
    )
    prompt = {"prompt_token_ids": client.get_tokenizer().encode(PROBE_TEXT)}
    steps = client.generate(prompt, params, "adapter-check", lora_request=lora_request)
    *_, last = [step async for step in steps]
    (output,) = last.outputs
    return [at[token].logprob for at, token in zip(output.logprobs, output.token_ids, strict=True)]
