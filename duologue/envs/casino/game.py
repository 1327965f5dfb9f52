"""The rules of CaSiNo: two campers divide three packages each of three goods."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Annotated, Any, ClassVar, Self

from pydantic import Field, model_validator

from duologue.core.tasks import MODEL_WRITTEN
from duologue.envs.casino.dialogues import GOODS, POINTS, is_dialogue, read_dialogue
from duologue.envs.casino.reasons import REASONS
from duologue.envs.game import Choice, Game
from duologue.validation import Checked, Count, Text, validate

PLAYERS = ("Alex", "Blair")
PACKAGES = 3
NO_DEAL_POINTS = 5
# Each adds up to 12, so that everything is always worth 36 points.
VALUES = (tuple(POINTS.values()), (6, 4, 2), (6, 5, 1), (7, 3, 2), (7, 4, 1), (8, 3, 1))
Split = Mapping[str, int]


class CasinoTask(Checked):
    """For each seat: the points of a package of each good, and the reason why."""

    values: tuple[dict[Text, Count], dict[Text, Count]]
    reasons: tuple[dict[Text, Annotated[str, Field(max_length=10_000)]], ...] = ({}, {})

    @model_validator(mode="after")
    def _is_playable(self) -> Self:
        first, second = self.values
        if len(first) != len(GOODS) or first.keys() != second.keys():
            raise ValueError("values: Both seats should value the same three goods.")
        if {sum(first.values()), sum(second.values())} != {sum(VALUES[0])}:
            raise ValueError(f"values: Each seat's should add up to {sum(VALUES[0])}.")
        if len(self.reasons) != len(PLAYERS) or any(one.keys() - first for one in self.reasons):
            raise ValueError("reasons: Give a mapping for each seat, with the goods of values.")
        return self


@dataclass
class Negotiation:
    """The state. `offer` is what the seat that made the open offer would take."""

    values: list[Split]
    reasons: list[Mapping[str, str]]
    mover: int = 0
    offer: Split | None = None
    deal: list[Split] | None = None
    has_walked: bool = False

    def points(self, seat: int, share: Split) -> int:
        return sum(self.values[seat][good] * count for good, count in share.items())

    def splits(self) -> list[dict[str, int]]:
        """Every share that one seat could take."""
        goods = list(self.values[0])
        counts = product(range(PACKAGES + 1), repeat=len(goods))
        return [dict(zip(goods, one, strict=True)) for one in counts]


def rest_of(share: Split) -> dict[str, int]:
    return {good: PACKAGES - count for good, count in share.items()}


def _listed(share: Split) -> str:
    return ", ".join(f"{count} {good}" for good, count in share.items())


class Casino(Game):
    """With `vary`, drawn tasks also differ in their goods and values. `talk` allows `speak`."""

    dimensions: ClassVar = {"points": (0, PACKAGES * sum(VALUES[0]))}
    Task = CasinoTask
    # The longest public dialogue has 39 moves.
    max_turns = 40

    def __init__(self, vary: bool = False, talk: bool = True) -> None:
        if not (isinstance(vary, bool) and isinstance(talk, bool)):
            raise ValueError("vary and talk are true or false")
        self.vary, self.talk = vary, talk

    def draw_task(self, rng: random.Random) -> dict[str, Any]:
        goods = sorted(rng.sample(list(REASONS), len(GOODS))) if self.vary else GOODS
        worth = rng.choice(VALUES) if self.vary else VALUES[0]
        values, reasons = zip(*(_preferences(goods, worth, rng) for _ in PLAYERS), strict=True)
        return _with_scenario({"values": values, "reasons": reasons, "source": MODEL_WRITTEN})

    def read_task(self, record: dict[str, Any]) -> dict[str, Any]:
        if is_dialogue(record):
            record = read_dialogue(record, "").task_fields()
        return _with_scenario(record)

    def start(self, task: CasinoTask) -> Negotiation:
        first, second = task.values
        return Negotiation([first, {good: second[good] for good in first}], list(task.reasons))

    def players(self, state: Negotiation) -> Sequence[str]:
        return PLAYERS

    def rules(self, state: Negotiation) -> str:
        *first, last = state.values[0]
        return (
            f"Two campers are negotiating how to divide {PACKAGES} packages each of "
            f"{', '.join(first)} and {last}. Each has private priorities, and wants as many points "
            f"as possible. With no deal after {self.max_turns} turns, or if either walks away, "
            f"each gets {NO_DEAL_POINTS} points."
        )

    def goal(self, state: Negotiation, seat: int) -> str:
        values, reasons = state.values[seat], state.reasons[seat]
        lines = (
            f"- {good}: {values[good]} points. {' '.join(reasons.get(good, '').split())}".strip()
            for good in sorted(values, key=lambda good: -values[good])
        )
        return "\n".join(["Your points for each package, and your reasons:", *lines])

    def status(self, state: Negotiation, seat: int) -> str:
        if not state.offer:
            return ""
        share = rest_of(state.offer)
        return f"The offer gives you {_listed(share)}, worth {state.points(seat, share)} points."

    def movers(self, state: Negotiation) -> list[int]:
        return [] if state.deal or state.has_walked else [state.mover]

    def actions(self, state: Negotiation, seat: int) -> dict[str, Choice]:
        walk = {"walk_away": Choice("End with no deal.")}
        if state.offer:
            return {
                "accept_deal": Choice("End with this deal."),
                "reject_deal": Choice("Refuse it, and move again."),
            } | walk
        counts = dict.fromkeys(state.values[seat], range(PACKAGES + 1))
        offer = Choice("Offer a deal: you take these, and the other gets the rest.", counts)
        talk = (
            {"speak": Choice("Tell the other camper what you need, and why.", str)}
            if self.talk
            else {}
        )
        return talk | {"submit_deal": offer} | walk

    def describe(self, state: Negotiation, seat: int, action_type: str, argument: Any) -> str:
        if action_type != "submit_deal":
            return ""
        return f"takes {_listed(argument)}; {PLAYERS[1 - seat]} gets {_listed(rest_of(argument))}"

    def step(
        self, state: Negotiation, seat: int, action_type: str, argument: Any, rng: random.Random
    ) -> Negotiation:
        if action_type == "accept_deal" and state.offer:
            shares = [rest_of(state.offer), state.offer]
            state.deal = shares[::-1] if seat else shares
        state.offer = argument if action_type == "submit_deal" else None
        state.has_walked = action_type == "walk_away"
        state.mover = seat if action_type == "reject_deal" else 1 - seat
        return state

    def ending(self, state: Negotiation) -> str:
        return "deal" if state.deal else "walk_away"

    def scores(self, state: Negotiation) -> list[int]:
        if not state.deal:
            return [NO_DEAL_POINTS] * len(PLAYERS)
        return [state.points(seat, share) for seat, share in enumerate(state.deal)]

    def outcomes(self, state: Negotiation) -> dict[str, float | None]:
        """Pareto efficiency is a property of a deal, so without one it is missing."""
        first, second = self.scores(state)
        others = ((state.points(0, one), state.points(1, rest_of(one))) for one in state.splits())
        is_dominated = any(a >= first and b >= second and a + b > first + second for a, b in others)
        return {
            "deal": bool(state.deal),
            "joint_points": first + second,
            "pareto_efficient": not is_dominated if state.deal else None,
        }

    def imagine(self, state: Negotiation, seat: int, rng: random.Random) -> Negotiation:
        """The other's ranking is any of the six, with model-written reasons to match."""
        own = state.values[seat]
        drawn = _preferences(list(own), sorted(own.values(), reverse=True), rng)
        state.values[1 - seat], state.reasons[1 - seat] = drawn
        return state


def _preferences(
    goods: Sequence[str], worth: Sequence[int], rng: random.Random
) -> tuple[dict[str, int], dict[str, str]]:
    ranks = dict(zip(goods, rng.sample(range(len(goods)), len(goods)), strict=True))
    reasons = {good: rng.choice(REASONS[good][ranks[good]]) for good in goods if good in REASONS}
    return {good: worth[rank] for good, rank in ranks.items()}, reasons


def _with_scenario(fields: dict[str, Any]) -> dict[str, Any]:
    """Tasks that differ only in their reasons are one scenario: Firewood33-Food54-Water45."""
    values = validate(CasinoTask, {"values": fields.get("values")}, "").values
    name = "-".join(f"{good}{values[0][good]}{values[1][good]}" for good in sorted(values[0]))
    return {"scenario": name} | fields
