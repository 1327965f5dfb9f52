import json
import random
import tracemalloc
from contextlib import suppress

import pytest

from duologue.config.tasks import TasksConfig
from duologue.data.catalog import read_catalog
from duologue.data.containers import json_stream
from duologue.data.containers.reading import read_records
from duologue.data.held_out import evaluation_scenarios
from duologue.data.selection import select_tasks
from duologue.envs.sotopia.views import judge_view, seat_view
from duologue.errors import InputError
from tests.helpers.sotopia_shapes import (
    CONTAINERS,
    GOALS,
    combo,
    length,
    log,
    profiles,
    rdb_bytes,
    rdb_entry,
    redis_key,
    scenario,
    write_keyed,
    write_lines,
    write_rdb,
)


def select(source, **keys):
    return select_tasks(TasksConfig(source=str(source), **keys), 0)


def read_bytes(tmp_path, data, name="dump.rdb"):
    (tmp_path / name).write_bytes(data)
    return read_catalog(tmp_path / name)


@pytest.mark.parametrize("write", CONTAINERS)
def test_each_container_gives_the_same_task(tmp_path, write):
    ((task, _),), credit, notes = select(write(tmp_path, [("EpisodeLog", log()), *profiles()]))
    assert (task.id, task.names, task.scenario.goals) == ("T", ("Ada Reyes", "Bo O'Neil"), GOALS)
    assert "CC BY-SA" in credit
    assert notes == []


def test_a_dump_may_be_keyed_by_bare_ids_and_hold_encoded_records(tmp_path):
    keyed = {record["pk"]: json.dumps(record) for _, record in profiles()} | {"note": '{"pk" ?'}
    assert list(read_bytes(tmp_path, json.dumps(keyed).encode(), "dump.json").tasks) == ["T"]


@pytest.mark.parametrize("write", CONTAINERS)
def test_what_cannot_be_used_is_left_out_and_told(tmp_path, write):
    rough = [
        combo("T2"),
        combo("T3", "GONE"),
        combo("T4", agent_ids="AZ"),
        scenario("CROWD", agent_goals=list("abcdefg")),
        combo("T5", "CROWD"),
        scenario("LEAKY", scenario="Hi <p viewer='judge'>x</p>"),
        scenario("AGES", age_constraint="adults", agent_goals=["a <extra info>b", "c"]),
        combo("T0", "AGES"),
    ]
    assignments, _, notes = select(write(tmp_path, rough + profiles()))
    assert [task.id for task, _ in assignments] == ["T", "T0"]
    assert assignments[1].task.scenario.goals[0] == "a <extra_info>b"
    assert {note.partition(". The first is")[0] for note in notes} == {
        "Left out scenarios for more than 6 players: 1",
        "Left out tasks for more than 6 players: 1",
        "Left out age constraints that cannot be read: 1",
        "Left out scenarios that cannot be read: 1",
        "Left out tasks that repeat another's scenario and characters: 1",
        "Left out tasks that cannot be used: 2",
    }


def test_a_dump_with_only_too_large_scenarios_says_so(tmp_path):
    with pytest.raises(InputError, match=r"has no scenarios.*\n.*more than 6 players"):
        select(write_rdb(tmp_path, [scenario(agent_goals=list("abcdefg"))]))


def test_per_scenario_comes_before_limit():
    tasks = [task for task, _ in select("bundled", per_scenario=1, limit=20).assignments]
    assert len({task.scenario.id for task in tasks}) == len(tasks) == 20


def test_values_of_every_other_type_are_stepped_over(tmp_path):
    one, pending = b"\x01x", b"\x01" + bytes(24) + b"\x01"
    group = b"\x01" + one + bytes(3) + pending + b"\x01" + one + bytes(16) + b"\x01" + bytes(16)
    values = {
        0: b"\xc2\x01\x02\x03\x04",
        1: b"\x02" + one * 2,
        3: b"\x02" + one + b"\x031.5" + one + b"\xfe",
        4: b"\x01" + one * 2,
        5: b"\x01" + one + bytes(8),
        16: one,
        18: b"\x01\x02" + one,
        21: b"\x01" + one * 2 + bytes(8) + group,
    }
    expiry = b"\xfc" + bytes(8)
    extra = b"".join(expiry + bytes([kind]) + one + value for kind, value in values.items())
    assert list(read_bytes(tmp_path, rdb_bytes(profiles(), extra)).tasks) == ["T"]


