"""A pipeline of episodes, lookahead and export, which was killed once on its way."""

import json
import re
import subprocess
import time
from collections import defaultdict
from types import SimpleNamespace

import polars as pl
import pytest

import duologue
from duologue.config.loading import load_config
from duologue.errors import InputError, RunError
from duologue.jobs.importing import import_episodes
from duologue.jobs.running.cell import Cell
from duologue.store.manifest import Counts
from tests.helpers.faults import wait_for
from tests.helpers.servers import ScriptedServer, completion, prompt_of
from tests.helpers.support import DUOLOGUE, inline_config, invoke, write_config

NUM_CONTEXTS = 12


@pytest.fixture(scope="module")
def looked(tmp_path_factory):
    """The judge never gives a usable score on the yard sale's two contexts."""
    folder, answered = tmp_path_factory.mktemp("looked"), defaultdict(list)

    def script(body, delay_s=0.25):
        prompt = prompt_of(body)
        if (
            prompt.startswith("You are playing one character in a social scene.\n")
            or "assessing" in prompt
        ):
            time.sleep(delay_s)
            answered[prompt, body["seed"]].append(time.monotonic())
        return completion("{}") if body["model"] == "judge" and "lamp" in prompt else None

    with ScriptedServer() as server:
        stages = {
            "episodes": {"tasks": {"limit": 6}, "judge": None},
            "lookahead": {
                "concurrency": 3,
                "lookahead": {"source": "${stages.episodes.out}", "target": "agent"},
            },
            "data": {"export": {"source": "${stages.lookahead.out}"}},
        }
        config = inline_config(server.url, folder / "out", stages=stages, max_failed=0.2)
        server.script = script
        command = [DUOLOGUE, "run", write_config(folder / "job.json", config)]
        with subprocess.Popen(command, stderr=subprocess.DEVNULL) as job:
            try:
                wait_for(lambda: len(answered) > 140 or job.poll() is not None)
            finally:
                job.kill()
        killed_at = time.monotonic()
        server.script = lambda body: script(body, delay_s=0)
        duologue.run(config)
        yield SimpleNamespace(
            config=config,
            out=folder / "out",
            run=folder / "out/lookahead",
            answered=answered,
            killed_at=killed_at,
            server=server,
        )


def test_kill_9_loses_no_finished_rollout_and_doubles_no_row(looked):
    run = duologue.open_run(looked.run)
    assert run.counts == {"lookahead": Counts(NUM_CONTEXTS, 10, 2, 0)}
    candidates = pl.read_parquet(looked.run / "candidates")
    assert candidates.height == candidates.n_unique(["context_id", "state", "utterance"]) == 48
    assert candidates["score"].count() == 40
    before = [times for times in looked.answered.values() if times[0] < looked.killed_at - 2]
    assert len(before) >= 6
    assert [times for times in before if len(times) > 1] == []


def test_a_stage_that_a_later_one_has_used_is_left_as_it_is(looked, capsys):
    data, num_requests = (looked.out / "data/data.jsonl").read_bytes(), len(looked.server.bodies)
    assert duologue.run(looked.config).path == str(looked.out / "data")
    assert (len(looked.server.bodies), (looked.out / "data/data.jsonl").read_bytes()) == (
        num_requests,
        data,
    )
    assert "2 of 12 units of lookahead failed" in capsys.readouterr().err
    with pytest.raises(RunError, match=r"Stage lookahead: 2 of 12 .* over max_failed"):
        duologue.run(looked.config, ["max_failed=0.1"])
    with pytest.raises(
        InputError, match=r"(?s)stages.lookahead: out: .*method.horizon: was 4, is now 2"
    ):
        duologue.run(looked.config, ["stages.lookahead.lookahead.horizon=2"])


def test_status_and_show(looked):
    status = invoke("status", looked.out).stdout
    assert re.search(
        r"(?s)episodes: complete.*no_scored_pair.*48 +40 .*data.jsonl: \d+ joint sft", status
    )
    context = duologue.open_run(looked.run).contexts.filter(status="ok")["context_id"][0]
    assert context in invoke("show", looked.run).stdout
    assert invoke("show", looked.run, context[:8]).stdout.count("for the target's goal") == 4
    shown = invoke("show", looked.run, context, "--prompts").stdout
    prompts = [part.split("=====\n")[1] for part in shown.split("\n----- Reply")[:-1]]
    assert len(prompts) == 30
    assert set(prompts) <= {prompt for prompt, _ in looked.answered}
    with pytest.raises(InputError, match="Name a stage's folder: data, episodes, lookahead"):
        duologue.open_run(looked.out)


def export(looked, path, *options):
    invoke("export", looked.run, "--out", path, *options)
    read = pl.read_parquet if path.suffix == ".parquet" else pl.read_ndjson
    return read(path).to_dicts(), json.loads(
        path.with_name(path.name + ".manifest.json").read_text()
    )


