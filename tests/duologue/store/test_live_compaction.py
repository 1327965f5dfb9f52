"""Merges while a job runs lose and double nothing, whoever dies and whoever reads."""

import random
import shutil
import signal
import subprocess
import sys
import time
from itertools import count, islice
from pathlib import Path

import msgspec
import polars as pl
import pytest

import duologue
from duologue.core.units import Result
from duologue.errors import InputError
from duologue.store import live_compaction
from duologue.store.compaction import compact
from duologue.store.folder import Changes, Folder
from duologue.store.live_compaction import CommitLog
from duologue.store.parts import PartWriter, encode_commit, part_names, part_numbers
from duologue.store.run import read_consistently
from duologue.store.snapshot import Snapshot
from duologue.store.tables import CORE_TABLES
from tests.helpers.faults import KEYS, NUM_CALLS, long_job
from tests.helpers.support import inline_config, write_config

TABLES = ["scores", "calls", "units"]


@pytest.fixture(autouse=True)
def _small_merges(monkeypatch):
    monkeypatch.setattr(live_compaction, "COMMITS_PER_MERGE", 3)
    monkeypatch.setattr(live_compaction, "MAX_RETIRED_FILES", 6)


def result(id, score=0, reason=None):
    rows = {"scores": [{"score": score}], "calls": [{"place": "0"}]}
    return Result(id, "k", reason, None, {}, msgspec.msgpack.encode(rows), ())


class Job:
    """Commits and merges as the runners do."""

    def __init__(self, folder):
        self.folder, self.log = folder, CommitLog(PartWriter(folder).next_number)

    def write(self, commit, *results):
        self.folder.apply(Changes(encode_commit(commit, results, CORE_TABLES)))

    def end(self, number, tables=TABLES):
        while merge := self.log.end(number, tables):
            merge.write(self.folder, CORE_TABLES)
            number, tables = merge.commit.number, merge.tables

    def commit(self, *results):
        self.write(commit := self.log.begin(len(results)), *results)
        self.end(commit.number)


def scores(snapshot):
    return sorted(snapshot.scan("scores").select("unit_id", "score").collect().rows())


@pytest.mark.parametrize("num_runners", [1, 8, 128])
def test_a_days_commits_in_any_order_never_leave_2000_files(monkeypatch, num_runners):
    monkeypatch.undo()
    rng, log, tables = random.Random(0), CommitLog(1), [*CORE_TABLES, "steps"]
    files, writing, most = set(), [], 0
    for _ in range(28_800):
        writing.append((log.begin(rng.randint(1, 100)).number, tables))
        while len(writing) >= num_runners or log.num_unfinished_merges >= 4:
            number, own = writing.pop(rng.randrange(len(writing)))
            files.update(part_names(number, own))
            if merge := log.end(number, own):
                assert all(files.issuperset(part_names(*one)) for one in merge.inputs.items())
                files.difference_update(merge.obsolete)
                writing.append((merge.commit.number, merge.tables))
            most = max(most, len(files))
    assert most < 2000 - 512  # The rest is room for the journal.


def test_a_merge_never_puts_an_older_row_after_a_newer_one(tmp_path):
    Job(folder := Folder(tmp_path)).commit(result("earlier job", 0, "failed"))
    job = Job(folder)
    slow = job.log.begin(1)
    job.commit(result("twice", 1))
    job.commit(result("twice", 2), result("earlier job", 3))
    job.commit(result("slow", 5))
    job.write(slow, result("slow", 4))
    job.end(slow.number)
    snapshot = Snapshot(folder)
    assert scores(snapshot) == [("earlier job", 3), ("slow", 5), ("twice", 2)]
    assert (snapshot.numbers, snapshot.redundant) == ([0, 31, 40], [30, 20, 10])


def test_what_a_dead_runner_still_writes_does_not_count(tmp_path):
    job = Job(folder := Folder(tmp_path))
    job.end((lost := job.log.begin(1)).number, [])
    job.commit(result("a", 2))
    job.commit(result("b", 3))
    job.write(lost, result("a", 1))
    assert scores(Snapshot(folder)) == [("a", 2), ("b", 3)]
    compact(folder)
    assert sorted(pl.read_parquet(tmp_path / "scores")["score"]) == [2, 3]


