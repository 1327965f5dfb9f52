"""The shapes of published models, for tests that cannot download their config.json."""

import json

from duologue.hashing import digest


def decoder(kind, layers, hidden, intermediate, heads, kv_heads, vocabulary, **others):
    return {
        "model_type": kind,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "intermediate_size": intermediate,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocabulary,
        "max_position_embeddings": 32_768,
        **others,
    }


AWQ = {"quantization_config": {"quant_method": "awq", "bits": 4, "group_size": 128}}
QWEN_3B = decoder("qwen2", 36, 2048, 11_008, 16, 2, 151_936, tie_word_embeddings=True)
QWEN_7B = decoder("qwen2", 28, 3584, 18_944, 28, 4, 152_064)
QWEN_14B = decoder("qwen2", 48, 5120, 13_824, 40, 8, 152_064)
QWEN_72B = decoder("qwen2", 80, 8192, 29_568, 64, 8, 152_064)
LLAMA_8B = decoder("llama", 32, 4096, 14_336, 32, 8, 128_256, max_position_embeddings=131_072)
MISTRAL_7B = decoder("mistral", 32, 4096, 14_336, 32, 8, 32_000, sliding_window=4096)
PUBLISHED = {
    "Qwen/Qwen2.5-3B-Instruct": QWEN_3B,
    "Qwen/Qwen2.5-7B-Instruct": QWEN_7B,
    "Qwen/Qwen2.5-14B-Instruct-AWQ": QWEN_14B | AWQ,
    "Qwen/Qwen2.5-72B-Instruct": QWEN_72B,
    "meta-llama/Llama-3.1-8B-Instruct": LLAMA_8B,
    "mistralai/Mistral-7B-Instruct-v0.1": MISTRAL_7B,
}


def write_model(parent, settings):
    """Gives a folder that holds only this config.json."""
    text = settings if isinstance(settings, str) else json.dumps(settings)
    folder = parent / f"model-{digest(text)[:8]}"
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(text)
    return str(folder)
