import json
import os
import random
from pathlib import Path

import polars as pl
import pytest

import duologue
from duologue.core.episode import Action
from duologue.data.game_tasks import draw_game_tasks, task_of_record
from duologue.envs.game_environment import load_game
from duologue.errors import BadReply, InputError
from tests.helpers.games import random_player
from tests.helpers.support import inline_config, invoke, make_policy

ENV = load_game("casino", {}, None)
RANKING = {"Firewood": 5, "Food": 4, "Water": 3}


@pytest.fixture(scope="session")
def casino_data():
    if not (folder := os.environ.get("DUOLOGUE_CASINO_DATA")):
        pytest.skip("DUOLOGUE_CASINO_DATA does not name the real data")
    return Path(folder).absolute()


def play(*moves, values=(RANKING, RANKING)):
    episode = ENV.restored(ENV.start(task_of_record(ENV, {"values": values}, "here"), 0))
    for action_type, *argument in moves:
        (seat,) = ENV.movers(episode, 0)
        agent = make_policy().take_seat(episode.task, seat, ENV)
        given = {"action_type": action_type, "argument": next(iter(argument), None)}
        episode = ENV.step(episode, {seat: agent.read(episode, given)})
    return episode


def dialogue(points=(17, 19), **changes):
    """The worked example, with its second participant moving first."""
    own, rest = {"Firewood": "2", "Food": "1", "Water": "1"}, {"Firewood": 1, "Food": 2, "Water": 2}
    offer = {"issue2youget": own, "issue2theyget": rest}
    info = {
        "value2issue": {"High": "Firewood", "Medium": "Food", "Low": "Water"},
        "value2reason": {"High": "Cold.", "Medium": "Hungry.", "Low": "A stream."},
        "demographics": {"ethnicity": "NEVER_STORED"},
    }
    return {
        "dialogue_id": 1,
        "chat_logs": [
            {"id": "b", "text": "Submit-Deal", "task_data": offer},
            {"id": "a", "text": "Accept-Deal", "task_data": {"data": "accept_deal"}},
        ],
        "participant_info": {
            id: info | {"outcomes": {"points_scored": one}}
            for id, one in zip("ab", points[::-1], strict=True)
        },
    } | changes


def test_the_worked_example():
    episode = play(("submit_deal", {"Firewood": 2, "Food": 1, "Water": 1}), ("accept_deal",))
    assert ENV.scores(episode) == [{"points": 17}, {"points": 19}]
    assert ENV.outcomes(episode) == {"deal": 1, "joint_points": 36, "pareto_efficient": 1}
    assert ENV.stop_reason(episode) == "deal"


def test_a_deal_that_both_could_improve_is_not_efficient():
    values = (RANKING, {"Firewood": 3, "Food": 4, "Water": 5})
    wrong_way = {"Firewood": 0, "Food": 1, "Water": 3}
    episode = play(("speak", "Hi"), ("submit_deal", wrong_way), ("accept_deal",), values=values)
    assert ENV.scores(episode) == [{"points": 23}, {"points": 19}]
    assert ENV.outcomes(play(("submit_deal", wrong_way), ("accept_deal",), values=values)) == {
        "deal": 1,
        "joint_points": 30,
        "pareto_efficient": 0,
    }


def test_who_rejects_moves_again_and_no_deal_gives_five_each():
    episode = play(("submit_deal", dict.fromkeys(RANKING, 3)), ("reject_deal",), ("walk_away",))
    assert [move.seat for move in episode.moves] == [0, 1, 1]
    assert ENV.scores(episode) == [{"points": 5}] * 2
    assert (ENV.stop_reason(episode), ENV.outcomes(episode)) == (
        "walk_away",
        {"deal": 0, "joint_points": 10},
    )


@pytest.mark.parametrize(
    "moves",
    [
        [("accept_deal",)],
        [("submit_deal", dict.fromkeys(RANKING, 4))],
        [("submit_deal", {"Food": 1})],
        [("submit_deal", dict.fromkeys(RANKING, True))],
        [("submit_deal", dict.fromkeys(RANKING, 1)), ("speak", "Hm.")],
    ],
)
def test_an_illegal_move_is_refused(moves):
    with pytest.raises(BadReply):
        play(*moves)


def test_a_seat_imagines_all_six_rankings_whatever_the_real_one():
    def imagined(values):
        episode = play(values=(RANKING, values))
        return [ENV.imagine(episode, 0, None, seed).task.scenario.goals for seed in range(60)]

    goals = imagined(RANKING)
    assert goals == imagined({"Firewood": 3, "Food": 5, "Water": 4})
    orders = {tuple(line.split(":")[0] for line in other.splitlines()) for _, other in goals}
    assert (len(orders), len({own for own, _ in goals})) == (6, 1)


def test_drawn_tasks_have_36_scenarios_unless_they_vary_and_the_splits_share_none():
    def scenarios(split, seed, **options):
        return set(draw_game_tasks(load_game("casino", options, None), 300, split, seed).scenarios)

    assert len(scenarios("all", 0)) == 36
    assert len(scenarios("all", 0, vary=True)) > 250
    assert scenarios("train", 0).isdisjoint(scenarios("test", 1))


