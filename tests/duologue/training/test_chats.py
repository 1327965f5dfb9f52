import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from duologue.errors import InputError
from duologue.training.chats import read_training_data
from tests.helpers.training import STYLE, chat, small_talk, write_export, write_rows

ROWS = [chat("Ça va?\u2028", 'Oui, "bien".'), chat("Two\nlines", " Fine. ")]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]
USER, ASSISTANT = chat()["messages"]


def contents(path):
    return [(one.prompt[-1]["content"], one.reply) for one in read_training_data(str(path)).chats]


@pytest.mark.parametrize(
    "data",
    [
        "\n".join(LINES).encode(),
        "\r\n\r\n".join(LINES).encode("utf-16"),
        b"\r".join(line.encode("utf-8-sig") for line in LINES),
    ],
)
def test_text_is_read_exactly_however_it_was_saved(tmp_path, data):
    (tmp_path / "own.jsonl").write_bytes(data)
    assert contents(tmp_path / "own.jsonl") == [
        ("Ça va?\u2028", 'Oui, "bien".'),
        ("Two\nlines", " Fine. "),
    ]


def test_parquet_gives_what_json_lines_does(tmp_path):
    pq.write_table(
        pa.Table.from_pylist([row | {"id": 1} for row in ROWS]), tmp_path / "data.parquet"
    )
    assert contents(tmp_path) == contents(write_rows(tmp_path / "own.jsonl", ROWS))


def test_an_export_brings_its_style_and_groups_rows_by_scenario(tmp_path):
    data = read_training_data(write_export(tmp_path, small_talk(5)))
    assert data.manifest.style == STYLE
    assert [one.group for one in data.chats] == ["text-0", "text-1", "text-2", "text-3", "text-0"]


def test_an_export_that_was_edited_is_refused(tmp_path):
    write_export(tmp_path, small_talk(5))
    write_rows(tmp_path / "data.jsonl", small_talk(5)[::-1])
    with pytest.raises(InputError, match="has changed since it was exported"):
        read_training_data(str(tmp_path))


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        ({"text": "Hi."}, "has no list of messages"),
        ([USER, ASSISTANT], "has no list of messages"),
        ({"messages": [USER], "chosen": ASSISTANT, "rejected": ASSISTANT}, "is data for dpo"),
        ({"messages": [ASSISTANT]}, "Should end with a user's message"),
        ({"messages": [USER, ASSISTANT, USER]}, "Should end with a user's message"),
        ({"messages": ["Hi.", ASSISTANT]}, "messages.0: Should be a mapping"),
        ({"messages": [USER | {"role": "User"}, ASSISTANT]}, "0.role: .* Did you mean 'user'"),
        ({"messages": [USER, ASSISTANT | {"weight": 0}]}, "messages.1: Unknown key 'weight'"),
        (chat(reply=["Hello."]), "messages.1.content: Missing, or not text"),
        (chat(reply=" "), "messages.1.content: The reply is empty"),
        (chat(prompt="\ud83d"), "messages.0.content: holds half"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, problem):
    with pytest.raises(InputError, match=f"own.jsonl, line 2: .*{problem}"):
        read_training_data(write_rows(tmp_path / "own.jsonl", [chat(), row]))


@pytest.mark.parametrize(
    ("name", "data", "problem"),
    [
        ("own.jsonl", b"\n", "holds no examples"),
        ("own.jsonl", LINES[0][:-3].encode(), "line 1: not valid JSON"),
        ("own.jsonl", b"[" * 100_000, "line 1: not valid JSON"),
        ("own.jsonl", b'{"messages": [], "messages": []}', "appears twice"),
        ("own.jsonl", b"\n" + "é".encode("latin-1"), "line 2: not UTF-8"),
        ("own.parquet", b"PAR1 cut short", "not a whole Parquet file"),
    ],
)
def test_a_bad_file_is_named(tmp_path, name, data, problem):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InputError, match=f"{name}.*{problem}"):
        read_training_data(str(tmp_path / name))


@pytest.mark.parametrize(("name", "problem"), [("", "holds no data.jsonl"), ("/x", "no such file")])
def test_a_path_with_no_data_is_refused(tmp_path, name, problem):
    (tmp_path / "notes.txt").touch()
    with pytest.raises(InputError, match=f"train.data: .*{problem}"):
        read_training_data(f"{tmp_path}{name}")
