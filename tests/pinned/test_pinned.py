"""Each kind of job still does what the first release recorded: its plan, requests and rows."""

import json
import shutil
from collections import Counter

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from polars.testing import assert_frame_equal
from safetensors.numpy import load_file

import duologue
from tests.helpers.support import invoke
from tests.pinned.recording import JOBS, PINNED, answer, figures, hashes, write_job

RECORDED = json.loads((PINNED / "recorded.json").read_text())


@pytest.fixture
def job(server, tmp_path, monkeypatch, request):
    monkeypatch.chdir(tmp_path)
    server.script = answer
    return write_job(request.getfixturevalue("name"), server.url, tmp_path)


def rows(table):
    """As a plain reader gets them, without what depends on timing or on the release."""
    frame = pl.read_parquet(table).drop("latency_s", "attempts", "value", strict=False)
    return frame.sort(pl.selectors.string() | pl.selectors.integer())


@pytest.mark.parametrize("name", JOBS)
def test_the_plan_has_the_same_units_and_calls_and_about_the_same_tokens(name, job):
    """The first release put its tokens together by hand, and took a few of the turns."""
    found, pinned = figures(invoke("plan", job).stdout), RECORDED[name]["plan"]
    if name == "lookahead":  # That release did not try the schema of a fresh opening.
        assert found.pop("mock check")[0] == pinned["mock check"][0] + 1
    assert found.keys() == pinned.keys() - ({"mock check"} if name == "lookahead" else set())
    for row, numbers in found.items():
        if len(numbers) < 7:
            assert numbers == pinned[row]
            continue
        *calls, prompt, most_prompt, completion, most_completion = pinned[row]
        assert (numbers[:3], numbers[6]) == (calls, most_completion)
        assert numbers[3::2] == pytest.approx([prompt, completion], rel=0.2)
        assert prompt <= numbers[4] <= 1.1 * most_prompt


@pytest.mark.parametrize("on", [pytest.param("ray", marks=pytest.mark.slow), "inline"])
@pytest.mark.parametrize(
    "name", [name for name in JOBS if "half" in JOBS[name] and name != "train"]
)
def test_half_a_job_resumes_to_the_same_rows_and_repeats_no_call(
    name, job, server, tmp_path, ray_cluster, on
):
    """Replies are replayed only for the same request, so this covers the first half's too."""
    out, finished = tmp_path / name, PINNED / "finished" / name
    shutil.copytree(PINNED / "half-finished" / name, out)
    duologue.run(job, {"engine": on})  # The first release began it on Ray.
    left = Counter(RECORDED[name]["requests"]) - Counter(RECORDED[name]["answered_in_half"])
    assert hashes(server.bodies) == sorted(left.elements()) != []
    for table in {part.parent for part in finished.glob("*/part-*.parquet")}:
        expected = rows(table)
        # Without the columns, and the fields of `turns`, that are newer.
        found = pl.from_arrow(
            pa.Table.from_pylist(rows(out / table.name).to_dicts(), expected.to_arrow().schema)
        )
        assert_frame_equal(found, expected, abs_tol=1e-4)


@pytest.mark.parametrize("name", ["export"])
def test_an_export_has_the_same_chats_and_an_old_one_keeps_its_bytes(name, job, tmp_path):
    file, pinned = tmp_path / "export/data.jsonl", PINNED / "finished/export/data.jsonl"
    duologue.run(job)
    assert pl.read_ndjson(file).select("messages").equals(pl.read_ndjson(pinned))
    shutil.rmtree(file.parent)
    shutil.copytree(pinned.parent, file.parent)
    duologue.run(job)
    assert file.read_bytes() == pinned.read_bytes()


def assert_same_weights(file, pinned):
    weights, expected = load_file(file), load_file(pinned)
    assert weights.keys() == expected.keys() != set()
    for key in expected:
        np.testing.assert_allclose(weights[key], expected[key], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["surrogate"])
def test_a_surrogate_has_the_same_weights(name, job, tmp_path, ray_cluster):
    duologue.run(job)
    file = "surrogate.safetensors"
    assert_same_weights(tmp_path / "episodes/surrogates" / file, PINNED / "finished" / name / file)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["train"])
def test_half_a_training_resumes_from_its_checkpoint(name, job, server, tmp_path):
    """What a model of random weights says depends on the CPU, so its requests are only counted."""
    out, finished = tmp_path / name, PINNED / "finished" / name
    shutil.copytree(PINNED / "half-finished" / name, out)
    run = duologue.run(job, {"engine": "inline"})
    pinned = RECORDED[name]
    assert len(hashes(server.bodies)) == len(pinned["requests"]) - len(pinned["answered_in_half"])
    losses = (frame.select("step", "loss") for frame in (run["losses"], rows(finished / "losses")))
    assert_frame_equal(*losses, check_row_order=False, abs_tol=1e-3)
