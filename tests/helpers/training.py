"""A tiny model to train, data to train it on, and a way to run a trial without Ray."""

import json
from functools import cache
from hashlib import sha256

import msgspec

from duologue.config.training import TrainConfig
from duologue.store.dataset import SUFFIX, DatasetManifest, ScenarioKey, Style
from duologue.training.trial import Base, Trial

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
STYLE = Style("joint", "toma", "no_bios", "mental_state", {})
QUICK = {"rank": 2, "alpha": 16, "warmup_steps": 1, "epochs": 2, "gradient_accumulation": 2}


@cache
def smol_tokenizer():
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(SMOL)


def save_tiny_model(folder):
    """Random weights, with a real tokenizer and chat template."""
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    tokenizer = smol_tokenizer()
    config = LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=8,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        initializer_range=0.2,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(0)
    LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def save_byte_model(folder, width=32):
    """Random weights and a vocabulary of bytes, so that a few steps can change what it draws."""
    import torch
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

    letters = sorted(pre_tokenizers.ByteLevel.alphabet())
    raw = Tokenizer(models.BPE({letter: id for id, letter in enumerate(letters)}, []))
    raw.pre_tokenizer, raw.decoder = pre_tokenizers.ByteLevel(False), decoders.ByteLevel()
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=raw, eos_token="<end>")
    tokenizer.chat_template = (
        "{% for one in messages %}{{ one.role[0] }}:{{ one.content }}<end>{% endfor %}"
        "{% if add_generation_prompt %}a:{% endif %}"
    )
    sizes = {"hidden_size": width, "intermediate_size": 2 * width, "num_attention_heads": 2}
    config = LlamaConfig(
        **sizes,
        vocab_size=len(tokenizer),
        num_hidden_layers=1,
        max_position_embeddings=8192,
        initializer_range=width**-0.5,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(0)
    LlamaForCausalLM(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def save_tiny_gemma(folder):
    """Gemma 3, whose vision tower has layers with the same names as its language model's."""
    import torch
    from transformers import Gemma3Config, Gemma3ForConditionalGeneration

    tokenizer = smol_tokenizer()
    size = {
        "hidden_size": 8,
        "intermediate_size": 16,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
    }
    text = {"vocab_size": len(tokenizer), "num_key_value_heads": 1, "head_dim": 4}
    config = Gemma3Config(
        text_config=size | text | {"initializer_range": 0.2},
        vision_config=size | {"image_size": 8, "patch_size": 4},
        mm_tokens_per_image=4,
        eos_token_id=tokenizer.eos_token_id,
    )
    torch.manual_seed(0)
    Gemma3ForConditionalGeneration(config).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


def chat(prompt="Hi.", reply="Hello."):
    return {
        "messages": [{"role": "user", "content": prompt}, {"role": "assistant", "content": reply}]
    }


def small_talk(count=16):
    return [chat(f"Is it {hour} o'clock?", "Yes" + ", yes" * (hour % 3)) for hour in range(count)]


def write_rows(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return str(path)


def write_export(folder, rows, scenarios=None, style=STYLE):
    """Rows take the scenarios in turn."""
    scenarios = scenarios or [ScenarioKey(f"id-{index}", f"text-{index}") for index in range(4)]
    folder.mkdir(exist_ok=True)
    write_rows(path := folder / "data.jsonl", rows)
    manifest = DatasetManifest(
        format="sft",
        sha256=sha256(path.read_bytes()).hexdigest(),
        num_rows=len(rows),
        style=style,
        sources=[],
        settings={},
        filters=[],
        num_evaluation_scenarios=0,
        credit=None,
        llama_factory={},
        scenarios=scenarios,
        row_scenarios=[index % len(scenarios) for index in range(len(rows))],
    )
    (folder / f"data.jsonl{SUFFIX}").write_bytes(msgspec.json.encode(manifest))
    return str(folder)


def make_trial(model, **keys):
    config = TrainConfig(data="unused", model="m", **QUICK | {"learning_rate": 0.02} | keys)
    return Trial(config.points()[0], config, Base(model, model, None, {}), seed=0)
