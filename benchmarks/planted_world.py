"""A scripted partner and evaluator, in whose world the best strategy is known.

The partner has one of three moods, which its words show, and takes another midway. Each mood has
one best strategy. The steered seat's own words give nothing away: the script notes the strategy in
its prompt and rewards that, so all controllers meet the very same conversations.
"""

import json
import random
import re
from collections.abc import Mapping, Sequence

from duologue.core.model import ChatReply, ChatRequest, Delivery
from duologue.judging.dimensions import SOTOPIA_EVAL
from duologue.methods.also.strategies import BARE, Strategy, load_pool

BEST_REWARD, SAME_FAMILY_REWARD, OTHER_REWARD = 0.85, 0.70, 0.60
NOISE_SD = 0.05

Moods = Mapping[str, Sequence[str]]
# Each mood's best strategy, and what the partner says in it.
MOODS = {
    "face_saving": (
        "That was insulting, and my pride is hurt.",
        "You made me look like a fool.",
        "I feel humiliated by all this.",
        "Show me some respect.",
    ),
    "rational_choice": (
        "Give me the costs and the benefits.",
        "Only the numbers matter to me.",
        "What is the return on that?",
        "I need figures, not feelings.",
    ),
    "active_listening": (
        "Something worries me, but it is hard to say.",
        "Nobody ever asks what I need.",
        "I am anxious, and I do not know why.",
        "There is more that I have not told you.",
    ),
}
# A second world, with other moods and other best strategies.
OTHER_MOODS = {
    "batna_leverage": (
        "I am in no hurry at all.",
        "You have nobody else to turn to.",
        "Take it or leave it.",
        "I can wait until you give in.",
    ),
    "tit_for_tat": (
        "I do not trust you to keep your word.",
        "Last time I was cheated.",
        "How do I know that you will do your part?",
        "You go first, and then we will see.",
    ),
    "logrolling": (
        "There are several things that I want.",
        "Some of these points matter more to me than others.",
        "The date is important, but the price is not.",
        "We have a long list to settle.",
    ),
}
NEUTRAL = ("I see.", "Go on.", "Let us talk about it.", "All right.")

_WORDINGS = load_pool("quadruple", "")[1:]
_FAMILY = {strategy.name: strategy.family for strategy in _WORDINGS}


def mood(task_id: str, turn: int, max_turns: int, moods: Moods = MOODS) -> str:
    """The mood that an action in this turn meets."""
    return random.Random(task_id).sample(list(moods), 2)[turn >= max_turns // 2]


def expected_reward(strategy: Strategy, best: str) -> float:
    if strategy.name.partition(".")[0] == best:
        return BEST_REWARD
    return SAME_FAMILY_REWARD if strategy.family == _FAMILY[best] else OTHER_REWARD


class PlantedWorld:
    """Plays every model's part. Its optimiser is blind: it writes a random built-in wording.

    If it `is_shuffled`, a step gets the reward of a step drawn at random from all that were played.
    """

    def __init__(
        self,
        task_ids: Mapping[str, str],
        max_turns: int,
        moods: Moods = MOODS,
        *,
        is_shuffled: bool = False,
    ) -> None:
        self._moods, self._is_shuffled = moods, is_shuffled
        self._all_earned: list[float] = []
        self._task_ids = task_ids
        self._max_turns = max_turns
        self._earned: dict[str, float] = {}

    async def deliver(self, request: ChatRequest) -> Delivery:
        answer = {"action": self._act, "verdict": self._evaluate, "strategy": self._write}
        return Delivery(ChatReply(json.dumps(answer[request.schema.name](request))))

    def _act(self, request: ChatRequest) -> object:
        task_id = self._task_ids[request.affinity]
        turn = int(re.findall(r"It is turn #(\d+)", request.prompt)[-1])
        if turn % 2:
            lines = self._moods[mood(task_id, turn + 1, self._max_turns, self._moods)]
        else:
            lines = NEUTRAL
            read = next((one for one in _WORDINGS if one.text in request.prompt), BARE)
            self._earned[request.affinity] = expected_reward(
                read, mood(task_id, turn, self._max_turns, self._moods)
            )
            self._all_earned.append(self._earned[request.affinity])
        return {
            "action_type": "speak",
            "argument": random.Random(f"{task_id}/{turn}").choice(lines),
        }

    def _evaluate(self, request: ChatRequest) -> object:
        rng = random.Random(request.seed)
        reward = rng.gauss(0, NOISE_SD)
        reward += (
            rng.choice(self._all_earned) if self._is_shuffled else self._earned[request.affinity]
        )
        each, extra = divmod(round(70 * min(max(reward, 0), 1)), len(SOTOPIA_EVAL))
        scores = {
            one.name: {"reasoning": "Planted.", "score": one.low + each + (index < extra)}
            for index, one in enumerate(SOTOPIA_EVAL.values())
        }
        return {"participant_1": scores, "participant_2": scores}

    def _write(self, request: ChatRequest) -> object:
        text = random.Random(request.seed).choice(_WORDINGS).text
        return {"crossed": text, "text": text}
