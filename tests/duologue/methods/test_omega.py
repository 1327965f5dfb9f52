import itertools
import json
import re
from collections import Counter
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from duologue.core.model import Delivery
from duologue.envs.sotopia.environment import Sotopia
from duologue.methods.omega.config import CorpusConfig
from duologue.methods.omega.corpus import CorpusTask
from duologue.methods.omega.export import turn_examples
from duologue.methods.omega.questions import utility
from duologue.methods.omega.rating import RatingSample
from duologue.methods.omega.routing import Routing
from duologue.store.episodes import stored_episode
from tests.helpers.steering import Improviser
from tests.helpers.support import built_in_prompts, make_task, most_calls, run_here

WORKED = [
    [(7, 7, 9, 9, 1), (8, 7, 9, 8, 1), (7, 7, 9, 9, 1)],
    [(6, 7, 8, 8, 1), (7, 7, 8, 8, 1), (6, 6, 7, 8, 1)],
    [(5, 5, 5, 5, 1)] * 3,
    [(9, 9, 9, 9, 0), (9, 8, 9, 9, 1), (9, 9, 9, 9, 1)],
]
GOOD, DONE, STUCK = ([one] * 3 for one in ((9, 9, 9, 9, 1), (9, 9, 9, 9, 0), (5, 5, 5, 5, 1)))


def rating(scores):
    names = RatingSample.__struct_fields__
    return {
        name: {"analysis": "RATING", "score": score}
        for name, score in zip(names, scores, strict=True)
    }


class Expert(Improviser):
    """Marks all that is private with its seat's letter. Its last rating and proposal repeat."""

    def __init__(self, ratings, proposals=("present", "revise"), **scripts):
        ratings, proposals = (
            itertools.chain(ones, itertools.repeat(ones[-1])) for ones in (ratings, proposals)
        )
        self._proposals, self._said = proposals, itertools.count()
        planning = dict.fromkeys(
            ("assess", "state", "contrast", "draft", "update", "propose"), self._plan
        )
        own = {
            "rating": lambda _: list(map(rating, next(ratings))),
            "action": lambda _: {"action_type": "speak", "argument": f"Said {next(self._said)}."},
            "close": lambda _: {"speech": "Thanks."},
            "restyle": lambda _: {"speech": f"Restyled\n{next(self._said)}."},
        }
        super().__init__(**planning | own | scripts)

    def _plan(self, request):
        mark = "PRIVATE_A" if "GOAL_A" in request.prompt else "PRIVATE_B"
        matters = [{"matter": f"{mark}_LIST", "why": mark, "value": 500, "weight": 40}]
        return {
            key: next(self._proposals)
            if key == "proposal"
            else matters
            if key.endswith("_list")
            else f"{mark}_{key}"
            for key in json.loads(request.schema.text)["properties"]
        }


async def make(model, max_turns=20, recorded=(), **keys):
    config = CorpusConfig(expert="m", **{"max_attempts": 1} | keys)
    unit = CorpusTask(
        make_task(), 0, config.players(), config.recipe, Sotopia(max_turns=max_turns), 0
    )
    ran = await run_here(unit, model, recorded)
    assert len(ran.calls) <= most_calls(unit) or any(call.status != "ok" for call in ran.calls)
    rows = ran.result.rows()
    return ran, rows["attempts"], rows["episodes"], unit


def strategies(attempt):
    return "".join(
        turn["strategy"][0].upper() if turn["strategy"] == "negotiation" else turn["strategy"][0]
        for turn in attempt["trace"]
    )


async def test_the_worked_example_and_that_no_guidance_reaches_its_examples():
    model = Expert(WORKED, ("present", "revise", "confirm"))
    ran, (attempt,), (episode,), unit = await make(model, max_attempts=4)
    assert strategies(attempt) == "nnnnnnsNNNNNNNcnff"
    assert [turn["step"] for turn in attempt["trace"][7:14]] == [1, 1, 2, 2, 3, 3, 4]
    rated = {turn["turn"]: turn["rating"] for turn in attempt["trace"] if "rating" in turn}
    figures = {
        turn: (round(one["current"], 4), round(one["predicted"], 4)) for turn, one in rated.items()
    }
    assert figures == {5: (7.1667, 8.8333), 6: (6.5, 7.8333), 14: (5, 5), 15: (8.8333, 9)}
    assert (attempt["entry_turn"], attempt["trace"][7]["seat"], attempt["accepted"]) == (7, 1, True)
    assert (len(ran.calls), sum(len(call.samples) or 1 for call in ran.calls)) == (34, 42)
    assert (attempt["trace"][7]["utility"], attempt["trace"][7]["utility_in_range"]) == (200, False)

    played = stored_episode(episode, unit.task)
    examples = list(turn_examples(unit.players.expert, unit.env, played))
    prompts = [one.question.prompt(built_in_prompts()) for one in examples]
    assert len(examples) == 18
    assert [prompts[turn] for turn in (0, 1, 2, 3, 4, 5, 15)] == [
        one for one in model.prompts("action") if "with tact" not in one
    ]
    assert json.loads(examples[7].reply) == {"action_type": "speak", "argument": "Restyled 7."}
    assert examples[-1].reply == '{"action_type": "leave", "argument": ""}'
    for turn, (prompt, example) in enumerate(zip(prompts, examples, strict=True)):
        other = "AB"[1 - turn % 2]
        assert not re.search(
            f"PRIVATE|RATING|with tact|GOAL_{other}|SECRET_{other}|confirm", prompt + example.reply
        )


