import json
import re

import polars as pl
import pytest

import duologue
from duologue.core.episode import Action, Episode
from duologue.data.catalog import read_catalog
from duologue.envs.sotopia.environment import Sotopia
from duologue.envs.sotopia.views import seat_view
from duologue.errors import BadReply, InputError
from duologue.prompts import Prompts
from tests.helpers.games import NAMES, group_tasks, random_player
from tests.helpers.support import inline_config, invoke, make_policy, write_config


@pytest.fixture
def config(server, tmp_path):
    server.script = random_player

    def make(tasks, **keys):
        source = {"source": write_config(tmp_path / "tasks.json", tasks)}
        defaults = {
            "tasks": source,
            "max_turns": 8,
            "judge": {"model": "judge", "dimensions": ["goal"]},
        }
        return inline_config(server.url, tmp_path / "run", **defaults | keys)

    return make


def task_of(tmp_path, data):
    write_config(file := tmp_path / "tasks.json", data)
    return next(iter(read_catalog(file).tasks.values()))


@pytest.mark.parametrize("order", ["round-robin", "simultaneous", "random"])
@pytest.mark.parametrize("size", range(2, 7))
def test_no_prompt_holds_what_its_seat_may_not_see(config, size, order):
    """A search's simulated partners and its judge count as its own seat."""
    search = {"samples": 2, "horizon": 1}
    policies = {"ahead": {"model": "agent", "thought": "mental_state", "search": search}}
    turns = 2 if order == "simultaneous" else size + 1
    keys = config(group_tasks(size), policies=policies, order=order, seed=size, max_turns=turns)
    run = duologue.run(keys)
    (row,) = run.episodes.to_dicts()
    assert row["status"] == "ok"
    for seat in {move["seat"] for move in row["turns"]}:
        shown = invoke("show", run.path, row["episode_id"], "--seat", seat).stdout
        assert "Not shown" not in shown
        assert set(re.findall(r"(?:GOAL|SECRET|ASIDE)(\d)X", shown)) == {str(seat)}
        last = max(move["turn"] for move in row["turns"] if move["seat"] == seat)
        for move in (one for one in row["turns"] if one["argument"] and one["seat"] != seat):
            is_seen = move["turn"] < last and (move["to"] is None or seat in move["to"])
            assert (move["argument"] in shown) == is_seen
    judged = invoke("show", run.path, row["episode_id"], "--seat", "judge").stdout
    assert all(move["argument"] in judged for move in row["turns"])
    assert run.scores["seat"].sort().to_list() == list(range(size))


def test_a_private_move_reads_as_a_pass_to_those_it_did_not_reach(tmp_path):
    task, env = task_of(tmp_path, group_tasks(3)), Sotopia()

    def prompt(seat, action):
        question = (
            make_policy().take_seat(task, seat, env).question(Episode(task).after({0: action}))
        )
        return question.prompt(Prompts.load())

    whisper = Action("speak", "Psst.", to=(1,))
    assert 'Turn #0: Ann (privately to Ben) said: "Psst."' in prompt(1, whisper)
    assert prompt(2, whisper) == prompt(2, Action("none"))
    assert "Cat shares a flat." in prompt(0, whisper)


@pytest.mark.parametrize("to", [["Ann"], ["Zed"], ["Cat"], [1], {"Ben": 1}])
def test_a_private_move_cannot_name_oneself_a_stranger_or_one_who_left(tmp_path, to):
    episode = Episode(task_of(tmp_path, group_tasks(4))).after({2: Action("leave")})
    question = make_policy().take_seat(episode.task, 0, Sotopia()).question(episode)
    with pytest.raises(BadReply, match='"Ben", "Dev"'):
        question.parse({"action_type": "speak", "argument": "Psst.", "to": to})


@pytest.mark.parametrize("size", range(3, 7))
def test_a_group_ends_when_fewer_than_two_remain_or_after_everyone_has_passed(tmp_path, size):
    task = task_of(tmp_path, group_tasks(size))

    def length(action_type, env):
        episode = Episode(task)
        while not env.stop_reason(episode):
            episode = episode.after(dict.fromkeys(env.movers(episode, 0), Action(action_type)))
        return episode.num_turns, env.stop_reason(episode)

    assert length("leave", Sotopia()) == (size - 1, "leave")
    assert length("none", Sotopia()) == (size + 1, "stale")
    assert length("none", Sotopia(max_passes=1)) == (size, "stale")


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_pair_may_have_a_relationship_of_its_own(tmp_path, is_listed):
    ties = {"relationships": [{"characters": ["Cat", "Ann"], "relationship": "family"}]}
    listed = {"tasks": [{"scenario": "flat3", "characters": NAMES[:3]} | ties]}
    task = task_of(tmp_path, group_tasks(3, "stranger") | (listed if is_listed else ties))
    known = [[bool(one.bio) for one in seat_view(task, seat).participants] for seat in range(3)]
    assert known == [[True, False, True], [False, True, False], [True, False, True]]


