"""The unit that makes attempts at one task until one passes the filter."""

from functools import partial
from typing import Any, ClassVar

from msgspec import Struct, structs

from duologue.agents.play import episode_seed, policy_columns
from duologue.core.cases import Case
from duologue.core.dry_run import DryRunPath
from duologue.core.questions import Ask
from duologue.core.scope import Scope, if_possible
from duologue.core.tasks import NUM_SEATS, Task
from duologue.core.units import Outcome
from duologue.envs.sotopia.environment import Sotopia
from duologue.errors import Failure
from duologue.hashing import digest
from duologue.methods.omega.attempt import Attempt, CorpusPlayers, Recipe
from duologue.methods.omega.questions import Speak
from duologue.methods.omega.rating import Rate
from duologue.methods.omega.routing import Verdict

Row = dict[str, Any]


class CorpusTask(Struct, frozen=True):
    """The unit that samples dialogues for one task, by rejection sampling."""

    kind: ClassVar[str] = "corpus"

    task: Task
    repeat: int
    players: CorpusPlayers
    recipe: Recipe
    env: Sotopia
    run_seed: int

    @property
    def id(self) -> str:
        return digest(self.kind, self.task.id, self.repeat, self.run_seed)

    @property
    def seed(self) -> int:
        return episode_seed(self.run_seed, self.task.id, None, self.repeat)

    @property
    def models(self) -> tuple[str, ...]:
        helpers = dict.fromkeys([self.players.rater.model, self.players.restyler.model])
        return (*[self.players.expert.model] * NUM_SEATS, *helpers)

    def dry_run_paths(self, case: Case) -> list[DryRunPath]:
        """An attempt either talks to its end, or negotiates until it closes on the last turn."""
        routing, num_attempts = self.recipe.routing, self.recipe.max_attempts
        if case is Case.EXPECTED or (case is Case.MOST and routing.variant == "no_filter"):
            num_attempts = 1
        elif routing.variant == "no_filter":  # Each attempt may fail at its last question.
            routing = structs.replace(routing, variant="dsi")
        recipe = structs.replace(self.recipe, routing=routing, max_attempts=num_attempts)

        def edit(rating: int, closes: bool, ask: Ask, reply: Any) -> Any:
            question = ask.question
            if isinstance(question, Rate):
                scores = dict.fromkeys(reply, rating) | {"has_more": 1}
                return {key: reply[key] | {"score": score} for key, score in scores.items()}
            if isinstance(question, Speak) and "proposal" in reply:
                is_last = closes and question.turn == self.env.max_turns - 1
                return reply | {"proposal": question.notes["options"][-1 if is_last else 0]}
            return reply

        unit, above_low = structs.replace(self, recipe=recipe), min(10, int(routing.low) + 1)
        ways = [(0, True), (above_low, True)]
        # Where any score passes, only a negotiation that never closes takes every attempt.
        ways += [(0, False)] * (case.is_bound and routing.accept_negotiated <= 0)
        return [DryRunPath(unit, partial(edit, *way)) for way in ways]

    async def run(self, scope: Scope) -> Outcome:
        episodes, attempts, failures = [], [], []
        for number in range(self.recipe.max_attempts):
            attempt = Attempt(self.task, self.players, self.recipe, self.env, scope.at(number))
            verdict = await if_possible(attempt.play())
            failures += [verdict] if isinstance(verdict, Failure) else []
            episode, row = self._rows(number, attempt, verdict)
            episodes.append(episode)
            attempts.append(row)
            if row["accepted"]:
                break
        # An attempt that broke down says nothing of the task, so no task is given up after one.
        failure = failures[-1] if failures and not attempts[-1]["accepted"] else None
        finished = [row for row in attempts if row["verdict"] == "low_score"]
        if self.recipe.keep_best and finished and not (failure or attempts[-1]["accepted"]):
            max(finished, key=lambda row: row["final_score"])["kept"] = True
        return Outcome({"episodes": episodes, "attempts": attempts}, failure=failure)

    def episode_id(self, attempt: int) -> str:
        return digest(self.id, attempt)

    def _rows(self, number: int, attempt: Attempt, verdict: Verdict | Failure) -> tuple[Row, Row]:
        """An attempt's rows of `episodes` and of `attempts`."""
        ids = {
            "episode_id": self.episode_id(number),
            "task_id": self.task.id,
            "repeat": self.repeat,
        }
        failure = verdict if isinstance(verdict, Failure) else None
        ending = "max_turns" if verdict == "unfinished" else "leave"
        episode = ids | {
            "scenario_id": self.task.scenario.id,
            **policy_columns([self.players.expert.name] * NUM_SEATS),
            "status": "failed" if failure else "ok",
            "stop_reason": failure.reason if failure else ending,
            "error": failure.detail if failure else None,
            "num_turns": attempt.episode.num_turns,
            "turns": attempt.episode.moves,
        }
        is_unfiltered = self.recipe.routing.variant == "no_filter"
        accepted = verdict == "passed" or (is_unfiltered and not failure)
        return episode, ids | {
            "attempt": number,
            "verdict": "failed" if failure else verdict,
            "accepted": accepted,
            "kept": accepted,
            "entry_turn": attempt.entry_turn,
            "final_score": None if failure else attempt.final_score,
            "trace": attempt.trace,
        }
