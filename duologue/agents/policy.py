"""A policy: a model, a prompt style, and perhaps a thought and a controller."""

import random
from collections.abc import Mapping
from functools import partial
from typing import Any

import msgspec
from msgspec import Struct, structs

from duologue import registry
from duologue.agents.controller import Controller
from duologue.agents.guidance import Guidance
from duologue.agents.seat_questions import ChooseAction, Think
from duologue.agents.thought import Thought
from duologue.agents.tools import Searcher, Tools
from duologue.core.cases import TEXT_CHARS, filler
from duologue.core.environment import Environment
from duologue.core.episode import WORDLESS_TYPES, Action, Episode, Move
from duologue.core.model import Sampling
from duologue.core.observation import Observation, random_value
from duologue.core.scope import Scope
from duologue.core.tasks import Task
from duologue.core.views import View, ViewKind
from duologue.errors import BadReply, NoLegalMove
from duologue.plugin import Plugin

# What a person reads before the conversation, as every built-in agent's prompt does.
SCENE = "scene.j2"
# A dry run that finds no legal move among this many ends its episode there.
MAX_RANDOM_MOVES = 200


class Policy(Struct, frozen=True):
    """All the settings with which a seat is played, under one name."""

    name: str
    """Its name under `policies`."""
    model: str
    prompt: str
    view: ViewKind
    goal_tags: tuple[str, ...]
    sampling: Sampling
    max_chars: int
    plugin: Plugin | None = None
    controller: Controller | None = None
    thought: Thought | None = None
    search: Searcher | None = None
    # For a user's class. It is not recorded, so `max_asks` can be raised later.
    tools: Tools | None = None

    @property
    def is_person(self) -> bool:
        return not (self.model or self.plugin)

    @property
    def template(self) -> str:
        return f"agents/{self.prompt}.j2"

    @property
    def templates(self) -> list[str]:
        if self.is_person:
            return [SCENE]
        if not self.model:
            return []
        thinking = [self.thought.template] if self.thought else []
        parts = (self.controller, self.search, self.tools)
        return [self.template, *thinking, *(name for one in parts if one for name in one.templates)]

    @property
    def helpers(self) -> Mapping[str, Any]:
        """The other models at work for it, by role."""
        parts = (self.controller, self.search, self.tools)
        return {role: helper for one in parts if one for role, helper in one.helpers.items()}

    @property
    def uses_embedder(self) -> bool:
        return bool(self.controller and self.controller.uses_embedder)

    @classmethod
    def from_record(cls, settings: Mapping[str, Any]) -> "Policy":
        """From its settings in run.json."""

        def part(base: type, record: Any) -> Any:
            key = "controller" if base is Controller else "search"
            return msgspec.convert(record, registry.provider_of(key).stored_policy_key)

        return msgspec.convert(settings, cls, dec_hook=part)

    def for_record(self) -> "Policy":
        """With its plug-ins' hashes, and without their code."""
        return structs.replace(
            self,
            plugin=self.plugin.for_record() if self.plugin else None,
            controller=self.controller.for_record() if self.controller else None,
            search=self.search.for_record() if self.search else None,
            tools=None,
        )

    def view_of(self, task: Task, seat: int, env: Environment) -> View:
        return env.view(task, seat, self.view, self.goal_tags)

    def take_seat(self, task: Task, seat: int, env: Environment) -> "PromptedAgent":
        # The agent travels with each of its questions, which need none of these parts.
        light = structs.replace(self, controller=None, plugin=None, search=None, tools=None)
        return PromptedAgent(light, self.view_of(task, seat, env), seat, env.action_types)


class PromptedAgent(Struct, frozen=True):
    """An agent that makes one model call a turn, or two if it thinks first."""

    policy: Policy
    view: View
    seat: int
    action_types: tuple[str, ...]

    def thinking(self, episode: Episode, guidance: Guidance | None = None) -> Think:
        assert self.policy.thought
        return Think(self, *self._known(episode), guidance, self.policy.thought)

    def question(
        self, episode: Episode, guidance: Guidance | None = None, thought: str | None = None
    ) -> ChooseAction:
        return ChooseAction(self, *self._known(episode), guidance, thought)

    def _known(self, episode: Episode) -> tuple[tuple[Move, ...], int, Observation | None]:
        observation = episode.state.observation(self.seat) if episode.state else None
        return episode.moves_seen_by(self.seat), episode.num_turns, observation

    async def act(self, episode: Episode, scope: Scope, guidance: Guidance | None = None) -> Action:
        thought = await scope.ask(self.thinking(episode, guidance)) if self.policy.thought else None
        return await self.choose(episode, scope, guidance, thought)

    async def choose(
        self, episode: Episode, scope: Scope, guidance: Guidance | None, thought: str | None
    ) -> Action:
        """An illegal move is asked for again, with the game's reason."""
        question = self.question(episode, guidance, thought)
        if not (state := episode.state):
            return await scope.ask(question)
        if scope.ledger.dry_run:  # Its stand-in knows the schema, and not the game.
            action = await scope.ask(question)
            return structs.replace(self.legal_move(episode, scope.seed, action), thought=thought)
        return await scope.ask(question, partial(state.why_illegal, self.seat))

    def read(self, episode: Episode, given: Any) -> Action:
        """The action that a class or a person gave, if it is legal. Raises `BadReply`."""
        action = self.question(episode).parse(given)
        if reason := episode.state and episode.state.why_illegal(self.seat, action):
            raise BadReply("illegal_move", reason)
        return action

    def legal_move(self, episode: Episode, seed: int, preferred: Action | None = None) -> Action:
        """Any legal action, for a dry run."""
        text = preferred.argument if preferred and preferred.argument else filler(TEXT_CHARS)
        if not (state := episode.state):
            first = self.action_types[0]
            return Action(first, "" if first in WORDLESS_TYPES else text)
        actions, rng = state.observation(self.seat).actions, random.Random(seed)
        for number in range(MAX_RANDOM_MOVES):
            legal = rng.choice(actions) if number else actions[0]
            value = legal.argument and random_value(legal.argument, rng, text)
            action = Action(legal.action_type, legal.stored(value))
            if not state.why_illegal(self.seat, action):
                return action
        raise NoLegalMove("illegal_move", "no random move was legal")
