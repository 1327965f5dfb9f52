"""A later version adds a setting, a column and a table, and each version reads the other's runs."""

import shutil
from pathlib import Path

import polars as pl
import pyarrow as pa
import pytest
from msgspec import defstruct, structs

import duologue
from duologue.agents.policy import Policy
from duologue.config.policies import PolicyConfig
from duologue.errors import InputError
from duologue.store.compaction import compact
from duologue.store.episodes import stored_entries
from duologue.store.folder import Folder
from duologue.store.parts import PartWriter
from duologue.store.snapshot import Snapshot
from duologue.store.tables import CORE_TABLES
from tests.helpers.stored import store_run
from tests.helpers.support import ScriptedModel

FORMAT_1 = Path(__file__).parents[2] / "fixtures/format-1/episodes"
NOTES = pa.schema({"unit_id": pa.string(), "note": pa.string()})


def play(out, repeats):
    return store_run(
        out, lambda _: ScriptedModel(), tasks={"limit": 1}, max_turns=2, repeats=repeats
    )


LaterPolicy = defstruct(
    "LaterPolicy", [("patience", int, 1)], bases=(Policy,), module=__name__, frozen=True
)


def test_a_new_setting_matters_only_away_from_its_default(tmp_path, monkeypatch):
    def with_patience(patience):
        monkeypatch.undo()
        build = PolicyConfig.build
        monkeypatch.setattr(
            PolicyConfig,
            "build",
            lambda *given: LaterPolicy(*structs.astuple(build(*given)), patience),
        )

    play(tmp_path, 1)
    with_patience(2)
    with pytest.raises(InputError, match="patience: was null, is now 2"):
        play(tmp_path, 2)
    with_patience(1)
    assert duologue.open_run(play(tmp_path, 2)).episodes.height == 2


def test_new_columns_are_null_in_old_parts_and_an_earlier_version_keeps_them(tmp_path, monkeypatch):
    folder = Folder(shutil.copytree(FORMAT_1, tmp_path / "run"))
    run, episodes = duologue.open_run(folder.label), CORE_TABLES["episodes"]
    calls, turns = run.calls, episodes.field("turns").type.value_type
    entries = list(stored_entries(Snapshot(folder), calls["unit_id"]))
    longer = pa.field("turns", pa.list_(pa.struct([*turns, pa.field("mood", pa.int64())])))
    monkeypatch.setitem(CORE_TABLES, "calls", CORE_TABLES["calls"].append(pa.field("cost", "f8")))
    monkeypatch.setitem(
        CORE_TABLES, "episodes", episodes.set(episodes.names.index("turns"), longer)
    )

    assert run.calls.equals(calls.with_columns(cost=pl.lit(None, pl.Float64)))
    assert run.episodes["turns"].explode().struct["mood"].null_count() == 8
    assert list(stored_entries(Snapshot(folder), calls["unit_id"])) == entries
    compact(folder)
    assert "cost" in pl.read_parquet(folder.path("calls")).columns

    monkeypatch.undo()
    assert run.calls.drop("cost").equals(calls)
    assert "mood" in run.episodes["turns"].explode().struct.fields


def test_a_table_that_this_version_does_not_know_is_read_and_carried_along(tmp_path):
    folder = Folder(play(tmp_path, 1))
    schemas = CORE_TABLES | {"notes": NOTES}

    def commit(unit_id, *tables):
        row = {"unit_id": unit_id, "kind": "noting", "status": "ok", "note": f"Of {unit_id}"}
        rows = {table: [pa.Table.from_pylist([row], schemas[table])] for table in tables}
        PartWriter(folder).commit(rows, schemas.__getitem__)

    commit("whole", "units", "notes")
    commit("half", "notes")
    assert duologue.open_run(tmp_path)["notes"].rows() == [("whole", "Of whole")]
    play(tmp_path, 2)
    assert len(folder.names("units")) == 1
    assert pl.read_parquet(tmp_path / "notes").rows() == [("whole", "Of whole")]
    with pytest.raises(InputError, match="Did you mean 'notes'"):
        duologue.open_run(tmp_path)["note"]
