import asyncio
import json
from collections import Counter
from itertools import islice

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from duologue.core.episode import Episode
from duologue.core.model import Delivery
from duologue.kinds.examples import Start
from duologue.methods.toma.contexts import StoredContexts, fresh_contexts, prefixes
from duologue.methods.toma.examples import preference_pairs, sft_examples
from duologue.methods.toma.filtering import Candidate, FilterRule, Rollout
from tests.helpers.looking import CASE_A, CASE_B, Branching, make_lookahead, talk
from tests.helpers.steering import Improviser
from tests.helpers.support import built_in_prompts, make_task, most_calls, run_here


async def look(model, **keys):
    unit = make_lookahead(**keys)
    ran = await run_here(unit, model)
    rows = ran.result.rows()["candidates"]
    return unit, ran, rows, msgspec.convert(rows, list[Candidate])


def start_of(unit):
    return Start(unit.thinker(), Episode(unit.context.task, unit.context.moves))


def names(examples):
    return [
        json.loads(one.reply)["argument"][:4] if one.reply[0] == "{" else one.reply
        for one in examples
    ]


@pytest.mark.parametrize(
    ("scores", "joint", "kept", "examples"),
    [
        (CASE_A, [9.0, 9.5, 8.5, 7.0], [True, True, False, False], ["M_1", "U_12", "U_11"]),
        (CASE_B, [8.0, 6.5, 8.5, 8.5], [False, False, True, False], ["M_2", "U_21"]),
    ],
)
async def test_the_worked_examples(scores, joint, kept, examples):
    model = Branching(scores)
    unit, ran, rows, candidates = await look(model)
    assert [row["score"] for row in rows] == joint
    assert [row["kept"] for row in rows] == kept
    assert [(row["target_score"], row["partner_score"]) for row in rows] == list(scores.values())
    assert Counter(call.role for call in ran.calls) == {"thought": 2, "agent": 20, "judge": 8}
    assert len(ran.calls) == most_calls(unit) == 30
    assert [move["seat"] for move in rows[0]["rollouts"][0]["turns"]] == [0, 1, 0, 1]

    chosen = FilterRule().kept(candidates)
    made = sft_examples(start_of(unit), chosen, "joint")
    assert names(made) == examples
    assert names(sft_examples(start_of(unit), chosen, "mental-state")) == examples[:1]
    assert json.loads(made[1].reply)["argument"].endswith('"é"')
    assert {one.question.prompt(built_in_prompts()) for one in made} <= {
        r.prompt for r in model.requests
    }


async def test_a_partner_who_leaves_at_once_saves_three_calls():
    model = Branching(CASE_A, lambda pair, _: {"action_type": "leave"} if pair == "21" else None)
    _, ran, rows, _ = await look(model)
    assert len(ran.calls) == 27
    assert [move["action_type"] for move in rows[2]["rollouts"][0]["turns"]] == ["leave"]


async def test_a_candidate_that_leaves_is_judged_at_once_and_trained_as_leaving():
    unit, ran, _, candidates = await look(Improviser(action=lambda _: {"action_type": "leave"}))
    assert len(ran.calls) == 2 + 4 + 8
    example = sft_examples(start_of(unit), candidates[:1], "utterance")[0]
    assert example.reply == '{"action_type": "leave", "argument": ""}'


async def test_only_seven_calls_lie_on_the_longest_chain():
    class InWaves(Improviser):
        sizes, waiting = (), ()

        async def deliver(self, request):
            self.waiting += (turn := asyncio.get_running_loop().create_future(),)
            await turn
            return await super().deliver(request)

    model = InWaves()
    looking = asyncio.ensure_future(look(model))
    while not looking.done():
        for _ in range(50):
            await asyncio.sleep(0)
        wave, model.waiting = model.waiting, ()
        model.sizes += (len(wave),)
        for turn in wave:
            turn.set_result(None)
    assert model.sizes == (2, 4, 4, 4, 4, 4, 8, 0)
    assert len({request.affinity for request in model.requests}) == 1
    assert len({request.seed for request in model.requests}) == 30


async def test_no_state_reaches_a_rollout_or_a_judge_and_no_prompt_has_a_bio_or_both_goals():
    model = Branching(CASE_A)
    await look(model)
    for prompt in (request.prompt for request in model.requests):
        assert not ("M_" in prompt and "U_" in prompt)
        assert ("GOAL_A" in prompt) != ("GOAL_B" in prompt)
        assert ("SECRET" in prompt, "PUBLIC" in prompt) == (False, False)


async def test_a_pair_with_a_missing_score_is_never_kept_and_a_context_with_none_fails():
    _, ran, rows, _ = await look(Branching(CASE_A | {"12": (10, 11)}))
    assert [(row["score"], row["kept"]) for row in rows[:2]] == [(9.0, True), (None, False)]
    assert ("out_of_range" in rows[1]["error"], len(rows[1]["rollouts"][0]["turns"])) == (True, 4)

    unit, ran, rows, _ = await look(Improviser(verdict=lambda _: {}))
    assert (ran.result.reason, any(row["kept"] for row in rows)) == ("no_scored_pair", False)
    model = Improviser()
    assert (await run_here(unit, model, ran.calls)).result.reason is None
    assert [request.schema.name for request in model.requests] == ["verdict"] * 8

    outage = Improviser(verdict=lambda _: Delivery(None, reason="outage"))
    assert (await run_here(unit, outage)).result.reason == "outage"


