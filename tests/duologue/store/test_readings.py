import shutil
from datetime import timedelta
from pathlib import Path

import pytest

import duologue
from duologue.errors import InputError
from duologue.store.folder import Folder
from duologue.store.readings import (
    FILE,
    MAX_READINGS,
    SCHEMA,
    merged,
    read_readings,
    thinned,
    to_frame,
    write_readings,
)
from tests.helpers.readings import STARTED, reading
from tests.helpers.reported import report_of
from tests.helpers.support import invoke

ROOT = Path(__file__).parents[3]


@pytest.fixture
def run(tmp_path):
    """A folder of the first release."""
    return shutil.copytree(ROOT / "tests/fixtures/format-1/episodes", tmp_path / "run")


def test_a_mean_is_weighted_by_time_and_passes_over_what_is_missing():
    rows = [
        reading(0, seconds=1, calls_per_s=10, units_done=1, seconds_left=50),
        reading(1, seconds=3, calls_per_s=30, units_done=2, kv_cache_usage=0.5),
        reading(2, seconds=6, calls_per_s=None, units_done=3, seconds_left=7),
    ]
    (mean,) = merged(to_frame(rows)).iter_rows(named=True)
    assert (mean["seconds"], mean["calls_per_s"], mean["kv_cache_usage"]) == (10, 25, 0.5)
    assert (mean["units_done"], mean["seconds_left"], mean["gpu_utilization"]) == (3, 7, None)


def test_a_long_job_keeps_its_totals_in_a_bounded_file(tmp_path):
    starts = [STARTED] * 1001 + [STARTED + timedelta(days=1)] * 2000
    rows = [
        reading(number, job_started=started, model=model, calls_per_s=number)
        for number, started in enumerate(starts)
        for model in "ab"
    ]
    write_readings(Folder(tmp_path), to_frame(rows))
    stored = read_readings(Folder(tmp_path)).filter(model="a")
    assert MAX_READINGS / 4 < stored.height <= MAX_READINGS
    assert stored.filter(job_started=STARTED)["seconds"].sum() == 10_010
    assert (stored["calls_per_s"] * stored["seconds"]).sum() == pytest.approx(10 * sum(range(3001)))
    assert [path.name for path in tmp_path.iterdir()] == [FILE]


def test_after_more_resumes_than_readings_the_oldest_go():
    rows = [reading(n, job_started=STARTED + timedelta(hours=n), units_done=n) for n in range(30)]
    assert thinned(to_frame(rows), 10)["units_done"].to_list() == list(range(20, 30))


def test_a_folder_without_readings_has_an_empty_table_and_no_section(run):
    assert duologue.open_run(run)["readings"].schema == SCHEMA
    assert "Bottleneck" not in invoke("status", run).stdout
    assert "Throughput and bottlenecks" not in report_of(run).html


def test_the_report_charts_only_what_was_read(run):
    fields = {"model": "<b>$m$", "kv_cache_usage": 0.25, "held_by_concurrency": 1}
    write_readings(Folder(run), to_frame([reading(n, **fields) for n in range(3)]))
    page = report_of(run)
    (cause,) = page.rows("bottlenecks")
    assert cause["Bottleneck"].endswith("so raise concurrency.")
    assert "GPU use" not in page.rows("throughput")[0]
    chart = page.file("throughput-chart.svg")
    assert "KV cache in use" in chart
    assert "&lt;b&gt;$m$" in chart
    assert "GPU use" not in chart


def test_damaged_readings_hide_no_result(run):
    (run / FILE).write_text("not Parquet")
    with pytest.raises(InputError, match="move or delete it"):
        duologue.open_run(run)["readings"]
    for text in (invoke("status", run).stdout, report_of(run).html):
        assert "move or delete it" in text
        assert "complete" in text
