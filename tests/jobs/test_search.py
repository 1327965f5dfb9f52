"""Whole jobs whose policies search, and every command that reads them."""

import json
import re
from collections import Counter
from types import SimpleNamespace

import polars as pl
import pytest

import duologue
from duologue.analysis.blocks import Table
from duologue.core.cases import Case
from duologue.errors import InputError
from duologue.jobs.estimate.counting import CHECK
from duologue.jobs.estimate.stages import estimate
from duologue.report.build import build_report
from tests.helpers.servers import ScriptedServer, completion, prompt_of
from tests.helpers.support import endpoint_config, invoke, write_config

UNMARKED = re.compile(r"\bseer\b(?! \(oracle\))")


class Length:
    """Prefers a long conversation, after asking its model."""

    async def score(self, episode):
        await episode.ask_model("Be strict.")
        return [{"goal": sum(len(move.argument) for move in episode.moves) % 11}] * 2


POLICIES = {
    "seer": {"model": "agent", "search": {"samples": 2, "oracle": True}},
    "ahead": {
        "model": "agent",
        "thought": "mental_state",
        "controller": {"kind": "exp3", "evaluator": "judge"},
        "search": {"samples": 3, "judge": "judge", "partner": "judge"},
    },
    "ruled": {
        "model": "agent",
        "search": {
            "samples": 2,
            "horizon": 0,
            "judge": {"kind": f"{__name__}:Length", "model": "judge"},
        },
    },
    "plain": {"model": "agent"},
}


def job(server, out, **keys):
    sizes = {"engine": "inline", "tasks": {"limit": 2}, "max_turns": 3, "policies": POLICIES}
    return endpoint_config(server.url, out, **sizes | keys)


def sent(server):
    return server.prompts("agent") + server.prompts("judge")


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    out = tmp_path_factory.mktemp("searched") / "run"
    pairings = [["seer", "plain"], ["plain", "plain"], ["ahead", "plain"], ["ruled", "seer"]]
    metrics = {"goal_curve": {"model": "judge"}}
    with ScriptedServer() as server:
        run = duologue.run(job(server, out, pairings=pairings, metrics=metrics))
    return SimpleNamespace(out=out, run=run, sent=sent(server))


@pytest.mark.parametrize("order", ["round-robin", "simultaneous", "random"])
def test_plan_counts_the_calls_and_show_rebuilds_each(order, server, tmp_path):
    pairings = [["ahead", "ahead"], ["ruled", "seer"]]
    config = job(server, tmp_path / "run", pairings=pairings, order=order, tasks={"limit": 1})
    (stage,) = estimate(write_config(tmp_path / "job.json", config), ())
    run = duologue.run(config)
    assert set(run.units["status"]) == {"ok"}
    made = Counter(run.calls.select("model", "role").rows())
    case = Case.MOST if order == "random" else Case.EXPECTED
    planned = {
        key: round(one.calls) for key, one in stage.whole.use[case].items() if key[1] != CHECK
    }
    assert made <= Counter(planned) if order == "random" else made == planned
    assert len(sent(server)) == run.calls.height
    shown = "".join(
        invoke("show", tmp_path / "run", id, "--prompts").output
        for id in run.episodes["episode_id"]
    )
    assert shown.count("\n----- Reply") == run.calls.height
    assert [prompt for prompt in sent(server) if prompt not in shown] == []


def test_a_resume_makes_no_call_twice(server, tmp_path):
    config = job(server, tmp_path, pairings=[["ahead", "ruled"]])

    def spoil_the_second_turn(body):
        return body["model"] == "agent" and "turn #1." in prompt_of(body) and completion("No.")

    server.script = spoil_the_second_turn
    first = duologue.run(config)
    assert first.episodes["status", "num_turns"].rows() == [("failed", 1)] * 2
    server.script = lambda body: None
    run = duologue.run(config)
    assert set(run.units["status"]) == {"ok"}
    asked = [json.dumps(one) for one in server.bodies if "connection check" not in prompt_of(one)]
    assert len(asked) == len(set(asked)) == run.calls.height
    assert run.candidates.filter("kept").height == run.contexts.height == 6


def test_a_transcript_shows_each_search(searched):
    id = searched.run.episodes.filter(policy_0="ahead")["episode_id"][0]
    first = searched.run.candidates.filter(episode_id=id, turn=0)
    scores = (f"{score:g}" + " (played)" * kept for score, kept in first["score", "kept"].rows())
    assert f"Search: scores {', '.join(scores)}" in invoke("show", searched.out, id).output


