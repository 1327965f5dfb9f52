"""GRPO on a reward for each turn, after Sotopia-RL (arXiv 2508.03905).

    duologue run examples/turn_rewards.yaml

A reply's reward is its share in the episode's outcome, as a model rates it, times the episode's
score. That is worked out for each of the judge's dimensions, and then averaged.
"""

from statistics import fmean

import duologue

# The lowest and the highest score of each dimension that counts.
RANGES = {"goal": (0, 10), "relationship": (-5, 5), "knowledge": (0, 10)}
RATE = """\
{name} had this goal: {goal}

{transcript}

How much did {name}'s turn {turn} add to each of these? Rate each from 0 (nothing) to {top}.
- goal: reaching that goal
- relationship: the relationship with the others
- knowledge: what {name} learnt"""


async def reward(rollout: duologue.Rollout, top: int = 3) -> float:
    episode, seat = rollout.episode, rollout.seat
    names, goal = episode.task.names, episode.task.scenario.goals[seat]
    lines = (f"Turn {x.turn}, {names[x.seat]} ({x.action_type}): {x.text!r}" for x in episode.moves)
    prompt = RATE.format(
        name=names[seat], goal=goal, transcript="\n".join(lines), turn=rollout.move.turn, top=top
    )
    fields = {name: {"type": "integer", "minimum": 0, "maximum": top} for name in RANGES}
    schema = {"type": "object", "properties": fields, "required": list(fields)}
    shares = await rollout.ask(
        prompt, schema=schema | {"additionalProperties": False}, temperature=0
    )
    scores = await rollout.score()
    return fmean(
        shares[name] / top * (scores[name] - low) / (high - low)
        for name, (low, high) in RANGES.items()
    )
