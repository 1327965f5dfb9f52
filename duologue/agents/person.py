"""A person in a seat. Their moves are decisions, so they are journalled and cost no model call."""

from collections.abc import Sequence
from typing import Any, Protocol

import msgspec
from msgspec import Struct

from duologue.agents.controller import Steerable
from duologue.agents.guidance import Guidance
from duologue.agents.play import Play
from duologue.agents.policy import SCENE, Policy, PromptedAgent
from duologue.agents.seat_questions import ChooseAction
from duologue.core.decisions import Decision
from duologue.core.environment import Environment
from duologue.core.episode import Action, Episode, Move
from duologue.core.model import Sampling
from duologue.core.scope import Scope
from duologue.core.tasks import NUM_SEATS, Task
from duologue.core.units import Outcome
from duologue.envs.sotopia.markup import GOAL_TAGS
from duologue.errors import RunError
from duologue.prompts import Prompts

PERSON = "person"


class Opening(Struct, frozen=True):
    """The episode would like to begin, or to go on after a stop."""


class YourMove(Struct, frozen=True):
    """Its answer is `blank`, with an action as its value. `refusal` is why the last was illegal."""

    question: ChooseAction
    blank: Decision
    refusal: str | None = None

    def __hash__(self) -> int:
        return hash(self.blank)


class Ending(Struct, frozen=True):
    """Tells a person how their episode ended."""

    moves: tuple[Move, ...]
    reason: str
    has_failed: bool


# All that reaches a person during an episode. A `Move` has no thought and no strategy.
Notice = Opening | YourMove | Ending


class PersonGone(RunError):
    """The person can give no more moves. The episode stays in the journal."""


class Line(Protocol):
    """The way to a person. A small picklable value, since it travels with the unit."""

    async def tell(self, unit_id: str, notice: Notice) -> Any:
        """Returns with the answer once the person has dealt with it, or raises `PersonGone`."""
        ...


def person_among(name: str, policies: Sequence[Policy]) -> Policy:
    """A person who may read and say what some of these policies may, but is never omniscient."""
    return Policy(
        name=name,
        model="",
        prompt=PERSON,
        view="no_bios" if all(one.view == "no_bios" for one in policies) else "standard",
        goal_tags=tuple(tag for tag in GOAL_TAGS if any(tag in one.goal_tags for one in policies)),
        sampling=Sampling(None, None, 0),
        max_chars=max(one.max_chars for one in policies),
    )


def scene_for(person: Policy, task: Task, seat: int, env: Environment, prompts: Prompts) -> str:
    return person.take_seat(task, seat, env).question(Episode(task)).render(prompts, SCENE)


class PersonAgent(Struct, frozen=True):
    """Takes each of its seat's moves from a person."""

    seated: PromptedAgent
    line: Line

    async def act(self, episode: Episode, scope: Scope, guidance: Guidance | None = None) -> Action:
        seated, refusal = self.seated, None
        question = seated.question(episode)
        known = (seated.view, seated.action_types, question.moves)

        async def ask(blank: Decision) -> Decision:
            return await self.line.tell(blank.unit_id, YourMove(question, blank, refusal))

        while True:
            action = msgspec.json.decode(await scope.receive(PERSON, known, ask), type=Action)
            refusal = episode.state.why_illegal(seated.seat, action) if episode.state else None
            if not refusal:
                return action
            scope = scope.at("again")


class PersonPlay(Play, frozen=True, kw_only=True):
    """An ordinary play, which waits until its person is free, and tells them how it ended."""

    line: Line

    def agent(self, seat: int) -> Steerable:
        if not self.policies[seat].is_person:
            return super().agent(seat)
        return PersonAgent(self.policies[seat].take_seat(self.task, seat, self.env), self.line)

    async def run(self, scope: Scope) -> Outcome:
        await self.line.tell(self.id, Opening())
        outcome = await super().run(scope)
        (row,) = outcome.rows["episodes"]
        seat = next(seat for seat, one in enumerate(self.policies) if one.is_person)
        episode = Episode(self.task, msgspec.convert(row["turns"], tuple[Move, ...]))
        left = (one.turn for one in episode.moves if (one.seat, one.action_type) == (seat, "leave"))
        if self.task.num_seats > NUM_SEATS:
            episode = episode.before(next(left, episode.num_turns) + 1)
        moves = episode.moves_seen_by(seat)
        await self.line.tell(self.id, Ending(moves, row["stop_reason"], bool(outcome.failure)))
        return outcome
