"""Scripted CaSiNo players. They call no model, and are written as a user's agent class is."""

from typing import Any

from duologue.envs.casino.game import Negotiation, rest_of

MOST_POINTS = 36


class Threshold:
    """Accepts any offer worth `points` or more, and otherwise asks for that much."""

    def __init__(self, points: int = 18) -> None:
        self.points = _whole("points", points)

    def wanted(self, num_offers: int) -> int:
        """The fewest points that it takes, when it has made this many offers."""
        return self.points

    async def act(self, turn: Any) -> dict[str, Any]:
        state: Negotiation = turn.state
        seat, own = turn.seat, [one.action_type for one in turn.moves if one.seat == turn.seat]
        wanted = self.wanted(own.count("submit_deal"))
        if state.offer:
            is_enough = state.points(seat, rest_of(state.offer)) >= wanted
            return {"action_type": "accept_deal" if is_enough else "reject_deal"}
        if not own and "speak" in turn.actions:
            good = max(state.values[seat], key=state.values[seat].__getitem__)
            words = f"Hello! I need {good} the most. {state.reasons[seat].get(good, '')}"
            return {"action_type": "speak", "argument": words.strip()}
        # As few packages as give it enough, which leaves the other as many as possible.
        enough = (one for one in state.splits() if state.points(seat, one) >= wanted)
        share = min(enough, key=lambda one: (sum(one.values()), state.points(seat, one)))
        return {"action_type": "submit_deal", "argument": share}


class Conceder(Threshold):
    """Asks for `start` points, and for `step` fewer after each offer, down to `floor`."""

    def __init__(self, start: int = 27, step: int = 4, floor: int = 12) -> None:
        self.start, self.step = _whole("start", start), _whole("step", step)
        self.floor = _whole("floor", floor)

    def wanted(self, num_offers: int) -> int:
        return max(self.floor, self.start - self.step * num_offers)


def _whole(name: str, value: Any) -> int:
    if type(value) is not int or not 0 <= value <= MOST_POINTS:
        raise ValueError(f"{name} is a whole number from 0 to {MOST_POINTS}")
    return value
