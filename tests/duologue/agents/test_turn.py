"""The calls that an agent class can make in its turn."""

import asyncio
import json
import random
from pathlib import Path

import numpy as np
import pydantic
import pytest

import duologue
from duologue.config.policies import PolicyConfig
from duologue.core.cases import Case
from duologue.core.tasks import Relationship
from duologue.errors import InputError, RunError
from duologue.jobs.estimate.stages import estimate
from duologue.live_classes import with_names_for_classes
from tests.helpers.faults import at_requests
from tests.helpers.steering import Improviser
from tests.helpers.support import (
    ScriptedModel,
    endpoint_config,
    invoke,
    make_play,
    make_policy,
    make_task,
    run_here,
    write_config,
)

PASS = {"action_type": "none"}
HELLO = {"action_type": "speak", "argument": "Hello."}


def agent_of(think):
    """A class that awaits `think(turn)`, and passes unless that returns an action."""

    class Mine:
        async def act(self, turn):
            action = await think(turn)
            return action if isinstance(action, dict) and "action_type" in action else PASS

    return Mine


async def play(think, model=None, recorded=(), task=None, env=None, **keys):
    config = PolicyConfig(model="m", agent=with_names_for_classes(agent_of(think)), **keys)
    policies = config.build("mine", ["m", "large"]), make_policy()
    unit = make_play(task, policies, **env or {"max_turns": 4})
    return await run_here(unit, model or Improviser(), recorded)


def notes(ran):
    assert ran.result.error is None
    return [json.loads(move["notes"]) for move in ran.episode["turns"] if move["notes"]]


async def with_every_call(turn):
    (action,) = await turn.sample(1)
    future = await turn.simulate(action, turns=1)
    turn.note(text=await turn.ask("Well?"), score=await turn.score(future))
    return action


class Shuffling(Improviser):
    """Its replies arrive in an order that depends on `seed`."""

    def __init__(self, seed):
        super().__init__()
        self.random = random.Random(seed)

    async def deliver(self, request):
        for _ in range(self.random.randrange(200)):
            await asyncio.sleep(0)
        return await super().deliver(request)


async def test_the_results_do_not_depend_on_which_reply_arrives_first():
    async def think(turn):
        async def branch():
            futures = await asyncio.gather(turn.simulate(HELLO), turn.simulate(HELLO))
            return futures, await turn.ask("Well?"), await turn.sample(1), await turn.score()

        turn.note(branches=await asyncio.gather(*(branch() for _ in range(4))))

    models = [Shuffling(seed) for seed in range(3)]
    first, *others = [notes(await play(think, model)) for model in models]
    assert models[0].requests != models[1].requests
    assert others == [first, first]
    assert len({request.seed for request in models[0].requests}) == 2 * 4 * 5 + 2


async def test_recorded_calls_are_replayed():
    first = await play(with_every_call)
    again = await play(with_every_call, model := Improviser(), [*first.calls, *first.decisions])
    assert (notes(again), model.requests) == (notes(first), [])
    assert {call.role for call in first.calls} == {"sample", "ask", "simulate", "score", "agent"}


@pytest.mark.parametrize("relationship", [Relationship.STRANGER, Relationship.FRIEND])
async def test_no_prompt_holds_what_the_seat_may_not_see(relationship):
    task = make_task(relationship, 'A scene. <p viewer="agent_1">ASIDE_B</p>')
    ran = await play(with_every_call, model := Improviser(), task=task, env={"max_turns": 2})
    *own, real = (request.prompt for request in model.requests)
    hidden = ["GOAL_B", "SECRET_B", "ASIDE_B"]
    (hidden if relationship == Relationship.STRANGER else []).append("PUBLIC_B")
    assert all(text in real for text in hidden)
    assert not any(text in prompt for prompt in own for text in hidden)
    _, partner, _, score = own
    assert ("GOAL_A" in partner, "SECRET_A" in partner, "GOAL_A" in score) == (False, False, True)
    assert notes(ran)[0]["text"] not in real


@pytest.mark.parametrize(
    ("order", "seats", "is_own_turn"),
    [("round-robin", [0, 1, 0], False), ("simultaneous", [0, 1] * 3, True), ("random", None, True)],
)
async def test_a_simulation_follows_the_order_of_turns(order, seats, is_own_turn):
    async def think(turn):
        futures.append(await turn.simulate(HELLO, turns=2))
        return {"action_type": "leave"}

    futures = []
    ran = await play(think, env={"order": order})
    (future,) = futures
    assert (future.new_moves[0].seat, future.new_moves[0].argument) == (0, "Hello.")
    assert future.new_moves[-1].turn == future.new_moves[0].turn + 2
    assert [move.seat for move in future.new_moves] == seats or not seats
    assert (future.is_own_turn, ran.result.error) == (is_own_turn, None)


