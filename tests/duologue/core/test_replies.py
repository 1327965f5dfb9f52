"""Replies in the forms that real servers send: what is used, what is asked for again."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec import structs

from duologue.core.episode import sample_episode
from duologue.core.model import ChatReply
from duologue.core.replies import read_reply
from duologue.errors import BadReply
from duologue.judging.judging import Judging
from tests.helpers.support import (
    ScriptedModel,
    act,
    make_judge,
    make_play,
    make_policy,
    make_task,
    run_here,
    verdict,
)

MARKS = [
    ("<think>", "</think>"),
    ("<Thinking>", "</Thinking>"),
    ('<thought type="plan">', "</thought>"),
    ("<seed:think>", "</seed:think>"),
    ("", "</reasoning>"),
    ("[THINK]", "[/THINK]"),
    ("<thinking_process>", "</thinking_process>"),
    ("```thinking\n", "\n```"),
    ("Here is my thought process: ", "\nHere is my response: "),
    ("◁think▷", "◁/think▷"),
    ("<|channel>thought\n", "<channel|>"),
    ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
    (
        "<|start|>assistant<|channel|>analysis<|message|>",
        "<|channel|>final <|constrain|>json<|message|>",
    ),
    ("analysis", "assistantfinal"),
    ("<|begin_of_thought|>", "<|end_of_thought|><|begin_of_solution|>"),
]
REASONING = f"SECRET. A draft: {act('leave')}"


def thinker(**thought):
    policy = make_policy(thought={"kind": "mental_state", **thought})
    return make_play(policies=(policy, policy), max_turns=1)


async def first_move(*replies, play=None):
    model = ScriptedModel(*replies, act(argument="Asked again."))
    ran = await run_here(play or make_play(max_turns=1), model)
    assert "SECRET." not in json.dumps([ran.episode, model.prompts])
    return ran.episode["turns"][0], ran.calls


@pytest.mark.parametrize(("opening", "closing"), MARKS)
async def test_reasoning_is_removed_from_an_action_and_from_a_thought(opening, closing):
    move, calls = await first_move(f"{opening}{REASONING}{closing}\n{act()}")
    assert (move["argument"], calls[0].removed) == ("Hello.", ("think",))
    move, _ = await first_move(f"{opening}{REASONING}{closing}He is wary.", play=thinker())
    assert move["thought"] == "He is wary."


@pytest.mark.parametrize(("opening", "closing"), MARKS)
async def test_reasoning_within_speech_or_with_no_answer_is_asked_for_again(opening, closing):
    replies = [act(argument=f"{opening}SECRET.{closing} Hi"), f"{opening}{REASONING}{closing}"]
    for reply in replies + [f"{opening}{REASONING}"] * bool(opening):
        move, calls = await first_move(reply)
        assert (move["argument"], calls[0].status) == ("Asked again.", "only_thinking")


@pytest.mark.parametrize(
    ("reply", "removed"),
    [
        (f"My move is this: {act()}", ("prose",)),
        (f"{act()}\nI hope {{that}} helps.", ("prose",)),
        (f"{act()}\n{act()}", ("prose",)),
        (f"{act()}<think>SECRET.</think>", ("think",)),
        (act(" SPEAK"), ("spelling",)),
        ('{"Action_Type": "speak", "Argument": "Hello."}', ("spelling",)),
        (ChatReply(None, reasoning=act()), ("reasoning_field",)),
        (ChatReply(" ", reasoning=f"SECRET.</think>{act()}"), ("reasoning_field", "think")),
    ],
)
async def test_a_reply_with_one_reading_is_used_and_replays(reply, removed):
    move, calls = await first_move(reply)
    assert (move["action_type"], move["argument"], calls[0].removed) == ("speak", "Hello.", removed)
    again = await run_here(make_play(max_turns=1), silent := ScriptedModel(), calls)
    assert (again.episode["turns"], silent.requests) == ([move], [])


@pytest.mark.parametrize(
    ("reply", "status"),
    [
        (act(argument="SECRET. Ten.") + act(argument="SECRET. Twelve."), "ambiguous_reply"),
        ('{"action_type": "speak", "argument": "Ten\n' + act(), "malformed_json"),
        (act() + " or {'action_type': 'leave'}", "malformed_json"),
        (ChatReply(None, reasoning=f"{REASONING} But wait."), "only_thinking"),
        (ChatReply(None, "length", reasoning=act()), "truncated"),
        (act("speak or leave"), "invalid_reply"),
        (act() + ' or {action_type: "leave"}', "malformed_json"),
    ],
)
async def test_a_reply_with_two_readings_is_asked_for_again(reply, status):
    move, calls = await first_move(reply)
    assert (move["argument"], calls[0].status) == ("Asked again.", status)


async def test_unmarked_prose_in_the_reasoning_field_is_no_thought():
    move, calls = await first_move(ChatReply(None, reasoning="SECRET."), "Wary.", play=thinker())
    assert (move["thought"], calls[0].status) == ("Wary.", "only_thinking")


@pytest.mark.parametrize(
    "speech", ["I think 2 < 3, and I thought {so}.", "[thinking] Hmm.", "analysis is dull", "a > b"]
)
async def test_speech_about_thinking_stays_as_it_is(speech):
    assert (await first_move(act(argument=speech)))[0]["argument"] == speech


@pytest.mark.parametrize(("score", "read"), [("7", 7), (" +7.0", 7), ("7/10", None), ("7.5", None)])
async def test_a_score_in_quotes_is_read_only_if_it_is_a_whole_number(score, read):
    judging = Judging(make_judge(), "episode", sample_episode(make_task()), 0)
    ran = await run_here(judging, ScriptedModel(json.dumps(verdict((score, *(0,) * 6)))))
    scores = ran.result.rows().get("scores", [{"score": None}])
    assert (scores[0]["score"], ran.calls[0].removed) == (read, ("quotes",) * bool(read))


async def test_a_text_is_cut_at_max_chars_but_never_so_as_to_hide_a_mark():
    play = make_play(policies=(make_policy(max_chars=20),) * 2, max_turns=1)
    move, calls = await first_move(act(argument="x" * 10**6), play=play)
    assert (move["argument"], calls[0].removed) == ("x" * 20, ("excess",))
    move, _ = await first_move(act(argument="SECRET. " * 9 + "</think>Hi"), play=play)
    assert move["argument"] == "Asked again."
    move, _ = await first_move("y" * 50, play=thinker(max_chars=5))
    assert move["thought"] == "y" * 5


async def test_what_an_earlier_release_accepted_replays_whole_or_is_asked_for_again():
    play = make_play(policies=(make_policy(max_chars=20),) * 2, max_turns=1)
    (call,) = (await run_here(play, ScriptedModel())).calls
    for stored, played in (("x" * 30, "x" * 30), ("<thought>No</thought> Yes", "Hello.")):
        recorded = [structs.replace(call, reply=act(argument=stored))]
        ran = await run_here(play, ScriptedModel(), recorded)
        assert ran.episode["turns"][0]["argument"] == played


_PIECES = st.sampled_from(
    [act(), "{", '{"', "}", "```", " ", *(one for two in MARKS for one in two)]
)


@given(st.lists(_PIECES | st.text(max_size=3)).map("".join), st.booleans())
def test_any_text_is_read_or_rejected(text, is_json):
    try:
        value, removed = read_reply(text, is_json=is_json)
    except BadReply:
        return
    assert removed or value == (json.loads(text.strip(), strict=False) if is_json else text.strip())
