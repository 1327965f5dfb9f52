"""What the expert and the restyler are asked, besides a native turn."""

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, ClassVar

from msgspec import Struct

from duologue.agents.guidance import Guidance
from duologue.agents.policy import PromptedAgent
from duologue.agents.seat_questions import AtTurn, ChooseAction
from duologue.core.episode import ActionType, Episode
from duologue.core.forms import Form, Words, filled_in, schema_of
from duologue.core.model import Sampling, Schema
from duologue.core.roles import Role
from duologue.core.transcript import one_line
from duologue.prompts import Prompts

HINT = "omega/simple.j2"
RESTYLE = "omega/restyle.j2"


class FormQuestion(Struct, frozen=True):
    """A question to a helper model, whose reply fills in the form that `form` gives."""

    schema_name: ClassVar[str]

    asked: Role

    @staticmethod
    def form(max_chars: int) -> Form:
        raise NotImplementedError

    @property
    def model(self) -> str:
        return self.asked.model

    @property
    def sampling(self) -> Sampling:
        return self.asked.sampling

    @property
    def schema(self) -> Schema:
        return _schema(type(self), self.asked.max_chars)

    def parse(self, reply: Any) -> Any:
        return filled_in(self.form(self.asked.max_chars), reply)


@lru_cache
def _schema(question: type[FormQuestion], max_chars: int) -> Schema:
    return Schema.of(question.schema_name, schema_of(question.form(max_chars)))


class SpeakWithHint(ChooseAction, frozen=True):
    """Asks for a speech, with a hint after the native prompt so that its prefix stays cached."""

    @classmethod
    def of(cls, agent: PromptedAgent, episode: Episode) -> "SpeakWithHint":
        return cls(agent, episode.moves, episode.num_turns, None, Guidance(HINT, "", "end"), None)

    @property
    def allowed(self) -> tuple[ActionType, ...]:
        return ("speak",)


class Plan(AtTurn, frozen=True):
    """Asks the expert to fill in a form in private. `notes` are its own from earlier calls."""

    role: ClassVar[str] = "think"

    template: str
    form: Mapping[str, Any]
    notes: Mapping[str, Any]

    @property
    def sampling(self) -> Sampling:
        return self.agent.policy.sampling

    @property
    def schema(self) -> Schema:
        return Schema.of(self.template, schema_of(self.form))

    def prompt(self, prompts: Prompts) -> str:
        notes = {
            name: one_line(json.dumps(note, ensure_ascii=False))
            for name, note in self.notes.items()
        }
        return self.render(prompts, f"omega/{self.template}.j2", **notes)

    def parse(self, reply: Any) -> dict[str, Any]:
        return filled_in(self.form, reply)


class Speak(Plan, frozen=True):
    """Asks the expert for what it says in a negotiation."""

    role: ClassVar[str] = "speak"


class Restyle(AtTurn, frozen=True):
    """Asks for a speech to be reworded. `moves` hold only the partner's last action."""

    role: ClassVar[str] = "restyler"

    restyler: Role
    speech: str

    @property
    def model(self) -> str:
        return self.restyler.model

    @property
    def sampling(self) -> Sampling:
        return self.restyler.sampling

    @property
    def schema(self) -> Schema:
        return Schema.of("restyle", schema_of({"speech": Words(self.restyler.max_chars)}))

    def prompt(self, prompts: Prompts) -> str:
        return self.render(prompts, RESTYLE, speech=one_line(self.speech))

    def parse(self, reply: Any) -> str:
        fields = filled_in({"speech": Words(self.restyler.max_chars)}, reply)
        return " ".join(fields["speech"].split())


def utility(matters: Sequence[Mapping[str, Any]]) -> float:
    """Weights are in percent, since constrained decoding cannot bound a fraction's digits."""
    return sum(matter["value"] * matter["weight"] for matter in matters) / 100
