"""Lookahead in this process, with a script whose words say which branch they belong to."""

import re

from duologue.config.judges import RolloutJudgeConfig
from duologue.core.episode import ACTION_TYPES, Action, Episode
from duologue.methods.toma.config import LookaheadConfig
from duologue.methods.toma.contexts import prefixes
from duologue.methods.toma.lookahead import Lookahead
from tests.helpers.steering import Improviser
from tests.helpers.support import make_task

CASE_A = {"11": (9, 9), "12": (10, 9), "21": (10, 7), "22": (6, 8)}
CASE_B = {"11": (8, 8), "12": (7, 6), "21": (10, 7), "22": (9, 8)}


def talk(*action_types, task=None):
    episode = Episode(task or make_task())
    for turn, action_type in enumerate(action_types):
        episode = episode.after({turn % 2: Action(action_type, f"Line {turn}.")})
    return episode


def make_lookahead(context=None, **keys):
    """By default seat 1, whose goal is GOAL_B, is the target."""
    config = LookaheadConfig(target="m", **keys)
    judge = RolloutJudgeConfig(model="m").build() if config.search.keep else None
    context = context or prefixes("source", talk("speak", "speak"), 4)[0]
    return Lookahead(context, *config.players(), judge, config.search, ACTION_TYPES, 0)


class Branching(Improviser):
    """States are M_1 and M_2, their actions U_11 to U_22, and `scores` are (target, partner)."""

    def __init__(self, scores, in_rollout=lambda pair, prompt: None):
        super().__init__(thought=self._think, action=self._act, verdict=self._judge)
        self._scores, self._in_rollout, self._drawn = scores, in_rollout, {}

    def _count(self, key):
        self._drawn[key] = self._drawn.get(key, 0) + 1
        return self._drawn[key]

    def _think(self, request):
        return f"M_{self._count('states')}"

    def _act(self, request):
        if pair := re.search(r"U_(\d+)", request.prompt):
            return self._in_rollout(pair[1], request.prompt)
        state = (re.findall(r"M_(\d)", request.prompt) or ["1"])[0]
        return {"action_type": "speak", "argument": f'U_{state}{self._count(state)} "é"'}

    def _judge(self, request):
        score = self._scores[re.search(r"U_(\d+)", request.prompt)[1]]["GOAL_A" in request.prompt]
        return {"participant": {"goal": {"reasoning": "So.", "score": score}}}