def test_a_training_prompt_is_one_that_was_sent_and_the_manifest_counts_each_filter(
    looked, tmp_path
):
    rows, manifest = export(looked, tmp_path / "a.jsonl")
    kept = duologue.open_run(looked.run).candidates.filter("kept")
    assert len(rows) == manifest["num_rows"] == kept.height + kept.n_unique(["context_id", "state"])
    assert {row["messages"][0]["content"] for row in rows} <= {
        prompt for prompt, _ in looked.answered
    }
    replies = {row["messages"][1]["content"] for row in rows}
    assert {json.loads(one)["argument"] if one[0] == "{" else one for one in replies} == {
        *kept["argument"],
        *kept["mental_state"],
    }
    counts = [(one["before"], one["after"]) for one in manifest["filters"]]
    assert counts[:3] == [(12, 10), (40, 40), (40, kept.height)]
    assert (len(manifest["scenarios"]), len(manifest["row_scenarios"])) == (5, len(rows))
    assert export(looked, tmp_path / "a.parquet")[0] == rows
    assert len(list(tmp_path.iterdir())) == 6


def test_another_threshold_variant_or_format_needs_no_call(looked, tmp_path):
    path, everything = tmp_path / "a.jsonl", ("--threshold", 0, "--max-actions", "all")
    assert len(export(looked, path, *everything)[0]) == 10 * (2 + 4)
    assert len(export(looked, path, *everything, "--variant", "mental-state")[0]) == 10 * 2
    rows, manifest = export(looked, path, "--threshold", 0, "--variant", "utterance")
    assert (len(rows), manifest["style"]["thought"]) == (10 * 3, None)
    assert not any("private note" in row["messages"][0]["content"] for row in rows)

    pairs, manifest = export(
        looked, path, "--format", "dpo", "--variant", "utterance", "--min-margin", 2
    )
    by_context = duologue.open_run(looked.run).candidates.drop_nulls("score").group_by("context_id")
    extremes = by_context.agg(gap=pl.col("score").max() - pl.col("score").min()).filter(
        pl.col("gap") >= 2
    )
    scores = dict(duologue.open_run(looked.run).candidates.select("argument", "score").rows())
    gaps = [
        scores[json.loads(one["chosen"][0]["content"])["argument"]]
        - scores[json.loads(one["rejected_message"]["content"])["argument"]]
        for one in pairs
    ]
    assert sorted(gaps) == sorted(extremes["gap"]) != []


@pytest.mark.parametrize(
    ("stage", "name", "options", "message"),
    [
        ("episodes", "a.jsonl", ("--strict",), "is a run of job: episodes"),
        ("lookahead", "a.csv", (), "ends in .jsonl or .parquet"),
        ("lookahead", "mine.jsonl", (), "is no earlier export"),
        ("lookahead", "a.jsonl", ("--format", "dpo", "--threshold", 8), "threshold does nothing"),
        ("lookahead", "a.jsonl", ("--format", "dpo", "--min-margin", 11), "nothing was written"),
        ("lookahead", "a.jsonl", ("--variant", "both"), "variant: Should be 'joint'"),
    ],
)
def test_a_bad_export_writes_nothing(looked, tmp_path, stage, name, options, message):
    (tmp_path / "mine.jsonl").write_text("mine")
    with pytest.raises(InputError, match=message):
        invoke("export", looked.out / stage, "--out", tmp_path / name, *options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def plan(tmp_path, tasks=None, **keys):
    config = {"job": "lookahead", "out": tmp_path / "out", "models": {"m": {"model": "x"}}}
    loaded = load_config(config | {"tasks": tasks or {}, "lookahead": {"target": "m"} | keys})
    return Cell(loaded)


def test_a_source_that_falls_short_is_refused_with_the_setting_to_change(looked, tmp_path):
    source = looked.out / "episodes"
    with pytest.raises(InputError, match=r"(?s)gives 12 contexts, not 13.*per_scenario.*then 13"):
        plan(tmp_path, source=source, contexts=13)
    assert plan(tmp_path, source=source, per_scenario="all").todo == {"lookahead": 6 * 3}
    assert plan(tmp_path, source=source, exclude=[{"limit": 2}]).todo == {"lookahead": 4 * 2}
    assert plan(tmp_path, contexts=5000).todo == {"lookahead": 5000}


def test_evaluation_scenarios_are_left_out_under_any_id_unless_allowed(sotopia_data, tmp_path):
    import_episodes(str(sotopia_data / "episodes/v1_short.jsonl"), str(tmp_path / "short"), None)
    for keys in ({"source": tmp_path / "short"}, {"tasks": {"source": sotopia_data / "export"}}):
        with pytest.raises(InputError, match=r"(?s)gives 0 contexts.*allow_evaluation_scenarios"):
            plan(tmp_path, **keys)
        assert plan(tmp_path, **keys, allow_evaluation_scenarios=True, contexts=5).todo == {
            "lookahead": 5
        }
    generated = plan(tmp_path, tasks={"source": sotopia_data / "redis/dump.rdb"})
    assert generated.todo == {"lookahead": 1000}


def test_a_change_that_would_spoil_what_is_stored_or_in_use_is_refused(looked):
    data = (looked.out / "data/data.jsonl").read_bytes()
    for override, message in (
        ("stages.lookahead.lookahead.per_scenario=3", "a later stage has begun"),
        ("stages.lookahead.lookahead.exclude=[{limit: 1}]", "already holds contexts of weekend"),
    ):
        with pytest.raises(InputError, match=message):
            duologue.run(looked.config, [override])
    assert (looked.out / "data/data.jsonl").read_bytes() == data
