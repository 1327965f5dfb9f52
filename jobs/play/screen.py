"""What a person sees and is asked during one episode. It is never given the task."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from msgspec import structs
from rich.console import Console
from rich.control import Control
from rich.segment import ControlType

from duologue.agents.person import Ending, PersonPlay, scene_for
from duologue.agents.seat_questions import ChooseAction
from duologue.core.environment import Environment
from duologue.core.episode import Action, Move
from duologue.core.observation import Observation
from duologue.core.tasks import NUM_SEATS
from duologue.jobs.play.moves import NotAMove, game_menu, menu, parse_move
from duologue.prompts import Prompts
from duologue.show.transcript import print_indented, print_move
from duologue.terminal import plain

DISCLOSURE = (
    "Your partner is {partner}, not a person. The conversation is stored under the "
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
    partner: str = "a language model"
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
        partner = "a language model" if any(one.model for one in play.policies) else "a script"
        return cls(console, read_line, title, scene, *known, partner)

    @property
    def _is_a_pair(self) -> bool:
        return len(self.names) == NUM_SEATS and bool(self.env.action_types)

    def open(self) -> None:
        self._print(f"\n===== {self.title} =====", "bold")
        self._print(DISCLOSURE.format(partner=self.partner, participant=self.participant) + "\n")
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

    def ask(self, question: ChooseAction, refusal: str | None = None) -> Action:
        """`refusal` is why the last move was illegal. Raises `EOFError`."""
        self._catch_up(question.moves)
        if refusal:
            self._print(f"That move is not allowed: {refusal}")
        else:
            self._offer(question.observation)
        while True:
            line = self.read_line(f"Turn {question.turn}, your move> ")
            if line.strip().lower() == "/help":
                self._brief()
                self._offer(question.observation)
                continue
            try:
                return parse_move(line, question)
            except NotAMove as problem:
                self._print(str(problem))

    def _offer(self, observation: Observation | None) -> None:
        if observation and observation.status:
            self._print(observation.status)
        for line in game_menu(observation) if observation else ():
            print_indented(line, self.console, "dim")

    def acknowledge(self, moves: Sequence[Move], action: Action) -> None:
        """If all act at once, or a game has yet to check the move, it is shown with the others'."""
        if getattr(self.env, "order", None) in ("round-robin", "random"):
            turn, to = moves[-1].turn + 1 if moves else 0, action.to or None
            self._catch_up([*moves, Move(turn, self.seat, action.action_type, action.argument, to)])

    def close(self, ending: Ending) -> None:
        self._catch_up(ending.moves)
        broken = (
            f"The conversation broke off, since a model failed ({ending.reason}). "
            "The same command goes on from here."
        )
        over = _ENDINGS.get(ending.reason, f"The game has ended: {ending.reason}.")
        self._print("\n" + (broken if ending.has_failed else over), "bold")

    def _brief(self) -> None:
        self._print(self.scene)
        self._print(f"\nYou are {self.names[self.seat]}.", "bold")
        self._print(
            "Work towards your character's goal, in a way that fits who they are. On each of your "
            f"turns, type one line of up to {self.max_chars:,} characters:"
        )
        is_group = len(self.names) > NUM_SEATS and bool(self.env.action_types)
        for line in [
            *menu(self.env.action_types, is_group=is_group),
            f"{'/help':<15}read all this again",
        ]:
            print_indented(line, self.console)
        self.console.print()

    def _catch_up(self, moves: Sequence[Move]) -> None:
        if list(moves[: len(self._shown)]) != list(self._shown):
            self._print("A reply was lost and has been given anew. The conversation now stands so:")
            self._shown = ()
        for move in moves[len(self._shown) :]:
            # In a group or a game, it may be a private move, of which the person is not told.
            if move.action_type != "none" or move.seat == self.seat or self._is_a_pair:
                print_move(structs.asdict(move), self.names, self.console)
        self._shown = moves

    def _print(self, text: str, style: str = "") -> None:
        self.console.print(plain(text, style))