def test_every_command_marks_an_oracle(searched, tmp_path):
    out, episodes = searched.out, searched.run.episodes
    is_seated = (pl.col("policy_0") == "seer") | (pl.col("policy_1") == "seer")
    assert episodes["oracle"].to_list() == episodes.select(is_seated).to_series().to_list()
    texts = [
        invoke(*command).output.replace("policy seer is an oracle", "")
        for command in (
            ("status", out),
            ("show", out, "--policy", "seer"),
            ("show", out, episodes.filter("oracle")["episode_id"][0]),
            ("compare", out, "--baseline", "seer"),
        )
    ]
    invoke("export", out, "--format", "sotopia", "--out", tmp_path / "episodes.jsonl")
    texts.append((tmp_path / "episodes.jsonl").read_text())
    texts.append(str([one.rows() for one in duologue.compare(out).values()]))
    for text in texts:
        # A terminal may break a name over two lines.
        assert text.count("(oracle)") >= text.count("seer") > 0


def test_the_report_marks_an_oracle_and_shows_the_searches(searched):
    report = build_report([str(searched.out)], 100, None, None)
    blocks = (block for section in report.sections for block in section.blocks)
    tables = {one.name: one for one in blocks if isinstance(one, Table)}
    texts = {
        name: f"{one.title} {one.frame.columns} {one.frame.rows()}" for name, one in tables.items()
    }
    texts["transcripts"] = str(report.transcripts)
    marked = {name for name, text in texts.items() if "seer (oracle)" in text}
    assert marked >= {"policies", "latency", "goal-curve", "play-search", "transcripts"}
    assert [name for name, text in texts.items() if UNMARKED.search(text)] == []
    assert tables["play-search"].frame["Policy", "Turns", "Candidates"].rows() == [
        ("ahead", 4, 12),
        ("ruled", 4, 8),
        ("seer (oracle)", 6, 12),
    ]
    assert report.transcripts["totals"] == {"episodes": 8, "contexts": 14}


def test_compare_starts_from_the_plain_policy_and_warns_of_a_shared_judge(searched):
    frames = duologue.compare(searched.out)
    assert set(frames["differences"]["baseline"]) == {"plain"}
    assert "also scored the search of ahead, ruled." in " ".join(frames["notes"]["text"])


def exported(searched, file, *options):
    invoke("export", searched.out, "--out", file, *options)
    manifest = json.loads(file.with_name(f"{file.name}.manifest.json").read_text())
    return [json.loads(line) for line in file.read_text().splitlines()], manifest["sources"][0]


def test_sft_holds_what_was_played_under_the_prompts_that_were_sent(searched, tmp_path):
    rows, source = exported(searched, tmp_path / "sft.jsonl", "--policy", "ahead")
    prompts, replies = zip(
        *([one["content"] for one in row["messages"]] for row in rows), strict=True
    )
    turns = searched.run.episodes.filter(policy_0="ahead")["turns"].to_list()
    moves = [move for own in turns for move in own if move["seat"] == 0]
    actions = (json.dumps({key: one[key] for key in ("action_type", "argument")}) for one in moves)
    assert sorted(replies) == sorted([*actions, *(move["thought"] for move in moves)])
    assert set(prompts) <= set(searched.sent)
    assert source["models"]["search_judge"] == "judge"


def test_dpo_sets_the_best_candidate_against_the_worst(searched, tmp_path, logged):
    rows, source = exported(searched, tmp_path / "dpo.jsonl", "--policy", "seer", "--format", "dpo")
    score = pl.col("score")
    expected = (
        searched.run.candidates.filter("oracle", score.n_unique().over("context_id") > 1)
        .group_by("context_id")
        .agg(pl.col("argument").sort_by(score, descending=True))["argument"]
    )
    pairs = [
        [json.loads(row[key][0]["content"])["argument"] for key in ("chosen", "rejected")]
        for row in rows
    ]
    assert sorted(pairs) == sorted(expected.to_list())
    assert "seer (oracle)" in source["models"]
    assert any("seer (oracle) chose by what" in line for line in logged)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ((), "Give --policy, as one of: seer, ahead, ruled"),
        (("--format", "dpo"), "give --policy, as one of those that search"),
        (("--policy", "seer", "--variant", "joint"), "has no mental states"),
        (("--policy", "seer", "--goal", "partner"), "only its own seat's goal"),
    ],
)
def test_an_export_that_cannot_be_made_is_refused(searched, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        exported(searched, tmp_path / "data.jsonl", *options)
