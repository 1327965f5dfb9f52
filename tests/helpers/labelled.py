"""A run whose Goal scores are known, and a labeller that follows markers in what it reads."""

import json
import re

from duologue.analysis.blocks import Note
from duologue.analysis.charts import to_svg
from duologue.analysis.study import Study
from duologue.report.build import method_sections
from tests.helpers.local_jobs import run_locally
from tests.helpers.steering import Improviser

THOUGHT = "I want it. Dr. Lee fears $5.50 is too much! She expects me to think so."
SENTENCE_LABELS = [("desire", 0), ("emotion", 1), ("belief", 2)]
JUDGE = {"model": "m", "prompt": "toma", "dimensions": ["goal"]}


def players():
    """A seat that thinks says so, and gains 2 for each turn that the judge reads it say so."""

    def act(request):
        word = "WISE" if "I want it." in request.prompt else "PLAIN"
        return {"action_type": "speak", "argument": word}

    def judge(request):
        name = re.search(r"^(.*)'s goal: ", request.prompt, re.M)[1]
        score = 3 + 2 * request.prompt.count(f'{name} said: "WISE"')
        return {"participant": {"goal": {"reasoning": "Counted.", "score": score}}}

    return Improviser(action=act, verdict=judge, thought=lambda request: THOUGHT)


def play(out, **keys):
    """Over whole conversations, `base` always scores 3 and `toma` 7."""
    config = {
        "tasks": {"per_scenario": 1, "limit": 3},
        "max_turns": 4,
        "policies": {
            "toma": {"model": "m", "prompt": "toma", "thought": "mental_state"},
            "base": {"model": "m", "prompt": "toma"},
        },
        "judge": JUDGE,
    }
    return run_locally(out, players(), **config | keys)


def labeller(**scripts):
    def sentences(request):
        return {
            f"sentence_{number}": {"dimension": dimension, "order": order}
            for number, (dimension, order) in enumerate(SENTENCE_LABELS, start=1)
        }

    def merge(request):
        names = ("Listens", "Insists", "listens")
        return {"labels": [{"label": name, "description": f"One who {name}."} for name in names]}

    def classify(request):
        first = json.loads(request.schema.text)["properties"]["labels"]["items"]["enum"][0]
        return {"reasoning": "So.", "labels": [first, first]}

    defaults = {
        "scenario_types": lambda request: {"reasoning": "So.", "scenario_type": "conflict"},
        "sentences": sentences,
        "reason_labels": merge,
        "reasons": classify,
    }
    return Improviser(**defaults | scripts)


def label(out, model=None, **keys):
    return run_locally(out, model or labeller(), job="label", label={"model": "m"} | keys)


class Analysed:
    """The blocks of these runs by name. A table is given as its rows."""

    def __init__(self, *paths):
        every = [block for one in method_sections(Study.open(paths)) for block in one.blocks]
        self.notes = [one.text for one in every if isinstance(one, Note)]
        named = [one for one in every if not isinstance(one, Note)]
        self.blocks = {one.name: one for one in named}
        assert len(self.blocks) == len(named)

    def rows(self, name, *columns):
        return self.blocks[name].frame.select(columns).rows()

    def drawn(self, name):
        return to_svg(self.blocks[name].figure)
