import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from duologue.core.tasks import Relationship
from duologue.envs.sotopia.markup import check_markup, visible_text
from duologue.envs.sotopia.views import judge_view, seat_view
from tests.helpers.support import make_task

PUBLIC = {"name", "age", "gender", "occupation", "pronouns", "public_info"}
WHOLE = PUBLIC | {"personality", "secret"}


@pytest.mark.parametrize("seat", [0, 1])
@pytest.mark.parametrize(
    ("relationship", "fields"),
    [
        (Relationship.STRANGER, set()),
        (Relationship.KNOW_BY_NAME, {"name"}),
        (Relationship.ACQUAINTANCE, PUBLIC),
        (Relationship.FRIEND, PUBLIC | {"personality"}),
        (Relationship.ROMANTIC, PUBLIC | {"personality"}),
        (Relationship.FAMILY, PUBLIC | {"personality"}),
    ],
)
def test_the_relationship_decides_what_is_seen_of_the_partner(relationship, fields, seat):
    participants = seat_view(make_task(relationship), seat).participants
    own, partner = participants[seat], participants[1 - seat]
    assert set(partner.bio) == fields
    assert partner.goal is None
    assert partner.name
    assert set(own.bio) == WHOLE
    assert own.goal == ("GOAL_A", "GOAL_B")[seat]


def test_a_bio_is_worded_as_in_sotopia():
    bio = judge_view(make_task()).participants[0].bio
    assert (bio["gender"], bio["occupation"]) == ("female", "job_a")


def test_the_omniscient_view_is_the_judges():
    task = make_task(Relationship.STRANGER, 'Hi. <p viewer="environment">ANSWER</p>')
    assert seat_view(task, 1, "omniscient") == judge_view(task)
    assert judge_view(task).scenario == "Hi. ANSWER"


def test_no_bios_keeps_only_names_and_the_own_goal():
    first, second = seat_view(make_task(), 0, "no_bios").participants
    assert (first.bio, first.goal, second.bio, second.goal) == ({}, "GOAL_A", {}, None)


RESTRICTED = (
    'all <p viewer="agent_0">zero</p> <P Viewer=\'agent_1\'>one</P> <p viewer="environment">env</p>'
)


@pytest.mark.parametrize(
    ("text", "seat", "seen"),
    [
        (RESTRICTED, 0, "all zero"),
        (RESTRICTED, 1, "all one"),
        (RESTRICTED, None, "all zero one env"),
        ('a <p viewer="environment">never closed', 0, "a"),
        ('a <p viewer="environment">x <p>y</p> z</p> b', 0, "a b"),
        ('<p viewer="agent_0">a <p viewer="environment">x</p> b</p>', 0, "a b"),
        ('<extra_info>a <p viewer="environment">x</extra_info> y</p> b', 0, "a b"),
        ("a <p viewer=\u201cenvironment\u201d>x</p>", 0, "a"),
        ("Q&A: 1 < 2 > 0, <b>bold</b>", 0, "Q&A: 1 < 2 > 0, <b>bold</b>"),
        ("Win. <extra_info>never closed", 0, "Win. never closed"),
        ("List:\n <extra_info> one\n two </extra_info>", 0, "List:\none\ntwo"),
    ],
)
def test_markup(text, seat, seen):
    assert visible_text(check_markup(text), seat) == seen


def test_a_goal_tag_that_is_not_kept_vanishes_with_its_text():
    goal = "Win. <extra_info>FACT</extra_info> <strategy_hint>HINT</strategy_hint>"
    task = make_task(goals=(goal, "Other."))
    assert seat_view(task, 0).participants[0].goal == "Win. FACT HINT"
    assert seat_view(task, 0, goal_tags=["extra_info"]).participants[0].goal == "Win. FACT"
    assert judge_view(task).participants[0].goal == "Win. FACT HINT"


@pytest.mark.parametrize(
    "text",
    [
        '<p viewer="enviroment">x</p>',
        '<p viewer="agent_6">x</p>',
        '<p viewer:"environment">x</p>',
        "<p environment>x</p>",
        '<span view="environment">x</span>',
        "<extra-info>x</extra-info>",
        "<strategy_hints>x",
        '<p viewer="environment" x</p>',
        '<p veiwer="environment">x</p>',
        'x</p viewer="environment">',
    ],
)
def test_a_restriction_that_would_not_work_is_refused(text):
    with pytest.raises(ValueError, match=r"viewer|Unknown tag"):
        check_markup(text)


NOISE = st.lists(
    st.sampled_from(
        ["word", " ", "\n", "&", "< ", ">", "<b>", "</b>", "<extra_info>", "</extra_info>"]
    )
).map("".join)


@given(NOISE, NOISE, NOISE)
def test_judge_only_text_never_reaches_a_seat(before, inside, after):
    text = f'{before}<p viewer="environment">{inside}HIDDEN</p>{after}SHOWN'
    assert "HIDDEN" in visible_text(text, None)
    assert "HIDDEN" not in visible_text(text, 0)
    assert "SHOWN" in visible_text(text, 0)


def test_placeholders_become_names_in_every_view():
    plain = make_task()
    text = "Agent1's guest is agent2. Agent 2 is no Agent12, reagent1 or Agent 1,000."
    scenario = replace(plain.scenario, text=text, goals=("Thank <extra_info>Agent2", "Go."))
    task = replace(plain, scenario=scenario)
    first, second = task.names
    named = f"{first}'s guest is {second}. {second} is no Agent12, reagent1 or Agent 1,000."
    for view in (judge_view(task), seat_view(task, 0)):
        assert (view.scenario, view.participants[0].goal) == (named, f"Thank {second}")
