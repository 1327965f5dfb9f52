"""Preference learning at the turn where an episode went wrong, after SDPO (arXiv 2501.01821).

    duologue run examples/sdpo.yaml

A critic names the turn that cost the learner its goal, and the episode is played again from there
several times. `export` then pairs the best and the worst reply to that turn's prompt.
"""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass

import duologue
from pydantic import PositiveInt

FIND_TURN = """\
{name} had this goal, and did not reach it: {goal}

{transcript}

At which of {name}'s turns did the conversation go wrong? Give your reason, and then the turn."""


class RetrySettings(duologue.Settings):
    """The config's section `retry`. `model` is the critic."""

    model: str
    learner: str
    partner: str
    below: float = 7
    branches: PositiveInt = 5


@dataclass
class Attempt:
    """One episode, and its branches if the learner's goal score is poor."""

    task: duologue.Task
    players: tuple[duologue.Policy, ...]
    seat: int
    settings: RetrySettings

    async def run(self, context: duologue.UnitContext) -> None:
        episode = await context.play(self.task, self.players, repeat=self.seat)
        scores = (await context.score(episode))[self.seat]
        turns = [move.turn for move in episode.moves if move.seat == self.seat]
        if not turns or scores["goal"] >= self.settings.below:
            return
        names = self.task.names
        lines = (
            f"Turn {x.turn}, {names[x.seat]} ({x.action_type}): {x.text!r}" for x in episode.moves
        )
        goal = self.task.scenario.goals[self.seat]
        prompt = FIND_TURN.format(name=names[self.seat], goal=goal, transcript="\n".join(lines))
        fields = {"reason": {"type": "string"}, "turn": {"type": "integer", "enum": turns}}
        schema = {"type": "object", "properties": fields, "required": list(fields)}
        schema["additionalProperties"] = False
        found = await context.ask(prompt, self.settings.model, schema=schema, temperature=0)
        context.add_row("faults", task_id=self.task.id, seat=self.seat, **found)
        again = (context.branch(episode, found["turn"]) for _ in range(self.settings.branches))
        await asyncio.gather(*again)


class Retry(duologue.JobKind):
    """`job: examples.sdpo:Retry`."""

    Settings = RetrySettings
    tables = {"faults": {"task_id": str, "seat": int, "reason": str, "turn": int}}

    def units(self) -> Iterator[Attempt]:
        learner, partner = (
            self.policies[self.settings.learner],
            self.policies[self.settings.partner],
        )
        for task in self.tasks:
            yield Attempt(task, (learner, partner), 0, self.settings)
            yield Attempt(task, (partner, learner), 1, self.settings)