def test_an_unwanted_record_is_not_expanded_and_a_wanted_one_is_bounded(tmp_path):
    def with_bomb(class_name):
        bomb = b"\xc3" + length(3) + length(2**40) + b"\x00ab"
        return rdb_bytes(profiles(), rdb_entry(redis_key(class_name, {"pk": "X"}), bomb))

    assert read_bytes(tmp_path, with_bomb("EpisodeLog")).tasks
    with pytest.raises(InputError, match="3 bytes claim to expand"):
        read_bytes(tmp_path, with_bomb("AgentProfile"))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "not a Redis dump"),
        (b"REDIS0009", "cut short"),
        (b"REDIS0099" + bytes(20), "version 99"),
        (b"version https://git-lfs.github.com/spec/v1", "Git LFS pointer"),
        (b"REDIS0009\x63\xff" + bytes(8), "unknown type 99"),
    ],
)
def test_what_is_no_usable_dump_is_named(tmp_path, data, message):
    with pytest.raises(InputError, match=rf"dump\.rdb.*{message}"):
        read_bytes(tmp_path, data)


def damaged(data, seed):
    rng = random.Random(seed)
    at, noise = rng.randrange(len(data) - 9), rng.randbytes(rng.choice([1, 1, 2, 9]))
    flipped = bytes([data[at] ^ 1 << rng.randrange(8)])
    return data[:at] + rng.choice(
        [b"", flipped + data[at + 1 :], noise + data[at:], data[at + 3 :]]
    )


@pytest.mark.parametrize("has_checksum", [True, False])
def test_damage_to_a_redis_dump_is_never_a_crash_nor_missed_by_its_checksum(tmp_path, has_checksum):
    whole = rdb_bytes(profiles(), has_checksum=has_checksum)
    for seed in range(150):
        with pytest.raises(InputError) if has_checksum else suppress(InputError):
            read_bytes(tmp_path, damaged(whole, seed))


def test_damage_to_a_json_dump_is_never_a_crash(tmp_path):
    whole = write_keyed(tmp_path, profiles()).read_bytes()
    for seed in range(80):
        with suppress(InputError):
            read_bytes(tmp_path, damaged(whole, seed), "dump.json")


@pytest.mark.parametrize("chunk_chars", [1, 2, 7, 64])
def test_json_is_read_the_same_wherever_a_chunk_ends(tmp_path, monkeypatch, chunk_chars):
    monkeypatch.setattr(json_stream, "CHUNK_CHARS", chunk_chars)
    rows = [{"rewards": -1.5e-10, "a": [float("-inf"), None], "b": "\U0001f600\n" * 9}, 123456]
    found = list(read_records(write_lines(tmp_path / "rows.jsonl", rows * 2), ["episodes"]))
    assert [one.data for one in found] == rows * 2
    assert found[-1].where.endswith("line 4")


def test_json_of_any_length_takes_the_same_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(json_stream, "CHUNK_CHARS", 2**13)
    episodes = [("EpisodeLog", log(pk=str(number))) for number in range(120)]
    path = write_keyed(tmp_path, episodes)
    peaks = []
    for _ in range(3):  # What Ray's threads allocate meanwhile is traced too.
        tracemalloc.start()
        assert sum(1 for _ in read_records(path, ["episodes"])) == 120
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert min(peaks) < path.stat().st_size / 4


def test_the_published_dump(sotopia_data):
    catalog = read_catalog(sotopia_data / "redis/dump.rdb")
    sizes = [len(catalog.scenarios), len(catalog.tasks), len(catalog.characters)]
    assert (*sizes, sum(map(len, catalog.pairs.values()))) == (386, 2510, 40, 120)
    assert catalog.notes == []
    assert not any(one in evaluation_scenarios() for one in catalog.scenarios.values())
    assert not list(read_records(sotopia_data / "redis/dump.rdb", ["episodes"]))
    assert sum("agent1" in repr(one).lower() for one in catalog.scenarios.values()) >= 364
    for task in {task.scenario.id: task for task in catalog.tasks.values()}.values():
        shown = repr([judge_view(task), seat_view(task, 0), seat_view(task, 1)]).lower()
        assert not any(mark in shown for mark in ("agent1", "agent2", "extra_info"))
