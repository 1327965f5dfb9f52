import pytest

from duologue.core.model import ChatReply, Delivery
from duologue.prompts import Prompts
from tests.helpers.steering import Improviser, play, steered
from tests.helpers.support import make_judge, make_play, make_policy, run_here


@pytest.mark.parametrize("prompt", ["sotopia", "toma"])
@pytest.mark.parametrize("kind", ["mental_state", "plan", "step_by_step"])
async def test_a_thought_is_stored_and_reaches_only_its_own_action(prompt, kind):
    model, thinker = Improviser(), make_policy(prompt=prompt, thought=kind)
    ran = await play(make_policy(), thinker, model, max_turns=4, judges=(make_judge(),))
    await run_here(ran.result.follow_ups[0], model)
    thoughts = [turn["thought"] for turn in ran.episode["turns"]]
    assert [thought is None for thought in thoughts] == [True, False, True, False]
    for turn in (1, 3):
        readers = [request.prompt for request in model.requests if thoughts[turn] in request.prompt]
        assert readers == [model.prompts("action")[turn]]
    assert len(model.requests) == 4 + 2 + 1


@pytest.mark.parametrize(
    ("keys", "sees_bios"),
    [({}, True), ({"prompt": "toma"}, False), ({"prompt": "toma", "view": "standard"}, True)],
)
async def test_the_style_decides_the_bios_and_thinking_does_not(keys, sees_bios):
    model = Improviser()
    await play(make_policy(thought="mental_state", **keys), model=model, max_turns=1)
    for request in model.requests:
        assert ("SECRET_A" in request.prompt, "PUBLIC_B" in request.prompt) == (sees_bios,) * 2
        assert ("GOAL_A" in request.prompt, "GOAL_B" in request.prompt) == (True, False)


@pytest.mark.parametrize(
    ("second_order", "long_forms"), [(True, [0, 0, 0, 1, 1]), (False, [0] * 5)]
)
async def test_a_mental_state_takes_its_long_form_from_six_turns(second_order, long_forms):
    model = Improviser()
    await play(make_policy(thought={"second_order": second_order}), model=model, max_turns=10)
    assert ["six to eight" in prompt for prompt in model.prompts("thought")] == long_forms


async def test_a_thinker_under_a_controller_reads_its_strategy_in_both_calls():
    model, fixed = Improviser(), {"kind": "fixed", "strategy": "grit", "evaluator": "m"}
    await play(
        make_policy(prompt="toma", thought="mental_state", controller=fixed),
        model=model,
        max_turns=3,
    )
    thought, action = model.requests[:2]
    assert steered("random").controller.arms[10].text in thought.prompt.split("Before your next")[0]
    assert action.prompt.startswith(thought.prompt.split("Before your next")[0])
    assert "THOUGHT" not in model.prompts("verdict")[0]


async def test_a_thought_that_is_cut_short_is_asked_again_and_a_models_reasoning_is_removed():
    replies = [ChatReply("I think", "length"), ChatReply("<think>RAW</think>I\n hope. <|im_end|>")]
    model = Improviser(thought=lambda _: Delivery(replies.pop(0)))
    ran = await play(make_policy(thought="plan"), model=model, max_turns=1)
    assert ran.episode["turns"][0]["thought"] == "I hope. \\u003c|im_end|>"
    assert model.prompts("thought")[1].endswith("Be briefer. Reply again.")


async def test_a_template_that_leaves_the_thought_out_is_an_error():
    prompts = Prompts(Prompts.load().sources | {"agents/sotopia.j2": "You are {{ name }}."})
    unit = make_play(policies=(make_policy(thought="plan"),) * 2)
    assert (
        "leaves out `thought`" in (await run_here(unit, Improviser(), prompts=prompts)).result.error
    )


async def test_tomas_judge_scores_each_seat_apart_and_sees_one_goal_and_no_bio():
    def by_goal(request):
        return {
            "participant": {
                "goal": {"reasoning": "So.", "score": 3 if "GOAL_A" in request.prompt else 8}
            }
        }

    model, judge = Improviser(verdict=by_goal), make_judge(prompt="toma", dimensions=["goal"])
    ran = await play(make_policy(), model=model, max_turns=2, judges=(judge,))
    scores = (await run_here(ran.result.follow_ups[0], model)).result.rows()["scores"]
    assert [(one["seat"], one["score"]) for one in scores] == [(0, 3), (1, 8)]
    first, second = model.prompts("verdict")
    assert ("GOAL_B" in first, "GOAL_B" in second, "PUBLIC" in first + second) == (
        False,
        True,
        False,
    )
