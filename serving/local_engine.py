"""Batched, schema-constrained generation with transformers. Plain torch: it runs without Ray."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Self

import llguidance
import llguidance.hf
import torch
from jinja2 import TemplateError
from msgspec import UNSET, structs
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache
from transformers.utils import logging as transformers_logging

from duologue.config.models import LocalModel
from duologue.core.model import ChatReply, ChatRequest, Logprob, Sampling, Schema
from duologue.errors import ModelError
from duologue.hashing import derive_seed
from duologue.serving.grammars import prose_pattern, with_json_layout
from duologue.serving.openai_format import messages_of, served_name, unknown_adapter
from duologue.serving.prefix_cache import (
    KeyValues,
    PrefixCache,
    batched,
    cacheable_prefix,
    supports_prefix_cache,
)
from duologue.store.adapter import Adapter

# peft's name, in a batch of mixed adapters, for none.
_BASE = "__base__"
# A temperature or top_p below this would round to 0 and fail the whole batch. It means greedy.
TINY = 1e-30
GB = 10**9


@dataclass
class _Row:
    """One request in a batch. Its random stream is its own, whoever shares the batch."""

    prompt_ids: list[int]
    sampling: Sampling
    max_tokens: int
    matcher: llguidance.LLMatcher
    generator: torch.Generator
    output_ids: list[int] = field(default_factory=list)
    cached_tokens: int = 0
    # If asked for, by the position of a drawn token: its log-probability, and the likeliest ids'.
    logprobs: dict[int, tuple[float, dict[int, float]]] = field(default_factory=dict)

    @property
    def is_finished(self) -> bool:
        return self.matcher.is_stopped() or len(self.output_ids) >= self.max_tokens

    def draw(self, logits_v: torch.Tensor) -> list[int]:
        """Sample one token. Gives it, and those that the schema then forces."""
        allowed_v = torch.frombuffer(
            bytearray(self.matcher.compute_logit_bias()), dtype=torch.uint8
        )
        logits_v = logits_v.masked_fill(allowed_v == 0, -torch.inf)
        token = _sample(logits_v, self.sampling, self.generator)
        if self.sampling.top_logprobs is not UNSET:
            # As in vLLM: after the grammar's mask, and before temperature and top_p.
            logprobs_v = logits_v.log_softmax(0)
            values, ids = logprobs_v.topk(min(self.sampling.top_logprobs, len(logprobs_v)))
            top = dict(zip(ids.tolist(), values.tolist(), strict=True))
            self.logprobs[len(self.output_ids)] = float(logprobs_v[token]), top
        return self.write([token]) + self.write_forced()

    def write_forced(self) -> list[int]:
        """Keys and punctuation are most of a verdict, and need no step of the model each."""
        return [] if self.is_finished else self.write(self.matcher.compute_ff_tokens())

    def write(self, tokens: list[int]) -> list[int]:
        tokens = tokens[: self.max_tokens - len(self.output_ids)]
        self.matcher.consume_tokens(tokens)
        self.output_ids += tokens
        return tokens


class LocalEngine:
    """A model and its adapters. `prefix_cache` is `None` if it is off or cannot serve the model."""

    prefix_cache: PrefixCache | None = None

    def __init__(
        self, config: LocalModel, device: str = "cpu", adapters: Iterable[Adapter] = ()
    ) -> None:
        transformers_logging.disable_progress_bar()
        # Half precision is slower than float32 on most CPUs.
        dtype = "float32" if config.dtype == "auto" and device == "cpu" else config.dtype
        tokenizer = AutoTokenizer.from_pretrained(config.model, revision=config.revision)
        if not tokenizer.chat_template:
            raise ValueError(
                f"{config.model} has no chat template. Use an instruction-tuned model."
            )
        model = AutoModelForCausalLM.from_pretrained(
            config.model, revision=config.revision, dtype=dtype
        )
        model, adapter_ids = model.to(device), set()
        for adapter in adapters:
            from duologue.serving.lora import PROBE_TEXT, check_effect, with_adapter

            model = with_adapter(model, adapter).eval()
            probe = torch.tensor([tokenizer.encode(PROBE_TEXT)], device=device)
            base, tuned = (_log_probabilities(model, probe, name) for name in (_BASE, adapter.id))
            check_effect(adapter, base, tuned)
            adapter_ids.add(adapter.id)
        self._use(model.eval(), tokenizer, config, adapter_ids)
        if config.prefix_cache_gb and supports_prefix_cache(model):
            self.prefix_cache = PrefixCache(int(config.prefix_cache_gb * GB))

    @classmethod
    def around(cls, model: Any, tokenizer: Any, config: LocalModel) -> Self:
        """Draws from a model as it stands, with its active adapter if any, and changes nothing.

        It has no prefix cache, since the weights may change between one call and the next.
        """
        engine = cls.__new__(cls)
        engine._use(model, tokenizer, config, adapter_ids=set())
        return engine

    def _use(self, model: Any, tokenizer: Any, config: LocalModel, adapter_ids: set[str]) -> None:
        self._model, self._tokenizer, self._config = model, tokenizer, config
        self._adapter_ids = adapter_ids
        text_config = model.config.get_text_config()
        self._window = getattr(text_config, "max_position_embeddings", 2**31)
        # Some models end a turn with a token other than the tokenizer's end of text.
        ends = model.generation_config.eos_token_id
        ends = [tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])]
        self._end_ids = [token for token in dict.fromkeys(ends) if token is not None]
        self._vocabulary = llguidance.hf.from_tokenizer(
            tokenizer, n_vocab=max(text_config.vocab_size, len(tokenizer)), eos_token=self._end_ids
        )

    def generate(self, requests: Sequence[ChatRequest]) -> list[ChatReply | ModelError]:
        """A request that cannot be served gets an error of its own, and spoils no other."""
        groups = [[self._row(one) for one in _each_sample(request)] for request in requests]
        self._decode([row for rows in groups for row in rows if isinstance(row, _Row)])
        return [
            _joined([self._reply(row) if isinstance(row, _Row) else row for row in rows])
            for rows in groups
        ]

    def _row(self, request: ChatRequest) -> _Row | ModelError:
        adapter = request.sampling.adapter
        if adapter is not None and adapter not in self._adapter_ids:
            return unknown_adapter(self._config.model, adapter)
        try:
            grammar = _grammar(request.schema)
            prompt_ids = self._tokenizer.apply_chat_template(
                messages_of(request),
                add_generation_prompt=True,
                return_dict=False,
                **self._config.chat_template_kwargs,
            )
        except TemplateError as error:
            return ModelError("bad_request", f"the chat template refuses the messages: {error}")
        except ValueError as error:
            return ModelError("bad_request", str(error))
        room = self._window - len(prompt_ids)
        if room < 1:
            detail = f"the prompt has {len(prompt_ids)} tokens, and the window {self._window}"
            return ModelError("context_overflow", detail)
        matcher = llguidance.LLMatcher(self._vocabulary, grammar, log_level=0)
        max_tokens = min(request.sampling.max_tokens, room)
        generator = torch.Generator().manual_seed(request.seed)
        return _Row(prompt_ids, request.sampling, max_tokens, matcher, generator)

    # Not `inference_mode`: a tensor that a model caches under it cannot be trained through later.
    @torch.no_grad()
    def _decode(self, rows: list[_Row]) -> None:
        """Not `model.generate`: rows have their own sampling, and leave the batch as they end.

        In names, b is the batch's rows, t tokens and v the vocabulary.
        """
        device = self._model.device
        for row in rows:
            row.write_forced()
        if not (rows := [row for row in rows if not row.is_finished]):
            return
        cache, lengths = self._prefill(rows)
        unread = [
            row.prompt_ids[length:] + row.output_ids
            for row, length in zip(rows, lengths, strict=True)
        ]
        mask_bt = torch.tensor(
            [[0] * (max(lengths) - length) + [1] * length for length in lengths],
            dtype=torch.long,
            device=device,
        )
        while going := [index for index, row in enumerate(rows) if not row.is_finished]:
            if len(going) < len(rows):
                rows, unread = [rows[i] for i in going], [unread[i] for i in going]
                mask_bt = mask_bt[going]
                assert cache is not None
                cache.reorder_cache(torch.tensor(going, device=device))
            width = max(map(len, unread))
            ids_bt = torch.tensor(
                [[-1] * (width - len(ids)) + ids for ids in unread], device=device
            )
            mask_bt = torch.cat([mask_bt, (ids_bt >= 0).long()], dim=1)
            output = self._model(
                input_ids=ids_bt.clamp(min=0),
                attention_mask=mask_bt,
                position_ids=(mask_bt.cumsum(1) - 1).clamp(min=0)[:, -width:],
                cache=cache,
                use_cache=True,
                logits_to_keep=1,
                **self._adapter_choice(rows),
            )
            cache = output.cache
            logits_bv = output.logits[:, -1].float().cpu()
            missing = self._vocabulary.vocab_size - logits_bv.shape[1]
            logits_bv = torch.nn.functional.pad(logits_bv, (0, missing), value=-torch.inf)
            unread = [row.draw(logits_v) for row, logits_v in zip(rows, logits_bv, strict=True)]

    def _prefill(self, rows: list[_Row]) -> tuple[DynamicCache | None, list[int]]:
        """The batch's cache before its first step, and how many tokens of each prompt it holds."""
        if self.prefix_cache is None:
            return None, [0] * len(rows)
        prefixes = [self._read_prefix(row, self.prefix_cache) for row in rows]
        return batched(prefixes), [prefix.num_tokens for prefix in prefixes]

    def _read_prefix(self, row: _Row, prefix_cache: PrefixCache) -> KeyValues:
        """Reads the blocks of a prompt that the prefix cache lacks, and stores them.

        Rows are read one at a time. So a row finds the blocks of earlier rows of its batch, and
        a row with a long hit is not padded to the length of one with none.
        """
        adapter, ids = row.sampling.adapter, cacheable_prefix(row.prompt_ids)
        states = prefix_cache.longest_prefix(adapter, ids)
        row.cached_tokens = states.num_tokens
        if unread := ids[states.num_tokens :]:
            output = self._model(
                input_ids=torch.tensor([unread], device=self._model.device),
                cache=batched([states]),
                use_cache=True,
                logits_to_keep=1,
                **self._adapter_choice([row]),
            )
            states = KeyValues.of(output.cache)
            prefix_cache.store(adapter, ids, states)
        return states

    def _adapter_choice(self, rows: list[_Row]) -> dict[str, list[str]]:
        if not self._adapter_ids:
            return {}
        return {"adapter_names": [row.sampling.adapter or _BASE for row in rows]}

    def _reply(self, row: _Row) -> ChatReply | ModelError:
        if row.matcher.is_error():
            return ModelError("bad_request", f"constrained decoding: {row.matcher.get_error()}")
        text_ids = [token for token in row.output_ids if token not in self._end_ids]
        return ChatReply(
            content=self._vocabulary.decode_str(text_ids).removeprefix(" "),
            finish_reason="stop" if row.matcher.is_stopped() else "length",
            served_model=served_name(self._config.model, row.sampling.adapter),
            prompt_tokens=len(row.prompt_ids),
            cached_tokens=row.cached_tokens,
            completion_tokens=len(row.output_ids),
            logprobs=() if row.sampling.top_logprobs is UNSET else tuple(self._logprobs(row)),
        )

    def _logprobs(self, row: _Row) -> Iterator[Logprob]:
        """A token that the grammar forced had probability 1."""
        text_of = self._vocabulary.decode_str
        for position, token in enumerate(row.output_ids):
            forced = {token: 0.0} if row.sampling.top_logprobs else {}
            own, top = row.logprobs.get(position, (0.0, forced))
            others = (Logprob(text_of([id]), one) for id, one in top.items() if one > -torch.inf)
            if token not in self._end_ids:
                yield Logprob(text_of([token]), own, tuple(others))


