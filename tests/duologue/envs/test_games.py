import json
import random
import re

import polars as pl
import pytest

import duologue
from duologue import Choice
from duologue.errors import InputError
from tests.helpers.games import NAMES, Pot, random_player
from tests.helpers.servers import completion, prompt_of
from tests.helpers.support import inline_config, invoke, write_config


@pytest.fixture
def config(server, tmp_path):
    server.script = random_player

    def make(game=Pot, size=3, **keys):
        defaults = {"environment": {"kind": game, "size": size}, "judge": None, "max_turns": 20}
        return inline_config(server.url, tmp_path / "run", **defaults | keys)

    return make


def moves_of(run):
    return run.episodes.select("episode_id", "turns").explode("turns").unnest("turns")


def test_the_rules_score_with_fractions_and_a_model_judges_beside_them(config):
    run = duologue.run(config(judge={"model": "judge", "dimensions": ["goal"]}))
    paid = moves_of(run).filter(action_type="pay")
    for (id,), own in paid.group_by("episode_id"):
        coins = [json.loads(one)["coins"] for one in own["argument"]]
        die = run["outcomes"].filter(episode_id=id)["value"].item()
        scores = run.scores.filter(episode_id=id, judge="rules", dimension="coins").sort("seat")
        assert scores["score"].to_list() == [10 - one + (2 * sum(coins) + die) / 3 for one in coins]
    assert paid["to"].to_list() == [[]] * 9
    assert run.scores.filter(judge="judge").height == 9
    assert pl.read_parquet(f"{run.path}/scores")["score"].dtype == pl.Float64
    assert duologue.compare(run)["leaderboard"]["dimension"].to_list() == ["coins", "goal"]


def test_an_illegal_move_is_asked_for_again_with_the_reason(config, server):
    def stubborn(body):
        if '"pay"' in (prompt := prompt_of(body)):
            coins = 3 if "Seven is unlucky." in prompt else 7
            return completion(
                json.dumps({"action_type": "pay", "argument": {"coins": coins, "why": "a"}})
            )
        return random_player(body)

    keys = config()
    server.script = stubborn
    run = duologue.run(keys)
    assert set(moves_of(run).filter(action_type="pay")["argument"]) == {'{"coins": 3, "why": "a"}'}
    assert run.calls.filter(status="illegal_move")["error"].to_list() == ["Seven is unlucky."] * 9

    failed = duologue.run(keys | {"out": keys["out"] + "2", "max_tries": 1})
    assert set(failed.episodes["stop_reason"]) == {"illegal_move"}
    assert set(moves_of(failed)["action_type"]) == {"speak"}
    server.bodies.clear()
    assert duologue.run(keys | {"out": keys["out"] + "2", "max_tries": 1}).counts["play"].ok == 3
    assert len(server.prompts("agent")) == 9


@pytest.mark.parametrize("size", range(2, 7))
def test_no_prompt_holds_what_its_seat_may_not_see(config, size):
    """With a thought, a controller and a search, whose simulated partners belong to its seat."""
    extras = {"thought": "mental_state", "controller": {"kind": "random", "evaluator": "rules"}}
    policies = {"ahead": {"model": "agent", "search": {"samples": 2, "horizon": 2}} | extras}
    run = duologue.run(
        config(size=size, policies=policies, tasks={"limit": 1}, seed=size, max_tries=9)
    )
    secrets = json.loads(run.tasks["data"].item())["secrets"]
    moves, calls = moves_of(run).to_dicts(), run.calls.to_dicts()
    assert run.counts["play"].ok == 1
    assert {"sample", "sample_thought", "simulate"} <= {call["role"] for call in calls}
    for call in calls:
        turn, seat = map(int, call["place"].split("/")[:2])
        found = {n for n, secret in enumerate(secrets) if str(secret) in call["prompt"]}
        is_own = f"You are {NAMES[seat]}." in call["prompt"]
        assert found == ({seat} if is_own else set())
        for move in moves:
            reached = move["to"] is None or seat in (move["seat"], *move["to"])
            if re.search(r"TEXT\d+X", move["argument"])[0] in call["prompt"]:
                assert reached
                assert move["turn"] < turn or move["seat"] == seat
            elif is_own:
                assert not (reached and move["turn"] < turn)
    assert run.steps["reward"].count() > 0


