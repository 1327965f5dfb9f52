"""Models of random weights in real architectures, small enough to start an engine with quickly."""

import torch
from transformers import (
    AutoConfig,
    AutoModelForCausalLM,
    AutoModelForImageTextToText,
    AutoTokenizer,
)

from tests.helpers.adapters import SMOL

TEXT = {
    "hidden_size": 128,
    "intermediate_size": 256,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "head_dim": 64,
    "max_position_embeddings": 4096,
    "initializer_range": 0.1,
}


def _saved(folder, kind, config_of):
    tokenizer = AutoTokenizer.from_pretrained(SMOL)
    ids = {"eos_token_id": tokenizer.eos_token_id, "vocab_size": len(tokenizer)}
    torch.manual_seed(0)
    kind.from_config(config_of(TEXT | ids)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def tiny_llama(folder):
    return _saved(folder, AutoModelForCausalLM, lambda text: AutoConfig.for_model("llama", **text))


def tiny_qwen3_5(folder):
    """With a vision tower, as Qwen publishes it. peft trains it without, under other names."""
    layers = {
        "layer_types": ["linear_attention", "full_attention"],
        "linear_num_key_heads": 2,
        "linear_num_value_heads": 2,
        "rope_parameters": {
            "rope_type": "default",
            "rope_theta": 10_000,
            "partial_rotary_factor": 0.25,
            "mrope_section": [3, 3, 2],
            "mrope_interleaved": True,
        },
    }
    vision = {"depth": 1, "hidden_size": 64, "intermediate_size": 64, "out_hidden_size": 128}
    return _saved(
        folder,
        AutoModelForImageTextToText,
        lambda text: AutoConfig.for_model(
            "qwen3_5", text_config=text | layers, vision_config=vision | {"num_heads": 2}
        ),
    )


def tiny_gemma3(folder):
    """With a vision tower, whose layers have the same names as the language model's."""
    vision = {"hidden_size": 64, "intermediate_size": 64, "image_size": 28, "patch_size": 14}
    return _saved(
        folder,
        AutoModelForImageTextToText,
        lambda text: AutoConfig.for_model(
            "gemma3",
            text_config=text | {"query_pre_attn_scalar": 64},
            vision_config=vision | {"num_hidden_layers": 1, "num_attention_heads": 2},
            mm_tokens_per_image=4,
        ),
    )