@pytest.mark.parametrize(
    ("store", "num_kills"), [("disk", 20), pytest.param("s3", 6, marks=pytest.mark.slow)]
)
def test_seeded_deaths_at_any_write_or_delete(store, num_kills, tmp_path, request, monkeypatch):
    folder = Folder(request.getfixturevalue("uri") if store == "s3" else tmp_path)
    rng, ids, stored, steps_left = random.Random(1), count(), set(), [0]

    def or_die(real):
        def step(self, *arguments):
            steps_left[0] -= 1
            if not steps_left[0]:
                raise SystemExit
            return real(self, *arguments)

        return step

    def work_forever():
        job = Job(folder)
        while True:
            job.write(commit := job.log.begin(1), result(str(id := next(ids)), id))
            stored.add((str(id), id))
            job.end(commit.number)

    for method in ("create", "delete"):
        monkeypatch.setattr(Folder, method, or_die(getattr(Folder, method)))
    for kill in range(num_kills):
        # The first merge is the tenth step, and the first deletion comes soon after the second.
        steps_left[0] = rng.randint(10, 30)
        with pytest.raises(SystemExit):
            work_forever()
        assert scores(Snapshot(folder)) == sorted(stored)
        if kill % 10 == 9:
            compact(folder)
    compact(folder)
    snapshot = Snapshot(folder)
    assert scores(snapshot) == sorted(stored)
    assert [part_numbers(folder, table) for table in TABLES] == [snapshot.numbers] * 3


def test_a_reader_is_never_given_part_of_a_table(tmp_path):
    job, ids = Job(folder := Folder(tmp_path)), map(str, count())

    def commit(number):
        for _ in range(number):
            job.commit(result(next(ids)))

    commit(2)
    early = Snapshot(folder)
    lazy, expected = early.scan("scores"), [("0", 0), ("1", 0)]
    commit(1)
    assert sorted(lazy.select("unit_id", "score").collect().rows()) == expected
    commit(12)
    assert not early.is_whole()
    with pytest.raises(FileNotFoundError):
        lazy.collect()

    bursts = iter([12, 0])

    def collect_late(snapshot):
        frame = snapshot.scan("scores")
        commit(next(bursts))
        return frame.collect().height

    assert read_consistently(folder, collect_late) == 27


@pytest.mark.parametrize("seed", range(3))
def test_a_snapshot_gives_the_same_rows_however_often_its_parts_are_merged(tmp_path, seed):
    job, rng, held = Job(folder := Folder(tmp_path)), random.Random(seed), []
    for id in range(30):
        job.commit(result(f"{id:02}", id))
        if id % 7 == seed:
            snapshot = Snapshot(folder)
            held.append((snapshot, scores(snapshot), snapshot.rows_of("calls", snapshot.ids()), []))
        if id == 29:
            compact(folder)
        for snapshot, expected, stream, streamed in rng.sample(held, min(1, len(held))):
            assert scores(snapshot) == expected
            assert sum(piece.num_rows for piece in snapshot.pieces("calls")) == len(expected)
            streamed += islice(stream, 1)
    for _, expected, stream, streamed in held:
        assert sorted(row["unit_id"] for row in [*streamed, *stream]) == [id for id, _ in expected]


def test_a_snapshot_does_not_follow_a_failed_unit_into_its_next_try(tmp_path):
    Job(folder := Folder(tmp_path)).commit(result("a", 1, "failed"))
    early = Snapshot(folder)
    Job(folder).commit(result("a", 2))
    compact(folder)
    with pytest.raises(InputError, match="merges its parts"):
        scores(early)


@pytest.fixture
def running(server, tmp_path):
    """A job on a real run folder that has not ended."""
    duologue.run(inline_config(server.url, out := tmp_path / "run", judge=None))
    (out / "run.json").write_text((out / "run.json").read_text().replace('"ended"', '"was"'))
    return Job(Folder(out))