def test_an_oracle_does_see_the_others_and_a_game_without_imagine_needs_one(config):
    class Blind(Pot):
        imagine = duologue.Game.imagine

    def keys(**search):
        return config(Blind, policies={"p": {"model": "agent", "search": {"samples": 2} | search}})

    with pytest.raises(InputError, match=r"has no method `imagine`.*oracle: true"):
        duologue.run(keys())
    run = duologue.run(keys(oracle=True))
    prompts = "".join(run.calls.filter(pl.col("place").str.starts_with("0/0/"))["prompt"])
    assert all(str(one) in prompts for one in json.loads(run.tasks["data"][0])["secrets"])


def test_a_stored_game_is_shown_exported_and_reported_without_its_code(config, tmp_path, server):
    policies = {"ahead": {"model": "agent", "search": {"samples": 3, "horizon": 3}}}
    run = duologue.run(config(policies=policies, max_tries=9))
    id, sent = run.episodes["episode_id"][0], set(server.prompts("agent"))
    assert "(in secret) [pay]" in invoke("show", run.path, id).stdout
    shown = invoke("show", run.path, id, "--seat", 2).stdout
    assert "and Agent1 are plain text" in shown
    assert "Not shown" not in shown
    for format, column in (("sft", "messages"), ("dpo", "prompt")):
        invoke(
            "export", run.path, "--format", format, "--out", file := tmp_path / f"{format}.jsonl"
        )
        rows = pl.read_ndjson(file)[column].to_list()
        assert rows
        assert {row[0]["content"] for row in rows} <= sent
    replies = {row[1]["content"] for row in pl.read_ndjson(tmp_path / "sft.jsonl")["messages"]}
    assert {json.loads(one)["move"]["action_type"] for one in replies} == {"speak", "pay"}
    invoke("export", run.path, "--format", "sotopia", "--out", tmp_path / "episodes.jsonl")
    invoke("report", run.path)
    assert "Outcomes by pairing" in (tmp_path / "run/report.html").read_text()
    judged = duologue.run(inline_config(server.url, run.path, job="judge"))
    assert judged.scores.filter(judge="judge").height == 3 * 3 * 7


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_lookahead_is_scored_by_rule_and_exports_the_prompts_it_sent(
    config, tmp_path, server, is_stored
):
    settings = {"target": "agent", "contexts": 6, "per_scenario": "all", "horizon": 4}
    if is_stored:
        settings["source"] = duologue.run(config(max_tries=9)).path
    keys = config(job="lookahead", lookahead=settings, max_tries=9) | {
        "out": str(tmp_path / "ahead")
    }
    run = duologue.run(keys)
    assert run.counts["lookahead"].ok == 6
    assert run.candidates["target_score"].is_between(0, 100).all()
    assert run.info["meaning"]["method"]["keep"]["threshold"] == 90
    assert "judge" not in set(run.calls["role"])
    invoke("export", run.path, "--out", tmp_path / "sft.jsonl")
    rows = pl.read_ndjson(tmp_path / "sft.jsonl")["messages"].to_list()
    assert {row[0]["content"] for row in rows} <= set(server.prompts("agent"))
    assert "Rollout 0" in invoke("show", run.path, run.contexts["context_id"][0]).stdout
    invoke("report", run.path)


class Payer:
    def __init__(self, coins):
        self.coins = coins

    async def act(self, turn):
        assert turn.status == f"STATUS{turn.state['secrets'][turn.seat]}"
        if "speak" in turn.actions:
            return {"action_type": "speak", "argument": "Hello.", "to": []}
        return {"action_type": "pay", "argument": {"coins": self.coins, "why": "So."}}


