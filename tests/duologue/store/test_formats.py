"""A folder of each format version, as `fixtures/job.yaml` left it in the release that wrote it."""

import shutil
from pathlib import Path

import polars as pl
import pytest

import duologue
from duologue.data.catalog import read_catalog
from duologue.data.ratings.stored import read_keys, read_ratings
from duologue.methods.also.surrogate.saved import read_saved
from duologue.store.adapter import read_adapter
from duologue.store.folder import Folder
from duologue.store.manifest import FORMAT_VERSION
from duologue.store.tables import unit_tables
from duologue.training.chats import read_training_data
from tests.helpers.support import invoke

FIXTURES = Path(__file__).parents[2] / "fixtures"
ROWS = {
    "scenarios": {"drafts": 2, "calls": 2, "units": 2},
    "episodes": {
        "tasks": 2,
        "episodes": 2,
        "scores": 28,
        "steps": 4,
        "sif": 4,
        "actions": 8,
        "ratings": 8,
        "deadlocks": 2,
        "decisions": 6,
        "calls": 32,
        "units": 8,
    },
    "labels": {
        "scenario_types": 2,
        "sentences": 4,
        "explanations": 4,
        "reason_labels": 1,
        "reasons": 4,
        "calls": 15,
        "units": 15,
    },
    "lookahead": {"tasks": 2, "contexts": 2, "candidates": 4, "calls": 22, "units": 2},
    "corpus": {"tasks": 2, "episodes": 2, "attempts": 2, "calls": 11, "units": 2},
    "data": {},
    "train": {"trials": 1, "losses": 2, "units": 1},
}


@pytest.fixture(scope="module", params=range(1, FORMAT_VERSION + 1))
def stored(request, tmp_path_factory):
    name = f"format-{request.param}"
    return shutil.copytree(FIXTURES / name, tmp_path_factory.mktemp("stored") / name)


@pytest.mark.parametrize("stage", ROWS)
def test_every_table_opens_whole(stored, stage):
    run = duologue.open_run(stored / stage)
    assert f"format-{run.info['format_version']}" == stored.name
    assert {
        table: height for table in ("tasks", *unit_tables()) if (height := run[table].height)
    } == ROWS[stage]
    assert all(counts.ok == counts.planned for counts in run.counts.values())


def test_what_lies_beside_the_tables_opens(stored):
    assert len(read_catalog(stored / "scenarios").tasks) == 2
    assert len(read_training_data(str(stored / "data")).chats) == 6
    assert read_adapter(str(stored / "train")).record.base_model == "tiny"
    assert read_saved(str(stored / "episodes/surrogates/surrogate.safetensors")).weights
    assert len(read_keys(Folder(stored / "episodes"))) == 2
    assert read_ratings(Folder(stored / "episodes"))["score"].to_list() == [7, 7]


def test_the_commands_read_it(stored, tmp_path):
    assert invoke("status", stored).stdout.count(": complete") == len(ROWS)
    episode = duologue.open_run(stored / "episodes").episodes["episode_id"][0]
    shown = invoke("show", stored / "episodes", episode, "--prompts").stdout
    assert "----- Reply (ok)" in shown
    assert "cannot be rebuilt" not in shown
    assert "steered" in invoke("compare", stored).stdout
    invoke("report", stored, "--out", tmp_path / "report.html")
    assert "model-labelled" in (tmp_path / "report.html").read_text()
    invoke("export", stored / "lookahead", "--out", tmp_path / "again.jsonl")
    again, before = (
        pl.read_ndjson(x) for x in (tmp_path / "again.jsonl", stored / "data/data.jsonl")
    )
    assert again.select(before.columns).equals(before)
