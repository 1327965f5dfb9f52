"""A tournament in which each agent rewrites its private notes between episodes.

    duologue run examples/tournament.yaml

Every pair of policies meets on each task for some rounds. After a round, each player reads what
was said and rewrites the notes that it will take into the next one.
"""

import asyncio
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations

import duologue
import polars as pl
from pydantic import PositiveInt

REFLECT = """\
You were {name} in this conversation.

{transcript}

Your notes before it: {notes}

You will meet the same person in the same situation again. Rewrite your notes: say what worked,
and what you will do differently. Reply with the notes alone, in at most {words} words."""


class TournamentSettings(duologue.Settings):
    """The config's section `tournament`."""

    rounds: PositiveInt = 3
    max_words: PositiveInt = 60


@dataclass
class Match:
    """A unit: the least work that is stored, counted and resumed as one."""

    task: duologue.Task
    players: tuple[duologue.Policy, ...]
    settings: TournamentSettings

    async def run(self, context: duologue.UnitContext) -> None:
        notes = ["", ""]
        for number in range(self.settings.rounds):
            episode = await context.play(self.task, self.players, notes=notes, repeat=number)
            for seat, player in enumerate(self.players):
                row = {"task_id": self.task.id, "round": number, "seat": seat}
                context.add_row("notes", **row, policy=player.name, text=notes[seat])
            if number + 1 < self.settings.rounds:
                rewrites = (self.rewrite(context, episode, seat, notes[seat]) for seat in (0, 1))
                notes = await asyncio.gather(*rewrites)

    async def rewrite(
        self, context: duologue.UnitContext, episode: duologue.Episode, seat: int, notes: str
    ) -> str:
        names, words = self.task.names, self.settings.max_words
        said = (f"{names[one.seat]} ({one.action_type}): {one.argument!r}" for one in episode.moves)
        prompt = REFLECT.format(
            name=names[seat], transcript="\n".join(said), notes=notes or "None.", words=words
        )
        return await context.ask(prompt, self.players[seat], max_chars=8 * words)


class Tournament(duologue.JobKind):
    """`job: examples.tournament:Tournament`."""

    Settings = TournamentSettings
    tables = {"notes": {"task_id": str, "round": int, "seat": int, "policy": str, "text": str}}

    def units(self) -> Iterator[Match]:
        for task in self.tasks:
            for players in permutations(self.policies.values(), 2):
                yield Match(task, players, self.settings)

    def summary(self, run: duologue.Run) -> dict[str, pl.DataFrame]:
        """`status` and the report show this. A round is stored as an episode's `repeat`."""
        goals = run.scores.filter(dimension="goal").join(run.episodes, on="episode_id")
        policy = pl.when(seat=0).then("policy_0").otherwise("policy_1")
        table = goals.group_by("judge", policy=policy, round="repeat").agg(
            seats=pl.len(), goal=pl.mean("score")
        )
        return {"Goal by round": table.sort("judge", "policy", "round")}
