"""Reads a training file: JSON Lines or Parquet, with a chat, a pair or a prompt in each row."""

import codecs
import io
import json
from collections.abc import Iterator
from hashlib import sha256
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from duologue.errors import InputError, suggest
from duologue.files import unique_keys
from duologue.hashing import digest
from duologue.store.dataset import DEFAULT_NAMES, SUFFIX, DatasetManifest, read_dataset_manifest
from duologue.store.folder import Folder, join_path, split_path

ROLES = ("system", "user", "assistant")
_SHAPES = {
    "sft": '{"messages": [{"role": "user", "content": ...}, '
    '{"role": "assistant", "content": ...}]}',
    "dpo": '{"prompt": ..., "chosen": ..., "rejected": ...}, each a text or a list of messages.',
    "grpo": '{"prompt": ...}, with a text or a list of messages.',
}


class Chat(NamedTuple):
    """A training chat. A held-out split keeps a `group` together: a scenario, or else a prompt.

    For DPO it also has a `rejected` reply. For GRPO it has only a prompt, and `row`.
    """

    place: str
    prompt: list[dict[str, str]]
    reply: str
    group: str
    rejected: str | None = None
    row: dict[str, Any] | None = None


class TrainingData(NamedTuple):
    """A training file's chats, checksum and manifest."""

    chats: list[Chat]
    sha256: str
    manifest: DatasetManifest | None


def read_training_data(path: str, method: str = "sft") -> TrainingData:
    try:
        folder, name, label = _locate(path)
        data = folder.read(name)
    except (OSError, pa.ArrowException) as error:
        raise InputError(
            f"train.data: {path} cannot be read ({str(error).splitlines()[0]}). "
            "Name a .jsonl or .parquet file, or a finished export's folder."
        ) from None
    manifest, checksum = read_dataset_manifest(folder, name), sha256(data).hexdigest()
    if manifest and manifest.sha256 != checksum:
        raise InputError(
            f"{label} has changed since it was exported. Export it again, or remove "
            f"{name}{SUFFIX} to train on it with no record of its style and scenarios."
        )
    if manifest and manifest.format != method:
        raise InputError(f"{label}: {wrong_format(manifest.format, method)}")
    is_parquet = data.startswith(b"PAR1") or name.lower().endswith(".parquet")
    rows = _parquet_rows(data, label, method) if is_parquet else _json_rows(data, label)
    chats = [_READERS[method](row, place) for place, row in rows]
    if not chats:
        raise InputError(f"{label}: holds no examples. Each row should be {_SHAPES[method]}")
    if manifest:
        chats = _by_scenario(chats, manifest, label)
    return TrainingData(chats, checksum, manifest)


def wrong_format(format: str, method: str) -> str:
    return f"is data for {format}. Export it with format: {method}, or set train.method: {format}."


def _locate(path: str) -> tuple[Folder, str, str]:
    folder, name = split_path(path)
    if not name.lower().endswith((".jsonl", ".parquet")):
        inside = Folder(path)
        for default in DEFAULT_NAMES:
            if inside.exists(default):
                return inside, default, join_path(path, default)
        if not name or inside.names():
            raise FileNotFoundError(f"it holds no {' or '.join(DEFAULT_NAMES)}")
    if not folder.exists(name):
        raise FileNotFoundError("there is no such file")
    return folder, name, path


def _json_rows(data: bytes, label: str) -> Iterator[tuple[str, Any]]:
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_utf16 else "utf-8")
    except UnicodeDecodeError as error:
        number = data.count(b"\n", 0, error.start) + 1
        raise InputError(f"{label}, line {number}: not UTF-8 text. Save it as UTF-8.") from None
    if "\0" in text:
        raise InputError(f"{label}: not UTF-8 text. Save it as UTF-8.")
    for number, raw in enumerate(io.StringIO(text, newline=None), start=1):
        # Files that were joined have a byte-order mark where each began.
        if line := raw.removeprefix("\ufeff").strip():
            place = f"{label}, line {number}"
            try:
                yield place, json.loads(line, object_pairs_hook=unique_keys)
            except (ValueError, RecursionError) as error:
                cause = getattr(error, "msg", None) or error
                raise InputError(
                    f"{place}: not valid JSON ({cause}). Put one whole example on each line, "
                    "with no list around them and no comments."
                ) from None


