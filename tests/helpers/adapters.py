"""Small adapters of random weights, and a request that shows which one answered."""

import torch
from msgspec import structs
from peft import LoraConfig, get_peft_model
from transformers import AutoConfig, AutoModelForCausalLM

from duologue.core.model import ChatRequest, Sampling, Schema
from duologue.store.adapter import read_adapter

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def skeleton(base=SMOL, **sizes):
    with torch.device("meta"):
        return AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(base, **sizes))


def random_adapter(folder, rank=4, targets=("q_proj", "v_proj"), **sizes):
    config = LoraConfig(r=rank, lora_alpha=rank, target_modules=targets, task_type="CAUSAL_LM")
    model = get_peft_model(skeleton(**sizes), config)
    generator = torch.Generator().manual_seed(rank)
    weights = {
        name: 0.2 * torch.randn(weight.shape, generator=generator)
        for name, weight in model.named_parameters()
        if "lora_" in name
    }
    model.save_pretrained(folder, state_dict=weights, save_embedding_layers=False)
    return read_adapter(str(folder))


def unlike_adapters(folder):
    """They differ in rank, and in the layers that they change."""
    return [random_adapter(folder / "a"), random_adapter(folder / "b", 12, ("v_proj", "o_proj"))]


def prose(adapter=None, prompt="Tell a story.", max_chars=None, max_tokens=4):
    sampling = Sampling(0, None, max_tokens, adapter)
    return ChatRequest(prompt, Schema("prose", "", max_chars), "", sampling, 0, "unit")


def uncached(replies):
    """Without `cached_tokens`, which depends on what the model was asked before."""
    return [
        structs.replace(reply, cached_tokens=0, others=tuple(uncached(reply.others)))
        for reply in replies
    ]
