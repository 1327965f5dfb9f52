"""The negotiation workflow, one seat's side of it. Its lists and drafts never leave that seat."""

from dataclasses import dataclass, field
from typing import Any

from duologue.agents.policy import PromptedAgent
from duologue.core.episode import Episode
from duologue.core.forms import OneOf, Rows, Whole, Words
from duologue.core.roles import Role
from duologue.core.scope import Scope
from duologue.core.tasks import NUM_SEATS
from duologue.errors import Failure
from duologue.methods.omega.questions import Plan, Restyle, Speak, utility

PROPOSALS = ("present", "revise", "confirm")
FIRST_PROPOSAL = 2 * NUM_SEATS
MAX_UTILITY = 100
_ASSESSMENT = ("needs", "matters", "function", "values")
_DIFFERENCES = ("conflict", "differences", "cheap_for_them", "cheap_for_me")
_OFFER = ("set_aside", "compensation", "cost_to_me", "offer", "why_it_repays")
_UPDATE = ("why_refused", "more_for_them", "cost_to_me", "reworked", "their_gain")
TEMPLATES = tuple(
    f"omega/{name}.j2"
    for name in ("assess", "state", "contrast", "draft", "update", "propose", "close")
)


@dataclass
class Negotiator:
    """One seat's state in a negotiation: what matters to it, and to its partner."""

    agent: PromptedAgent
    restyler: Role
    max_matters: int
    entry_turn: int
    own: list[dict[str, Any]] = field(default_factory=list)
    other: list[dict[str, Any]] = field(default_factory=list)

    async def take_turn(self, episode: Episode, scope: Scope) -> tuple[str, dict[str, Any]]:
        """Think, speak and restyle. Gives what is said, and the turn's trace."""
        step = self._step(episode)
        thought = await scope.ask(self._thinking(episode))
        self.own = thought.pop("own_list", self.own)
        self.other = thought.pop("other_list", self.other)
        spoken = await scope.ask(self._speaking(episode, thought))
        speech, proposal = spoken.pop("speech"), spoken.pop("proposal", None)
        last, turn = episode.moves[-1:], episode.num_turns
        restyle = Restyle(self.agent, last, turn, None, None, self.restyler, speech)
        restyled = await scope.ask_if_possible(restyle)
        total = utility(self.own)
        trace = {
            "step": step,
            "proposal": proposal,
            "reasoning": [
                {"part": part, "text": text} for part, text in (thought | spoken).items()
            ],
            "own_list": self.own,
            "other_list": self.other,
            "utility": total,
            "utility_in_range": 0 <= total <= MAX_UTILITY,
            "speech": speech,
            "restyled": not isinstance(restyled, Failure),
        }
        return speech if isinstance(restyled, Failure) else restyled, trace

    def closing(self, episode: Episode) -> Speak:
        return self._speak(episode, "close", {})

    def _step(self, episode: Episode) -> int:
        return min(4, (episode.num_turns - self.entry_turn) // NUM_SEATS + 1)

    def _thinking(self, episode: Episode) -> Plan:
        step, moves, matters = self._step(episode), episode.moves, self._matters()
        notes: dict[str, Any] = {}
        if step in (1, 2):
            key, whose = ("own_list", "mine") if step == 1 else ("other_list", "theirs")
            template, notes = "assess", {"whose": whose}
            form = self._parts(*_ASSESSMENT) | {key: matters}
        elif step == 3:
            template, form = "draft", self._parts(*_OFFER)
        else:
            template, notes = "update", self._lists()
            form = self._parts(*_UPDATE, "list_edits") | dict.fromkeys(notes, matters)
            moves = tuple(one for one in moves if one.turn >= self.entry_turn + FIRST_PROPOSAL)
        notes["max_matters"] = self.max_matters
        return Plan(self.agent, moves, episode.num_turns, None, None, template, form, notes)

    def _speaking(self, episode: Episode, thought: dict[str, str]) -> Speak:
        step = self._step(episode)
        if step == 1:
            return self._speak(
                episode, "state", {}, reasoning={part: thought[part] for part in _ASSESSMENT[:3]}
            )
        if step == 2:
            return self._speak(episode, "contrast", self._parts(*_DIFFERENCES), **self._lists())
        # Nobody can revise or confirm an offer that has not been made.
        is_first = episode.num_turns == self.entry_turn + FIRST_PROPOSAL
        options = PROPOSALS[:1] if is_first else PROPOSALS
        draft = {part: thought[part] for part in (_OFFER if step == 3 else _UPDATE)}
        return self._speak(
            episode, "propose", {"proposal": OneOf(options)}, draft=draft, options=options
        )

    def _speak(self, episode: Episode, template: str, form: dict[str, Any], **notes: Any) -> Speak:
        whole = form | self._parts("speech")
        return Speak(
            self.agent, episode.moves, episode.num_turns, None, None, template, whole, notes
        )

    def _lists(self) -> dict[str, Any]:
        return {"own_list": self.own, "other_list": self.other}

    def _parts(self, *names: str) -> dict[str, Any]:
        return dict.fromkeys(names, Words(self.agent.policy.max_chars))

    def _matters(self) -> Rows:
        numbers = {"value": Whole(0, 1000), "weight": Whole(-100, 100)}
        return Rows(self._parts("matter", "why") | numbers, self.max_matters)
