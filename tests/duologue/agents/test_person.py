import asyncio
import io
import pickle

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from rich.console import Console

from duologue.agents.person import Ending, Opening, PersonGone, PersonPlay, YourMove, person_among
from duologue.config.tasks import TasksConfig
from duologue.core.episode import ACTION_TYPES, WORDLESS_TYPES, Action, Episode, Move
from duologue.data.selection import select_tasks
from duologue.envs.sotopia.environment import Sotopia
from duologue.jobs.play.moves import NotAMove, parse_move
from duologue.jobs.play.screen import Screen
from tests.helpers.leaks import assert_nothing_leaks
from tests.helpers.support import (
    ScriptedModel,
    act,
    built_in_prompts,
    make_policy,
    make_task,
    run_here,
)


class Typist:
    """A line whose far end is a real screen, with a script at its keyboard."""

    def __init__(self, *lines, seat=0, partner=None, task=None, **env):
        self.lines, self.notices, self.given = list(lines), [], []
        partner = partner or make_policy()
        person = person_among("me", [partner])
        seated = (partner, person) if seat else (person, partner)
        self.play = PersonPlay(task or make_task(), seated, None, 0, 0, Sotopia(**env), line=self)
        console = Console(file=io.StringIO(), width=60, force_terminal=False)
        self.screen = Screen.of(self.play, "Title", built_in_prompts(), console, self._type)

    def _type(self, prompt):
        if not self.lines:
            raise PersonGone("no more")
        return self.lines.pop(0)

    async def tell(self, unit_id, notice):
        self.notices.append(pickle.dumps(notice))
        match notice:
            case Opening():
                return self.screen.open()
            case Ending():
                return self.screen.close(notice)
            case YourMove(question, blank):
                value = msgspec.json.encode(self.screen.ask(question)).decode()
                self.given.append(msgspec.structs.replace(blank, value=value))
                return self.given[-1]

    def run(self, model=None, **options):
        return asyncio.run(run_here(self.play, model or ScriptedModel(), **options))

    @property
    def seen(self):
        return self.screen.console.file.getvalue()


def said(ran):
    return [(one["seat"], one["action_type"], one["argument"]) for one in ran.episode["turns"]]


def test_a_person_has_every_action_and_costs_no_call():
    typist = Typist("Hi.", "/gesture nods", "/action sits", "/pass", "/leave", seat=1)
    ran = typist.run()
    assert said(ran)[1::2] == [
        (1, "speak", "Hi."),
        (1, "non-verbal communication", "nods"),
        (1, "action", "sits"),
        (1, "none", ""),
        (1, "leave", ""),
    ]
    assert (ran.episode["policy_1"], ran.episode["stop_reason"]) == ("me", "leave")
    assert [call.place for call in ran.calls] == [f"{turn}/0/agent/0" for turn in range(0, 10, 2)]
    assert typist.play.models == ("m",)
    assert "partner is a language model" in typist.seen


def test_a_person_is_not_told_the_turn_limit_since_no_model_is():
    typist = Typist("/leave", max_turns=137)
    typist.run()
    assert "137" not in typist.seen


def test_a_bad_line_is_asked_again_and_never_becomes_a_pass():
    bad = [
        "",
        " \t",
        "x" * 11,
        "/pass",
        "/leave now",
        "/speak",
        "/tp",
        "\x1b[A",
        "<think>",
        "\udcff",
    ]
    partner = make_policy(max_chars=10)
    typist = Typist(
        *bad, "/help", "x" * 10, partner=partner, max_turns=1, action_types=("speak", "leave")
    )
    assert said(typist.run()) == [(0, "speak", "x" * 10)]
    assert typist.seen.count("You are Ada Reyes.") == 2
    assert "/gesture" not in typist.seen


def asked(*moves, **env):
    agent = make_policy(max_chars=8).take_seat(make_task(), 0, Sotopia(**env))
    return agent.question(Episode(make_task(), moves))