async def test_each_side_of_a_negotiation_sees_only_what_its_step_allows():
    model = Expert([STUCK])
    await make(model)
    for request in model.requests:
        if request.schema.name != "rating":
            other = "B" if "GOAL_A" in request.prompt else "A"
            assert not re.search(f"(PRIVATE|GOAL|SECRET)_{other}|RATING", request.prompt)
    assert "PRIVATE" not in "".join(model.prompts("rating") + model.prompts("draft"))
    assert ("_function" in model.prompts("state")[0], "_values" in model.prompts("state")[0]) == (
        True,
        False,
    )
    assert model.prompts("contrast")[0].count("_LIST") == 2
    assert re.findall(r"Turn #(\d+)", model.prompts("update")[0]) == ["10", "11"]
    assert re.findall(r"Turn #(\d+)", model.prompts("restyle")[3]) == ["8"]
    assert "_list_edits" not in "".join(model.prompts("propose"))
    options = [
        request.schema.text for request in model.requests if request.schema.name == "propose"
    ]
    assert ["confirm" in text for text in options[:2]] == [False, True]


@pytest.mark.parametrize(
    ("ratings", "requests", "course", "verdict"),
    [
        (DONE, 7, "nnnnnnff", "passed"),
        (GOOD, 35, "n" * 20, "unfinished"),
        (STUCK, 49, "n" * 6 + "N" * 14, "unfinished"),
    ],
)
async def test_the_requests_of_three_courses(ratings, requests, course, verdict):
    ran, (attempt,), _, _ = await make(Expert([ratings]))
    assert (len(ran.calls), strategies(attempt), attempt["verdict"]) == (requests, course, verdict)


@pytest.mark.parametrize(
    ("current", "predicted", "strategy"),
    [
        ("8.8", "9.2", "native"),
        ("7.9", "8.7", "native"),
        ("8.1", "8.6", "native"),
        ("7.3", "8.7", "simple"),
        ("8.4", "8.4", "simple"),
        ("5.5", "6.0", "negotiation"),
        ("7.5", "8.4", "negotiation"),
        ("7.0", "8.5", "simple"),
        ("8.5", "8.0", "native"),
    ],
)
def test_the_routing_table(current, predicted, strategy):
    rated = Fraction(current), Fraction(predicted)
    assert Routing().strategy(*rated, is_spent=False) == strategy
    assert Routing().strategy(*rated, is_spent=True) == (
        strategy if strategy == "negotiation" else "forced_leave"
    )
    without = {
        "no_negotiation": {"negotiation": "simple"},
        "no_simple": {"simple": "native"},
        "no_filter": {},
    }
    for variant, swaps in without.items():
        assert Routing(variant).strategy(*rated, is_spent=False) == swaps.get(strategy, strategy)
    for variant in ("native", "simple", "negotiation"):
        assert Routing(variant).strategy(*rated, is_spent=False) == variant


@given(st.integers(0, 100), st.integers(0, 100), st.booleans())
def test_a_low_score_never_goes_without_help_and_thresholds_are_exact(current, predicted, is_spent):
    routing = Routing(low=7.3, accept=8.1)
    strategy = routing.strategy(Fraction(current, 10), Fraction(predicted, 10), is_spent=is_spent)
    assert current > 73 or strategy != "native"
    assert (
        routing.verdict(Fraction(current, 10), has_ended=True, negotiated=False) == "passed"
    ) == (current >= 81)


def test_the_worked_utilities():
    def total(*pairs):
        return utility([{"value": value, "weight": weight} for value, weight in pairs])

    assert (total((500, 40), (80, 30), (70, 20)), total((400, 40), (85, 30), (80, 30))) == (
        238,
        209.5,
    )


def leaving_at(turn):
    return lambda request: (
        {"action_type": "leave"} if f"It is turn #{turn}." in request.prompt else None
    )


