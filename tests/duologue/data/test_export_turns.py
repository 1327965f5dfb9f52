"""Training data from runs of episodes."""

import json
import re
from pathlib import Path

import polars as pl
import pytest

import duologue
from duologue.data.game_tasks import is_in_split
from duologue.data.held_out import EVALUATION
from duologue.errors import InputError
from tests.helpers.games import group_tasks, random_player
from tests.helpers.servers import completion, prompt_of
from tests.helpers.support import act, inline_config, invoke

PAIR = group_tasks(2)


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def export(*options, run="run", out="data.jsonl"):
    invoke("export", run, "--out", out, *options)
    return pl.read_ndjson(out) if out.endswith("l") else pl.read_parquet(out)


def texts(rows, column="messages", index=0):
    return [chat[index]["content"] for chat in rows[column]]


class Said:
    """Gives seat 0 the number that it said as its goal score."""

    async def score(self, episode):
        said = episode.moves[0].argument
        return [{"goal": int(said) if said.isdigit() else 0}, {"goal": 0}]


def play_numbers(server, said, ids=("easy", "hard")):
    """Seat 0 says the numbers of its scenario in turn, one in each repeat."""
    left = {id: iter(numbers * 9) for id, numbers in zip(ids, said, strict=True)}

    def script(body):
        found = re.search(r"SCENE_(\w+)", prompt_of(body))
        if found and "connection check" not in prompt_of(body):
            return completion(act(argument=str(next(left[found[1]]))))
        return None

    server.script = script
    for id, numbers in zip(ids, said, strict=True):
        scenario = PAIR["scenario"] | {"id": id, "scenario": f"SCENE_{id}"}
        Path("tasks.json").write_text(json.dumps(PAIR | {"scenario": scenario}))
        judge = {"kind": Said, "dimensions": ["goal"]}
        keys = {"tasks": {"source": "tasks.json"}, "repeats": len(numbers), "max_turns": 1}
        duologue.run(inline_config(server.url, "run", judge=judge, **keys))


def test_top_keeps_the_best_share_of_each_scenario_and_seat(server):
    play_numbers(server, ([2, 9, 5, 7, 7], [1, 0, 3]))
    rows = export("--seat", 0, "--top", 0.5)
    assert sorted(rows["score"]) == [1, 3, 7, 7, 9]
    assert [int(json.loads(one)["argument"]) for one in texts(rows, index=1)] == list(rows["score"])
    scores = duologue.open_run("run").scores.filter(seat=0)
    assert set(rows["episode_id", "score"].rows()) <= set(scores["episode_id", "score"].rows())
    assert sorted(export("--seat", 0, "--top", 0.5, "--min-score", 3)["score"]) == [3, 7, 7, 9]
    assert "| with the best scores | seats | 8 | 4 |" in Path("data.jsonl.card.md").read_text()
    drawn = export("--seat", 0, "--top", 0.5, "--min-score", 3, "--choose", "random")
    assert sum("SCENE_easy" in one for one in texts(drawn)) == 3 == drawn.height - 1
    assert export("--seat", 0, "--top", 0.6).height == 3 + 2


def test_replies_to_one_prompt_are_paired_and_each_history_is_written_once(server):
    play_numbers(server, ([2, 9, 5, 7, 7], [3, 3]))
    pairs = export("--format", "dpo")
    assert pairs["score", "rejected_score"].rows() == [(9, 2)]
    assert texts(pairs, "chosen") + texts(pairs, "rejected") == [act(argument=x) for x in "92"]
    with pytest.raises(InputError, match="Lower --min-margin"):
        export("--format", "dpo", "--min-margin", 7.5)
    histories = export("--format", "grpo", out="data.parquet")
    assert sorted(texts(histories, "prompt")) == sorted(set(server.prompts("agent")))


def test_evaluation_scenarios_stay_out_unless_they_are_asked_for(server):
    official = EVALUATION.read_text().split()[0]
    play_numbers(server, ([1], [2]), ids=("easy", official))
    assert list(export()["score"]) == [1]
    assert sorted(export("--allow-evaluation-scenarios")["score"]) == [1, 2]


