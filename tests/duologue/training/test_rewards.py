"""GRPO's rewards, for replies that are given here."""

import json

import pytest

import duologue
from duologue.config.loading import load_config
from duologue.core.model import ChatReply, Delivery
from duologue.errors import InputError, RunError
from duologue.jobs.running.cell import Cell
from duologue.jobs.running.work import demand_of
from duologue.training.rewards import Drawn, reward_replies
from duologue.training.rollouts import Rollouts
from tests.helpers.support import ScriptedModel, act, built_in_prompts, inline_config, invoke

MODELS = {"m": {"model": "tiny"}, "j": {"backend": "openai", "model": "j"}}


def cell_of(source, reward, **keys):
    invoke("export", source, "--format", "grpo", "--out", data := f"{source}.jsonl")
    train = {"method": "grpo", "data": data, "model": "m", "reward": reward}
    config = {"job": "train", "out": f"{source}-out", "models": MODELS, "train": train} | keys
    return Cell(load_config(config))


def plan_of(*arguments, **keys):
    return cell_of(*arguments, **keys).job.plan


async def rewards(plan, turn, replies, generate=None, judge=None):
    chat = next(one for one in plan.chats if one.row["turn"] == turn)
    limits = {"max_tries": 1, "batch_size": 8}
    rollouts = Rollouts("m", generate, {"j": judge}, built_in_prompts(), **limits)
    drawn = [Drawn(chat, *([one] if isinstance(one, str) else one)) for one in replies]
    scopes = [rollouts.scope(f"{number}/", 0) for number in range(len(drawn))]
    return await reward_replies(plan.reward, drawn, scopes, rollouts)


def move(action_type, **argument):
    return json.dumps({"move": {"action_type": action_type, "argument": argument}})


@pytest.fixture
def casino(tmp_path):
    task = {"values": [{"A": 5, "B": 4, "C": 3}, {"A": 3, "B": 4, "C": 5}]}
    (tasks := tmp_path / "tasks.json").write_text(json.dumps([task]))
    keys = {"out": str(tmp_path / "run"), "tasks.source": str(tasks), "tasks.limit": None}
    return duologue.run("casino/scripted", keys).path


async def test_a_reply_is_played_on_and_scored_by_rule_and_an_invalid_one_is_lowest(casino):
    plan = plan_of(
        casino, {"judge": "rules", "partner": {"agent": "threshold"}}, environment="casino"
    )
    fair, greedy = move("submit_deal", A=3, B=1, C=0), move("submit_deal", A=3, B=3, C=3)
    replies = [fair, greedy, move("accept_deal"), "Gladly!", (fair, True)]
    found = await rewards(
        plan, 0, replies, lambda asked: [ChatReply(move("walk_away"))] * len(asked)
    )
    assert [one.reward for one in found] == [19, 5, 0, 0, 0]
    reasons = [one.error and one.error.partition(":")[0] for one in found]
    assert reasons == [None, None, "illegal_move", "malformed_json", "truncated"]


def test_only_a_model_that_plays_or_judges_beside_the_trained_one_is_started(casino):
    def started(**reward):
        cell = cell_of(casino, {"judge": "rules"} | reward, environment="casino")
        return set(demand_of([cell]).models(cell.config))

    assert (started(), started(partner={"agent": "conceder"})) == (set(), set())
    assert (started(partner="m"), started(partner="j")) == ({"m"}, {"j"})


def test_data_of_another_game_and_a_function_with_no_lowest_are_refused(casino):
    with pytest.raises(InputError, match=r"played in another one .max_turns: was 40"):
        plan_of(casino, "rules", environment="casino", max_turns=6)
    with pytest.raises(InputError, match=r"train.reward.lowest: Missing"):
        plan_of(casino, lambda rollout: 1, environment="casino")
    with pytest.raises(InputError, match=r"(?s)line \d+: KeyError: 'nope'.*trial on made-up"):
        plan_of(casino, {"function": lambda r: r.row["nope"], "lowest": 0}, environment="casino")


@pytest.fixture
def sotopia(tmp_path, server):
    return duologue.run(inline_config(server.url, tmp_path / "run", tasks={"limit": 1})).path


async def test_a_judge_that_fails_leaves_the_reward_missing_and_one_that_is_down_stops(sotopia):
    plan = plan_of(sotopia, {"judge": "j", "horizon": 0})
    verdict = json.dumps({"participant": {"goal": {"reasoning": "So.", "score": 7}}})
    judge = ScriptedModel(verdict, "Garbled")
    found = await rewards(plan, 1, [act(argument="ONE"), act(argument="TWO")], judge=judge)
    assert [one.reward for one in found] == [7, None]
    assert ["ONE" in one for one in judge.prompts] == [True, False]
    with pytest.raises(RunError, match="outage"):
        await rewards(plan, 1, [act()], judge=ScriptedModel(Delivery(None, reason="outage")))


async def test_the_example_rewards_a_turn_by_its_share_in_each_score(sotopia):
    judge = {"model": "j", "prompt": "sotopia", "dimensions": ["goal", "relationship", "knowledge"]}
    keys = {"function": "examples.turn_rewards:reward", "judge": judge, "lowest": -1, "horizon": 1}
    scores = {"goal": 8, "relationship": 0, "knowledge": 3}
    seat = {name: {"reasoning": "So.", "score": score} for name, score in scores.items()}
    model = ScriptedModel(
        json.dumps({"goal": 3, "relationship": 0, "knowledge": 1}),
        json.dumps({"participant_1": seat, "participant_2": seat}),
    )
    partner = [ChatReply(act(argument="ANSWER"))]
    (found,) = await rewards(plan_of(sotopia, keys), 0, [act()], lambda _: partner, model)
    assert found.reward == pytest.approx((0.8 + 0 + 0.1) / 3)
    assert all("ANSWER" in one for one in model.prompts)
