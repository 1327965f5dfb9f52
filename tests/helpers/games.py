"""A small game with every feature, and a model that plays any game at random."""

import json
import random

import duologue
from benchmarks.mock_endpoint import fill
from duologue import Choice
from tests.helpers.servers import completion, prompt_of

NAMES = ["Ann", "Ben", "Cat", "Dev", "Eve", "Fay"]


class Pot(duologue.Game):
    """Each seat whispers in turn, and then all pay into a pot in secret. A die adds to the pot."""

    dimensions = {"coins": (0.0, 100.0), "paid": (0, 10)}  # noqa: RUF012

    class Task(duologue.Settings):
        secrets: list[int]

    def __init__(self, size=3):
        self.size = size

    def draw_task(self, rng):
        return {"secrets": [rng.randrange(10**8, 10**9) for _ in range(self.size)]}

    def start(self, task):
        return {"secrets": task.secrets, "said": 0, "paid": {}, "die": 0}

    def players(self, state):
        return NAMES[: len(state["secrets"])]

    def rules(self, state):
        return "The pot is doubled and shared. <p viewer='x'> and Agent1 are plain text."

    def goal(self, state, seat):
        return f"GOAL{state['secrets'][seat]}"

    def status(self, state, seat):
        return f"STATUS{state['secrets'][seat]}"

    def movers(self, state):
        size = len(state["secrets"])
        return [state["said"]] if state["said"] < size else [] if state["paid"] else range(size)

    def actions(self, state, seat):
        if state["said"] < len(state["secrets"]):
            return {"speak": Choice("Whisper.", str, to="chosen")}
        return {"pay": Choice("Pay in.", {"coins": range(11), "why": str}, to=[])}

    def check(self, state, seat, action_type, argument):
        return "Seven is unlucky." if action_type == "pay" and argument["coins"] == 7 else None

    def step(self, state, seat, action_type, argument, rng):
        if action_type == "pay":
            state["paid"][seat], state["die"] = argument["coins"], rng.randint(1, 6)
        else:
            state["said"] += 1
        return state

    def scores(self, state):
        size, paid = len(state["secrets"]), state["paid"]
        share = (2 * sum(paid.values()) + state["die"]) / size
        return [{"coins": 10 - paid.get(n, 0) + share, "paid": paid.get(n, 0)} for n in range(size)]

    def outcomes(self, state):
        return {"die": state["die"]}

    def imagine(self, state, seat, rng):
        own = state["secrets"]
        state["secrets"] = [one if n == seat else rng.randrange(10**7) for n, one in enumerate(own)]
        return state


def random_player(body):
    """Takes any of the moves on offer. Each text is a marker that no other reply has."""
    schema = (body.get("response_format") or {}).get("json_schema", {}).get("schema")
    rng = random.Random(f"{prompt_of(body)}/{body.get('seed')}")
    if not schema or not {"move", "action_type"} & schema["properties"].keys():
        return None

    def value(rules):
        if "anyOf" in rules:
            return value(rng.choice(rules["anyOf"]))
        if "properties" in rules:
            return {key: value(one) for key, one in rules["properties"].items()}
        if rules["type"] == "array":
            names = rules["items"].get("enum", [])
            return rng.sample(names, rng.randint(0, min(2, len(names))))
        if "enum" in rules:
            return rng.choice(rules["enum"] + [one for one in rules["enum"] if one == "speak"] * 8)
        return f"TEXT{rng.getrandbits(48)}X" if "maxLength" in rules else fill(rules, rules, rng, 0)

    return completion(json.dumps(value(schema)))


def group_tasks(size, relationship="friend"):
    """A task file whose every private field holds a marker with its seat's number."""
    whispers = "".join(f'<p viewer="agent_{seat}">ASIDE{seat}X</p> ' for seat in range(size))
    return {
        "scenario": {
            "id": f"flat{size}",
            "scenario": f"Agent{size} shares a flat. {whispers}",
            "relationship": relationship,
            "agent_goals": [f"GOAL{seat}X" for seat in range(size)],
        },
        "characters": [
            {"first_name": name, "secret": f"SECRET{seat}X", "public_info": f"PUBLIC{seat}X"}
            for seat, name in enumerate(NAMES[:size])
        ],
    }