async def test_a_drawn_action_is_stored_with_its_own_thought():
    async def think(turn):
        turn.note(drawn=(drawn := await turn.sample(3)))
        return drawn[1]

    ran = await play(think, thought="plan", env={"max_turns": 1})
    thoughts = [one["thought"] for one in notes(ran)[0]["drawn"]]
    assert (len(set(thoughts)), ran.episode["turns"][0]["thought"]) == (3, thoughts[1])


async def test_notes_take_arrays_and_moves_at_any_depth():
    async def think(turn):
        turn.note(values={"mean": np.float32(0.5), "all": np.arange(2)}, text="old")
        turn.note(line=await turn.simulate(HELLO, turns=0), text="né")

    ran = await play(think, env={"max_turns": 1})
    line = [{"turn": 0, "seat": 0} | HELLO]
    assert notes(ran) == [{"values": {"mean": 0.5, "all": [0, 1]}, "text": "né", "line": line}]
    assert ran.calls == []


class Pick(pydantic.BaseModel):
    class Reason(pydantic.BaseModel):
        weight: int

    reasons: list[Reason]


@pytest.mark.parametrize(
    ("rules", "bad", "good"),
    [
        ({"enum": [1, 2]}, "one", 2),
        ({"type": "array", "items": True}, 1, ["any"]),
        (Pick.model_json_schema(), {"reasons": [{}]}, {"reasons": [{"weight": 1}]}),
    ],
)
async def test_a_reply_that_breaks_the_schema_is_asked_for_again(rules, bad, good):
    async def think(turn):
        schema = {"type": "object", "properties": {"x": rules}, "$defs": rules.get("$defs", {})}
        turn.note(**await turn.ask("Well?", schema=schema))

    model = ScriptedModel(*(json.dumps({"x": one}) for one in (bad, good)))
    assert notes(await play(think, model, env={"max_turns": 1})) == [{"x": good}]


def with_x(rules):
    return {"type": "object", "properties": {"x": rules}}


async def after_an_even_number_of_turns(turn):
    await turn.sample(1, after=await turn.simulate(HELLO, turns=2))


async def with_a_future_of_an_earlier_turn(turn, futures=[]):  # noqa: B006
    futures.append(await turn.simulate(HELLO))
    await turn.score(futures[0])


@pytest.mark.parametrize(
    ("think", "message"),
    [
        (lambda turn: turn.ask([{"role": "user", "content": "Hi"}]), "not a list of messages"),
        (lambda turn: turn.ask(" "), "a text as its prompt, not ' '"),
        (lambda turn: turn.ask("Hi", max_tokens=-5), "max_tokens as a whole number from 1, not -5"),
        (lambda turn: turn.ask("Hi", max_chars=0), "max_chars as a whole number from 1"),
        (lambda turn: turn.ask("Hi", temperature="hot"), "temperature as a number"),
        (lambda turn: turn.ask("Hi", schema=Pick), "Give Pick.model_json_schema()"),
        (lambda turn: turn.ask("Hi", schema={"x": int}), "schema of an object, such as"),
        (lambda turn: turn.ask("Hi", schema=with_x(int)), "schema of an object, such as"),
        (lambda turn: turn.ask("Hi", schema=with_x("integer")), "wrong at $.properties.x"),
        (lambda turn: turn.ask("Hi", schema=with_x({"$ref": "#/y"})), "refers to /y, which"),
        (lambda turn: turn.ask("Hi", schema=with_x({}), max_chars=9), "use maxLength"),
        (lambda turn: turn.ask("Hi", model="larg"), "Did you mean 'large'?"),
        (lambda turn: turn.simulate(HELLO, partner="larg"), "Did you mean 'large'?"),
        (lambda turn: turn.sample(0), "count as a whole number from 1, not 0"),
        (lambda turn: turn.sample(33), "33 calls in one turn. Raise its policy's max_asks"),
        (lambda turn: turn.simulate("Hello."), "an action as act returns it"),
        (lambda turn: turn.simulate(HELLO, turns=-1), "turns as a whole number from 0"),
        (lambda turn: turn.score(HELLO), "score takes a future that simulate returned"),
        (lambda turn: turn.note(x=object()), "values that JSON can hold"),
        (lambda turn: turn.note(x=float("nan")), "values that JSON can hold"),
        (lambda turn: turn.note(x="x" * 100_000), "at most 100,000 characters"),
        (after_an_even_number_of_turns, "another seat moves next"),
        (with_a_future_of_an_earlier_turn, "that simulate returned in this turn"),
    ],
)
async def test_a_bad_argument_is_explained_with_the_users_line(think, message):
    result = (await play(think)).result
    lines = [f"Mine, line {line}: " for _, _, line in think.__code__.co_lines()]
    assert (result.reason, message in result.error) == ("plugin_error", True), result.error
    assert any(line in result.error for line in lines)


