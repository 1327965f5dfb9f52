"""Small tasks, a scripted model, and ways to run units and commands."""

import json
import os
import pickle
import subprocess
import sys
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

from typer.testing import CliRunner

from duologue.agents.play import Play
from duologue.config.judges import JudgeConfig
from duologue.config.policies import PolicyConfig
from duologue.core.cases import Case
from duologue.core.decisions import decide
from duologue.core.model import ChatReply, Delivery
from duologue.core.questions import answer
from duologue.core.scope import History, Ledger
from duologue.core.tasks import Character, Relationship, Scenario, Task
from duologue.core.units import Result, run_unit
from duologue.envs.sotopia.environment import Sotopia
from duologue.jobs.cli import app
from duologue.judging.dimensions import SOTOPIA_EVAL
from duologue.kinds.groups import traces_of
from duologue.prompts import Prompts

DUOLOGUE = str(Path(sys.executable).with_name("duologue"))
WITHOUT_RAY = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
built_in_prompts = cache(Prompts.load)


def character(mark, name):
    """Each field holds a marker such as SECRET_A, to look for in prompts."""
    return Character(
        id=mark,
        name=name,
        age=41 if mark == "A" else 57,
        gender="Woman",
        occupation=f"JOB_{mark}",
        pronouns=f"PRONOUNS_{mark}",
        public_info=f"PUBLIC_{mark}",
        personality=f"PERSONALITY_{mark}",
        secret=f"SECRET_{mark}",
    )


def make_task(relationship=Relationship.FRIEND, text="A scene.", goals=("GOAL_A", "GOAL_B")):
    cast = (character("A", "Ada Reyes"), character("B", "Bo O'Neil"))
    return Task("task", Scenario("scene", text, goals, relationship), cast)


def make_policy(name="plain", **settings):
    return PolicyConfig(model="m", **settings).build(name)


def make_judge(**settings):
    return JudgeConfig(model="m", **settings).build()


def make_play(task=None, policies=None, repeat=0, seed=0, judges=(), **env):
    policies = policies or (make_policy(), make_policy())
    return Play(task or make_task(), policies, None, repeat, seed, Sotopia(**env), judges)


def act(action_type="speak", argument="Hello."):
    return json.dumps({"action_type": action_type, "argument": argument})


def verdict(first=(0,) * 7, second=(0,) * 7):
    return {
        f"participant_{number}": {
            name: {"reasoning": "Because.", "score": score}
            for name, score in zip(SOTOPIA_EVAL, scores, strict=True)
        }
        for number, scores in ((1, first), (2, second))
    }


class ScriptedModel:
    """Gives its replies in turn, and the last one ever after."""

    def __init__(self, *replies):
        self.replies = list(replies) or [act()]
        self.requests = []

    async def deliver(self, request):
        self.requests.append(request)
        reply = self.replies.pop(0) if len(self.replies) > 1 else self.replies[0]
        if isinstance(reply, Delivery):
            return reply
        return Delivery(reply if isinstance(reply, ChatReply) else ChatReply(reply))

    @property
    def prompts(self):
        return [request.prompt for request in self.requests]


class Ran(NamedTuple):
    result: Result
    calls: list
    decisions: list

    @property
    def episode(self):
        (row,) = self.result.rows()["episodes"]
        return row


async def run_here(
    unit, model, recorded=(), prompts=None, max_tries=3, journalled=(), services=None
):
    async def respond(ask):
        """Pickled both ways, as between a runner and an agent."""
        sent = pickle.loads(pickle.dumps(ask))
        answered = await answer(sent, prompts or built_in_prompts(), {"m": model})
        return pickle.loads(pickle.dumps(answered))

    ledger = Ledger(
        unit.id,
        unit.seed,
        respond,
        partial(decide, prompts=prompts or built_in_prompts(), services=services),
        max_tries=max_tries,
        history=History([], list(recorded), list(journalled)),
    )
    return Ran(await run_unit(unit, ledger), ledger.calls, ledger.decisions)


def most_calls(unit):
    """The bound that `duologue plan` gives, if no reply is rejected."""
    return max(len(trace.asked) for trace in traces_of([unit], Case.MOST))


def endpoint_config(url, out, **keys):
    """A small job against a server that has the models `agent` and `judge`."""
    models = {
        name: {"backend": "openai", "model": name, "base_url": url} for name in ("agent", "judge")
    }
    return {
        "out": str(out),
        "tasks": {"limit": 3},
        "models": models,
        "policies": {"plain": {"model": "agent"}},
        "judge": {"model": "judge"},
        "max_turns": 4,
        **keys,
    }


inline_config = partial(endpoint_config, engine="inline")


def write_config(path, config):
    path.write_text(json.dumps(config))
    return str(path)


def command(*args, **options):
    return subprocess.run([DUOLOGUE, *map(str, args)], capture_output=True, text=True, **options)


def invoke(*arguments):
    """The command in this process. Its errors are raised."""
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
