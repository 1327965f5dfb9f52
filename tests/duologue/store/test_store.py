from pathlib import Path

import msgspec
import polars as pl
import pyarrow as pa
import pytest

from duologue.core.questions import Call
from duologue.errors import InputError, RunError
from duologue.jobs.running.histories import Histories
from duologue.store import compaction, id_set
from duologue.store.folder import Folder
from duologue.store.journal import Batch, JournalShard, prune_journal, read_journal
from duologue.store.lock import is_locked, locked
from duologue.store.manifest import for_record
from duologue.store.parts import PartWriter
from duologue.store.run import read_consistently
from duologue.store.snapshot import Snapshot
from duologue.store.tables import CORE_TABLES, unit_tables
from duologue.store.task_table import append_tasks, read_tasks
from tests.helpers.support import make_task


@pytest.fixture
def folder(tmp_path):
    return Folder(tmp_path / "a [run]")


def commit(folder, scores, status="ok"):
    """Commit one unit for each entry of `scores`, with one score row each."""
    rows = {
        "scores": [{"unit_id": id, "score": score} for id, score in scores.items()],
        "units": [{"unit_id": id, "kind": "k", "status": status} for id in scores],
    }
    PartWriter(folder).commit(
        {table: [pa.Table.from_pylist(rows[table], unit_tables()[table])] for table in rows}
    )


def read(snapshot):
    return sorted(snapshot.scan("scores").select("unit_id", "score").collect().rows())


def fail_at(monkeypatch, method, countdown):
    """Make a method of `Folder` raise on its nth call, as if the process died there."""
    real, calls = getattr(Folder, method), iter(range(1000))

    def dying(self, *args):
        if next(calls) == countdown:
            raise SystemExit
        return real(self, *args)

    monkeypatch.setattr(Folder, method, dying)


def test_a_later_commit_of_a_unit_supersedes_the_earlier(folder):
    commit(folder, {"a": 1, "b": 2}, "failed")
    commit(folder, {"a": 3})
    snapshot = Snapshot(folder)
    assert read(snapshot) == [("a", 3), ("b", 2)]
    assert (snapshot.done, list(snapshot.ids("failed"))) == ({"a"}, ["b"])


def test_rows_without_their_units_part_do_not_count(folder, monkeypatch):
    commit(folder, {"a": 1})
    fail_at(monkeypatch, "create", 1)
    with pytest.raises(SystemExit):
        commit(folder, {"b": 2})
    assert len(folder.names("scores")) == 2
    assert read(Snapshot(folder)) == [("a", 1)]
    PartWriter(folder)
    assert len(folder.names("scores")) == 1


@pytest.mark.parametrize(
    ("method", "countdown"),
    [*(("create", n) for n in range(2)), *(("delete", n) for n in range(3 * len(CORE_TABLES)))],
)
def test_compaction_can_die_at_any_step(folder, monkeypatch, method, countdown):
    for scores in ({"a": 1, "b": 2}, {"a": 3}, {"c": 4}):
        commit(folder, scores)
    expected = [("a", 3), ("b", 2), ("c", 4)]
    fail_at(monkeypatch, method, countdown)
    with pytest.raises(SystemExit):
        compaction.compact(folder)
    assert read(Snapshot(folder)) == expected
    compaction.compact(folder)
    plain_scan = pl.scan_parquet(folder.path("scores"), glob=False).select("unit_id", "score")
    assert sorted(plain_scan.collect().rows()) == expected


def test_compaction_leaves_large_clean_parts_alone(folder, monkeypatch):
    monkeypatch.setattr(compaction, "UNITS_PER_PART", 4)
    for scores in ({"a": 1, "b": 2}, {"c": 3}, {"d": 4}):
        commit(folder, scores)
    compaction.compact(folder)
    assert folder.names("scores") == ["part-00000000.parquet", "part-00000003.parquet"]


def test_a_reader_that_loses_its_parts_to_compaction_reads_again(folder):
    commit(folder, {"a": 1})
    commit(folder, {"b": 2})

    def compact_then_read(snapshot):
        compaction.compact(folder)
        return read(snapshot)

    assert read_consistently(folder, compact_then_read) == [("a", 1), ("b", 2)]


def test_a_reader_that_always_loses_its_parts_gives_up_and_says_why(folder):
    commit(folder, {"a": 1})

    def read_too_slowly(snapshot):
        commit(folder, {"b": 2})
        frame = snapshot.scan("scores")
        compaction.compact(folder)
        return frame.collect()

    with pytest.raises(RunError, match=r"a \[run\]: a job merged its parts during each of 20"):
        read_consistently(folder, read_too_slowly)


def test_a_snapshot_holds_no_error_text_and_reads_it_when_asked(folder):
    unit = {"unit_id": "a", "status": "failed", "error": "x" * 10**5, "earlier_errors": ["y" * 999]}
    PartWriter(folder).commit({"units": [pa.Table.from_pylist([unit], CORE_TABLES["units"])]})
    snapshot = Snapshot(folder)
    assert snapshot.index.rows() == [("a", None, "failed", 1, 0)]
    assert snapshot.units.select(*unit).to_dicts() == [unit]


