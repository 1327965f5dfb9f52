"""One attempt at a task: the expert plays both seats, and the ratings steer it."""

from typing import Any

from msgspec import Struct

from duologue.agents.policy import Policy
from duologue.core.episode import Action, Episode
from duologue.core.roles import Role
from duologue.core.rollout import rollout
from duologue.core.scope import Scope
from duologue.core.tasks import NUM_SEATS, Task
from duologue.envs.sotopia.environment import Sotopia
from duologue.methods.omega.negotiation import TEMPLATES, Negotiator
from duologue.methods.omega.questions import HINT, SpeakWithHint
from duologue.methods.omega.rating import Rating, rate
from duologue.methods.omega.routing import Routing, Verdict

# The closing speech, the answer to it, and each seat's leave.
TURNS_PAST_THE_LAST = 2 + NUM_SEATS


class Recipe(Struct, frozen=True):
    """The corpus settings. With `keep_best`, a task that no attempt passes gives its best one."""

    routing: Routing
    samples: int
    max_matters: int
    max_attempts: int
    keep_best: bool


class CorpusPlayers(Struct, frozen=True):
    """The three models that make a corpus."""

    expert: Policy
    rater: Role
    restyler: Role

    @property
    def recorded(self) -> tuple[Policy | Role, ...]:
        """As run.json lists them. The expert is listed again with its guidance templates."""
        expert = self.expert
        guided = Role(
            "guidance", expert.model, expert.sampling, expert.max_chars, (HINT, *TEMPLATES)
        )
        return expert, guided, self.rater, self.restyler


class Attempt:
    """Plays one dialogue. It keeps the turns so far, so that a failed one can be stored too."""

    def __init__(
        self, task: Task, players: CorpusPlayers, recipe: Recipe, env: Sotopia, scope: Scope
    ) -> None:
        self.episode = Episode(task)
        self.trace: list[dict[str, Any]] = []
        self.rating: Rating | None = None
        self.entry_turn: int | None = None
        self._agents = [players.expert.take_seat(task, seat, env) for seat in range(NUM_SEATS)]
        self._sides: list[Negotiator] = []
        self._strategy: str = "native"
        self._is_closed = False
        self._players, self._recipe, self._max_turns, self._scope = (
            players,
            recipe,
            env.max_turns,
            scope,
        )

    async def play(self) -> Verdict:
        env = Sotopia(self._max_turns + TURNS_PAST_THE_LAST, max_passes=None, end_on_leave=False)
        played = await rollout(env, self.episode, [self] * NUM_SEATS, self._scope, self._after_turn)
        return self._recipe.routing.verdict(
            self.rating.current if self.rating else None,
            has_ended=not played.finished().seats_present(),
            negotiated=self.entry_turn is not None,
        )

    @property
    def final_score(self) -> float | None:
        """`None` if turns were played after the last rating, as in a cut-off negotiation."""
        played = [turn for turn in self.trace if turn["strategy"] != "forced_leave"]
        return played[-1].get("rating", {}).get("current") if played else None

    async def act(self, episode: Episode, scope: Scope) -> Action:
        turn, strategy, details = episode.num_turns, self._strategy, dict[str, Any]()
        seat = turn % NUM_SEATS
        if strategy == "forced_leave":
            action = Action("leave")
        elif strategy == "negotiation":
            words, details = await self._negotiators(turn)[seat].take_turn(episode, scope)
            action = Action("speak", words)
        elif strategy == "closing":
            action = Action(
                "speak", (await scope.ask(self._sides[seat].closing(episode)))["speech"]
            )
        elif strategy == "simple":
            action = await scope.ask(SpeakWithHint.of(self._agents[seat], episode))
        else:
            action = await scope.ask(self._agents[seat].question(episode))
        self.trace.append({"turn": turn, "seat": seat, "strategy": strategy} | details)
        return action

    def _negotiators(self, turn: int) -> list[Negotiator]:
        if self.entry_turn is None:
            self.entry_turn, restyler, most = turn, self._players.restyler, self._recipe.max_matters
            self._sides = [Negotiator(agent, restyler, most, turn) for agent in self._agents]
        return self._sides

    async def _after_turn(self, episode: Episode) -> bool:
        """Rates the turn if it is due, and chooses the next strategy. True if out of turns."""
        self.episode, last, routing = episode, self._strategy, self._recipe.routing
        has_left = episode.moves[-1].action_type == "leave"
        is_due = has_left or episode.num_turns >= routing.native_turns
        if is_due and last not in ("negotiation", "forced_leave"):
            scope = self._scope.at(episode.num_turns - 1)
            self.rating = await rate(self._players.rater, self._recipe.samples, episode, scope)
            self.trace[-1]["rating"] = self.rating.row()
        # A closing is always completed and both seats leave, even past the last turn.
        if has_left or self._is_closed:
            self._strategy = "forced_leave"
        elif last == "closing":
            self._strategy, self._is_closed = "native", True
        elif self.trace[-1].get("proposal") == "confirm":
            self._strategy = "closing"
        elif episode.num_turns >= self._max_turns:
            return True
        elif last != "negotiation" and (rating := self.rating):
            self._strategy = routing.strategy(
                rating.current, rating.predicted, is_spent=rating.is_spent
            )
        return False