@torch.no_grad()
def _log_probabilities(model: Any, ids_bt: torch.Tensor, adapter: str) -> list[float]:
    """Of each token of one text, given those before it."""
    logits_tv = model(input_ids=ids_bt, adapter_names=[adapter]).logits[0, :-1].float()
    return logits_tv.log_softmax(-1).gather(-1, ids_bt[0, 1:, None]).flatten().tolist()


@lru_cache
def _grammar(schema: Schema) -> str:
    if not schema.text:
        return llguidance.LLMatcher.grammar_from_regex(prose_pattern(schema.max_chars))
    return llguidance.LLMatcher.grammar_from_json_schema(with_json_layout(schema.text))


def _each_sample(request: ChatRequest) -> list[ChatRequest]:
    further = range(1, request.sampling.n or 1)
    return [
        request,
        *(structs.replace(request, seed=derive_seed(request.seed, n)) for n in further),
    ]


def _joined(replies: Sequence[ChatReply | ModelError]) -> ChatReply | ModelError:
    whole = [reply for reply in replies if isinstance(reply, ChatReply)]
    if not whole:
        return replies[0]
    written = sum(reply.completion_tokens or 0 for reply in whole)
    return structs.replace(whole[0], completion_tokens=written, others=tuple(whole[1:]))


def _sample(logits_v: torch.Tensor, sampling: Sampling, generator: torch.Generator) -> int:
    temperature = 1.0 if sampling.temperature is None else sampling.temperature
    if temperature < TINY or (sampling.top_p or 1) < TINY:
        return int(logits_v.argmax())
    probabilities_v = torch.softmax((logits_v - logits_v.max()) / temperature, dim=0)
    if sampling.top_p is not None and sampling.top_p < 1:
        ranked_v, order_v = probabilities_v.sort(descending=True)
        probabilities_v[order_v[ranked_v.cumsum(0) - ranked_v >= sampling.top_p]] = 0
    return int(torch.multinomial(probabilities_v, 1, generator=generator))