async def test_a_dialogue_that_ends_early_is_rated_once_and_can_pass():
    ran, (attempt,), (episode,), _ = await make(Expert([GOOD], action=leaving_at(2)))
    assert (strategies(attempt), attempt["verdict"], len(ran.calls)) == ("nnnf", "passed", 4)
    assert episode["stop_reason"] == "leave"


@pytest.mark.parametrize(
    ("script", "ending"), [({}, "Ncnff"), ({"action": leaving_at(21)}, "Ncnf")]
)
async def test_a_closing_is_completed_past_the_last_turn_and_nobody_leaves_twice(script, ending):
    model = Expert([STUCK, GOOD], ["present"] * 9 + ["confirm"], **script)
    _, (attempt,), (episode,), _ = await make(model)
    assert (strategies(attempt)[19:], attempt["verdict"]) == (ending, "passed")
    assert Counter(move["seat"] for move in episode["turns"] if move["action_type"] == "leave") == {
        0: 1,
        1: 1,
    }


async def test_the_bar_is_higher_after_a_negotiation():
    eight = [(8, 8, 9, 9, 0)] * 3
    assert (await make(Expert([eight])))[1][0]["verdict"] == "passed"
    assert (await make(Expert([STUCK, eight], ["present", "confirm"])))[1][0][
        "verdict"
    ] == "low_score"


@pytest.mark.parametrize(
    ("keys", "accepted", "kept"),
    [
        ({"max_attempts": 4}, [0, 0, 0, 1], [0, 0, 0, 1]),
        ({"max_attempts": 3}, [0, 0, 0], [0, 0, 0]),
        ({"max_attempts": 3, "keep_best": True}, [0, 0, 0], [0, 1, 0]),
        ({"max_attempts": 4, "variant": "no_filter"}, [1], [1]),
    ],
)
async def test_regeneration_and_what_is_kept(keys, accepted, kept):
    model = Expert([[(score, score, 9, 9, 0)] * 3 for score in (5, 7, 6, 8)])
    ran, attempts, episodes, _ = await make(model, **keys)
    assert ([one["accepted"] for one in attempts], [one["kept"] for one in attempts]) == (
        accepted,
        kept,
    )
    assert (ran.result.reason, len({one["episode_id"] for one in episodes})) == (
        None,
        len(attempts),
    )
    assert len({request.seed for request in model.requests}) == len(model.requests)


async def test_bad_samples_are_drawn_again_and_a_failed_rating_fails_the_attempt():
    model = Expert([[(9, 9, 9, 9, 1), (11, 9, 9, 9, 1), (8, 8, 8, 8, 0)], [(7, 7, 7, 7, 1)]])
    ran, (attempt,), _, unit = await make(model)
    assert [request.sampling.n for request in model.requests[6:]] == [3, 1]
    assert (attempt["final_score"], attempt["verdict"]) == (8, "passed")
    assert (await run_here(unit, None, ran.calls)).result.rows()["attempts"] == [attempt]

    ran, attempts, episodes, _ = await make(Expert([[(11, 0, 0, 0, 0)]]), max_attempts=2)
    assert (ran.result.reason, [one["verdict"] for one in attempts]) == (
        "out_of_range",
        ["failed"] * 2,
    )
    assert [(one["status"], one["num_turns"]) for one in episodes] == [("failed", 6)] * 2
    mended = Expert([DONE])
    assert (await make(mended, recorded=ran.calls, max_attempts=2))[1][0]["accepted"]
    assert len(mended.requests) == 1


async def test_if_only_restyling_fails_the_speech_stands_and_is_flagged():
    model = Expert([STUCK], restyle=lambda _: Delivery(None, reason="server_error", detail="BOOM"))
    _, (attempt,), (episode,), _ = await make(model, max_turns=7)
    assert (episode["turns"][6]["argument"], attempt["trace"][6]["restyled"]) == (
        "PRIVATE_A_speech",
        False,
    )


async def test_no_task_is_given_up_after_an_attempt_that_broke_down():
    model = Expert([[(11, 0, 0, 0, 0)]] * 3 + [[(7, 7, 9, 9, 0)] * 3])
    ran, attempts, _, _ = await make(model, max_attempts=2, keep_best=True)
    assert [(one["verdict"], one["kept"]) for one in attempts] == [
        ("failed", False),
        ("low_score", False),
    ]
    assert ran.result.reason == "out_of_range"


async def test_a_negotiation_that_is_cut_off_has_no_final_rating():
    finals = [(await make(Expert([ratings])))[1][0]["final_score"] for ratings in (STUCK, GOOD)]
    assert finals == [None, 9]
