"""The questions that are put to a seat's model in its turn: its thought, and its action."""

import json
from functools import lru_cache
from typing import TYPE_CHECKING, Any, ClassVar

from msgspec import UNSET, Struct, UnsetType, structs

from duologue.agents.guidance import Guidance
from duologue.agents.thought import SECOND_ORDER_MOVES, Thought
from duologue.core.episode import WORDLESS_TYPES, Action, Move, seats_present
from duologue.core.forms import OneOf, Words, schema_of
from duologue.core.model import Sampling, Schema
from duologue.core.observation import Observation, strict_object, to_schema
from duologue.core.replies import expect_object, expect_speech
from duologue.core.tasks import NUM_SEATS
from duologue.core.transcript import one_line, quote, transcript
from duologue.errors import BadReply, Failure
from duologue.prompts import Prompts

if TYPE_CHECKING:
    from duologue.agents.policy import PromptedAgent


class AtTurn(Struct, frozen=True):
    """A question that is put to a seat's player, with what that seat may see."""

    agent: "PromptedAgent"
    moves: tuple[Move, ...]
    turn: int
    observation: Observation | None
    guidance: Guidance | None

    @property
    def model(self) -> str:
        return self.agent.policy.model

    @property
    def keeps_prompt(self) -> bool:
        return self.agent.view.is_game

    def render(self, prompts: Prompts, template: str, **variables: Any) -> str:
        agent = self.agent
        names = agent.view.names
        view, note, tail = agent.view, "", ""
        if self.guidance:
            note = self.guidance.render(prompts)
            view, tail = self.guidance.place(note, view, agent.seat)
        prompt = prompts.render(
            view.template_folder + template,
            view=view,
            seat=agent.seat,
            name=names[agent.seat],
            action_types=agent.action_types,
            history=transcript(self.moves, names),
            turn=self.turn,
            tail=tail,
            observation=self.observation,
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
    def allowed(self) -> tuple[str, ...]:
        return self.agent.action_types

    @property
    def sampling(self) -> Sampling:
        return self.agent.policy.sampling

    @property
    def schema(self) -> Schema:
        max_chars = self.agent.policy.max_chars
        if self.observation:
            return Schema.of("move", self.observation.reply_schema(max_chars, list(self._others)))
        return action_schema(
            self.allowed, max_chars, tuple(self._others) if self._is_group else None
        )

    @property
    def _is_group(self) -> bool:
        return len(self.agent.view.participants) > NUM_SEATS

    @property
    def _others(self) -> dict[str, int]:
        """The seats that a private action can be for, by name."""
        names, own = self.agent.view.names, self.agent.seat
        return {names[one]: one for one in seats_present(self.moves, len(names)) if one != own}

    def prompt(self, prompts: Prompts) -> str:
        template = self.agent.policy.template
        prompt = self.render(prompts, template, thought=self.thought or "")
        if self.thought and self.thought not in prompt:
            raise Failure("template_error", f"{template} leaves out `thought`. It must print it.")
        return prompt

    def parse(self, reply: Any) -> Action:
        if self.observation and isinstance(reply, dict):
            reply = reply.get("move", reply)
        action = expect_object(reply, ["action_type"], "The reply")
        action_type = action["action_type"]
        if self.observation:
            legal = self.observation.find(action_type)
            argument, can_be_private = legal.stored(action.get("argument")), legal.can_be_private
        elif action_type not in self.allowed:
            allowed = ", ".join(f'"{name}"' for name in self.allowed)
            raise BadReply("invalid_reply", f"action_type must be one of {allowed}.")
        elif action_type in WORDLESS_TYPES:
            argument, can_be_private = "", False
        else:
            argument = expect_speech(action.get("argument"), "argument")
            can_be_private = self._is_group
        to = self._recipients(action.get("to")) if can_be_private else UNSET
        return Action(action_type, argument, self.thought, to=to)

    def _recipients(self, given: Any) -> tuple[int, ...] | UnsetType:
        names, others = [given] if isinstance(given, str) else given, self._others
        if given in (None, "", [], ()):
            return UNSET
        if not (isinstance(names, list | tuple) and all(str(one) in others for one in names)):
            raise BadReply(
                "invalid_reply",
                f"to must be an empty list, or list some of the others who are here: "
                f"{', '.join(map(quote, others))}.",
            )
        return tuple(sorted({others[str(one)] for one in names}))

    def as_dict(self, action: Action) -> dict[str, Any]:
        """The action as a reply gives it, so that `parse` reads it back."""
        fields: dict[str, Any] = {"action_type": action.action_type, "argument": action.argument}
        can_be_private = self._is_group
        if self.observation:
            legal = self.observation.find(action.action_type)
            fields["argument"], can_be_private = legal.value(action.argument), legal.can_be_private
            if not legal.argument:
                del fields["argument"]
        if can_be_private:
            fields["to"] = [self.agent.view.names[seat] for seat in action.to or ()]
        return fields

    def as_reply(self, action: Action) -> str:
        """Laid out as constrained decoding lays it out."""
        fields = self.as_dict(action)
        return json.dumps({"move": fields} if self.observation else fields, ensure_ascii=False)


@lru_cache
def action_schema(
    action_types: tuple[str, ...], max_chars: int, others: tuple[str, ...] | None = None
) -> Schema:
    form = {"action_type": OneOf(action_types), "argument": Words(max_chars, may_be_empty=True)}
    fields = schema_of(form)["properties"] | ({} if others is None else {"to": to_schema(others)})
    return Schema.of("action", strict_object(fields))
