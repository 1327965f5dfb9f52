"""What a person sees and is asked during one episode. It is never given the task."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from msgspec import structs
from rich.console import Console
from rich.control import Control
from rich.segment import ControlType

from duologue.agents.person import Ending, PersonPlay, scene_for
from duologue.core.environment import Environment
from duologue.core.episode import Action, Move
from duologue.jobs.play.moves import NotAMove, menu, parse_move
from duologue.prompts import Prompts
from duologue.show.transcript import print_indented, print_move
from duologue.terminal import plain

DISCLOSURE = (
    "Your partner is a language model, not a person. The conversation is stored under the "
    "participant id {participant}, and models read it. Ctrl-C stops; the same command goes on."
)
_ENDINGS = {
    "leave": "The conversation has ended: someone left.",
    "stale": "The conversation has ended: too many turns passed in silence.",
    "max_turns": "The conversation has ended: that was the last turn.",
}


@dataclass
class Screen:
    """Prints one episode for a person, and reads their moves."""

    console: Console
    read_line: Callable[[str], str]
    title: str
    scene: str
    names: Sequence[str]
    seat: int
    participant: str
    max_chars: int
    env: Environment
    _shown: Sequence[Move] = ()

    @classmethod
    def of(
        cls,
        play: PersonPlay,
        title: str,
        prompts: Prompts,
        console: Console,
        read_line: Callable[[str], str],
    ) -> "Screen":
        seat, person = next(pair for pair in enumerate(play.policies) if pair[1].is_person)
        scene = scene_for(person, play.task, seat, play.env, prompts)
        known = (play.task.names, seat, person.name, person.max_chars, play.env)
        return cls(console, read_line, title, scene, *known)

    def open(self) -> None:
        self._print(f"\n===== {self.title} =====", "bold")
        self._print(DISCLOSURE.format(participant=self.participant) + "\n")
        self._brief()

    @contextmanager
    def waiting(self) -> Iterator[None]:
        if self.console.is_terminal:
            self.console.print(plain("Please wait...", "dim"), end="")
            self.console.control(Control(ControlType.CARRIAGE_RETURN))
        yield
        if self.console.is_terminal:
            self.console.control(
                Control(ControlType.CARRIAGE_RETURN, (ControlType.ERASE_IN_LINE, 2))
            )

    def ask(self, moves: Sequence[Move]) -> Action:
        """Raises `EOFError`."""
        self._catch_up(moves)
        turn = moves[-1].turn + 1 if moves else 0
        while True:
            line = self.read_line(f"Turn {turn}, your move> ")
            if line.strip().lower() == "/help":
                self._brief()
                continue
            try:
                return parse_move(line, self.env.action_types, self.max_chars)
            except NotAMove as problem:
                self._print(str(problem))

    def acknowledge(self, moves: Sequence[Move], action: Action) -> None:
        """When both act at once, the turn is shown whole, with the partner's move."""
        if getattr(self.env, "order", None) != "simultaneous":
            turn = moves[-1].turn + 1 if moves else 0
            self._catch_up([*moves, Move(turn, self.seat, action.action_type, action.argument)])

    def close(self, ending: Ending) -> None:
        self._catch_up(ending.moves)
        broken = (
            f"The conversation broke off, since a model failed ({ending.reason}). "
            "The same command goes on from here."
        )
        self._print("\n" + (broken if ending.has_failed else _ENDINGS[ending.reason]), "bold")

    def _brief(self) -> None:
        self._print(self.scene)
        self._print(f"\nYou are {self.names[self.seat]}.", "bold")
        self._print(
            "Work towards your character's goal, in a way that fits who they are. On each of your "
            f"turns, type one line of up to {self.max_chars:,} characters:"
        )
        for line in [*menu(self.env.action_types), f"{'/help':<15}read all this again"]:
            print_indented(line, self.console)
        self.console.print()

    def _catch_up(self, moves: Sequence[Move]) -> None:
        if list(moves[: len(self._shown)]) != list(self._shown):
            self._print("A reply was lost and has been given anew. The conversation now stands so:")
            self._shown = ()
        for move in moves[len(self._shown) :]:
            print_move(structs.asdict(move), self.names, self.console)
        self._shown = moves

    def _print(self, text: str, style: str = "") -> None:
        self.console.print(plain(text, style))