def test_random_play_keeps_the_rules_invariants():
    rng = random.Random(0)
    for task in draw_game_tasks(
        env := load_game("casino", {"vary": True}, 12), 60, "all", 0
    ).tasks.values():
        episode = env.restored(env.start(task, 0))
        while not env.stop_reason(episode):
            (seat,) = env.movers(episode, 0)
            legal = rng.choice(episode.state.observation(seat).actions[:2])
            counts = {
                good: rng.randint(0, 3) for good in json.loads(task.scenario.data)["values"][0]
            }
            value = "Hm." if legal.takes_free_text else counts
            episode = env.step(episode, {seat: Action(legal.action_type, legal.stored(value))})
        points = [one["points"] for one in env.scores(episode)]
        assert points == [5, 5] or env.stop_reason(episode) == "deal"
        assert env.scores(episode.without_state()) == env.scores(episode)
        assert env.outcomes(episode)["joint_points"] == sum(points)


@pytest.mark.parametrize(
    ("name", "figures"),
    [
        ("casino_train.json", (900, 876, 588, 33_462, 18.59, 1037, 152, 24)),
        ("casino_valid.json", (30, 30, 20, 1148, 19.1333, 32, 2, 0)),
    ],
)
def test_the_public_files_give_the_published_figures(casino_data, tmp_path, name, figures):
    invoke("import", casino_data / name, "--out", tmp_path / "run")
    run = duologue.open_run(tmp_path / "run")
    totals = dict(run["outcomes"].group_by("name").agg(pl.sum("value")).rows())
    kinds = run.episodes["turns"].explode().struct["action_type"].to_list()
    points = run.scores.filter(judge="rules", dimension="points")["score"]
    assert (
        *(run.episodes.height, totals["deal"], totals["pareto_efficient"]),
        *(points.sum(), round(points.mean(), 4)),
        *map(kinds.count, ("submit_deal", "reject_deal", "walk_away")),
    ) == figures


def test_people_are_ranked_beside_scripts_and_give_contexts(tmp_path, server):
    file, people = tmp_path / "dialogues.json", tmp_path / "people"
    file.write_text(json.dumps([dialogue(), dialogue(dialogue_id=2)]))
    invoke("import", file, "--out", people)
    invoke("import", file, "--out", people)
    stored = duologue.open_run(people)
    assert stored.scores.sort("episode_id", "seat")["score"].to_list() == [17, 19, 17, 19]
    assert "NEVER_STORED" not in str(stored.tasks.to_dicts())

    played = duologue.run(
        "casino/scripted", {"out": tmp_path / "played", "tasks.source": str(file)}
    )
    board = duologue.compare(people, played)["leaderboard"]
    assert board.drop_nulls("rank")["policy"].sort().to_list() == [
        "conceder",
        "people",
        "threshold",
    ]
    assert "Chawla" in played.info["credit"]

    server.script = random_player
    keys = {"job": "lookahead", "lookahead": {"source": str(people), "target": "agent"}}
    config = inline_config(server.url, tmp_path / "ahead", environment="casino", judge=None, **keys)
    contexts = duologue.run(config).contexts
    assert sorted(contexts["episode_id"]) == ["casino-1", "casino-2"]


@pytest.mark.parametrize(
    ("record", "message"),
    [
        (dialogue(points=(18, 19)), r"points_scored is \[18, 19\], and the rules give \[17, 19\]"),
        (dialogue(chat_logs=[{"id": "a", "text": "Accept-Deal"}]), "chat_logs.0: Is not a legal"),
        (dialogue(chat_logs=[{"id": "a", "text": "Hi"}] * 2), "chat_logs.1: It is not this camper"),
        (dialogue(chat_logs=[{"id": "c", "text": "Hi"}]), "chat_logs.0.id: Should be a key"),
    ],
)
def test_a_bad_dialogue_is_named_and_nothing_is_imported(tmp_path, record, message):
    (file := tmp_path / "dialogues.json").write_text(json.dumps([dialogue(), record]))
    with pytest.raises(InputError, match=f"dialogues.json, record 1.*{message}"):
        invoke("import", file, "--out", tmp_path / "run")
    assert not (tmp_path / "run/run.json").exists()


def test_the_scripts_need_no_model_and_keep_to_their_thresholds(tmp_path):
    run = duologue.run("casino/scripted", {"out": tmp_path / "run", "tasks.limit": 12})
    rows = run.scores.join(run.episodes, on="episode_id").with_columns(
        policy=pl.col("policies").list.get("seat")
    )
    least = dict(rows.filter(stop_reason="deal").group_by("policy").agg(pl.min("score")).rows())
    assert least["threshold"] >= 18
    assert least["conceder"] >= 12
    assert (run.calls.height, run.scores.height, run.scores["score"].dtype) == (0, 96, pl.Int64)
    shown = invoke("show", run.path, "--full", "--limit", 2).stdout
    assert shown.count("Scores by rule") == 2


def test_a_lookahead_counts_tasks_of_one_scenario_once(tmp_path, server):
    duologue.run("casino/scripted", {"out": tmp_path / "played", "pairings": "self"})
    lookahead = {"source": str(tmp_path / "played"), "target": "agent", "contexts": 1000}
    keys = {"job": "lookahead", "environment": "casino", "judge": None, "lookahead": lookahead}
    count = duologue.open_run(tmp_path / "played").tasks["scenario_id"].n_unique()
    with pytest.raises(duologue.DuologueError, match=f"Of its {count} scenarios"):
        duologue.run(inline_config(server.url, tmp_path / "ahead", **keys))
