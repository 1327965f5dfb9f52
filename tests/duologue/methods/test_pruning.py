import asyncio
import random
from collections import Counter

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

import duologue
from benchmarks.planted_pruning import World
from duologue.core.model import Delivery
from duologue.errors import Failure, InputError
from duologue.kinds.examples import Start
from duologue.methods.toma.examples import preference_pairs
from duologue.methods.toma.filtering import Candidate, FilterRule, Rollout
from duologue.methods.toma.pruning import halving_stages, with_pruning
from tests.helpers.looking import make_lookahead, talk
from tests.helpers.steering import Improviser
from tests.helpers.support import inline_config, invoke, most_calls, run_here

SIXTEEN = {"thought": None, "utterances": 16, "rollouts": 4, "horizon": 1, "prune": True}


def test_the_schedule_for_16_candidates_and_4_rollouts():
    assert list(halving_stages(16, 4)) == [(16, 1), (8, 2), (4, 4), (2, 6)]


@given(st.integers(1, 200), st.integers(2, 40))
def test_halving_never_costs_more_and_leaves_some_with_all_their_rollouts(count, rollouts):
    stages, spent, before = list(halving_stages(count, rollouts)), 0, 0
    for left, total in stages:
        spent, before = spent + left * (total - before), total
    assert spent <= count * rollouts
    assert stages[-1][0] >= min(count, 2)
    assert stages[-1][1] >= rollouts


class Late(World):
    def __init__(self, seed):
        self.rng = random.Random(seed)

    async def deliver(self, request):
        for _ in range(self.rng.randrange(30)):
            await asyncio.sleep(0)
        return await super().deliver(request)


async def test_the_order_of_replies_decides_nothing_and_plan_counts_the_calls():
    unit = make_lookahead(**SIXTEEN)
    first, second = [await run_here(unit, Late(seed)) for seed in (1, 2)]
    assert first.calls != second.calls
    rows = first.result.rows()["candidates"]
    assert rows == second.result.rows()["candidates"]
    sizes = Counter((len(row["rollouts"]), row["pruned"]) for row in rows)
    assert sizes == {(1, True): 8, (2, True): 4, (4, False): 2, (6, False): 2}
    assert len(first.calls) == most_calls(unit) == 16 + 36 * 3
    opening = [(row["rollouts"][0], len(row["rollouts"]) == 1) for row in rows]
    scores = [(one["target_score"] + one["partner_score"], is_out) for one, is_out in opening]
    assert max(x for x, is_out in scores if is_out) <= min(x for x, is_out in scores if not is_out)
    replayed = await run_here(unit, None, journalled=first.calls)
    assert replayed.result.rows()["candidates"] == rows


async def test_equal_actions_share_their_rollouts():
    def action(request):
        return {"action_type": "speak", "argument": f"Plan {request.seed % 2}"}

    ran = await run_here(make_lookahead(**SIXTEEN), Improviser(action=action))
    rows = ran.result.rows()["candidates"]
    assert len(ran.calls) == 16 + 2 * 4 * 3
    assert {(len(row["rollouts"]), row["pruned"]) for row in rows} == {(4, False)}
    assert len({(row["argument"], row["score"]) for row in rows}) == 2


async def test_a_passing_fault_fails_the_context_and_a_resume_ends_as_if_it_had_not():
    class Flaky(World):
        count = 0

        async def deliver(self, request):
            self.count += 1
            is_lost = self.count == 40
            return Delivery(None, reason="timeout") if is_lost else await super().deliver(request)

    unit = make_lookahead(**SIXTEEN)
    whole, broken = await run_here(unit, World()), await run_here(unit, Flaky())
    assert broken.result.reason == "timeout"
    resumed = await run_here(unit, World(), broken.calls)
    rows = [one.result.rows()["candidates"] for one in (whole, resumed)]
    assert [one["argument"] for one in rows[0]] == [one["argument"] for one in rows[1]]
    assert sum(len(one["rollouts"]) for one in rows[1]) == 36
    assert not any(one["error"] for one in rows[1])


async def test_if_all_that_are_left_fail_the_best_that_was_dropped_can_be_kept():
    async def play(candidate, number):
        score = candidate.utterance
        return (Rollout(()), Failure("truncated", "")) if number else (Rollout((), score, 0), None)

    drawn = [Candidate(0, n, None, "speak", str(n)) for n in range(4)]
    found = await with_pruning(drawn, 2, "target", play, can_share=True)
    assert [one.pruned for one in found] == [True, False, False, False]
    assert FilterRule().kept(found) == [found[1]]


def test_a_pruned_candidate_is_never_kept_or_chosen_but_may_be_rejected():
    def candidate(number, score, pruned):
        rollouts = (Rollout((), score, score),)
        return Candidate(0, number, None, "speak", str(score), rollouts, pruned=pruned)

    lucky, best, poor = candidate(0, 10, True), candidate(1, 8, False), candidate(2, 1, True)
    assert FilterRule().kept([lucky, best, poor]) == [best]
    start = Start(make_lookahead(thought=None).thinker(), talk("speak"))
    (pair,) = preference_pairs(start, [lucky, best, poor], FilterRule(), "utterance")
    assert (pair.score, pair.rejected_score) == (8, 1)
    assert msgspec.convert({"state": 0, "utterance": 0, "pruned": None}, Candidate).pruned is None


def test_a_search_prunes_and_plays_one_that_was_not_pruned(server, tmp_path):
    search = {"samples": 8, "rollouts": 4, "horizon": 1, "prune": True}
    keys = {"policies": {"ahead": {"model": "agent", "search": search}}, "judge": None}
    keys |= {"tasks": {"limit": 1}, "max_turns": 2, "action_types": ["speak"]}
    run = duologue.run(inline_config(server.url, tmp_path / "run", **keys))
    first = run.candidates.filter(turn=0)
    assert sorted(first["rollouts"].list.len()) == [1, 1, 1, 1, 2, 2, 4, 4]
    assert first.filter("kept")["score", "pruned"].row(0) == (
        first.filter(pruned=False)["score"].max(),
        False,
    )
    shown = invoke("show", run.path, run.episodes["episode_id"][0], "--prompts").stdout
    assert all(prompt in shown for prompt in server.prompts("agent"))
    with pytest.raises(InputError, match="prune does nothing with one rollout"):
        duologue.run(
            inline_config(server.url, tmp_path / "b", **keys), ["policies.ahead.search.rollouts=1"]
        )