def _parquet_rows(data: bytes, label: str, method: str) -> Iterator[tuple[str, Any]]:
    try:
        table = pq.ParquetFile(pa.BufferReader(data)).read(use_threads=False)
        is_chats = method == "sft" and "messages" in table.schema.names
        rows = (table.select(["messages"]) if is_chats else table).to_pylist()
    except (pa.ArrowException, OSError, ValueError, KeyError) as error:
        raise InputError(f"{label}: not a whole Parquet file ({error}). Write it again.") from None
    return ((f"{label}, row {number}", row) for number, row in enumerate(rows, start=1))


def _chat(row: Any, place: str) -> Chat:
    if isinstance(row, dict) and "rejected" in row:
        raise InputError(f"{place}: {wrong_format('dpo', 'sft')}")
    if not isinstance(row, dict) or not isinstance(row.get("messages"), list):
        raise InputError(f"{place}: has no list of messages. Each row should be {_SHAPES['sft']}")
    messages = _messages(row["messages"], f"{place}: messages")
    if [message["role"] for message in messages[-2:]] != ["user", "assistant"]:
        raise InputError(
            f"{place}: messages: Should end with a user's message and then the assistant's reply, "
            "which is what the model learns."
        )
    *prompt, reply = messages
    if not reply["content"].strip():
        raise InputError(f"{place}: messages.{len(prompt)}.content: The reply is empty. Remove it.")
    return Chat(place, prompt, reply["content"], digest(prompt))


def _pair(row: Any, place: str) -> Chat:
    prompt, replies = _column(row, "prompt", "user", place, "dpo"), []
    for key in ("chosen", "rejected"):
        *earlier, reply = _column(row, key, "assistant", place, "dpo")
        if earlier not in ([], prompt):
            raise InputError(f"{place}: {key}: Should be one reply. Move the rest into prompt.")
        replies.append(reply["content"])
    if replies[0] == replies[1]:
        raise InputError(f"{place}: chosen and rejected are the same reply. Remove the row.")
    return Chat(place, prompt, replies[0], digest(prompt), rejected=replies[1])


def _prompt(row: Any, place: str) -> Chat:
    prompt = _column(row, "prompt", "user", place, "grpo")
    others = {key: value for key, value in row.items() if key != "prompt"}
    return Chat(place, prompt, "", digest(prompt), row=others)


_READERS = {"sft": _chat, "dpo": _pair, "grpo": _prompt}


def _column(row: Any, key: str, role: str, place: str, method: str) -> list[dict[str, str]]:
    """Messages that end with one from `role`. A text alone is that message."""
    given = row.get(key) if isinstance(row, dict) else None
    given = [{"role": role, "content": given}] if isinstance(given, str) else given
    if not (isinstance(given, list) and given):
        raise InputError(f"{place}: has no {key}. Each row should be {_SHAPES[method]}")
    messages = _messages(given, f"{place}: {key}")
    if messages[-1]["role"] != role or not messages[-1]["content"].strip():
        raise InputError(f"{place}: {key}: Should end with some text from the {role}.")
    return messages


def _messages(given: list[Any], place: str) -> list[dict[str, str]]:
    return [_message(message, f"{place}.{index}") for index, message in enumerate(given)]


def _message(message: Any, place: str) -> dict[str, str]:
    if not isinstance(message, dict):
        raise InputError(f"{place}: Should be a mapping with role and content.")
    for key, value in message.items():
        if key not in ("role", "content") and value is not None:
            raise InputError(f"{place}: Unknown key {key!a:.40}. Give only role and content.")
    role, content = message.get("role"), message.get("content")
    if role not in ROLES:
        raise InputError(f"{place}.role: Missing or unknown. {suggest(role, ROLES)}")
    if not isinstance(content, str):
        raise InputError(f"{place}.content: Missing, or not text.")
    try:
        content.encode()
    except UnicodeEncodeError:
        raise InputError(
            f"{place}.content: holds half of a Unicode surrogate pair. Write the character itself."
        ) from None
    return {"role": role, "content": content}


def _by_scenario(chats: list[Chat], manifest: DatasetManifest, label: str) -> list[Chat]:
    """Grouped by text, since one scenario can have several ids."""
    scenarios, indices = manifest.scenarios, manifest.row_scenarios
    if len(indices) != len(chats) or not all(0 <= index < len(scenarios) for index in indices):
        raise InputError(
            f"{label}{SUFFIX}: row_scenarios does not fit the file. Export the data again."
        )
    return [
        chat._replace(group=scenarios[index].text_hash)
        for chat, index in zip(chats, indices, strict=True)
    ]
