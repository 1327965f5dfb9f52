"""What a model's config.json says about its size. No weights are read, and no remote code runs."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

# A config with more layers or experts than this is not built, since that could take hours.
MAX_MODULES = 2048
_BITS_OF_METHOD = {"fp8": 8, "fbgemm_fp8": 8, "mxfp4": 4, "bitsandbytes": 4}
_CACHED_LAYERS = {"full_attention", "sliding_attention", "chunked_attention", "hybrid"}
# A recurrent layer keeps one state for a request, however long. A dummy keeps nothing.
_UNCACHED_LAYERS = {"linear_attention", "conv", "dummy"}


class UnknownSize(Exception):
    """A model's size cannot be worked out. The message says why."""


class Attention(NamedTuple):
    """A layer that caches `width` numbers for each KV head and each of `window` tokens."""

    num_kv_heads: int
    width: int
    window: int | None


class Architecture(NamedTuple):
    """A model's shape. `num_quantisable` leaves out the embeddings, the output layer and norms.

    `bits` and `stored_bytes` describe a quantised checkpoint, as far as they are known.
    """

    num_parameters: int
    num_quantisable: int
    num_heads: int
    layers: tuple[Attention, ...]
    max_model_len: int
    quantisation: str | None
    bits: int | None
    stored_bytes: int | None
    has_fp8_cache: bool


@cache
def read_architecture(
    model: str, revision: str | None = None, token: str | bool | None = None
) -> Architecture | UnknownSize:
    """From a local folder or the Hugging Face hub. A failure is returned, so that it is cached."""
    if "://" in model:
        return UnknownSize("it is in an object store")
    try:
        with _quiet_transformers():
            return _read(model, {"revision": revision, "token": token})
    except Exception as error:  # transformers raises all kinds of errors on a config it cannot use.
        return UnknownSize(f"{str(error).strip() or repr(error)}".splitlines()[0].rstrip("."))


def bits_of(method: str | None) -> int | None:
    return _BITS_OF_METHOD.get(method or "")


def _read(model: str, hub: Mapping[str, Any]) -> Architecture:
    from huggingface_hub import hf_hub_download
    from transformers import AutoConfig, PreTrainedConfig

    if Path(model).exists() or model.startswith(("/", ".")):
        if not (file := Path(model, "config.json")).is_file():
            raise UnknownSize(f"there is no {file} here")
    else:
        file = Path(hf_hub_download(model, "config.json", **hub))
    _refuse_huge(PreTrainedConfig.get_config_dict(file)[0])
    config = AutoConfig.from_pretrained(file, trust_remote_code=False)
    text = config.get_text_config(decoder=True)
    quantised = getattr(config, "quantization_config", None) or {}
    method = quantised.get("quant_method", "unnamed") if quantised else None
    return Architecture(
        *_count_parameters(config),
        num_heads=text.per_layer_config[0].num_attention_heads,
        layers=tuple(_attention_layers(text)),
        max_model_len=_max_model_len(text),
        quantisation=method,
        bits=8 if quantised.get("load_in_8bit") else quantised.get("bits") or bits_of(method),
        stored_bytes=_stored_bytes(model, hub) if quantised else None,
        has_fp8_cache=any(value for key, value in quantised.items() if "kv_cache" in key),
    )


@contextmanager
def _quiet_transformers() -> Iterator[None]:
    """Its warnings are about running the model, which does not happen here."""
    from transformers.utils import logging

    verbosity = logging.get_verbosity()
    logging.set_verbosity(logging.CRITICAL)
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)


def _refuse_huge(settings: Mapping[str, Any]) -> None:
    for key, value in settings.items():
        if isinstance(value, dict):
            _refuse_huge(value)
        elif key.endswith(("layers", "n_layer", "experts", "depth")) and (
            isinstance(value, int) and value > MAX_MODULES
        ):
            raise UnknownSize(f"its {key} is over {MAX_MODULES:,}")


def _count_parameters(config: Any) -> tuple[int, int]:
    """On the meta device, which allocates nothing. Tied embeddings count once, and every expert."""
    import torch
    import transformers

    has_vision = type(config) in transformers.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING
    auto = (
        transformers.AutoModelForImageTextToText
        if has_vision
        else transformers.AutoModelForCausalLM
    )
    with torch.device("meta"):
        model = auto.from_config(config, trust_remote_code=False)
    ends = (model.get_input_embeddings().weight, model.get_output_embeddings().weight)
    matrices = (one for one in model.parameters() if one.dim() > 1)
    inner = sum(one.numel() for one in matrices if all(one is not end for end in ends))
    return model.num_parameters(), inner


def _attention_layers(text: Any) -> Iterator[Attention]:
    from transformers.cache_utils import get_layer_types_and_kwargs

    kinds, options = get_layer_types_and_kwargs(text)
    if unknown := set(kinds) - _CACHED_LAYERS - _UNCACHED_LAYERS:
        raise UnknownSize(f"the cache of its {min(unknown)} layers is not modelled")
    for kind, own, layer in zip(kinds, options, text.per_layer_config, strict=False):
        if kind in _UNCACHED_LAYERS:
            continue
        if rank := getattr(layer, "kv_lora_rank", None):
            # Multi-head latent attention (MLA) keeps one vector for all heads, keys and values.
            num_kv_heads, width = 1, rank + layer.qk_rope_head_dim
        else:
            num_heads = layer.num_attention_heads
            num_kv_heads = getattr(layer, "num_key_value_heads", None) or num_heads
            key = getattr(layer, "head_dim", None) or layer.hidden_size // num_heads
            width = key + (getattr(layer, "v_head_dim", None) or key)
        yield Attention(num_kv_heads, width, own.get("sliding_window"))


def _max_model_len(text: Any) -> int:
    """vLLM's default: the model's positions, stretched by some kinds of RoPE scaling."""
    rope = getattr(text, "rope_parameters", None) or {}
    length = text.max_position_embeddings
    match rope.get("rope_type"):
        case "longrope":
            return rope["original_max_position_embeddings"]
        case "yarn":
            return int(rope["original_max_position_embeddings"] * rope["factor"])
        case "linear" | "dynamic":
            return int(length * rope["factor"])
    return length


def _stored_bytes(model: str, hub: Mapping[str, Any]) -> int | None:
    """From the headers of the safetensors files, which also count scales and unquantised layers."""
    from huggingface_hub import get_local_safetensors_metadata, get_safetensors_metadata

    try:
        if Path(model).exists():
            metadata = get_local_safetensors_metadata(model)
        else:
            metadata = get_safetensors_metadata(model, **hub)
    except Exception:  # Its errors share no base class, and the config's bits are enough to go on.
        return None
    tensors = (one for file in metadata.files_metadata.values() for one in file.tensors.values())
    return sum(one.data_offsets[1] - one.data_offsets[0] for one in tensors)
