"""Puts LoRA adapters on a transformers model: each of them whole, and the base left as it is."""

import json
import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import safetensors.torch
import torch
from peft import LoraConfig, PeftModel, get_peft_model_state_dict, set_peft_model_state_dict
from transformers import AutoConfig, AutoModelForCausalLM

from duologue.store.adapter import CONFIG, WEIGHTS, Adapter

# Each of these alters the base model, or cannot share a batch with it.
_BEYOND_PLAIN_LORA = (
    "alora_invocation_tokens",
    "layer_replication",
    "lora_bias",
    "modules_to_save",
    "target_parameters",
    "trainable_token_indices",
    "use_dora",
)
# The others, such as PiSSA, train against base weights that they have altered.
_PLAIN_INITS = (True, False, "gaussian", "eva", "orthogonal")
# vLLM ignores these, and would scale some layers wrongly.
_BEYOND_VLLM = ("alpha_pattern", "rank_pattern")
# Where one language model's layers may sit: in a text-only class, and in a multimodal class as
# transformers names it now and named it before 4.52.
_PREFIXES = tuple(
    f"base_model.model.{prefix}."
    for prefix in ("model.language_model", "language_model.model", "model")
)
PROBE_TEXT = "Two neighbours met on the stairs, and one of them asked the other for a favour:"

Matrices = dict[str, torch.Tensor]


def with_adapter(model: Any, adapter: Adapter) -> PeftModel:
    """The model with this adapter added. It may have others already."""
    model, weights = _with_layers_for(model, adapter, _BEYOND_PLAIN_LORA)
    set_peft_model_state_dict(model, weights, adapter.id)
    return model


def matrices_for_vllm(adapter: Adapter, source: str, **hub_options: Any) -> Matrices:
    """An adapter's matrices that text passes through, without any in a vision or audio tower.

    Their shapes are checked here, since vLLM pads a matrix that is too small.
    """
    config = AutoConfig.from_pretrained(source, **hub_options)
    with torch.device("meta"):
        skeleton = AutoModelForCausalLM.from_config(
            config, trust_remote_code=hub_options.get("trust_remote_code")
        )
        model, weights = _with_layers_for(skeleton, adapter, _BEYOND_PLAIN_LORA + _BEYOND_VLLM)
    if skeleton.config.get_text_config() is skeleton.config:
        return weights
    text_parts = (skeleton.get_decoder(), skeleton.get_output_embeddings())
    prefixes = tuple(f"{name}." for name, one in model.named_modules() if one in text_parts)
    if matrices := {name: one for name, one in weights.items() if name.startswith(prefixes)}:
        return matrices
    raise ValueError(f"Adapter {adapter.id} has no matrix in the language model's layers.")


def spellings(name: str) -> list[str]:
    """A matrix's name, and then the names that it has where the same layers sit elsewhere."""
    prefix = next((prefix for prefix in _PREFIXES if name.startswith(prefix)), None)
    return [name, *(other + name.removeprefix(prefix) for other in _PREFIXES if prefix)]


def renamed_for(matrices: Matrices, known: Collection[str]) -> Matrices:
    """Each matrix under the first of its `spellings` that is known, or else under its own name."""
    renamed = {
        next((one for one in spellings(name) if one in known), name): matrix
        for name, matrix in matrices.items()
    }
    return renamed if len(renamed) == len(matrices) else matrices


def check_effect(adapter: Adapter, base: Sequence[float], tuned: Sequence[float]) -> None:
    """Takes log-probabilities without and with the adapter. Only one of zeros may change none."""
    if not all(map(math.isfinite, tuned)):
        raise ValueError(
            f"Adapter {adapter.id} makes the model's log-probabilities NaN or infinite. "
            "Its training may have diverged."
        )
    if list(base) == list(tuned) and _has_nonzero_update(adapter):
        raise ValueError(
            f"Adapter {adapter.id} has non-zero weights, but leaves the model's log-probabilities "
            "as they are, so it would score as its base. Merge it into its base, and name the "
            "result as a model."
        )


def _has_nonzero_update(adapter: Adapter) -> bool:
    """A layer's update is the product of its two matrices, and peft starts one of them at zero."""
    weights = safetensors.torch.load(adapter.files[WEIGHTS])
    nonzero = Counter(name.rpartition(".lora_")[0] for name, one in weights.items() if one.any())
    return 2 in nonzero.values()


def _with_layers_for(
    model: Any, adapter: Adapter, refused: tuple[str, ...]
) -> tuple[PeftModel, Matrices]:
    try:
        config = _plain_config(adapter, refused)
        weights = safetensors.torch.load(adapter.files[WEIGHTS])
        if isinstance(model, PeftModel):
            model.add_adapter(adapter.id, config)
        else:
            model = PeftModel(model, config, adapter.id)
        layers = get_peft_model_state_dict(
            model, adapter_name=adapter.id, save_embedding_layers=False
        )
        weights = renamed_for(weights, layers)
        _compare(weights, layers)
    except (ValueError, TypeError, safetensors.SafetensorError) as error:
        origin = f", trained on {adapter.base_model}," if adapter.base_model else ""
        raise ValueError(f"Adapter {adapter.id}{origin} does not fit the model: {error}") from None
    return model, weights


def _plain_config(adapter: Adapter, refused: tuple[str, ...]) -> LoraConfig:
    settings = json.loads(adapter.files[CONFIG])
    used = [key for key in refused if settings.get(key)]
    if settings.get("bias", "none") != "none":
        used.append("bias")
    if settings.get("init_lora_weights", True) not in _PLAIN_INITS:
        used.append("init_lora_weights")
    if used:
        raise ValueError(
            f"it sets {used[0]}, and only plain LoRA can be served. "
            "Merge it into its base, and name the result as a model."
        )
    config: Any = LoraConfig.from_peft_type(**settings | {"inference_mode": True})
    return config


def _compare(given: Mapping[str, torch.Tensor], wanted: Mapping[str, torch.Tensor]) -> None:
    for name in sorted(given.keys() | wanted.keys()):
        if name not in given:
            raise ValueError(f"it lacks {name}.")
        if name not in wanted:
            raise ValueError(f"the model has no place for {name}.")
        if given[name].shape != wanted[name].shape:
            has, needs = list(given[name].shape), list(wanted[name].shape)
            raise ValueError(f"{name} has the shape {has}, and the model needs {needs}.")
