"""A policy: a model, a prompt style, and perhaps a thought and a controller."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any, ClassVar

import msgspec
from msgspec import Struct, structs

from duologue import registry
from duologue.agents.controller import Controller
from duologue.agents.guidance import Guidance
from duologue.agents.thought import SECOND_ORDER_MOVES, Thought
from duologue.agents.tools import Searcher, Tools
from duologue.core.environment import Environment
from duologue.core.episode import WORDLESS_TYPES, Action, ActionType, Episode, Move
from duologue.core.forms import OneOf, Words, schema_of
from duologue.core.model import Sampling, Schema
from duologue.core.replies import expect_object, expect_speech
from duologue.core.scope import Scope
from duologue.core.tasks import Task
from duologue.core.transcript import one_line, transcript
from duologue.core.views import View, ViewKind
from duologue.errors import BadReply, Failure
from duologue.plugin import Plugin
from duologue.prompts import Prompts

# What a person reads before the conversation, as every built-in agent's prompt does.
SCENE = "scene.j2"


class Policy(Struct, frozen=True):
    """All the settings with which a seat is played, under one name."""

    name: str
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
        return not self.model

    @property
    def template(self) -> str:
        return f"agents/{self.prompt}.j2"

    @property
    def templates(self) -> list[str]:
        if self.is_person:
            return [SCENE]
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
    action_types: tuple[ActionType, ...]

    def thinking(self, episode: Episode, guidance: Guidance | None = None) -> "Think":
        assert self.policy.thought
        return Think(self, episode.moves, episode.num_turns, guidance, self.policy.thought)

    def question(
        self, episode: Episode, guidance: Guidance | None = None, thought: str | None = None
    ) -> "ChooseAction":
        return ChooseAction(self, episode.moves, episode.num_turns, guidance, thought)

    async def act(self, episode: Episode, scope: Scope, guidance: Guidance | None = None) -> Action:
        thought = await scope.ask(self.thinking(episode, guidance)) if self.policy.thought else None
        return await scope.ask(self.question(episode, guidance, thought))


class AtTurn(Struct, frozen=True):
    """A question that is put to a seat's player, with what that seat may see."""

    agent: PromptedAgent
    moves: tuple[Move, ...]
    turn: int
    guidance: Guidance | None

    @property
    def model(self) -> str:
        return self.agent.policy.model

    def render(self, prompts: Prompts, template: str, **variables: Any) -> str:
        agent = self.agent
        names = [participant.name for participant in agent.view.participants]
        view, note, tail = agent.view, "", ""
        if self.guidance:
            note = self.guidance.render(prompts)
            view, tail = self.guidance.place(note, view, agent.seat)
        prompt = prompts.render(
            template,
            view=view,
            seat=agent.seat,
            name=names[agent.seat],
            action_types=agent.action_types,
            history=transcript(self.moves, names),
            turn=self.turn,
            tail=tail,
            **variables,
        )
        if note not in prompt:
            raise Failure(
                "template_error",
                f"{template} leaves out the seat's strategy. It must print `tail`, and, as "
                "scene.j2 does, each participant's `bio` and `note`.",
            )
        return prompt


class Think(AtTurn, frozen=True):
    """Asks for a seat's private thought before it acts."""

    role: ClassVar[str] = "thought"

    thought: Thought

    @property
    def sampling(self) -> Sampling:
        return structs.replace(self.agent.policy.sampling, max_tokens=self.thought.max_tokens)

    @property
    def schema(self) -> Schema:
        return Schema("thought", "", self.thought.max_chars)

    def prompt(self, prompts: Prompts) -> str:
        second_order = self.thought.second_order and len(self.moves) >= SECOND_ORDER_MOVES
        return self.render(prompts, self.thought.template, second_order=second_order)

    def parse(self, reply: Any) -> str:
        return one_line(expect_speech(reply, "The note"))


class ChooseAction(AtTurn, frozen=True):
    """Asks for a seat's next action."""

    role: ClassVar[str] = "agent"

    thought: str | None

    @property
    def allowed(self) -> tuple[ActionType, ...]:
        return self.agent.action_types

    @property
    def sampling(self) -> Sampling:
        return self.agent.policy.sampling

    @property
    def schema(self) -> Schema:
        return action_schema(self.allowed, self.agent.policy.max_chars)

    def prompt(self, prompts: Prompts) -> str:
        template = self.agent.policy.template
        prompt = self.render(prompts, template, thought=self.thought or "")
        if self.thought and self.thought not in prompt:
            raise Failure("template_error", f"{template} leaves out `thought`. It must print it.")
        return prompt

    def parse(self, reply: Any) -> Action:
        action = expect_object(reply, ["action_type"], "The reply")
        action_type = action["action_type"]
        if action_type not in self.allowed:
            allowed = ", ".join(f'"{name}"' for name in self.allowed)
            raise BadReply("invalid_reply", f"action_type must be one of {allowed}.")
        if action_type in WORDLESS_TYPES:
            return Action(action_type, "", self.thought)
        return Action(action_type, expect_speech(action.get("argument"), "argument"), self.thought)


@lru_cache
def action_schema(action_types: tuple[ActionType, ...], max_chars: int) -> Schema:
    form = {"action_type": OneOf(action_types), "argument": Words(max_chars, may_be_empty=True)}
    return Schema.of("action", schema_of(form))
