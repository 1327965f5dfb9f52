import json

import pytest
from msgspec.structs import replace

from duologue.config.judges import RolloutJudgeConfig
from duologue.core.model import ChatReply, Delivery
from duologue.errors import ModelError, RunError
from duologue.training.conversations import converse, record_score
from duologue.training.rollouts import Rollouts
from duologue.training.trial import Step
from tests.helpers.support import (
    ScriptedModel,
    act,
    built_in_prompts,
    make_play,
    make_policy,
    make_task,
)

POLICIES = (make_policy(prompt="toma", thought="mental_state"), make_policy(prompt="toma"))
PLAYS = [
    make_play(replace(make_task(text=f"SCENE_{mark}"), id=mark), POLICIES, max_turns=2)
    for mark in "XYZ"
]


class Player:
    """Cannot serve scene Y."""

    def __init__(self):
        self.batches = []

    def __call__(self, requests):
        self.batches.append(requests)
        return [
            ModelError("context_overflow", "too long")
            if "SCENE_Y" in request.prompt
            else ChatReply(act() if request.schema.text else "A thought.")
            for request in requests
        ]


class Scorer:
    """Gives seat 0 a 9 and seat 1 a 4, but garbles seat 1 of scene Z."""

    async def deliver(self, request):
        score = 9 if "GOAL_A" in request.prompt else 77 if "SCENE_Z" in request.prompt else 4
        verdict = {"participant": {"goal": {"reasoning": "Because.", "score": score}}}
        return Delivery(ChatReply(json.dumps(verdict)))


async def check(player, judge, step=0, batch_size=8, recorded=()):
    rollout = RolloutJudgeConfig(model="j").build()
    limits = {"max_tries": 2, "batch_size": batch_size, "recorded": recorded}
    rollouts = Rollouts("m", player, {"j": judge}, built_in_prompts(), **limits)
    return await converse(rollout, PLAYS, rollouts, step), rollouts.calls


async def test_a_conversation_scores_the_mean_of_its_seats_or_nothing():
    scores, calls = await check(Player(), Scorer(), step=7)
    assert scores == [6.5, None, None]
    assert [call.place for call in calls if "/X/" in call.place][:3] == [
        "7/X/0/0/thought/0",
        "7/X/0/0/agent/0",
        "7/X/1/1/agent/0",
    ]


async def test_a_check_that_is_taken_again_makes_no_call_again():
    scores, calls = await check(Player(), Scorer())
    assert await check(None, None, recorded=calls) == (scores, [])


async def test_conversations_share_batches_and_every_check_draws_the_same():
    first, later = Player(), Player()
    await check(first, Scorer(), step=0, batch_size=2)
    await check(later, Scorer(), step=5, batch_size=2)
    assert [len(batch) for batch in first.batches] == [2, 1, 2, 2]
    drawn = [[(x.prompt, x.seed) for batch in one.batches for x in batch] for one in (first, later)]
    assert drawn[0] == drawn[1]


async def test_a_judge_that_is_down_stops_the_job():
    with pytest.raises(RunError, match="outage"):
        await check(Player(), ScriptedModel(Delivery(None, reason="outage", detail="No reply.")))


async def test_a_fault_in_generating_leaves_no_conversation_waiting():
    def broken(requests):
        raise MemoryError

    with pytest.raises(MemoryError):
        await check(broken, Scorer())


@pytest.mark.parametrize(("min_scored", "expected"), [(0.5, 7.0), (0.51, None)])
def test_a_check_that_scored_too_few_has_no_score(min_scored, expected):
    step = Step(step=1, epoch=1.0)
    record_score(step, [6.0, None, 8.0, None], min_scored)
    assert (step.score, step.num_scored) == (expected, 2)