def test_a_class_needs_no_model_and_its_illegal_move_is_never_played(config):
    def keys(coins):
        policy = {"agent": Payer, "agent_options": {"coins": coins}}
        return config(policies={f"pays{coins}": policy}, models={})

    assert set((run := duologue.run(keys(2))).episodes["stop_reason"]) == {"finished"}
    with pytest.raises(duologue.RunError, match=r"returned no valid action. Seven is unlucky"):
        duologue.run(keys(7))
    assert not moves_of(run)["argument"].str.contains('"coins": 7').any()


def test_a_session_steps_branches_and_scores_a_game(config):
    with duologue.Session(config(max_tries=9)) as session:
        whisper = {"action_type": "speak", "argument": "Psst.", "to": ["Cat"]}
        episode = session.step(session.start(session.tasks[0]), whisper)
        assert episode.moves[0].to == (2,)
        played = [session.play(one) for one in session.branch(episode, 2)]
        assert [one.stop_reason for one in played] == ["finished"] * 2
        verdict = session.score(played[0])
        saved = session.save().scores.filter(dimension="coins").sort("seat")
    assert [one["coins"] for one in verdict] == saved["score"].to_list()


def test_a_person_is_asked_again_and_sees_no_sealed_move(config, tmp_path, monkeypatch):
    lines = iter(["/to ben: Psst.", "/pay 11 no", "/pay 7 luck", '/pay why="for all" coins=4'])
    monkeypatch.setattr("duologue.jobs.play.job.read_line", lambda prompt: next(lines))
    file = write_config(tmp_path / "job.json", config("tests.helpers.games:Pot", max_tries=9))
    shown = invoke("play", file, "--participant", "p1").stdout
    moves = moves_of(duologue.open_run(tmp_path / "run"))
    assert moves.filter(seat=0).select("argument", "to").rows() == [
        ("Psst.", [1]),
        ('{"coins": 4, "why": "for all"}', []),
    ]
    assert "Seven is unlucky." in shown
    for move in moves.filter(pl.col("seat") > 0).to_dicts():
        is_shown = re.search(r"TEXT\d+X", move["argument"])[0] in shown
        assert is_shown == (move["to"] is None or 0 in move["to"])


def test_the_plan_bounds_the_calls(config, tmp_path):
    keys = config("tests.helpers.games:Pot", max_tries=1, max_turns=6)
    plan = invoke("plan", write_config(tmp_path / "job.json", keys)).stdout
    assert re.search(r"agent +agent +18 +54 ", plan), plan


def test_tasks_come_from_a_file_with_their_own_fields(config, tmp_path):
    file = tmp_path / "tasks.yaml"
    file.write_text("- {id: two, scenario: s, secrets: [1, 2]}\n- {secrets: [1, 2, 3, 4]}\n")
    run = duologue.run(config(tasks={"source": str(file)}, max_tries=9))
    assert sorted(run.episodes["policies"].list.len()) == [2, 4]
    file.write_text("- {secrets: [1, 2]}\n- {secret: [1, 2]}\n")
    with pytest.raises(InputError, match=r"tasks.yaml, record 1: Unknown key 'secret'. Did you"):
        duologue.run(config(tasks={"source": str(file)}))


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"dimensions": {"coins": 5}}, "needs `dimensions`"),
        ({"step": lambda self, state: state}, r"def step\(self, state, seat, action_type"),
        ({"players": lambda self, state: ["Ann"]}, "2 to 6 different names"),
        ({"movers": lambda self, state: 0}, "movers must give a list of seats"),
        ({"step": lambda self, *_: None}, "step must return the state"),
        ({"actions": lambda self, *_: {"bid": Choice("Bid.", int)}}, "argument of 'bid' cannot"),
        ({"scores": lambda self, state: [1, 2, 3]}, "scores gave paid as None"),
        ({"dimensions": {"n": (0, 5)}, "scores": lambda self, _: [0.5] * 3}, r"as \(0.0, 5.0\)"),
        ({"dimensions": {"coins": (0.0, 10.0)}}, "scores gave coins as .* from 0.0 to 10.0"),
        ({"step": lambda self, *move: Pot.step(self, *move) | {"die": random.random()}}, "again"),
        ({"movers": lambda self, state: []}, "at least one seat in the first state"),
        ({"outcomes": lambda self, state: {"winner": "Ann"}}, "outcomes must give a dict of"),
        ({"actions": lambda self, *_: {"bid": Choice("Bid.", to=1)}}, "or a list of seats"),
        ({"status": lambda self, state, seat: 1 / 0}, "line .*ZeroDivisionError"),
    ],
)
def test_a_mistake_in_a_game_is_named_before_any_call(config, server, members, message):
    with pytest.raises(InputError, match=message):
        duologue.run(config(type("Broken", (Pot,), members | {"__module__": __name__})))
    assert not server.bodies