def test_a_games_test_split_stays_out_and_a_pipeline_of_only_that_does_not_start():
    keys = {"out": "run", "pairings": "self", "tasks.limit": 12}
    episodes = duologue.run("casino/scripted", keys).episodes
    is_train = [is_in_split(one, "train") for one in episodes["scenario_id"]]
    assert set(export()["episode_id"]) == set(episodes.filter(is_train)["episode_id"])
    assert export("--allow-evaluation-scenarios")["episode_id"].n_unique() > sum(is_train)
    stages = {"play": {"tasks": {"split": "test"}}, "data": {"export": {"source": "both/play"}}}
    with pytest.raises(InputError, match="all its tasks are in the split test"):
        duologue.run({"extends": "casino/scripted", "out": "both", "stages": stages})
    assert not Path("both").exists()


@pytest.mark.parametrize(
    "keys",
    [
        {"policies": {"a": {"model": "agent", "thought": "plan", "prompt": "toma"}}},
        {"policies": {"a": {"model": "agent", "controller": {"kind": "random"}}}},
        {"tasks": {"source": "three.json"}, "order": "simultaneous"},
        {"environment": "tests.helpers.games:Pot", "judge": None},
    ],
)
def test_the_prompts_are_those_that_the_model_was_sent(server, keys):
    Path("three.json").write_text(json.dumps(group_tasks(3)))
    server.script = random_player
    run = duologue.run(inline_config(server.url, "run", **keys))
    first_tries = [one for one in server.prompts("agent") if "Seven is unlucky" not in one]
    rows = export("--allow-evaluation-scenarios")
    assert sorted(texts(rows)) == sorted(first_tries)
    assert rows["score"].count() == rows.height >= run.episodes["turns"].list.len().sum()
    if "controller" in str(keys):
        hints = [one for one in run.steps["text"] if one]
        assert hints
        assert not any(hint in one for hint in hints for one in texts(export("--hints", "drop")))
        assert "were taken out of its prompts" in Path("data.jsonl.card.md").read_text()


def test_a_branch_of_a_session_is_paired_with_what_it_replaced(server):
    server.script = random_player
    judge = {"kind": Edited, "dimensions": ["goal"]}
    with duologue.Session(
        inline_config(server.url, "unused", judge=judge, action_types=["speak"])
    ) as session:
        episode = session.play(session.tasks[0], ["plain", "plain"])
        edited = session.step(session.branch(episode, 1, turn=2)[0], "BETTER")
        for one in (episode, session.play(edited)):
            session.score(one)
        session.save("run")
    pairs = export("--format", "dpo", "--policy", "plain")
    assert (pairs["turn"].to_list(), texts(pairs, "chosen")) == ([2], [act(argument="BETTER")])


class Edited:
    async def score(self, episode):
        return [{"goal": 10 * any(one.argument == "BETTER" for one in episode.moves)}] * 2


def test_a_scripts_turns_are_rendered_and_the_card_says_so():
    duologue.run("casino/scripted", ["out=run", "tasks.limit=2"])
    rows = export("--policy", "conceder")
    assert all('"move"' in one for one in texts(rows) + texts(rows, index=1))
    assert "are not what the player was shown" in Path("data.jsonl.card.md").read_text()


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ((), r"a and b are prompted differently \(prompt: .*Give --policy"),
        (("--policy", "c"), "Unknown policy 'c'"),
        (("--policy", "a", "--judge", "jugde"), "Did you mean 'judge'"),
        (("--policy", "a", "--dimension", "gaol"), "Did you mean 'goal'"),
        (("--policy", "a", "--seat", 2), "another --seat"),
        (("--policy", "a", "--min-score", 11), "at --min-score. Lower it"),
        (("--policy", "a", "--threshold", 3), "--threshold does nothing"),
        (("--choose", "random"), "as many as top or min_score"),
        (("--format", "dpo", "--top", 0.5), "top does nothing with format dpo"),
    ],
)
def test_a_choice_that_cannot_be_met_is_refused(server, options, problem):
    policies = {"a": {"model": "agent"}, "b": {"model": "agent", "prompt": "toma"}}
    duologue.run(inline_config(server.url, "run", policies=policies, max_turns=1))
    with pytest.raises(InputError, match=problem):
        export(*options)
    assert not Path("data.jsonl").exists()