@pytest.mark.parametrize(
    ("keys", "num_calls"),
    [
        ({"thought": None}, 2 * (4 + 3)),
        ({"keep": "random"}, 2 + 4),
        ({"states": 3, "utterances": 1, "horizon": 1, "rollouts": 2}, 3 + 3 + 3 * 2 * 3),
    ],
)
async def test_the_calls_of_other_searches(keys, num_calls):
    unit, ran, rows, _ = await look(Improviser(), **keys)
    assert len(ran.calls) == most_calls(unit) == num_calls
    assert any(row["kept"] for row in rows)
    for row in rows:
        scores = [one[key] for one in row["rollouts"] for key in ("target_score", "partner_score")]
        assert row["score"] == (sum(scores) / len(scores) if scores else None)


async def test_whose_goal_counts_and_the_pairs_of_best_and_worst():
    unit, _, rows, candidates = await look(Branching(CASE_A), goal="target", threshold=10)
    assert [row["kept"] for row in rows] == [False, True, True, False]
    pairs = preference_pairs(start_of(unit), candidates, FilterRule(), "joint")
    assert [
        (names([one])[0], names([one._replace(reply=one.rejected)])[0], one.margin) for one in pairs
    ] == [("M_1", "M_2", 1.0), ("U_12", "U_11", 0.5)]
    (plain,) = preference_pairs(start_of(unit), candidates, FilterRule(), "utterance")
    assert ("U_22" in plain.rejected, plain.margin, plain.question.thought) == (True, 2.5, None)


@given(st.lists(st.tuples(st.sampled_from("abcde"), st.none() | st.integers(7, 10)), max_size=16))
def test_what_is_kept_is_scored_within_the_caps_and_led_by_the_best(drawn):
    candidates = [
        Candidate(k, 0, state, "speak", "x", (Rollout((), score, 9),))
        for k, (state, score) in enumerate(drawn)
    ]
    kept, scores = FilterRule().kept(candidates), [score for _, score in drawn if score]
    assert bool(kept) == bool(scores)
    per_state = Counter(one.mental_state for one in kept)
    assert max([len(per_state), *per_state.values()]) <= 3
    if kept:
        assert kept[0].state == [score for _, score in drawn].index(max(scores))
        assert len(kept) == 1 or all(one.score("joint") >= 9 for one in kept)


def test_a_context_drops_passes_and_ends_before_the_last_action():
    contexts = prefixes("e", talk("speak", "none", "action", "speak", "leave"), 4)
    assert [(one.num_turns, one.target_seat) for one in contexts] == [(1, 1), (2, 1), (3, 0)]
    assert [move.turn for move in contexts[-1].moves] == [0, 1, 2]
    assert len(prefixes("e", talk(*["speak"] * 20), 4)) == 4
    assert prefixes("e", talk("speak"), 4) == []


def tasks(count):
    return [msgspec.structs.replace(make_task(text=f"Scene {n}."), id=str(n)) for n in range(count)]


def stored_contexts(by_episode, seed, per_scenario):
    contexts = StoredContexts(by_episode, seed)
    return contexts.of(contexts.tasks.values(), per_scenario)


def test_an_opening_that_episodes_share_is_taken_once_whichever_is_read_first():
    by_episode = [prefixes(str(n), talk(*["speak"] * 9), 4) for n in range(20)]
    chosen = list(stored_contexts(by_episode, 0, None))
    assert sorted(one.num_turns for one in chosen) == [1, 2, 3, 4]
    assert list(stored_contexts(by_episode[::-1], 0, None)) == chosen


def test_stored_contexts_are_shuffled_capped_and_uniform_in_length():
    by_episode = [prefixes(task.id, talk(*["speak"] * 9, task=task), 4) for task in tasks(400)]
    chosen = list(stored_contexts(by_episode + by_episode[:5], 0, 2))
    assert set(Counter(one.task.id for one in chosen).values()) == {2}
    assert len({one.task.id for one in chosen[:400]}) == 400
    assert all(170 < count < 230 for count in Counter(one.num_turns for one in chosen).values())
    assert (
        list(stored_contexts(by_episode[::-1], 0, 2))
        == chosen
        != list(stored_contexts(by_episode, 1, 2))
    )


async def test_fresh_openings_never_run_out_and_cannot_end_the_conversation():
    contexts = list(islice(fresh_contexts(tasks(3), 0, 4, None), 300))
    assert len({one.id for one in contexts}) == 300
    assert len(list(fresh_contexts(tasks(3), 0, 4, 2))) == 6

    model, context = Improviser(), next(one for one in contexts if one.num_turns == 3)
    _, ran, _, _ = await look(model, context=context)
    assert (len(ran.calls), ran.result.rows()["contexts"][0]["target_seat"]) == (33, 1)
    assert ["leave" in request.schema.text for request in model.requests[2:6]] == [
        False,
        False,
        False,
        True,
    ]


async def test_a_servers_fault_does_not_decide_which_candidate_is_best():
    model = Branching(
        CASE_A, lambda pair, _: Delivery(None, reason="timeout") if pair == "12" else None
    )
    _, ran, rows, _ = await look(model)
    assert (ran.result.reason, [row["kept"] for row in rows]) == ("timeout", [False] * 4)
