from itertools import takewhile

import pytest

from duologue.core.model import Delivery
from duologue.methods.also.strategies import load_pool
from duologue.prompts import Prompts
from tests.helpers.steering import Improviser, column, play, services, steered, steps_of
from tests.helpers.support import make_judge, make_play, make_policy, most_calls, run_here, verdict

POOL = load_pool("default", "")
EVERY_KIND = {
    "also": {"dynamic": "m"},
    "instinct": {"width": 4},
    "opro": {"optimiser": "m"},
    "evoprompt": {"optimiser": "m", "placement": "whole_persona"},
    "promptbreeder": {"optimiser": "m", "loop": "released"},
    "exp3": {},
    "random": {},
    "fixed": {"strategy": "grit"},
    "vanilla": {},
}


async def test_only_the_steered_seat_reads_a_strategy_and_only_the_present_one():
    model = Improviser()
    ran = await play(make_policy(), steered("random"), model, judges=(make_judge(),))
    await run_here(ran.result.follow_ups[0], model)
    actions = model.prompts("action")
    for step, prompt in zip(steps_of(ran, 1), actions[1::2], strict=True):
        assert [arm for arm in range(1, 13) if POOL[arm].text in prompt] == [step["arm"]][
            : step["arm"]
        ]
        assert prompt.find(step["text"]) < prompt.index("GOAL_B")
    assert len(set(column(ran, "arm", 1))) > 4
    for prompt in actions[::2] + model.prompts("verdict"):
        assert not any(strategy.text in prompt for strategy in POOL[1:])
    *evaluations, judging = model.prompts("verdict")
    assert all("still going on" in prompt and "SECRET_A" in prompt for prompt in evaluations)
    assert "still going on" not in judging


async def test_a_strategy_at_the_end_keeps_the_transcript_in_the_shared_prefix():
    shared = {}
    for placement in ("persona", "end"):
        model = Improviser()
        await play(steered("random", placement=placement), model=model)
        lines = zip(
            *(prompt.splitlines() for prompt in model.prompts("action")[10::2]), strict=False
        )
        shared[placement] = str(list(takewhile(lambda same: len(set(same)) == 1, lines)))
    assert ("Turn #9" in shared["end"], "Turn #0" in shared["persona"]) == (True, False)


async def test_vanilla_plays_the_very_episode_that_no_controller_does():
    plain, vanilla = await play(make_policy()), await play(steered("vanilla"))
    assert vanilla.episode["turns"] == plain.episode["turns"]
    assert None not in column(vanilla, "reward")[:-1]
    unevaluated = await play(steered("vanilla", evaluator=None))
    assert unevaluated.calls == [call for call in unevaluated.calls if call.role == "agent"]


async def test_each_seat_gets_its_own_reward_and_a_zero_is_a_reward():
    model = Improviser(
        verdict=lambda _: verdict((0, -5, 0, -10, -10, -5, 0), (10, 5, 10, 0, 0, 5, 10))
    )
    ran = await play(steered(), steered(), model, max_turns=4, order="simultaneous")
    assert column(ran, "reward") == [0, 0, 0, None]
    assert column(ran, "reward", 1) == [1, 1, 1, None]
    assert (column(ran, "num_samples")[-1], len(model.prompts("verdict"))) == (3, 3)
    assert steps_of(ran)[0]["reward_scores"][1] == {"dimension": "relationship", "score": -5}


async def test_a_failed_evaluation_drops_its_sample_and_stays_failed_when_the_episode_goes_on():
    def fail_on_two_turns(request):
        return {} if "Turn #2\n" in request.prompt and "Turn #3\n" not in request.prompt else None

    def break_down(request):
        return Delivery(None, reason="bad_request") if "turn #7." in request.prompt else None

    whole = await play(steered(), model=Improviser(verdict=fail_on_two_turns))
    assert column(whole, "reward")[0] is None
    assert "invalid_reply" in column(whole, "reward_error")[0]
    assert column(whole, "num_samples")[:3] == [0, 0, 1]

    broken = await play(steered(), model=Improviser(verdict=fail_on_two_turns, action=break_down))
    assert (broken.result.reason, len(steps_of(broken))) == ("bad_request", 4)
    model = Improviser()
    again = await play(steered(), model=model, recorded=broken.calls + broken.decisions)
    assert "turn #7." in model.requests[0].prompt
    assert steps_of(again)[:3] == steps_of(whole)[:3]


async def test_an_evaluator_whose_key_is_bad_is_not_shrugged_off():
    model = Improviser(verdict=lambda _: Delivery(None, reason="bad_key"))
    assert (await play(steered(), model=model)).result.reason == "bad_key"


@pytest.mark.parametrize("kind", EVERY_KIND)
async def test_an_episode_replays_whole_and_stays_within_its_planned_calls(kind):
    policy = steered(kind, **EVERY_KIND[kind])
    first = await play(policy, policy)
    assert first.result.reason is None
    assert len(first.calls) <= most_calls(make_play(policies=(policy, policy)))
    assert len({entry.place for entry in first.calls + first.decisions}) == len(
        first.calls + first.decisions
    )

    model, using = Improviser(), services()
    replayed = await play(policy, policy, model, using, recorded=first.calls + first.decisions)
    assert (model.requests, using.embedder.texts) == ([], [])
    assert replayed.result.rows()["steps"] == first.result.rows()["steps"]
    assert steps_of(await play(policy, policy), 1) == steps_of(first, 1)


async def test_draws_are_matched_between_rules_and_differ_between_seats_and_repeats():
    random, flat = steered("random"), steered(eta=0)
    ran = await play(random, random)
    assert column(await play(flat), "arm") == column(ran, "arm")
    assert column(ran, "arm", 1) != column(ran, "arm")
    assert column(await play(random, repeat=1), "arm") != column(ran, "arm")


@pytest.mark.parametrize("placement", ["persona", "end"])
async def test_a_template_that_leaves_the_strategy_out_is_an_error(placement):
    prompts = Prompts(Prompts.load().sources | {"agents/sotopia.j2": "You are {{ name }}."})
    policy = steered("fixed", strategy="grit", placement=placement)
    ran = await run_here(make_play(policies=(policy, policy)), Improviser(), prompts=prompts)
    assert "leaves out the seat's strategy" in ran.result.error


async def test_a_users_own_agent_is_steered_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.py").write_text(
        "class Mine:\n    async def act(self, turn):\n        return await turn.ask_model()\n"
    )
    model = Improviser()
    policy = make_policy(agent="mine:Mine", controller={"kind": "fixed", "strategy": "grit"})
    await play(policy, model=model, max_turns=1)
    assert POOL[10].text in model.prompts("action")[0]


async def test_a_learner_that_gets_no_reward_fails_its_episode_and_can_go_on_later():
    broken = await play(steered(), model=Improviser(verdict=lambda _: {}))
    assert (broken.result.reason, broken.episode["num_turns"]) == ("invalid_reply", 6)
    mended = await play(steered(), recorded=broken.calls)
    assert [reward is None for reward in column(mended, "reward")[:4]] == [True, True, False, False]
