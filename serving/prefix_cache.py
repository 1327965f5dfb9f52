"""The `local` back end's prefix cache: the keys and values of prompts that the model has read.

In names, b is the batch's rows, h attention heads, t tokens and d a head's dimensions.
"""

import hashlib
from array import array
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import torch
from transformers import DynamicCache
from transformers.cache_utils import DynamicLayer

# As in vLLM. Smaller blocks would match a few more tokens, and take more copies to assemble.
BLOCK_TOKENS = 16


@dataclass(frozen=True)
class KeyValues:
    """Of consecutive tokens of one sequence: the first layer's keys, its values, and so on."""

    tensors_htd: tuple[torch.Tensor, ...] = ()

    @classmethod
    def of(cls, cache: Any) -> Self:
        """From a transformers cache that has one row."""
        return cls(tuple(one[0] for layer in cache.layers for one in (layer.keys, layer.values)))

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        columns = zip(*(part.tensors_htd for part in parts), strict=True)
        return cls(tuple(torch.cat(column, dim=1) for column in columns))

    @property
    def num_tokens(self) -> int:
        return self.tensors_htd[0].shape[1] if self.tensors_htd else 0

    @property
    def num_bytes(self) -> int:
        return sum(one.nbytes for one in self.tensors_htd)

    def block(self, index: int) -> "KeyValues":
        """A copy, since a view would keep the whole sequence in memory."""
        tokens = slice(index * BLOCK_TOKENS, (index + 1) * BLOCK_TOKENS)
        return KeyValues(tuple(one[:, tokens].clone() for one in self.tensors_htd))


class PrefixCache:
    """Blocks of keys and values, within `max_bytes`. The least recently used are evicted first.

    A block is found by its adapter and by all the tokens up to its end. It always counts as more
    recently used than the blocks that follow it, so a prefix is evicted from its end, and every
    block that remains can be reached.
    """

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.num_bytes = 0
        self._blocks: OrderedDict[bytes, KeyValues] = OrderedDict()

    def longest_prefix(self, adapter: str | None, ids: Sequence[int]) -> KeyValues:
        """The leading blocks of these tokens that the cache holds, which may be none."""
        held = self._use(_block_hashes(adapter, ids))
        return KeyValues.joined([self._blocks[one] for one in held])

    def store(self, adapter: str | None, ids: Sequence[int], states: KeyValues) -> None:
        """Keeps the whole blocks of these tokens, or as many leading ones as the bound allows."""
        block_bytes = states.num_bytes // states.num_tokens * BLOCK_TOKENS
        hashes = _block_hashes(adapter, ids)[: self.max_bytes // block_bytes]
        for index in range(len(self._use(hashes)), len(hashes)):
            while self.num_bytes + block_bytes > self.max_bytes:
                self.num_bytes -= self._blocks.popitem(last=False)[1].num_bytes
            self._blocks[hashes[index]] = states.block(index)
            self.num_bytes += block_bytes
        self._use(hashes)

    def _use(self, hashes: list[bytes]) -> list[bytes]:
        """Marks as just used those of one sequence's blocks that are held, and gives them."""
        held = [one for one in hashes if one in self._blocks]
        for one in reversed(held):
            self._blocks.move_to_end(one)
        return held


def cacheable_prefix(prompt_ids: list[int]) -> list[int]:
    """The whole blocks before the last token, which the model must read to give logits."""
    return prompt_ids[: (len(prompt_ids) - 1) // BLOCK_TOKENS * BLOCK_TOKENS]


def batched(rows: Sequence[KeyValues]) -> DynamicCache | None:
    """A transformers cache of these rows, padded on the left. `None` if all of them are empty."""
    longest = max(rows, key=lambda row: row.num_tokens)
    if not longest.num_tokens:
        return None

    def padded(index: int) -> torch.Tensor:
        like_htd = longest.tensors_htd[index]
        batch_bhtd = like_htd.new_zeros((len(rows), *like_htd.shape))
        for row, place_htd in zip(rows, batch_bhtd, strict=True):
            if row.num_tokens:
                place_htd[:, -row.num_tokens :] = row.tensors_htd[index]
        return batch_bhtd

    return DynamicCache(
        (padded(index), padded(index + 1)) for index in range(0, len(longest.tensors_htd), 2)
    )


@torch.no_grad()
def supports_prefix_cache(model: Any) -> bool:
    """Whether all that the model keeps of a prefix is keys and values that depend on it alone.

    A sliding window drops tokens, and a recurrent state cannot be cut into blocks. LongRoPE
    rotates every key differently once the sequence is long.
    """
    rope = getattr(model.config.get_text_config(), "rope_parameters", None) or {}
    # The parameters are either one set, or a set for each type of layer.
    sets = [one for one in (rope, *rope.values()) if isinstance(one, dict)]
    if any(one.get("rope_type") == "longrope" for one in sets):
        return False
    probe_bt = torch.zeros((1, 2), dtype=torch.long, device=model.device)
    cache = getattr(model(input_ids=probe_bt, use_cache=True), "cache", None)
    if cache is None:
        return False
    # Not `isinstance`: sliding, hybrid and quantized layers are subclasses of the plain one.
    return type(cache) is DynamicCache and all(
        type(layer) is DynamicLayer and layer.get_seq_length() == probe_bt.shape[1]
        for layer in cache.layers
    )


def _block_hashes(adapter: str | None, ids: Sequence[int]) -> list[bytes]:
    """One for each whole block, of the adapter and of every token up to the block's end."""
    running, hashes = hashlib.sha256(repr(adapter).encode()), []
    for end in range(BLOCK_TOKENS, len(ids) + 1, BLOCK_TOKENS):
        running.update(array("q", ids[end - BLOCK_TOKENS : end]))
        hashes.append(running.digest())
    return hashes
