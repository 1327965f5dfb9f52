"""What turns texts into vectors: a sentence-transformers model, an endpoint, and a cache."""

import asyncio
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256

import msgspec
import numpy as np
from cachetools import LRUCache
from msgspec import Struct

from duologue.config.services import EndpointEmbedder, LocalEmbedder
from duologue.core.embedder import Embedder, Floats
from duologue.core.scope import together
from duologue.errors import ModelError
from duologue.serving.backend import TransientError
from duologue.serving.http_client import MAX_REPLY_BYTES, HttpClient
from duologue.serving.openai_errors import error_text

# The arms and histories of 500 episodes in flight, at 4,096 dimensions.
CACHE_BYTES = 400 * 2**20
# What the key, the array and the cache's own records add to a vector.
ENTRY_BYTES = 500
# A text that is too long even at this length is not the cause.
MIN_CHARS = 200
# Room in a reply for one vector of 8,192 numbers, written out in indented JSON.
VECTOR_BYTES = 2**18


class Encoder:
    """A sentence-transformers model, given each text as it is, with no instruction before it."""

    def __init__(self, config: LocalEmbedder, device: str = "cpu") -> None:
        from sentence_transformers import SentenceTransformer
        from transformers.utils import logging as transformers_logging

        transformers_logging.disable_progress_bar()
        self._model = SentenceTransformer(config.model, device=device, revision=config.revision)
        # Cut on the right, a long history would give the same context on every turn.
        self._model.tokenizer.truncation_side = "left"
        if config.max_tokens:
            self._model.max_seq_length = min(config.max_tokens, self._model.max_seq_length or 2**31)
        # On a CPU, padding costs more than a batch saves, and alone a text's bits never vary.
        self._batch_size = 1 if device == "cpu" else config.max_batch_size
        # A tokenizer must not be used by two threads at once.
        self._thread = ThreadPoolExecutor(1)

    async def embed(self, texts: Sequence[str]) -> Floats:
        return await asyncio.wrap_future(self._thread.submit(self._encode, list(texts)))

    def _encode(self, texts: list[str]) -> Floats:
        vectors = self._model.encode(
            texts, prompt="", batch_size=self._batch_size, show_progress_bar=False
        )
        return np.asarray(vectors, np.float32)


class _Embedding(Struct):
    index: int
    embedding: list[float]


class _Embeddings(Struct):
    data: list[_Embedding]


class EmbeddingEndpoint:
    """A client of an embeddings API. It cuts long texts, which a server would refuse or cut off."""

    def __init__(self, config: EndpointEmbedder) -> None:
        self._config = config
        self.http = HttpClient("embedder", config, "embeddings")

    async def embed(self, texts: Sequence[str]) -> Floats:
        return await self._fit([text[-self._config.max_chars :] for text in texts])

    async def _fit(self, texts: Sequence[str]) -> Floats:
        """Only a text that is too long on its own is shortened."""
        try:
            return await self._post(texts)
        except ModelError as error:
            if error.reason != "context_overflow" or max(map(len, texts)) < MIN_CHARS:
                raise
        if (half := len(texts) // 2) > 0:
            return np.vstack([await self._fit(texts[:half]), await self._fit(texts[half:])])
        return await self._fit([texts[0][len(texts[0]) // 4 :]])

    async def _post(self, texts: Sequence[str]) -> Floats:
        config = self._config
        try:
            async with asyncio.timeout(config.timeout_s):
                body = {"model": config.model, "input": texts}
                max_bytes = MAX_REPLY_BYTES + len(texts) * VECTOR_BYTES
                data = await self.http.post(body, max_bytes=max_bytes)
        except TimeoutError:
            raise TransientError("timeout", f"no reply within {config.timeout_s:g} s") from None
        try:
            items = msgspec.convert(data, _Embeddings).data
            by_index = {item.index: item.embedding for item in items}
            return np.array([by_index[index] for index in range(len(texts))], np.float32)
        except (msgspec.ValidationError, KeyError, ValueError):
            detail = f"not one embedding for each text: {error_text(data)}"
            raise TransientError("bad_response", detail) from None


class Cached:
    """An embedder with an LRU cache. Each text is asked for once, even by simultaneous callers.

    It asks in batches of `batch_size` at once, and keeps those that arrive even if another fails.
    """

    def __init__(
        self, embedder: Embedder, max_bytes: int = CACHE_BYTES, batch_size: int = 2**31
    ) -> None:
        self._batch_size = batch_size
        self._embedder = embedder
        self._vectors: LRUCache[bytes, Floats] = LRUCache(
            max_bytes, lambda v: v.nbytes + ENTRY_BYTES
        )
        self._coming: dict[bytes, asyncio.Task[dict[bytes, Floats]]] = {}

    async def embed(self, texts: Sequence[str]) -> Floats:
        keys = [sha256(text.encode()).digest() for text in texts]
        found = {key: self._vectors[key] for key in keys if key in self._vectors}
        wanted = {key: text for key, text in zip(keys, texts, strict=True) if key not in found}
        new = [pair for pair in wanted.items() if pair[0] not in self._coming]
        for start in range(0, len(new), self._batch_size):
            batch = dict(new[start : start + self._batch_size])
            self._coming |= dict.fromkeys(batch, asyncio.create_task(self._fetch(batch)))
        tasks = {self._coming[key] for key in wanted}
        for vectors in await together(map(asyncio.shield, tasks)):
            found |= vectors
        return np.stack([found[key] for key in keys])

    async def _fetch(self, texts: dict[bytes, str]) -> dict[bytes, Floats]:
        try:
            rows = await self._embedder.embed(list(texts.values()))
        finally:
            for key in texts:
                del self._coming[key]
        vectors = {key: row.copy() for key, row in zip(texts, rows, strict=True)}
        self._vectors.update(vectors)
        return vectors
