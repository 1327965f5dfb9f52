"""Loads the base model, puts an adapter on it, and takes the adapter off as files."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import safetensors.torch
import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D
from transformers.utils import logging as transformers_logging

from duologue.config.training import ALL_LINEAR
from duologue.errors import InputError, suggest
from duologue.hashing import derive_seed
from duologue.store import adapter
from duologue.training.chats import Chat
from duologue.training.examples import Example, Examples, shortened, split, tokenise, within_budget
from duologue.training.trial import Base, Files, Trial


def prepare_examples(trial: Trial, chats: Sequence[Chat]) -> Examples:
    """Also checks all else that needs the model's files but not its weights."""
    base, config = trial.base, trial.config
    tokenizer = load_tokenizer(base)
    with _loading(base), torch.device("meta"):
        architecture = AutoConfig.from_pretrained(base.location, revision=base.revision)
        skeleton = AutoModelForCausalLM.from_config(architecture)
    if not trial.initial:
        _check_targets(skeleton, config.target_modules, base)
    window = getattr(architecture.get_text_config(), "max_position_embeddings", config.max_length)
    limit = min(config.max_length, window) - config.max_tokens * (config.method == "grpo")

    def encode(chat: Chat) -> Example:
        return tokenise([chat], tokenizer, base.chat_template_kwargs, config.loss_on)[0]

    examples = tokenise(chats, tokenizer, base.chat_template_kwargs, config.loss_on)
    if config.too_long == "cut_history":
        examples = [
            one
            if one.length <= limit
            else encode(shortened(chat, lambda cut: encode(cut).length <= limit))
            for chat, one in zip(chats, examples, strict=True)
        ]
    if config.method == "grpo" and (least := min(one.length for one in examples)) > limit:
        raise InputError(
            f"train.max_length: the shortest prompt has {least:,} tokens, and with max_tokens more "
            f"it is over {limit + config.max_tokens:,}. Lower max_tokens, or raise max_length as "
            "far as the model's window allows."
        )
    divided = split(examples, limit, config.held_out, trial.seed)
    if config.method == "grpo" and len(divided.training) < config.examples_per_step:
        raise InputError(
            f"train.data: a step takes {config.examples_per_step:,} prompts, and there are "
            f"{len(divided.training):,} to train on. Lower batch_size or gradient_accumulation."
        )
    return within_budget(divided, config.tokens, trial.seed) if config.tokens else divided


def _language_model_prefix(model: Any) -> str:
    """How the names of the language model's layers begin, or "" if the model is text-only."""
    if model.config.get_text_config() is model.config:
        return ""
    decoder = model.get_decoder()
    return next((f"{name}." for name, one in model.named_modules() if name and one is decoder), "")


def _inner_linear_layers(model: Any) -> list[str]:
    """Without those of a vision or audio tower: text gives them no gradient."""
    prefix = _language_model_prefix(model)
    return [
        name
        for name, layer in model.named_modules()
        if name.startswith(prefix)
        and isinstance(layer, torch.nn.Linear | Conv1D)
        and layer is not model.get_output_embeddings()
    ]


def _peft_targets(model: Any, targets: Sequence[str]) -> Any:
    """peft matches a list by the ends of names, so only a pattern can leave a tower out."""
    if not (prefix := _language_model_prefix(model)):
        return ALL_LINEAR if ALL_LINEAR in targets else targets
    if ALL_LINEAR in targets:
        targets = sorted({name.rpartition(".")[2] for name in _inner_linear_layers(model)})
    endings = "|".join(map(re.escape, targets))
    return rf"(?={re.escape(prefix)})(?:.*\.)?(?:{endings})"


def _check_targets(skeleton: Any, targets: Sequence[str], base: Base) -> None:
    """peft would pass over a name that matches nothing, as long as another one matches."""
    layers = [f".{name}" for name in _inner_linear_layers(skeleton)]
    for target in targets:
        if target != ALL_LINEAR and not any(name.endswith(f".{target}") for name in layers):
            known = dict.fromkeys([*(name.rpartition(".")[2] for name in layers), ALL_LINEAR])
            raise InputError(
                f"train.target_modules: {base.name} has no inner linear layer '{target}'. "
                + suggest(target, known)
            )


def load_tokenizer(base: Base) -> Any:
    with _loading(base):
        tokenizer = AutoTokenizer.from_pretrained(base.location, revision=base.revision)
    if not tokenizer.chat_template:
        raise InputError(
            f"train.model: {base.name} has no chat template. Use an instruction-tuned model."
        )
    return tokenizer


def load_with_adapter(trial: Trial, dtype: str, resumed: Files | None = None) -> Any:
    """peft keeps the adapter itself in float32. `resumed` holds the files of a checkpoint."""
    base, config = trial.base, trial.config
    with _loading(base):
        model = AutoModelForCausalLM.from_pretrained(
            base.location, revision=base.revision, dtype=dtype
        )
    if trial.initial:
        return _with_initial_adapter(model, trial)
    targets = _peft_targets(model, config.target_modules)
    if resumed and _language_model_prefix(model):
        # A checkpoint may have matrices in a tower too, and its optimizer state counts them.
        stored = json.loads(resumed[adapter.CONFIG])["target_modules"]
        targets = stored if isinstance(stored, str) else tuple(stored)
    lora = LoraConfig(
        task_type="CAUSAL_LM",
        r=trial.point.rank,
        lora_alpha=trial.point.alpha,
        lora_dropout=config.dropout,
        target_modules=targets,
    )
    torch.manual_seed(derive_seed(trial.seed, "adapter"))
    return get_peft_model(model, lora)


def _with_initial_adapter(model: Any, trial: Trial) -> Any:
    """peft would go on without the matrices that match no layer."""
    settings = json.loads(trial.initial[adapter.CONFIG]) | {"lora_dropout": trial.config.dropout}
    try:
        weights = safetensors.torch.load(trial.initial[adapter.WEIGHTS])
        # peft would warn of a base that is named by another path.
        settings |= {"inference_mode": False, "base_model_name_or_path": None}
        lora = LoraConfig.from_peft_type(**settings)
        model = get_peft_model(model, lora)
        if get_peft_model_state_dict(model, save_embedding_layers=False).keys() != weights.keys():
            raise ValueError("its matrices are not those of the model's layers")
        set_peft_model_state_dict(model, weights)
    except (ValueError, RuntimeError, TypeError, safetensors.SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"train.adapter: it does not fit {trial.base.name} ({cause}). Name the model that it "
            "was trained on."
        ) from None
    return model


def adapter_files(model: Any, base: Base) -> Files:
    """Not `save_pretrained`, which asks the hub about the base and lists layers in any order."""
    settings = model.active_peft_config.to_dict() | {
        "base_model_name_or_path": base.name,
        "revision": base.revision,
        "inference_mode": True,
    }
    weights = get_peft_model_state_dict(model, save_embedding_layers=False)
    return {
        adapter.CONFIG: json.dumps(settings, indent=2, sort_keys=True, default=sorted).encode(),
        adapter.WEIGHTS: safetensors.torch.save(weights, metadata={"format": "pt"}),
    }


@contextmanager
def _loading(base: Base) -> Iterator[None]:
    transformers_logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError, safetensors.SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"train.model: {base.name} could not be loaded ({cause}). It should be a causal "
            "language model on Hugging Face, or in a folder that every worker can read."
        ) from None
