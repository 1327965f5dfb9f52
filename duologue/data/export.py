"""Writes training rows in the shapes that TRL and LLaMA-Factory load."""

import math
from collections.abc import Iterable, Iterator
from hashlib import file_digest
from itertools import islice
from typing import Any

import msgspec
import pyarrow as pa
from msgspec import Struct

from duologue.errors import InputError
from duologue.store.dataset import SUFFIX, ScenarioKey
from duologue.store.folder import Folder
from duologue.store.manifest import FILE
from duologue.store.parts import write_part

ROWS_PER_PIECE = 1024
_TEXT, _INT, _FLOAT = pa.string(), pa.int64(), pa.float64()
_MESSAGE = pa.struct({"role": _TEXT, "content": _TEXT})
_CHAT = pa.list_(_MESSAGE)
# TRL wants each reply of a pair in a list, and LLaMA-Factory alone, so a pair has both.
_TEXT_COLUMNS = {
    #: One row for each turn of a chosen seat. Never join an episode's rows into one sequence.
    "sft": {
        #: The prompt and then the reply, each with a `role` and a `content`.
        "messages": _CHAT
    },
    #: One row for each pair of replies to one prompt.
    "dpo": {
        #: A list of messages, each with a `role` and a `content`.
        "prompt": _CHAT,
        #: The best reply, as in `prompt`.
        "chosen": _CHAT,
        #: The worst reply, as in `prompt`.
        "rejected": _CHAT,
        #: For LLaMA-Factory, the best reply's `role` and `content`, without the list.
        "chosen_message": _MESSAGE,
        #: The worst reply, as in `chosen_message`.
        "rejected_message": _MESSAGE,
    },
    #: One row for each turn to draw new replies for.
    "grpo": {
        #: A list of messages, each with a `role` and a `content`.
        "prompt": _CHAT,
        #: The task and the earlier moves, as JSON.
        "history": _TEXT,
    },
}
_SOURCE = {
    "episode_id": _TEXT,
    #: The context, for a row from a lookahead or a search.
    "context_id": _TEXT,
    "seat": _INT,
    "turn": _INT,
    #: The seat's score in the episode, or the candidate's. Null if it is missing.
    "score": _FLOAT,
}
_REJECTED = {
    #: The worst reply's score.
    "rejected_score": _FLOAT
}


class Row(Struct, frozen=True, kw_only=True):
    """A training example. Rows are written in the order of `key`, and only one for each key."""

    key: str
    scenario: ScenarioKey
    prompt: str
    reply: str
    seat: int
    turn: int
    episode_id: str | None
    context_id: str | None = None
    score: float | None = None
    rejected: str | None = None
    rejected_score: float | None = None
    # The JSON of a `TurnHistory`.
    history: str | None = None

    def ranked(self) -> "tuple[str, float, Row]":
        """As `SortedRows` takes it. Among the rows of a key, the best comes first."""
        return self.key, math.inf if self.score is None else -self.score, self


def schema_of(format: str, *, has_sources: bool = True) -> pa.Schema:
    source = _SOURCE | (_REJECTED if format == "dpo" else {})
    return pa.schema(_TEXT_COLUMNS[format] | (source if has_sources else {}))


def _columns(row: Row, names: Iterable[str]) -> dict[str, Any]:
    user = {"role": "user", "content": row.prompt}
    chosen, worse = ({"role": "assistant", "content": one} for one in (row.reply, row.rejected))
    chats = {"messages": [user, chosen], "prompt": [user], "chosen": [chosen], "rejected": [worse]}
    texts = chats | {"chosen_message": chosen, "rejected_message": worse}
    return {name: texts[name] if name in texts else getattr(row, name) for name in names}


def llama_factory_entry(name: str, format: str) -> dict[str, Any]:
    """What to put in LLaMA-Factory's dataset_info.json. It has no GRPO."""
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
    return entry | {"ranking": True, "columns": columns} if format == "dpo" else {}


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


def write_rows(folder: Folder, name: str, schema: pa.Schema, rows: Iterable[Row]) -> str:
    """Gives the file's SHA-256."""
    names = schema.names
    pieces = _pieces(_columns(row, names) for row in rows)
    if name.lower().endswith(".parquet"):
        write_part(folder, name, schema, (pa.Table.from_pylist(one, schema) for one in pieces))
    else:
        with folder.create(name) as file:
            for piece in pieces:
                file.write(msgspec.json.Encoder().encode_lines(piece))
    with folder.open(name) as file:
        return file_digest(file, "sha256").hexdigest()


def _pieces(rows: Iterable[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    remaining = iter(rows)
    return iter(lambda: list(islice(remaining, ROWS_PER_PIECE)), [])
