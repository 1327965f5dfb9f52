"""Writes training examples in the shapes that TRL and LLaMA-Factory load, with their manifest."""

from collections.abc import Iterable, Iterator
from hashlib import file_digest
from itertools import islice
from typing import Any

import msgspec
import pyarrow as pa

from duologue.errors import InputError
from duologue.store.dataset import SUFFIX, DatasetManifest
from duologue.store.folder import Folder
from duologue.store.manifest import FILE
from duologue.store.parts import write_part

ROWS_PER_PIECE = 1024
_MESSAGE = pa.struct({"role": pa.string(), "content": pa.string()})
_SCHEMAS = {
    "sft": pa.schema({"messages": pa.list_(_MESSAGE)}),
    "dpo": pa.schema(
        dict.fromkeys(("prompt", "chosen", "rejected"), pa.list_(_MESSAGE))
        | dict.fromkeys(("chosen_message", "rejected_message"), _MESSAGE)
    ),
}


def as_row(prompt: str, reply: str, rejected: str | None) -> dict[str, Any]:
    """TRL wants each reply of a pair in a list, and LLaMA-Factory alone, so a pair has both."""
    user, chosen = {"role": "user", "content": prompt}, {"role": "assistant", "content": reply}
    if rejected is None:
        return {"messages": [user, chosen]}
    worse = {"role": "assistant", "content": rejected}
    return {
        "prompt": [user],
        "chosen": [chosen],
        "rejected": [worse],
        "chosen_message": chosen,
        "rejected_message": worse,
    }


def llama_factory_entry(name: str, format: str) -> dict[str, Any]:
    """What to put in LLaMA-Factory's dataset_info.json."""
    tags = {
        "role_tag": "role",
        "content_tag": "content",
        "user_tag": "user",
        "assistant_tag": "assistant",
    }
    entry = {"file_name": name, "formatting": "sharegpt", "tags": tags}
    if format == "sft":
        return entry | {"columns": {"messages": "messages"}}
    columns = {"messages": "prompt", "chosen": "chosen_message", "rejected": "rejected_message"}
    return entry | {"ranking": True, "columns": columns}


def check_destination(folder: Folder, name: str) -> None:
    if not name.lower().endswith((".jsonl", ".parquet")):
        raise InputError(
            f"--out: '{name}' should be a file's name that ends in .jsonl or .parquet."
        )
    if folder.exists(FILE):
        raise InputError(f"--out: {folder.label} is a run's own folder. Write the file elsewhere.")
    if folder.exists(name) and not folder.exists(name + SUFFIX):
        raise InputError(
            f"--out: {folder.label}/{name} exists, and is no earlier export. Choose another name."
        )


def write_rows(folder: Folder, name: str, format: str, rows: Iterable[dict[str, Any]]) -> str:
    """Gives the file's SHA-256."""
    if name.lower().endswith(".parquet"):
        pieces = (pa.Table.from_pylist(piece, _SCHEMAS[format]) for piece in _pieces(rows))
        write_part(folder, name, _SCHEMAS[format], pieces)
    else:
        with folder.create(name) as file:
            for piece in _pieces(rows):
                file.write(msgspec.json.Encoder().encode_lines(piece))
    with folder.open(name) as file:
        return file_digest(file, "sha256").hexdigest()


def write_manifest(folder: Folder, name: str, manifest: DatasetManifest) -> None:
    folder.write(name + SUFFIX, msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")


def _pieces(rows: Iterable[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    remaining = iter(rows)
    return iter(lambda: list(islice(remaining, ROWS_PER_PIECE)), [])
