"""What a policy writes for itself before it acts. Only that one action's prompt ever shows it."""

from typing import Literal

from msgspec import Struct

ThoughtKind = Literal["mental_state", "plan", "step_by_step"]
# From this many moves on, a mental state also looks ahead to the partner's reaction.
SECOND_ORDER_MOVES = 6


class Thought(Struct, frozen=True):
    """The settings of the private thought that a policy writes before each action."""

    kind: ThoughtKind
    max_tokens: int
    max_chars: int | None
    second_order: bool = True

    @property
    def template(self) -> str:
        return f"thoughts/{self.kind}.j2"