def test_a_set_of_ids_is_exact_even_when_their_hashes_collide(monkeypatch):
    monkeypatch.setattr(id_set, "hash", len, raising=False)
    ids = id_set.IdSet(pl.Series(["bb", "c", "aa", "dddd"]))
    asked = ["", "aa", "ab", "bb", "c", "ccc", "dddd", "eeeee"]
    assert [one for one in asked if one in ids] == ["aa", "bb", "c", "dddd"]
    assert {"aa", "ab"} - ids == {"ab"}


def test_a_failed_write_leaves_no_part_and_names_the_cause(folder):
    def fill_the_disk():
        with folder.create("scores/part-0.parquet") as file:
            file.write(b"half")
            raise OSError(28, "full")

    with pytest.raises(RunError, match="No space left on device"):
        fill_the_disk()
    assert folder.names("scores") == list(Path(folder.root).glob(".staging*")) == []


def call(unit_id, place):
    return Call(unit_id=unit_id, place=place, role="r", model="m", request_hash="h", status="ok")


def test_a_shard_of_the_journal_keeps_few_files_and_every_open_units_entries(folder):
    shard = JournalShard("1", max_segments=3)
    for turn in range(10):
        shard.add(call("long", str(turn)))
        shard.add(call(f"short{turn}", "0"))
        folder.apply(shard.flush())
        shard.release(f"short{turn}")
        assert len(folder.names("journal")) <= 3
        assert read_journal(folder, bool)["long"] == [call("long", str(n)) for n in range(turn + 1)]
    assert shard.flush() is None
    assert "short0" not in read_journal(folder, bool)
    prune_journal(folder, {"long", "short9"})
    assert not folder.exists("journal")


def test_a_job_takes_over_the_journal_with_one_read_of_each_file(folder, monkeypatch):
    commit(folder, {"done": 1})
    early, late, names, real = JournalShard("1"), JournalShard("2"), [], Folder.read
    monkeypatch.setattr(Folder, "read", lambda self, name: names.append(name) or real(self, name))
    early.add(call("done", "0"))
    early.add(call("open", "0"))
    folder.apply(early.flush())
    histories = Histories(Snapshot(folder))
    late.add(call("open", "1"))
    folder.apply(late.flush())
    histories.take_over_journal()
    assert len(names) == len(set(names)) == 2
    calls = [call("open", "0"), call("open", "1")]
    assert histories.read(["open"])["open"].journalled == calls
    assert (len(folder.names("journal")), read_journal(folder, bool)) == (1, {"open": calls})


def test_a_dead_runners_shard_is_adopted_and_a_live_one_is_left_alone(folder):
    for name in ("dead", "live"):
        shard = JournalShard(name)
        shard.add(call(name, "0"))
        shard.add(call(f"{name}-committed", "0"))
        folder.apply(shard.flush())
    folder.write(
        "journal/0000000007.msgpack", msgspec.msgpack.encode([Batch.of([call("v1", "0")])])
    )
    driver = JournalShard("driver")
    driver.adopt(folder, lambda id: "committed" not in id, ["live"])
    assert driver.entries == {id: [call(id, "0")] for id in ("dead", "v1")}
    assert [name.partition("-")[0] for name in folder.names("journal")] == ["driver", "live"]
    assert read_journal(folder, bool).keys() == {"dead", "v1", "live", "live-committed"}


def test_a_reader_of_the_journal_finds_the_checkpoint_that_replaces_its_segments(
    folder, monkeypatch
):
    shard, real_names = JournalShard("1"), Folder.names
    shard.add(call("a", "0"))
    folder.apply(shard.flush())

    def list_then_replace(self, directory):
        monkeypatch.undo()
        listed = real_names(self, directory)
        folder.apply(shard.checkpoint())
        return listed

    monkeypatch.setattr(Folder, "names", list_then_replace)
    assert read_journal(folder, bool) == {"a": [call("a", "0")]}


def test_tasks_come_back_as_they_were_stored(folder):
    task = make_task(text='<p viewer="environment">x</p>')
    append_tasks(folder, [task])
    assert read_tasks(folder) == {task.id: task}


def test_one_job_at_a_time(folder):
    with locked(folder):
        assert is_locked(folder)
        with pytest.raises(InputError, match="another job"), locked(Folder(folder.root)):
            pass
    assert not is_locked(folder)


def test_whatever_is_named_like_a_key_is_masked():
    given = {"hf_token": "x", "extra": [{"X-Api-Key": "x"}], "api_key_env": "NAME", "max_tokens": 5}
    assert for_record(given) == given | {"hf_token": "***", "extra": [{"X-Api-Key": "***"}]}


def test_a_writer_that_outlives_its_job_does_not_make_a_moved_folder_again(tmp_path):
    with pytest.raises(RunError):
        Folder(tmp_path / "moved", must_exist=True).write("units/part", b"")
    assert list(tmp_path.iterdir()) == []