def test_pairings_seat_a_policy_in_each_place_and_the_statistics_name_the_mix(config, server):
    policies = {name: {"model": "agent"} for name in "abc"}
    pairings = [["a", "b", "c"], ["b", "b", "c"]]
    run = duologue.run(config(group_tasks(3), policies=policies, pairings=pairings, repeats=2))
    assert run.episodes["policies"].unique().sort().to_list() == pairings
    tables = duologue.compare(run, baseline="b")
    counts = (
        tables["pairings"].filter(dimension="goal").select("policy", "partner", "planned", "scored")
    )
    assert counts.rows() == [
        ("a", "b + c", 2, 2),
        ("b", "a + c", 2, 2),
        ("b", "b + c", 4, 4),
        ("c", "a + b", 2, 2),
        ("c", "b", 2, 2),
    ]
    assert tables["differences"].filter(policy="a", dimension="goal")["pairs"].item() == 2
    assert "Seat 2" in invoke("show", run.path, "--policy", "b", "--policy", "b").stdout
    asked = {body["max_tokens"] for body in server.bodies if body["model"] == "judge"}
    assert asked == {4096 * 3 // 2}
    invoke("report", run.path)


def test_a_tested_policy_takes_each_seat_among_copies_of_its_partner(config):
    policies = {name: {"model": "agent"} for name in "ab"}
    run = duologue.run(config(group_tasks(4), policies=policies, pairings={"against": "b"}))
    seatings = run.episodes.sort("tested_seat")["policies"].list.join("")
    assert seatings.to_list() == ["abbb", "babb", "bbab", "bbba"]
    assert duologue.compare(run)["leaderboard"].select("policy", "scored").rows() == [("a", 4)]


def test_a_lookahead_takes_the_others_mean_as_the_partners_score(config, tmp_path, server):
    settings = {"target": "agent", "contexts": 3, "horizon": 2}
    run = duologue.run(config(group_tasks(3), job="lookahead", lookahead=settings))
    assert run.counts["lookahead"].ok == 3
    assert (run.candidates["partner_score"] % 1 == 0.5).any()
    invoke("export", run.path, "--out", tmp_path / "sft.jsonl")
    rows = pl.read_ndjson(tmp_path / "sft.jsonl")["messages"].to_list()
    assert {row[0]["content"] for row in rows} <= set(server.prompts("agent"))
    assert any("to" in json.loads(row[1]["content"]) for row in rows if row[1]["content"][0] == "{")


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"job": "corpus", "corpus": {"expert": "agent", "rater": "judge"}}, "defined for two"),
        ({"metrics": {"goal_curve": {"model": "judge"}}}, "metrics: .* defined for two seats"),
        (
            {"pairings": [["plain", "plain"]]},
            r"\[plain, plain\] fills 2 seats, and the tasks have 3",
        ),
    ],
)
def test_what_is_defined_for_two_says_so_before_any_work(config, server, keys, message):
    with pytest.raises(InputError, match=message):
        duologue.run(config(group_tasks(3), **keys))
    assert not server.bodies


def test_too_few_goals_are_an_error(config):
    tasks = group_tasks(3) | {"characters": group_tasks(4)["characters"]}
    with pytest.raises(InputError, match="has 3 agent_goals, and there are 4 characters"):
        duologue.run(config(tasks))


def test_a_dumps_group_scenarios_get_drawn_characters(config, tmp_path, logged):
    def store(kind, pk, record):
        (folder := tmp_path / "dump" / kind).mkdir(parents=True, exist_ok=True)
        write_config(folder / f"{pk}.json", record | {"pk": pk})

    for size in (2, 4):
        scenario = {
            "scenario": "A flat.",
            "agent_goals": ["Win."] * size,
            "game_metadata": {"a": 1},
        }
        store(
            "EnvironmentProfile",
            f"flat{size}",
            scenario | {"age_constraint": "[(18, 70), (18, 70)]"},
        )
    for name in NAMES:
        store("AgentProfile", name, {"first_name": name})
    tasks = {"source": str(tmp_path / "dump"), "sample": 2, "sampler": "uniform"}
    keys = config({}, max_turns=2) | {"tasks": tasks}
    pairs = duologue.run(keys).episodes
    assert any("set tasks.seats to 4 or all" in one for one in logged)
    both = duologue.run(keys, {"tasks.seats": "all"}).episodes
    assert sorted(both["policies"].list.len()) == [2, 2, 4, 4]
    assert pairs.join(both, on=["episode_id", "num_turns"]).height == 2


def test_a_fractional_judge_turns_the_scores_into_floats_and_keeps_the_earlier_ones(config):
    keys = config(group_tasks(2))
    before = duologue.run(keys).scores
    tact = {"name": "tact", "low": 0, "high": 1.5, "fractional": True, "rubric": "Tact."}
    run = duologue.run(
        keys | {"job": "judge", "judge": {"model": "judge", "name": "j", "dimensions": [tact]}}
    )
    after = pl.read_parquet(f"{run.path}/scores")
    assert (before["score"].dtype, after["score"].dtype) == (pl.Int64, pl.Float64)
    assert after.filter(judge="judge")["score"].to_list() == before["score"].to_list()
