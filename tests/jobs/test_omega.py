"""A pipeline of scenarios, a corpus, its export and the metrics."""

import json
import re
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import duologue
from duologue.config.tasks import TasksConfig
from duologue.data.selection import select_tasks
from duologue.errors import InputError
from duologue.methods.omega.near_duplicates import near_duplicates, text_to_compare
from duologue.store.manifest import Counts
from tests.helpers.servers import ScriptedServer, completion, error, prompt_of, valid_reply
from tests.helpers.support import inline_config, invoke

TOPICS = ["first", "second", "again", "picnic", "tagged", "third"]


def draft(topic):
    seats = {
        f"Agent{n}": {"goal": f"You want part {n}.", "private": f"You know fact {n}."}
        for n in (1, 2)
    }
    text = (
        "A <p viewer='environment'>trap</p> here."
        if topic == "tagged"
        else f"Agent1 meets Agent2 about {topic}."
    )
    return completion(json.dumps({"scenario": text} | seats))


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """`again` is embedded like `first`, and `picnic` like an avoided scenario."""
    avoided = text_to_compare(select_tasks(TasksConfig(limit=1), 0).assignments[0].task.scenario)

    def script(body):
        if "input" in body:
            texts = [
                avoided if "about picnic" in text else text.replace("again", "first")
                for text in body["input"]
            ]
            return valid_reply(body | {"input": texts})
        if topic := re.search(r"on this topic: (\w+)", prompt_of(body)):
            return draft(topic[1])
        return (
            error(400, "'n' must be 1")
            if body["model"] == "judge" and "n" in body
            else valid_reply(body, high=0.6)
        )

    out = tmp_path_factory.mktemp("made")
    with ScriptedServer() as server:
        server.script = script
        scenarios = {
            "writer": "agent",
            "count": 6,
            "topics": TOPICS,
            "pairs": 3,
            "avoid": [{"limit": 1}],
            "similarity": 0.9999,
        }
        stages = {
            "scenarios": {"scenarios": scenarios},
            "corpus": {
                "tasks": {"source": "${stages.scenarios.out}"},
                "corpus": {"expert": "agent", "max_attempts": 2},
            },
            "data": {"export": {"source": "${stages.corpus.out}"}},
            "measured": {
                "job": "judge",
                "source": "${stages.corpus.out}",
                "metrics": {"sif": "judge", "goal_curve": {"model": "judge", "samples": 2}},
            },
        }
        embedder = {"backend": "openai", "model": "e", "base_url": server.url}
        config = inline_config(
            server.url, out, stages=stages, embedder=embedder, max_turns=14, max_failed=0.2
        )
        del config["tasks"]
        duologue.run(config)
        sent = {prompt_of(body) for body in server.bodies if "messages" in body}
        yield SimpleNamespace(out=out, config=config, sent=sent, server=server)


def test_the_distinct_scenarios_become_a_model_written_task_source(made):
    assert duologue.open_run(made.out / "scenarios").counts == {"scenario": Counts(6, 5, 1, 0)}
    tasks = [
        task
        for task, _ in select_tasks(TasksConfig(source=str(made.out / "scenarios")), 0).assignments
    ]
    assert sorted({task.scenario.text.split()[-1] for task in tasks}) == [
        "first.",
        "second.",
        "third.",
    ]
    assert {task.scenario.source for task in tasks} == {"model-written by agent"}
    assert len({task.id for task in tasks}) == 9
    bundled = {
        one for task, _ in select_tasks(TasksConfig(), 0).assignments for one in task.characters
    }
    assert {one for task in tasks for one in task.characters} <= bundled
    dropped = json.loads((made.out / "scenarios/selection.json").read_text())["dropped"]
    assert [one["reason"] for one in dropped] == ["duplicate", "avoided"]
    assert not any("Agent1 meets" in prompt for prompt in made.sent)


def test_the_export_has_each_turn_of_the_accepted_attempts_and_the_report_agrees(made, tmp_path):
    run = duologue.open_run(made.out / "corpus")
    attempts = pl.read_parquet(made.out / "corpus/attempts").join(run.episodes, on="episode_id")
    accepted = attempts.filter("accepted")
    assert 0 < accepted.height == accepted["task_id"].n_unique() < attempts.height
    rows = pl.read_ndjson(made.out / "data/data.jsonl")["messages"].to_list()
    said = accepted["turns"].explode().struct.field("argument")
    assert sorted(json.loads(reply["content"])["argument"] for _, reply in rows) == sorted(said)

    report = invoke("status", made.out / "corpus").stdout
    tokens = (run.calls["prompt_tokens"] + run.calls["completion_tokens"]).sum()
    assert re.search(rf"did not fail +{accepted.height / attempts.height:.1%}", report)
    assert re.search(rf"Tokens for each example +{round(tokens / len(rows))}\b", report)

    invoke("export", made.out / "corpus", "--out", tmp_path / "part.jsonl", "--fraction", 0.1)
    assert len(json.loads((tmp_path / "part.jsonl.manifest.json").read_text())["scenarios"]) == 1


def test_the_metrics_cover_every_attempt_and_show_rebuilds_every_prompt(made):
    out = made.out / "measured"
    run = duologue.open_run(out)
    count = run.episodes.height
    assert {run.counts[f"judge:{name}"] for name in ("judge", "s-if", "goal-curve")} == {
        Counts(count, count, 0, 0)
    }
    assert (run["sif"]["sif"].count(), run["ratings"].height) == (
        2 * count,
        run.episodes["num_turns"].sum(),
    )
    assert set(run["ratings"]["samples"].list.len()) == {2}
    assert re.search(r"(?s)duologue-1.*S_div.*Turn 5.*Deadlocked", invoke("status", out).stdout)

    episode = run.attempts.drop_nulls("entry_turn")["episode_id"][0]
    assert re.search(
        r"(?s)negotiation, step 1.*before restyling.*Attempt \d.*s-if on",
        invoke("show", out, episode).stdout,
    )
    shown = invoke("show", out, episode, "--prompts").stdout
    prompts = {part.split("=====\n")[1] for part in shown.split("\n----- Reply")[:-1]}
    assert len(prompts) > 30
    assert prompts <= made.sent


def test_running_again_asks_nothing(made):
    num_requests = len(made.server.bodies)
    duologue.run(made.config)
    assert len(made.server.bodies) == num_requests


def test_evaluation_scenarios_are_refused_for_a_corpus_and_as_examples(sotopia_data, tmp_path):
    config = {"out": tmp_path / "run", "models": {"m": {"model": "x"}}}
    official = {"source": sotopia_data / "export"}
    with pytest.raises(InputError, match=r"90 of these scenarios .*tasks.split: train"):
        duologue.run(config | {"job": "corpus", "corpus": {"expert": "m"}, "tasks": official})
    scenarios = {"writer": "m", "count": 1, "examples": official, "avoid": []}
    with pytest.raises(InputError, match="all of them are evaluation scenarios"):
        duologue.run(config | {"job": "scenarios", "scenarios": scenarios})


def test_near_duplicates_are_judged_against_the_kept_alone_and_across_blocks(monkeypatch):
    monkeypatch.setattr("duologue.methods.omega.near_duplicates.BLOCK", 2)
    angles = np.radians([0, 10, 50, 65, 80, 81])
    vectors = np.stack([np.cos(angles), np.sin(angles)], axis=1) * [[1], [2], [1], [3], [1], [1]]
    dropped = near_duplicates(vectors, 1, np.cos(np.radians(20)))
    assert {row: like.other for row, like in dropped.items()} == {1: 0, 3: 2, 5: 4}
