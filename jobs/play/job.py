"""`duologue play`: an ordinary job, with a thread beside it that talks to the person."""

import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from pydantic import TypeAdapter, ValidationError
from rich.console import Console

from duologue.actors.mailbox import MailboxReceiver, MailboxSender
from duologue.agents.person import PERSON, Ending, Opening, PersonGone, YourMove
from duologue.config.common import Name
from duologue.config.loading import load_config
from duologue.config.schema import Config
from duologue.core.decisions import Decision
from duologue.errors import Failure, InputError
from duologue.hashing import digest
from duologue.jobs.launch import run_jobs
from duologue.jobs.pipeline.planning import Order
from duologue.jobs.play.keyboard import read_line, terminal_restored
from duologue.jobs.play.plan import PersonJob, PlayOptions
from duologue.jobs.play.screen import Screen
from duologue.logs import filtered
from duologue.store.folder import Folder
from duologue.store.journal import DIRECTORY, Batch
from duologue.terminal import printer


def play(source: str, overrides: Sequence[str], asked: PlayOptions, console: Console) -> int:
    """Runs the job, and gives the number of failed units. End of input is a `KeyboardInterrupt`."""
    config, echo = _config(source, overrides), printer(console)
    try:
        TypeAdapter(Name).validate_python(asked.participant)
    except ValidationError:
        raise InputError(
            "--participant: An id is up to 64 letters, digits and the marks _ . + -"
        ) from None
    # No live bar, which would take over the terminal. It falls silent once the person plays.
    start_up = Console(stderr=True, force_terminal=False)
    terminal = _Terminal(Folder(config.out), console, start_up)

    class WithScreens(PersonJob):
        def prepare(self) -> None:
            super().prepare()
            count = len(self.plays)
            try:
                self._screens = {
                    one.id: Screen.of(
                        one, f"Episode {n} of {count}", self.prompts, console, read_line
                    )
                    for n, one in enumerate(self.plays, start=1)
                    if one.id not in self.stored.done
                }
            except Failure as failure:
                raise InputError(failure.detail) from None

        def set_up(self) -> None:
            terminal.begin(self._screens, config.engine)

    try:
        with terminal_restored(), filtered(lambda _: not start_up.quiet):
            num_failed = run_jobs(
                [Order(config)], None, start_up, partial(WithScreens, asked, terminal.sender)
            )
    except (KeyboardInterrupt, PersonGone):
        if terminal.error:
            raise terminal.error from None
        echo(f"\nStopped. The same command goes on from here, in {config.out}.")
        raise KeyboardInterrupt from None
    finally:
        terminal.end()
    if num_failed:
        echo(f"Some work failed: see `duologue status {config.out}`. The same command tries again.")
    elif start_up.quiet:
        echo(f"Thank you. All is stored in {config.out}.")
    else:
        echo(f"To play more than {asked.num_episodes:,}, raise --episodes.")
    return num_failed


def _config(source: str, overrides: Sequence[str]) -> Config:
    # Not a new folder each time, where nothing could be resumed.
    config = load_config(source, overrides, default_out=f"runs/{Path(source).stem}-play")
    if config.job != "episodes":
        raise InputError(
            f"{source}: job: Should be episodes for a person to play, not {config.job}."
        )
    return config


class _Terminal:
    """Takes the person through their episodes, one at a time."""

    def __init__(self, folder: Folder, console: Console, start_up: Console) -> None:
        self.sender = MailboxSender.new()
        self.error: Exception | None = None
        self._folder = folder
        self._console = console
        self._start_up = start_up
        self._mailbox: MailboxReceiver | None = None

    def begin(self, screens: Mapping[str, Screen], engine: str) -> None:
        if screens and not self._mailbox:
            self._start_up.quiet = True
            self._mailbox = MailboxReceiver(self.sender, engine)
            threading.Thread(target=self._serve, args=(self._mailbox, screens), daemon=True).start()

    def end(self) -> None:
        if self._mailbox:
            self._mailbox.remove()

    def _serve(self, mailbox: MailboxReceiver, screens: Mapping[str, Screen]) -> None:
        try:
            for number, (unit_id, screen) in enumerate(screens.items(), start=1):
                ending = self._converse(mailbox, unit_id, screen)
                if number == len(screens):
                    printer(self._console)("Finishing. Please wait.")
                mailbox.answer(unit_id, ending, None)
        except Exception as error:
            self.error = None if isinstance(error, EOFError | PersonGone) else error
            with suppress(Exception):  # The job may be over already.
                mailbox.close()

    def _converse(self, mailbox: MailboxReceiver, unit_id: str, screen: Screen) -> Ending:
        while True:
            answer: Any = None
            with screen.waiting():
                notice = mailbox.next(unit_id)
            match notice:
                case Opening():
                    screen.open()
                case YourMove(question, blank, refusal):
                    action = screen.ask(question, refusal)
                    answer = msgspec.structs.replace(
                        blank, value=msgspec.json.encode(action).decode()
                    )
                    self._journal(answer)
                    screen.acknowledge(question.moves, action)
                case Ending():
                    screen.close(notice)
                    return notice
            mailbox.answer(unit_id, notice, answer)

    def _journal(self, move: Decision) -> None:
        """The runner journals it too, but up to half a second after the person saw it accepted."""
        name = f"{DIRECTORY}/{PERSON}-{digest(move)}.msgpack"
        self._folder.write(name, msgspec.msgpack.encode([Batch.of([move])]))