async def test_every_kind_of_call_counts_towards_max_asks():
    assert notes(await play(with_every_call, max_asks=4))
    ran = await play(with_every_call, max_asks=3)
    assert ("asked for 4 calls" in ran.result.error, len(ran.calls)) == (True, 3)


def job(server, out, think=with_every_call, policy=None, **keys):
    policies = {"mine": {"model": "agent", "agent": agent_of(think)} | (policy or {})}
    own = {"engine": "inline", "policies": policies, "judge": None, "tasks": {"limit": 1}}
    return endpoint_config(server.url, out, **own | keys)


def test_the_plan_counts_max_asks_and_the_notes_are_shown(server, tmp_path):
    config = job(server, tmp_path, policy={"max_asks": 4}, max_turns=3)
    use = estimate(config)[0].whole.use
    for case in (Case.EXPECTED, Case.MOST):
        assert use[case]["agent", "agent"].calls + use[case]["agent", "tracked"].calls == 3 * 4
    with pytest.raises(InputError, match="Lower its policy's max_asks"):
        duologue.run(config, {"policies.mine.max_asks": 50_000})
    run = duologue.run(config)
    assert run.calls.height == 3 * 4 - 1  # After the last turn, there is no answer to simulate.
    assert invoke("show", tmp_path, run.episodes["episode_id"][0]).stdout.count('Notes: {"te') == 3


def test_a_note_joins_the_usual_prompt_and_is_shown_with_it(server, tmp_path):
    async def think(turn):
        await turn.ask_model()
        return await turn.ask_model(note="They want {{ the fence }}.")

    run = duologue.run(job(server, tmp_path, think, max_turns=1))
    usual, noted = (body["messages"][0]["content"] for body in server.bodies[-2:])
    assert set(noted.splitlines()) - set(usual.splitlines()) == {"They want {{ the fence }}."}
    shown = invoke("show", tmp_path, run.episodes["episode_id"][0], "--prompts").stdout
    assert shown.count("They want {{ the fence }}.") == 1


def test_a_pilot_projects_the_calls_of_a_class_without_max_asks(server, tmp_path):
    keys = {"model": "agent", "agent": "examples.best_of_n:BestOfN"}
    config = job(server, tmp_path / "run", policies={"p": keys}, tasks={"limit": 20}, max_turns=1)
    checked = invoke("check", write_config(tmp_path / "job.json", config), "--json")
    assert json.loads(checked.stdout)["calls"] == 20 * 8 > len(server.prompts("agent"))


def test_the_calls_keep_to_the_models_limit_and_to_the_budget(server, tmp_path):
    def script(body):
        open_now.append(1)
        peaks.append(len(open_now))
        wait(body)
        open_now.pop()

    open_now, peaks, wait, server.script = [], [], at_requests({}, delay_s=0.02), script
    keys = {"tasks": {"limit": 10}, "max_turns": 1, "concurrency": 1, "budget": {"tokens": 150}}
    config = job(server, tmp_path, lambda turn: turn.sample(8), **keys)
    with pytest.raises(RunError, match="budget"):
        duologue.run(config, {"models.agent.max_concurrency": 2})
    assert (max(peaks), len(server.prompts("agent"))) == (2, 2 * 8)


def test_a_class_can_be_mended_to_ask_another_model(server, tmp_path, monkeypatch):
    """The class's text, or `other_models`, says which models are started for it."""

    def run(model, **keys):
        Path("mine.py").write_text(
            "class Mine:\n    async def act(self, turn):\n"
            f"        await turn.ask('Hi', model={model})\n        return {PASS}"
        )
        policies = {"p": {"model": "agent", "agent": "mine:Mine", **keys}}
        return duologue.run(job(server, "run", policies=policies, max_turns=1))

    monkeypatch.chdir(tmp_path)
    with pytest.raises(RunError, match="List that in its policy's other_models"):
        run("'jud' + 'ge'")
    for keys in ({"other_models": ["judge"]}, {}):
        assert "Did you mean 'judge'?" in run("'jugde'", **keys).units["error"][0]
    assert run("'judge'").calls.select("role", "model").rows() == [("ask", "judge")]
    with pytest.raises(InputError, match=r"other_models: 'jugde' is not .* Did you mean 'judge'"):
        run("'judge'", other_models=["jugde"])


def test_a_folder_that_records_no_template_of_these_calls_resumes(server, tmp_path):
    """As do those that the first release wrote for an agent class."""
    config = job(server, tmp_path, lambda turn: turn.ask_model(), max_turns=1)
    info = duologue.run(config).info
    prompts = info["meaning"]["policies"]["mine"]["prompts"]
    del prompts["imagined.j2"], prompts["judges/rollout.j2"]
    (tmp_path / "run.json").write_text(json.dumps(info))
    assert duologue.run(config, ["tasks.limit=2"]).calls.height == len(server.prompts("agent")) == 2
