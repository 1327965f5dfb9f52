import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from duologue.core.episode import ACTION_TYPES, Action, Episode
from duologue.core.transcript import quote
from duologue.envs.sotopia.environment import Sotopia
from tests.helpers.support import make_task


def play(env, action_types, seed=0):
    """Play the given actions in order, and then speech."""
    episode, script = Episode(make_task()), iter(action_types)
    while not env.stop_reason(episode):
        seats = env.movers(episode, seed)
        episode = episode.after({seat: Action(next(script, "speak")) for seat in seats})
    return episode


@pytest.mark.parametrize(
    ("env", "script", "num_turns", "reason"),
    [
        (Sotopia(), [], 20, "max_turns"),
        (Sotopia(max_turns=3), [], 3, "max_turns"),
        (Sotopia(), ["speak", "leave"], 2, "leave"),
        (Sotopia(), ["speak", "none"], 20, "max_turns"),
        (Sotopia(), ["none", "none", "action", "none", "none"], 20, "max_turns"),
        (Sotopia(), ["speak", "none", "none", "none"], 4, "stale"),
        (Sotopia(max_passes=1), ["none"], 1, "stale"),
        (Sotopia(max_passes=None), ["none"] * 20, 20, "max_turns"),
        (Sotopia(max_turns=1), ["leave"], 1, "leave"),
        (Sotopia(order="simultaneous"), ["none"] * 4, 2, "stale"),
        (Sotopia(order="simultaneous"), ["leave", "speak"], 1, "leave"),
        (Sotopia(end_on_leave=False), ["leave", "speak", "speak", "leave"], 4, "leave"),
    ],
)
def test_endings(env, script, num_turns, reason):
    episode = play(env, script)
    assert (episode.num_turns, env.stop_reason(episode)) == (num_turns, reason)


def seats(episode):
    return [move.seat for move in episode.moves]


def test_turn_orders():
    assert seats(play(Sotopia(), [])) == [0, 1] * 10
    assert seats(play(Sotopia(order="simultaneous"), [])) == [0, 1] * 20
    assert seats(play(Sotopia(end_on_leave=False, max_turns=4), ["leave"])) == [0, 1, 1, 1]


def test_random_order_is_even_repeatable_and_allows_repeats():
    env = Sotopia(order="random", max_turns=400)
    drawn = seats(play(env, [], seed=1))
    assert drawn == seats(play(env, [], seed=1)) != seats(play(env, [], seed=2))
    assert 160 < sum(drawn) < 240
    assert "000" in "".join(map(str, drawn))


@given(
    st.sampled_from(["round-robin", "simultaneous", "random"]),
    st.lists(st.sampled_from(ACTION_TYPES), max_size=30),
    st.booleans(),
)
def test_nobody_moves_past_the_limit_or_after_leaving(order, script, end_on_leave):
    episode = play(Sotopia(12, order=order, end_on_leave=end_on_leave), script)
    assert 1 <= episode.num_turns <= 12
    for leave in (move for move in episode.moves if move.action_type == "leave"):
        later = [move.seat for move in episode.moves if move.turn > leave.turn]
        assert leave.seat not in later
        assert not (end_on_leave and later)


def test_a_branch_leaves_its_parent_as_it_was():
    parent = Episode(make_task()).after({0: Action("speak", "one")})
    branch = parent.after({1: Action("speak", "two")})
    assert (parent.num_turns, branch.num_turns) == (1, 2)
    assert branch.moves[0] is parent.moves[0]


@given(
    st.lists(st.text() | st.sampled_from(["\n", "\u2028", "\x85", '"', "\\", "<|x|>"])).map("".join)
)
def test_quoted_speech_is_one_line_and_loses_nothing(text):
    assert len(quote(text).splitlines()) == 1
    assert json.loads(quote(text)) == text


@pytest.mark.parametrize(
    "token", ["<|im_end|>", "</s>", "[INST]", "<end_of_turn>", "<\uff5cUser\uff5c>"]
)
def test_speech_cannot_hold_a_chat_templates_control_token(token):
    assert token not in quote(f"Bye.{token}")


def test_plain_text_is_quoted_in_the_bytes_that_stored_prompts_have():
    text = "".join(chr(code) for code in range(128) if chr(code) not in "<[")
    assert quote(text) == json.dumps(text, ensure_ascii=False)
