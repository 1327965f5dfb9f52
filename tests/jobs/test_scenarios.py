import pyarrow as pa
import pytest

from duologue.config.loading import load_config
from duologue.config.tasks import TasksConfig
from duologue.core.services import Services
from duologue.data.selection import select_tasks
from duologue.errors import InputError
from duologue.jobs.running.cell import Cell
from duologue.store.folder import Folder
from duologue.store.parts import PartWriter
from duologue.store.tables import unit_tables
from tests.helpers.steering import HashEmbedder, Improviser
from tests.helpers.support import run_here


def plan(out, **keys):
    scenarios = {"writer": "m", "count": 2, "avoid": [], "similarity": 1} | keys
    config = load_config(
        {"job": "scenarios", "out": out, "models": {"m": {"model": "x"}}, "scenarios": scenarios}
    )
    cell = Cell(config)
    return cell, [unit for stream in cell.streams() for unit in stream]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_of_topics_saved_on_windows(tmp_path, encoding):
    (tmp_path / "topics.txt").write_bytes(
        "Topic\r\ncaf\u00e9  prices\r\n\r\n- rent \r\n".encode(encoding)
    )
    _, units = plan(tmp_path / "out", topics=tmp_path / "topics.txt", count=3)
    assert [unit.topic for unit in units] == ["caf\u00e9 prices", "rent", "caf\u00e9 prices"]


@pytest.mark.parametrize(
    ("text", "message"),
    [("\n", "is empty"), ("a\n\x1b[1mb", "line 2: .*control"), ("x" * 2001, "up to 2,000")],
    ids=range(3),
)
def test_a_bad_file_of_topics(tmp_path, text, message):
    (tmp_path / "topics.txt").write_text(text)
    with pytest.raises(InputError, match=rf"scenarios.topics: .*topics.txt.*{message}"):
        plan(tmp_path / "out", topics=tmp_path / "topics.txt")


async def test_the_task_source_holds_only_the_drafts_of_the_latest_config(tmp_path):
    for keys in ({"topics": ["wrong"]}, {"topics": ["right"]}, {"topics": ["right"], "count": 1}):
        planned, units = plan(tmp_path, **keys)
        planned.begin({})
        for unit in units:
            rows = (await run_here(unit, Improviser())).result.rows()
            PartWriter(Folder(tmp_path)).commit(
                {
                    name: [pa.Table.from_pylist(own, unit_tables()[name])]
                    for name, own in rows.items()
                }
            )
        planned.job.wrap_up(Services(HashEmbedder()))
        written = {
            task.scenario.id
            for task, _ in select_tasks(TasksConfig(source=str(tmp_path)), 0).assignments
        }
        assert written == {unit.id for unit in plan(tmp_path / "fresh", **keys)[1]}
    assert not plan(tmp_path, **keys)[0].has_work
