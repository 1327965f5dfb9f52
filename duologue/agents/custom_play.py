"""An episode that a user's method or a session has changed: by notes, branches or given moves."""

from collections.abc import Awaitable, Callable, Mapping
from typing import NamedTuple

from msgspec import Struct, structs

from duologue.agents.controller import Steerable
from duologue.agents.guidance import Guidance
from duologue.agents.play import Play
from duologue.core.episode import Action, Episode
from duologue.core.scope import Scope
from duologue.core.units import Outcome
from duologue.hashing import derive_seed

# The last step of the place at which the changes are recorded.
CHANGES = "changes"
# Follows the policies' names in an episode that a session has edited.
EDITED = "+edited"


class Changes(Struct, frozen=True, omit_defaults=True):
    """Each seat reads its own text of `notes` after its bio.

    Each of `branches` is a turn and a number, which gives the draws from that turn on a new seed.
    """

    notes: tuple[str, ...] = ()
    branches: tuple[tuple[int, int], ...] = ()

    def with_notes(self, guidance: Guidance | None, seat: int) -> Guidance | None:
        """A controller's advice keeps its own place, and the seat's notes go before it."""
        if not (self.notes and (notes := self.notes[seat])):
            return guidance
        alone = Guidance(None, notes, "persona")
        return structs.replace(guidance, before=notes) if guidance else alone


class GivenAction(Struct, frozen=True):
    """A move that is already decided. Unless a person typed it, its agent is still asked."""

    action: Action
    is_typed: bool = False


class CustomPlay(Play, frozen=True, kw_only=True):
    """Plays as `Play` does, but for its `changes` and `given` moves, and up to `last_turn`."""

    episode_id: str
    changes: Changes = Changes()
    # By turn and seat.
    given: Mapping[tuple[int, int], GivenAction] = {}
    last_turn: int | None = None

    @property
    def id(self) -> str:
        return self.episode_id

    @property
    def until(self) -> Callable[[Episode], Awaitable[bool]]:
        async def is_far_enough(episode: Episode) -> bool:
            return self.last_turn is not None and episode.num_turns > self.last_turn

        return is_far_enough

    def own_agent(self, seat: int) -> Steerable:
        return super().agent(seat)

    def agent(self, seat: int) -> Steerable:
        return _Changed(self.own_agent(seat), seat, self)

    async def run(self, scope: Scope) -> Outcome:
        if self.changes != Changes():
            await scope.at(CHANGES).record(CHANGES, self.changes)
        return await super().run(scope)


class _Changed(NamedTuple):
    agent: Steerable
    seat: int
    play: CustomPlay

    async def act(self, episode: Episode, scope: Scope, guidance: Guidance | None = None) -> Action:
        changes, given = self.play.changes, self.play.given.get((episode.num_turns, self.seat))
        if given and given.is_typed:
            return given.action
        guidance = changes.with_notes(guidance, self.seat)
        if branches := [one for one in changes.branches if one[0] <= episode.num_turns]:
            scope = scope.reseeded(derive_seed(scope.seed, branches))
        # An earlier turn is replayed, which brings the state of a user's class back.
        action = await self.agent.act(episode, scope, guidance)
        return given.action if given else action
