"""A policy's `search`, one episode at a time."""

import json
from collections import Counter

import pytest
from msgspec import structs

from benchmarks.planted_search import Variant, measure_search
from duologue.config.tasks import TasksConfig
from duologue.core.model import ChatReply, Delivery
from duologue.core.tasks import Relationship
from duologue.data.selection import select_tasks
from tests.helpers.leaks import leaks_in
from tests.helpers.support import act, make_play, make_policy, make_task, most_calls, run_here

# The real partner is the only one that samples at this temperature.
PARTNERS_HEAT = 0.5
PARTNER = make_policy("partner", thought="mental_state", temperature=PARTNERS_HEAT)
ORDERS = ("round-robin", "simultaneous", "random")


class Model:
    """Each action and thought is its request's seed, in letters. `spoil` may reply in its place."""

    def __init__(self, spoil=lambda request: None):
        self.spoil, self.requests = spoil, []

    async def deliver(self, request):
        self.requests.append(request)
        return self.spoil(request) or Delivery(ChatReply(self.reply(request)))

    def reply(self, request):
        word = str(request.seed).translate(str.maketrans("0123456789", "bcdfghjklm"))
        if request.schema.name == "action":
            return act(argument=f"Say {word}.")
        if request.schema.name == "verdict":
            score = {"reasoning": "So.", "score": request.seed % 11}
            return json.dumps({"participant": {"goal": score}})
        return "THOUGHT_B" if request.sampling.temperature == PARTNERS_HEAT else f"Think {word}."

    @property
    def of_search(self):
        return [one for one in self.requests if one.sampling.temperature != PARTNERS_HEAT]


def searching(seat=0, task=None, policy=None, env=None, **search):
    policies = (make_policy("ahead", search=search, **policy or {}), PARTNER)
    return make_play(task, policies[:: -1 if seat else 1], **{"max_turns": 3} | (env or {}))


def by_turn(ran):
    turns = {}
    for row in ran.result.rows()["candidates"]:
        turns.setdefault((row["turn"], row["seat"]), []).append(row)
    return turns


@pytest.mark.parametrize("order", ORDERS)
async def test_both_seats_play_their_best_candidate_with_its_thought(order):
    policy = make_policy(search={"samples": 3, "rollouts": 2}, thought="plan")
    play = make_play(policies=(policy, policy), max_turns=4, order=order)
    ran = await run_here(play, Model())
    drawn = by_turn(ran)
    assert len(drawn) == len(ran.episode["turns"]) == (8 if order == "simultaneous" else 4)
    for move in ran.episode["turns"]:
        own = drawn[move["turn"], move["seat"]]
        best = max(own, key=lambda row: row["score"])
        assert len({row["argument"] for row in own}) == 3
        assert [row for row in own if row["kept"]] == [best]
        assert (move["argument"], move["thought"]) == (best["argument"], best["mental_state"])
        last = min(move["turn"] + 2, 3)
        for rollout in best["rollouts"]:
            assert max(one["turn"] for one in [move, *rollout["turns"]]) == last
    assert len(ran.calls) == len({call.place for call in ran.calls}) == most_calls(play)


async def test_the_adapter_draws_and_simulates_but_neither_judges_nor_plays_another_partner():
    async def adapters(**search):
        play = searching(samples=1, env={"max_turns": 2}, horizon=1, **search)
        own = play.policies[0]
        own = structs.replace(own, sampling=structs.replace(own.sampling, adapter="tuned"))
        await run_here(structs.replace(play, policies=(own, PARTNER)), model := Model())
        return [one.sampling.adapter for one in model.of_search]

    assert await adapters() == ["tuned", "tuned", None]
    assert await adapters(partner="m") == ["tuned", None, None]


@pytest.mark.parametrize(
    ("search", "message"),
    [(4, "a mapping such as"), ({"samples": 64, "rollouts": 17}, "is over 1,024")],
)
def test_a_bad_search_is_refused(search, message):
    with pytest.raises(ValueError, match=message):
        make_policy(search=search)


async def seed_of(play, role):
    """Of the first request in this role, in an undisturbed episode."""
    ran = await run_here(play, model := Model())
    roles = [call.role for call in ran.calls]
    return model.requests[roles.index(role)].seed


def refusing(*seeds, reason="refused"):
    return lambda request: Delivery(None, reason=reason) if request.seed in seeds else None


@pytest.mark.parametrize("role", ["sample_thought", "sample", "simulate", "score"])
async def test_a_failed_candidate_costs_only_itself(role):
    play = searching(samples=3, policy={"thought": "plan"})
    ran = await run_here(play, Model(refusing(await seed_of(play, role))))
    failed, *others = by_turn(ran)[0, 0]
    assert ran.episode["status"] == "ok"
    assert (failed["score"], failed["kept"], failed["error"][:7]) == (None, False, "refused")
    assert sorted((row["kept"], row["error"]) for row in others) == [(False, None), (True, None)]


async def test_a_turn_with_no_scored_candidate_fails_the_episode():
    def spoil(request):
        return request.schema.name == "verdict" and Delivery(ChatReply("No."))

    ran = await run_here(searching(samples=2), Model(spoil))
    assert (ran.episode["stop_reason"], ran.episode["turns"]) == ("no_scored_pair", [])


