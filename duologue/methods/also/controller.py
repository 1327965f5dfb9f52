"""The part of a policy that chooses strategies: an algorithm, its arms and its evaluator."""

from collections.abc import Sequence
from typing import Any, Literal

from msgspec import Struct, structs

from duologue.agents.controller import Controller, Steering
from duologue.agents.guidance import Guidance, Placement
from duologue.agents.policy import Policy
from duologue.core.environment import Environment
from duologue.core.scope import Scope
from duologue.core.tasks import Task
from duologue.core.views import View
from duologue.hashing import digest
from duologue.judging.judge import Judge
from duologue.methods.also.bandit import Also
from duologue.methods.also.controls import Exp3, Fixed, Random
from duologue.methods.also.evolution import EvoPrompt, Opro, PromptBreeder
from duologue.methods.also.features import STRATEGY_TEMPLATE, persona_text
from duologue.methods.also.instinct import Instinct
from duologue.methods.also.learners import Seat
from duologue.methods.also.optimiser import Optimiser
from duologue.methods.also.plugged import Plugged
from duologue.methods.also.shared import SharedAlso
from duologue.methods.also.strategies import Strategy

# `literal` is the default loop, with a draw that lags: see `Selection`.
Loop = Literal["default", "literal", "released"]
_Evolving = Opro | EvoPrompt | PromptBreeder


class StrategyController(Struct, Controller, frozen=True):
    """Chooses one of `arms` for each turn by the algorithm in `rule`."""

    rule: Also | SharedAlso | Instinct | _Evolving | Exp3 | Fixed | Random | Plugged
    arms: tuple[Strategy, ...]
    placement: Placement
    loop: Loop
    evaluator: Judge | None

    @property
    def steps_on_every_turn(self) -> bool:
        """As the authors' code does: it also opens on arm 0, and credits the later context."""
        return self.loop == "released"

    @property
    def helpers(self) -> dict[str, Judge | Optimiser]:
        roles = {"evaluator": self.evaluator, "optimiser": self.rule.writer}
        return {role: helper for role, helper in roles.items() if helper}

    @property
    def uses_embedder(self) -> bool:
        return self.rule.uses_surrogate

    def steer(
        self, task: Task, policies: Sequence[Any], env: Environment, scope: Scope
    ) -> Steering:
        from duologue.methods.also.steering import EpisodeSteering

        return EpisodeSteering(task, policies, env, scope)

    @property
    def templates(self) -> list[str]:
        evaluating = self.evaluator.templates if self.evaluator else []
        writing = [self.rule.writer.template] if self.rule.writer else []
        return [STRATEGY_TEMPLATE, *evaluating, *writing]

    def for_record(self) -> "StrategyController":
        rule = self.rule
        rule = Plugged(rule.plugin.for_record()) if isinstance(rule, Plugged) else rule
        evaluator = self.evaluator.for_record() if self.evaluator else None
        return structs.replace(self, rule=rule, evaluator=evaluator)

    @property
    def reward_hash(self) -> str:
        """Of the settings that give a step its reward. `max_tokens` may be raised on a resume."""
        judge = self.evaluator
        asked = judge and (judge.template, judge.dimensions, judge.per_seat, judge.sees_bios)
        return digest(self.arms, self.placement, self.loop, asked)

    def max_steps(self, env: Environment, seat: int, num_seats: int) -> int:
        own = max(1, env.max_moves_of(seat, num_seats))
        return env.max_turns if self.steps_on_every_turn else own

    def take_seat(self, view: View, seat: int, env: Environment, seed: int) -> Seat:
        persona = persona_text(view.participants[seat])
        max_steps = self.max_steps(env, seat, len(view.participants))
        evolves_persona = self.placement == "whole_persona"
        return Seat(seat, persona, self.arms, max_steps, seed, evolves_persona, view)

    def guidance(self, strategy: str | None) -> Guidance | None:
        return Guidance(STRATEGY_TEMPLATE, strategy, self.placement) if strategy else None


def shared_rule(policy: Policy) -> SharedAlso | None:
    """The policy's algorithm, if it has `shared: true`."""
    rule = policy.controller.rule if isinstance(policy.controller, StrategyController) else None
    return rule if isinstance(rule, SharedAlso) else None
