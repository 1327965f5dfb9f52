import json
import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from duologue import errors
from duologue.core.model import ChatReply, Delivery
from tests.helpers.support import ScriptedModel, act, make_play, make_policy, make_task, run_here


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("Certainly! {", "malformed_json"),
        ("[" * 100_000, "malformed_json"),
        ('{"action_type": "leave", "action_type": "none"}', "malformed_json"),
        ("[]", "invalid_reply"),
        ('{"argument": "Hi"}', "invalid_reply"),
        (act("shout"), "invalid_reply"),
        (act(argument="  "), "invalid_reply"),
        (act(argument=7), "invalid_reply"),
        (act(argument="\ud83d"), "invalid_reply"),
        (act(argument="My floor is 50</think> Hi"), "only_thinking"),
        (ChatReply(None), "empty_reply"),
        (ChatReply(act(), "length"), "truncated"),
        (ChatReply(None, refusal="I cannot."), "refusal"),
        (ChatReply(act(), "content_filter"), "refusal"),
        ("<think>Hmm", "only_thinking"),
        ("<think>Hmm</think>", "only_thinking"),
        (act(argument="<think>Hmm</think> Hi"), "only_thinking"),
    ],
    ids=lambda value: str(value)[:30],
)
async def test_an_unusable_reply_fails_the_unit_and_never_becomes_a_turn(reply, reason):
    model = ScriptedModel(act(), reply)
    ran = await run_here(make_play(), model)
    assert (ran.episode["status"], ran.episode["stop_reason"]) == ("failed", reason)
    assert len(ran.episode["turns"]) == 1
    assert [call.status for call in ran.calls] == ["ok", reason, reason, reason]
    assert not ran.result.follow_ups


@pytest.mark.parametrize(
    ("reply", "removed"),
    [
        (f"```json\n{act()}\n```", ("fence",)),
        (f"Sure:\n```\n{act()}\n```\nDone.", ("fence",)),
        (f"<think>PLAN {act('leave')}</think>\n{act()}", ("think",)),
        (f"PLAN</think>{act()}", ("think",)),
        (f"<think>PLAN</think>```json{act()}```", ("think", "fence")),
    ],
)
async def test_fences_and_reasoning_are_removed_and_reach_nobody(reply, removed):
    model = ScriptedModel(reply, act())
    ran = await run_here(make_play(max_turns=2), model)
    assert ran.calls[0].removed == removed
    assert ran.episode["turns"][0]["argument"] == "Hello."
    assert "PLAN" not in model.prompts[1]


@given(st.text(min_size=1) | st.sampled_from(["```", "<b>", "```json\n{}\n```"]))
async def test_any_speech_survives_unchanged(text):
    speech = f"x{text}x"
    ran = await run_here(make_play(max_turns=1), ScriptedModel(act(argument=speech)))
    assert ran.episode["turns"][0]["argument"] == speech


async def test_a_retry_shows_the_error_to_the_same_model_and_to_no_other_turn():
    model = ScriptedModel(json.dumps({"action_type": "shout"}), act())
    ran = await run_here(make_play(max_turns=3), model)
    first, retry, *later = model.requests
    assert retry.prompt.startswith(first.prompt)
    assert "action_type must be one of" in retry.prompt
    assert "shout" in retry.prompt
    assert retry.seed != first.seed
    assert not any("shout" in request.prompt for request in later)
    assert ran.episode["status"] == "ok"


async def test_an_overflow_is_not_retried():
    model = ScriptedModel(Delivery(None, reason="context_overflow", detail="too long"))
    ran = await run_here(make_play(), model)
    assert (len(model.requests), ran.result.reason) == (1, "context_overflow")


async def test_replay_calls_the_model_only_for_what_is_missing():
    whole = await run_here(make_play(), ScriptedModel("bad", act(argument="One"), act()))
    model = ScriptedModel()
    resumed = await run_here(make_play(), model, recorded=whole.calls[:12])
    assert len(model.requests) == 9
    assert (resumed.episode, resumed.calls) == (whole.episode, whole.calls)


async def test_a_failed_unit_goes_on_from_its_next_try_and_keeps_its_errors():
    failed = await run_here(make_play(max_turns=2), ScriptedModel(act(), "bad"))
    model = ScriptedModel("bad", "bad", act())
    resumed = await run_here(make_play(max_turns=2), model, recorded=failed.calls)
    assert resumed.episode["status"] == "ok"
    assert resumed.calls[:4] == failed.calls
    assert [call.place for call in resumed.calls[4:]] == [f"1/1/agent/{n}" for n in (3, 4, 5)]


@pytest.mark.parametrize(
    ("changed", "num_asked_again"),
    [
        (make_play(make_task(text="Another scene."), max_turns=2), 2),
        (make_play(policies=(make_policy(), make_policy(temperature=0)), max_turns=2), 1),
        (make_play(policies=(make_policy(max_tokens=9999), make_policy()), max_turns=2), 0),
    ],
)
async def test_a_reply_is_replayed_only_for_the_request_that_it_answered(changed, num_asked_again):
    first = await run_here(make_play(max_turns=2), ScriptedModel())
    model = ScriptedModel()
    await run_here(changed, model, recorded=first.calls)
    assert len(model.requests) == num_asked_again


async def test_when_one_simultaneous_seat_fails_the_others_reply_is_kept():
    model = ScriptedModel("bad", act())
    ran = await run_here(make_play(order="simultaneous"), model, max_tries=1)
    assert sorted(call.status for call in ran.calls) == ["malformed_json", "ok"]
    assert ran.episode["turns"] == []


@pytest.mark.parametrize(
    "error",
    [
        errors.InputError("x"),
        errors.RunError("x"),
        errors.BadReply("r", "d"),
        errors.ModelError("r", "d"),
    ],
)
def test_errors_survive_pickling(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), vars(copy)) == (type(error), str(error), vars(error))


async def test_a_death_between_tries_gives_no_extra_try():
    whole = await run_here(make_play(), ScriptedModel("bad"))
    resumed = await run_here(make_play(), ScriptedModel("bad", act()), journalled=whole.calls[:2])
    assert (resumed.episode, resumed.calls) == (whole.episode, whole.calls)


async def test_a_journalled_outage_does_not_stop_the_next_job():
    stopped = await run_here(make_play(), ScriptedModel(Delivery(None, reason="outage")))
    resumed = await run_here(make_play(), ScriptedModel(), journalled=stopped.calls)
    assert resumed.episode["status"] == "ok"


async def test_stored_calls_that_no_longer_replay_stay_on_record():
    failed = await run_here(make_play(), ScriptedModel("bad"))
    mended = await run_here(
        make_play(make_task(text="New."), max_turns=1), ScriptedModel(), failed.calls
    )
    assert [row["status"] for row in mended.result.rows()["calls"]] == ["malformed_json"] * 3 + [
        "ok"
    ]