def test_a_game_can_be_mended_until_an_episode_has_finished(config):
    class Peeking:
        async def act(self, turn):
            turn.note(state=repr(turn.state))
            return await turn.ask_model()

    def run(version):
        class Mended(Pot):
            def imagine(self, state, seat, rng):
                return state if version else 1 / 0

        keys = config(Mended, tasks={"limit": 1}, max_tries=9)
        keys["policies"] = {"peeking": {"model": "agent", "agent": Peeking}}
        return duologue.run(keys)

    with pytest.raises(duologue.RunError, match="ZeroDivisionError"):
        run(0)
    assert run(1).counts["play"].ok == 1
    with pytest.raises(InputError, match="the class has been edited"):
        run(2)


def test_a_resume_refuses_other_options_and_sotopia_keys_are_refused(config):
    duologue.run(config(tasks={"limit": 1}, max_tries=9))
    with pytest.raises(InputError, match=r"rules.game.options"):
        duologue.run(config(size=4))
    with pytest.raises(InputError, match="order: A game decides that itself"):
        duologue.run(config(order="random"))


def test_an_episode_that_does_not_replay_fails_and_keeps_its_turns(config, tmp_path):
    class Unsteady(Pot):
        def step(self, state, seat, action_type, argument, rng):
            is_real = action_type == "pay" and argument["why"].startswith("TEXT")
            state = super().step(state, seat, action_type, argument, rng)
            return state | {"die": random.random()} if is_real else state

    with pytest.raises(duologue.DuologueError, match="another result"):
        duologue.run(config(Unsteady, tasks={"limit": 1}, max_tries=9))
    run = duologue.open_run(tmp_path / "run")
    episode = run.episodes.row(0, named=True)
    assert (episode["stop_reason"], len(episode["turns"])) == ("plugin_error", 6)
    assert run.scores.is_empty()
    assert "played again" in invoke("show", tmp_path / "run", episode["episode_id"]).stdout
    invoke("show", tmp_path / "run", episode["episode_id"], "--prompts")
    invoke("report", tmp_path / "run")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (None, "Give the path of a folder or file"),
        ("[]", "lists no tasks .* change tasks.source"),
        ("tasks: [{secrets: [1, 2]}]", "with no key above it"),
    ],
)
def test_advice_on_a_task_file_is_a_games_and_not_sotopias(config, tmp_path, text, message):
    if text:
        (tmp_path / "tasks.yaml").write_text(text)
    with pytest.raises(InputError, match=message):
        duologue.run(config(tasks={"source": str(tmp_path / "tasks.yaml")}))


def test_the_rules_need_no_entry_under_judge(config):
    with pytest.raises(InputError, match=r"without being named. Remove it from judge"):
        duologue.run(config(judge="rules"))


def test_a_game_has_no_table_of_sotopias_benchmark_command(config):
    pairings = {"against": "plain", "tested": "plain"}
    tables = duologue.compare(duologue.run(config(pairings=pairings, max_tries=9)))
    assert tables["leaderboard"].height == 1
    assert tables["benchmark"].is_empty()