def copy_around(job, tmp_path, first, work):
    """Copies one table, lets the job work, and then copies the rest."""
    source, copy = Path(job.folder.root), tmp_path / "copy"
    shutil.copytree(source / first, copy / first)
    work()
    shutil.copytree(source, copy, ignore=shutil.ignore_patterns(first), dirs_exist_ok=True)
    return Snapshot(Folder(copy))


def test_a_copy_that_lacks_part_of_a_merge_is_read_from_the_merged_parts(running, tmp_path):
    commits = [running.log.begin(1) for _ in range(4)]
    for score, commit in enumerate(commits):
        running.write(commit, result(str(score), score))
    copy = copy_around(
        running, tmp_path, "calls", lambda: [running.end(one.number) for one in commits]
    )
    assert copy.redundant == [commits[2].number + 1]
    assert scores(copy) == [(str(n), n) for n in range(4)]


def test_a_copy_that_took_too_long_is_refused(running, tmp_path):
    def commit(numbers):
        for number in numbers:
            running.commit(result(str(number)))

    commit(range(2))
    with pytest.raises(InputError, match="is damaged"):
        copy_around(running, tmp_path, "calls", lambda: commit(range(2, 8)))


def test_a_copy_may_lack_a_slow_commit_but_a_folder_may_not_lose_one(running, tmp_path):
    slow = running.log.begin(1)
    running.commit(result("quick"))
    copy = copy_around(running, tmp_path, "calls", lambda: running.write(slow, result("slow")))
    assert (scores(copy), len(copy.incomplete)) == ([], 2)

    running.end(slow.number)
    running.write(running.log.begin(1), result("later"))
    running.folder.delete(f"calls/part-{slow.number:08d}.parquet")
    with pytest.raises(InputError, match="is damaged"):
        Snapshot(running.folder)


DIES_IN_A_MERGE = """
import os, sys, threading, duologue
from duologue.jobs.running import committer
from duologue.store import live_compaction, lock
from duologue.store.folder import Folder

committer.COMMIT_INTERVAL_S = lock.SETTLE_S = 0
live_compaction.COMMITS_PER_MERGE, live_compaction.MAX_RETIRED_FILES = 2, 0
steps_left, here = [int(sys.argv[2])], threading.local()

def or_die(real):
    def step(*arguments, **options):
        steps_left[0] -= getattr(here, "is_merging", False)
        if not steps_left[0]:
            os.kill(os.getpid(), 9)
        return real(*arguments, **options)
    return step

def merge(*arguments, real=live_compaction.Merge.write):
    here.is_merging = True
    real(*arguments)
    here.is_merging = False

Folder.create, Folder.delete = or_die(Folder.create), or_die(Folder.delete)
live_compaction.Merge.write = merge
duologue.run(sys.argv[1])
"""


@pytest.mark.slow
@pytest.mark.parametrize("store", ["disk", "s3"])
def test_a_real_job_is_killed_in_its_merges(store, server, tmp_path, request):
    out = request.getfixturevalue("uri") if store == "s3" else tmp_path / "run"
    config, rng = long_job(server.url, out, engine="inline", concurrency=2), random.Random(2)
    server.script = lambda body: time.sleep(0.02)
    path, num_ok = write_config(tmp_path / "job.json", config), 0
    for _ in range(3):
        command = [sys.executable, "-c", DIES_IN_A_MERGE, path, str(rng.randint(1, 14))]
        assert subprocess.run(command, capture_output=True).returncode == -signal.SIGKILL
        before, num_ok = num_ok, duologue.open_run(out).units.height
        assert num_ok > before
    run, num_requests = duologue.run(config), len(server.bodies)
    whole = duologue.run(config | {"out": str(tmp_path / "whole"), "concurrency": 100})
    for table, keys in KEYS.items():
        ours, theirs = (one[table].drop("latency_s", strict=False) for one in (run, whole))
        assert ours.sort(keys).equals(theirs.sort(keys))
        assert len(Folder(out).names(table)) == 1
    assert num_requests < 2 * NUM_CALLS