async def test_a_servers_fault_decides_nothing_and_a_resume_asks_only_what_is_missing():
    play = searching(samples=3)
    whole = await run_here(play, Model())
    first = await run_here(play, Model(refusing(await seed_of(play, "score"), reason="timeout")))
    assert first.episode["stop_reason"] == "timeout"
    second = await run_here(play, model := Model(), [*first.calls, *first.decisions])
    assert second.episode["status"] == "ok"
    assert len(first.calls) + len(model.requests) == len(second.calls) == len(whole.calls) + 1


async def test_a_resume_does_not_reopen_a_turn_that_went_on_without_a_candidate():
    play = searching(samples=3)
    lost = await seed_of(play, "score")
    whole = await run_here(play, Model(refusing(lost)))

    def spoil(request):
        is_late = request.sampling.temperature == PARTNERS_HEAT
        return Delivery(None, reason="timeout") if is_late else refusing(lost)(request)

    first = await run_here(play, Model(spoil))
    assert (first.episode["stop_reason"], first.episode["num_turns"]) == ("timeout", 1)
    second = await run_here(play, Model(), [*first.calls, *first.decisions])
    assert second.episode["status"] == "ok"
    assert by_turn(second)[0, 0] == by_turn(whole)[0, 0]
    assert len(second.calls) == len(whole.calls) + 1


async def prompts_of_search(task, seat, **keys):
    ran = await run_here(searching(seat, task, samples=1, **keys), model := Model())
    assert {"sample", "simulate", "score"} <= {call.role for call in ran.calls}
    return [one.prompt for one in model.of_search]


MARKED = make_task(
    Relationship.STRANGER,
    'A scene. <p viewer="agent_1">SPAN_B</p> <p viewer="environment">SPAN_OF_JUDGE</p>',
    ("GOAL_A", "GOAL_B <strategy_hint>HINT_B</strategy_hint>"),
)
HIDDEN = {"SPAN_B", "SPAN_OF_JUDGE", "GOAL_B", "HINT_B", "SECRET_B", "PERSONALITY_B", "PUBLIC_B"}


def markers_in(texts):
    return {one for one in (*HIDDEN, "THOUGHT_B", "GOAL_A") if one in " ".join(texts)}


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("prompt", ["sotopia", "toma"])
async def test_only_an_oracle_reads_what_is_hidden_and_none_reads_a_thought(order, prompt):
    keys = {
        "policy": {"prompt": prompt, "thought": "plan"},
        "env": {"order": order, "max_turns": 6},
    }
    assert markers_in(await prompts_of_search(MARKED, 0, **keys)) == {"GOAL_A"}
    assert markers_in(await prompts_of_search(MARKED, 0, oracle=True, **keys)) == {
        "GOAL_A",
        *HIDDEN,
    }


async def test_the_simulated_partner_does_not_know_the_searching_seats_goal():
    await run_here(searching(task=MARKED, samples=1), model := Model())
    simulated, real = (one.prompt for one in model.requests if "Give Bo O'Neil's" in one.prompt)
    assert "Infer a plausible one" in simulated
    assert markers_in([simulated]) == set()
    assert markers_in([real]) == {"THOUGHT_B", *HIDDEN} - {"SPAN_OF_JUDGE"}


class Reader:
    """A judge class that gives what it read as its reasoning."""

    async def score(self, episode):
        return [{"goal": {"score": 5, "reasoning": repr(episode.view)}}] * 2


@pytest.mark.parametrize("oracle", [False, True])
async def test_a_judge_class_reads_the_partners_goal_only_for_an_oracle(oracle):
    play = searching(task=MARKED, samples=1, judge={"kind": f"{__name__}:Reader"}, oracle=oracle)
    (candidate,) = by_turn(await run_here(play, Model()))[0, 0]
    read = markers_in([candidate["rollouts"][0]["target_reasoning"]])
    assert read >= {"GOAL_A", "GOAL_B", "SPAN_OF_JUDGE"} if oracle else read == {"GOAL_A"}


async def count_leaks(tasks, **keys):
    """Seats, by whether any prompt of their search held a hidden text."""
    seats = [(task, seat) for task in tasks for seat in (0, 1)]
    return Counter([bool(leaks_in(await prompts_of_search(*one, **keys), *one)) for one in seats])


async def test_no_search_on_the_bundled_tasks_peeks():
    tasks = [task for task, _ in select_tasks(TasksConfig(), 0).assignments]
    assert await count_leaks(tasks) == {False: 2 * len(tasks)}
    assert await count_leaks(tasks, oracle=True) == {True: 2 * len(tasks)}


@pytest.mark.slow
async def test_no_search_on_the_450_official_tasks_peeks(sotopia_data):
    selected = select_tasks(TasksConfig(source=str(sotopia_data / "export")), 0)
    tasks = [task for task, _ in selected.assignments]
    assert await count_leaks(tasks) == {False: 900}
    assert await count_leaks(tasks[::10], oracle=True) == {True: 90}


def test_search_gains_with_samples_in_a_planted_world_unless_its_judge_knows_nothing():
    variants = [Variant("plain"), *(Variant("", n) for n in (2, 4)), Variant("", 4, judge="blind")]
    _, two, four, blind = measure_search(variants, repeats=2, max_turns=4)
    assert two.over_plain.mean > two.over_plain.margin
    assert four.over_half.mean > four.over_half.margin
    assert abs(blind.over_plain.mean) < blind.over_plain.margin