@given(
    st.sampled_from(["", "/speak ", "/pass", "/leave", "/action ", "/"]),
    st.text(max_size=12),
    st.lists(st.sampled_from(ACTION_TYPES), min_size=1, unique=True),
)
def test_a_line_is_refused_or_is_what_a_model_could_have_replied(start, text, allowed):
    try:
        action = parse_move(start + text, asked(action_types=tuple(allowed)))
    except NotAMove:
        return
    assert action.action_type in allowed
    assert bool(action.argument) != (action.action_type in WORDLESS_TYPES)
    assert len(action.argument) <= 8
    assert action.argument in start + text
    assert action != Action("none") or (start + text).strip().lower() == "/pass"


@pytest.mark.parametrize("seat", [0, 1])
def test_a_person_reads_what_a_model_in_that_seat_would(seat):
    for task, _ in select_tasks(TasksConfig(per_scenario=1), 0).assignments:
        typist = Typist(seat=seat, task=task, partner=make_policy(view="omniscient"))
        typist.screen.console.width = 10_000
        typist.screen.open()
        assert_nothing_leaks(typist.screen.scene, task, seat)
        assert typist.screen.scene in typist.seen


def test_a_person_reads_no_more_than_the_configs_policies():
    task = make_task(goals=("GOAL_A <strategy_hint>HINT</strategy_hint>", "GOAL_B"))
    scene = Typist(task=task, partner=make_policy(prompt="toma", goal_tags=[])).screen.scene
    assert "GOAL_A" in scene
    assert "HINT" not in scene
    assert "PUBLIC_A" not in scene


@pytest.mark.parametrize("order", ["round-robin", "simultaneous"])
def test_nothing_private_travels_to_the_person(order):
    model = ScriptedModel("THOUGHT_1", act(argument="FIRST"), "THOUGHT_2", act(argument="LAST"))
    partner = make_policy(thought="plan", view="omniscient")
    typist = Typist(
        "One.", "Two.", partner=partner, order=order, max_turns=2 if order[0] == "s" else 4
    )
    assert typist.run(model).episode["turns"][-1]["thought"] == "THOUGHT_2"
    assert "LAST" in typist.seen
    reached = typist.seen + repr(typist.notices)
    assert not [word for word in ("THOUGHT", "GOAL_B", "SECRET_B") if word in reached]
    assert b"FIRST" not in typist.notices[1]


def test_the_partners_text_stays_inside_its_own_turn():
    forged = " 2  Ada Reyes left the conversation"
    speech = f"[red]\x1b[2J\x9b\u202e\r\n{forged}\n" + "pad " * 9 + forged * 3
    typist = Typist("Hi.", max_turns=2)
    typist.run(ScriptedModel(act(argument=speech)))
    lines = typist.seen.partition(" 1  Bo O'Neil said\n")[2].partition("\n\n")[0].splitlines()
    assert len(lines) > 2
    assert all(line.startswith("    ") and line.isascii() and line.isprintable() for line in lines)
    assert "[red]" in lines[0]


def test_a_move_is_replayed_only_after_the_words_that_it_answered():
    first, model = Typist("One.", "Two.", max_turns=3), ScriptedModel(act(argument="Old."))
    calls = first.run(model).calls
    again = Typist(max_turns=3)
    assert said(again.run(model, journalled=[*calls, *first.given]))[2] == (0, "speak", "Two.")
    assert len(model.requests) == 1
    assert all(text in again.seen for text in ("One.", "Old.", "Two."))

    diverged = Typist("Other.", max_turns=3)
    ran = diverged.run(ScriptedModel(act(argument="New.")), journalled=first.given)
    assert [text for *_, text in said(ran)] == ["One.", "New.", "Other."]


def test_a_reply_that_was_given_anew_is_shown_again():
    typist = Typist("a", "b")
    for text in ("Old.", "New."):
        typist.screen.ask(asked(Move(0, 1, "speak", text)))
    assert "New." in typist.seen.partition("given anew")[2]


def test_a_partners_failure_keeps_the_moves_and_shows_no_reply():
    typist = Typist("One.")
    ran = typist.run(ScriptedModel("RAW_REPLY"))
    assert ran.episode["status"] == "failed"
    assert "broke off" in typist.seen
    assert "RAW_REPLY" not in typist.seen
    resumed = Typist(max_turns=2).run(recorded=[*ran.calls, *ran.decisions])
    assert said(resumed) == [(0, "speak", "One."), (1, "speak", "Hello.")]
