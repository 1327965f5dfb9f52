"""Every few steps, a model writes a strategy to take the place of the worst arm."""

from statistics import fmean

from msgspec import Struct

from duologue.core.episode import Episode
from duologue.core.scope import Scope
from duologue.core.transcript import transcript
from duologue.methods.also.learners import Learner, Numbers
from duologue.methods.also.optimiser import Optimiser, WriteStrategy
from duologue.methods.also.strategies import Strategy

NUM_REWARDS_AVERAGED = 5
NUM_MOVES_SHOWN = 3
NUM_BEST_SHOWN = 2


class DynamicPool(Struct, frozen=True):
    """Has the optimiser replace the worst arm once in `every` steps."""

    optimiser: Optimiser
    every: int

    async def refresh(
        self, learner: Learner, scores: Numbers, episode: Episode, scope: Scope
    ) -> Numbers:
        """If it is time, replace an arm. It takes the best arm's score, or it is never drawn."""
        step, arms = len(learner.choices), learner.arms
        predictions = learner.choices[-1].predictions if step else None
        if step % self.every or predictions is None:
            return scores

        def value(arm: int) -> float:
            rewards = [one.reward for one in learner.samples if one.text == arms[arm].text]
            return fmean(rewards[-NUM_REWARDS_AVERAGED:]) if rewards else predictions[arm]

        ranked = sorted(range(len(arms)), key=value, reverse=True)
        worst = next(arm for arm in reversed(ranked) if arm != 0)
        best = [(arms[arm].text, value(arm)) for arm in ranked[:NUM_BEST_SHOWN]]
        moves = [move for move in episode.moves if move.action_type != "none"]
        variables = {
            "persona": learner.seat.persona,
            "history": transcript(moves[-NUM_MOVES_SHOWN:], episode.task.names),
            "best": best,
            "worst": (arms[worst].text, value(worst)),
        }
        text = await WriteStrategy(self.optimiser, variables).ask(scope)
        if text is None or any(text == arm.text for arm in arms):
            return scores
        arms[worst] = Strategy(f"written at step {step}", text)
        return tuple(scores[ranked[0] if arm == worst else arm] for arm in range(len(arms)))
