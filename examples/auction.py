"""A sealed second-price auction for four bidders with budgets, as a game in one file.

duologue run auction.yaml
"""

import random
from dataclasses import dataclass, field
from typing import Any

import duologue
from duologue import Choice

BIDDERS = ["Ada", "Bo", "Cy", "Di"]
BUDGET = 100
VALUES = range(10, 81)


@dataclass
class State:
    values: list[list[int]]  # For each lot, what it is worth to each bidder.
    coins: list[int]
    profits: list[int]
    lot: int = 0
    has_talked: bool = False
    bids: dict[int, int] = field(default_factory=dict)
    results: list[str] = field(default_factory=list)
    num_efficient: int = 0


class Auction(duologue.Game):
    dimensions = {"profit": (-BUDGET, 10 * VALUES[-1])}
    max_turns = 20  # Two for each lot. The bound that `plan` gives goes by this.

    def __init__(self, lots: int = 2) -> None:
        if lots not in range(1, 11):
            raise ValueError("lots is from 1 to 10")
        self.lots = lots

    def draw_task(self, rng: random.Random) -> dict[str, Any]:
        return {"values": [rng.choices(VALUES, k=len(BIDDERS)) for _ in range(self.lots)]}

    def start(self, task: dict[str, Any]) -> State:
        return State(task["values"], [BUDGET] * len(BIDDERS), [0] * len(BIDDERS))

    def players(self, state: State) -> list[str]:
        return BIDDERS

    def rules(self, state: State) -> str:
        return (
            f"{len(state.values)} lots are sold in turn. Before each, everyone sends a message, "
            "and then bids in secret. The highest bidder wins, and pays the second-highest bid. "
            f"You have {BUDGET} coins. Your profit is what your lots are worth, less their price."
        )

    def goal(self, state: State, seat: int) -> str:
        worth = ", ".join(str(values[seat]) for values in state.values)
        return f"Make the largest profit. In order, the lots are worth this much to you: {worth}."

    def status(self, state: State, seat: int) -> str:
        return " ".join([*state.results, f"You have {state.coins[seat]} coins."])

    def movers(self, state: State) -> range:
        return range(len(BIDDERS) if state.lot < len(state.values) else 0)

    def actions(self, state: State, seat: int) -> dict[str, Choice]:
        if not state.has_talked:
            return {"speak": Choice("Send a message.", str, to="chosen")}
        return {"bid": Choice(f"Bid for lot {state.lot + 1}.", range(state.coins[seat] + 1), to=[])}

    def step(
        self, state: State, seat: int, action_type: str, argument: Any, rng: random.Random
    ) -> State:
        """Moves that are made at once come here in the order of their seats."""
        if action_type == "bid":
            state.bids[seat] = argument
        elif seat == len(BIDDERS) - 1:
            state.has_talked = True
        if len(state.bids) == len(BIDDERS):
            ranked = sorted(state.bids, key=lambda one: (-state.bids[one], rng.random()))
            winner, price, values = ranked[0], state.bids[ranked[1]], state.values[state.lot]
            state.coins[winner] -= price
            state.profits[winner] += values[winner] - price
            state.num_efficient += values[winner] == max(values)
            state.results.append(f"{BIDDERS[winner]} won lot {state.lot + 1} for {price}.")
            state.lot, state.has_talked, state.bids = state.lot + 1, False, {}
        return state

    def scores(self, state: State) -> list[int]:
        return state.profits

    def outcomes(self, state: State) -> dict[str, float]:
        return {"efficient_sales": state.num_efficient / len(state.values)}

    def imagine(self, state: State, seat: int, rng: random.Random) -> State:
        """For a search. What the lots are worth to the others is drawn afresh."""
        for other in set(range(len(BIDDERS))) - {seat}:
            state.profits[other] = 0
            for values in state.values:
                values[other] = rng.choice(VALUES)
        state.num_efficient = 0
        return state
