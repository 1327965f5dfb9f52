import asyncio

import pytest

from duologue.errors import InputError
from duologue.plugin import TIMEOUT_S
from tests.helpers.support import ScriptedModel, make_play, make_policy, run_here


@pytest.fixture
def plugged(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lab").mkdir()

    def plugged(body, path="lab.agents:Mine", **options):
        (tmp_path / "lab/agents.py").write_text(f"class Mine:\n    {body}\n")
        return make_policy(agent=path, agent_options=options)

    return plugged


async def test_a_class_sees_its_seats_view_and_needs_no_model(plugged):
    policy = plugged(
        'async def act(self, turn): return dict(action_type="speak", argument=str(turn))'
    )
    model = ScriptedModel()
    ran = await run_here(make_play(policies=(policy, make_policy()), max_turns=2), model)
    said = ran.episode["turns"][0]["argument"]
    assert ("SECRET_A" in said, "SECRET_B" in said, "GOAL_B" in said) == (True, False, False)
    assert len(model.requests) == 1


async def test_a_class_imports_from_the_working_directory(plugged, tmp_path):
    (tmp_path / "lab_words.py").write_text("ACTION = dict(action_type='speak', argument='Mine')")
    policy = plugged("async def act(self, turn): from lab_words import ACTION; return ACTION")
    ran = await run_here(make_play(policies=(policy, policy), max_turns=1), ScriptedModel())
    assert ran.episode["turns"][0]["argument"] == "Mine"


async def test_what_is_not_an_action_is_never_played(plugged):
    policy = plugged('async def act(self, turn): return "Hello"')
    ran = await run_here(make_play(policies=(policy, policy)), ScriptedModel())
    assert (ran.result.reason, ran.episode["turns"]) == ("plugin_error", [])


async def test_a_models_failure_keeps_its_own_reason(plugged):
    policy = plugged("async def act(self, turn): return await turn.ask_model()")
    ran = await run_here(make_play(policies=(policy, policy)), ScriptedModel("bad"))
    assert ran.result.reason == "malformed_json"


@pytest.mark.parametrize(
    ("body", "keys", "message"),
    [
        ("pass", {"path": "lab.agnets:Mine"}, "no module 'lab.agnets'"),
        ("pass", {"path": "lab.agents.py:Mine"}, "Leave out the .py"),
        ("pass", {"path": "lab.agents:Yours"}, "no attribute 'Yours'"),
        ("def act(self, turn): pass", {}, "needs a method `async def act"),
        ("def (", {}, "SyntaxError"),
        ("async def act(self, turn): pass", {"patience": 3}, "takes no arguments"),
    ],
)
def test_a_class_that_cannot_work_is_refused_at_once(plugged, body, keys, message):
    with pytest.raises(InputError, match=f"policies.plain.agent: .*{message}"):
        plugged(body, **keys)


@pytest.mark.parametrize(
    ("statement", "reason"),
    [
        ("raise asyncio.CancelledError", "plugin_error"),
        ("asyncio.current_task().cancel(); await asyncio.sleep(9)", "plugin_error"),
        ("await asyncio.sleep(9)", "plugin_timeout"),
        ("return await turn.ask_model()", None),
    ],
)
async def test_a_method_has_a_time_limit_that_leaves_out_its_model(plugged, statement, reason):
    class SlowModel(ScriptedModel):
        async def deliver(self, request):
            await asyncio.sleep(0.6)
            return await super().deliver(request)

    TIMEOUT_S.set(0.25)
    policy = plugged(f"async def act(self, turn): import asyncio; {statement}")
    ran = await run_here(make_play(policies=(policy, policy), max_turns=1), SlowModel())
    assert ran.result.reason == reason
