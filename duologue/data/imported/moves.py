"""Parses each seat's actions from an episode's messages, or else from its transcript."""

import re
from collections.abc import Iterator, Sequence
from functools import lru_cache

from duologue.core.episode import Action, ActionType, Episode
from duologue.core.tasks import NUM_SEATS, Task
from duologue.data.imported.record import ENVIRONMENT, EpisodeRecord, Turns
from duologue.envs.sotopia.environment import Sotopia
from duologue.errors import InputError

# With two players, a private message reaches everyone.
_PRIVATE = r"(?:\[private to \[[^\]\n]*\]\] *)?"
_OPENINGS: dict[str, ActionType] = {
    "said:": "speak",
    "[action]": "action",
    "[non-verbal communication]": "non-verbal communication",
}
_WORDLESS: dict[str, ActionType] = {"left the conversation": "leave", "did nothing": "none"}
_FORMS = " or ".join([*(f"{opening} ..." for opening in _OPENINGS), *_WORDLESS])
_SPACE = r"[^\S\n]"
_CLOSING_QUOTES = {'"': '"', "\u201c": "\u201d"}
_LOGGED_ENDINGS = {"is leaving": "leave", "stales": "stale", "is too long": "max_turns"}


def read_episode(record: EpisodeRecord, task: Task, where: str) -> Episode:
    episode = Episode(task)
    if record.messages:
        for actions in _logged_turns(record.messages, task.names, where):
            # A waiting seat logs "did nothing" too. Only when both did, did one of them pass.
            chosen = {seat: one for seat, one in actions.items() if one.action_type != "none"}
            in_turn = (episode.moves[-1].seat + 1) % NUM_SEATS if episode.moves else 0
            episode = episode.after(chosen or {in_turn: Action("none")})
    else:
        for seat, action in _written_turns(record.social_interactions or "", task.names, where):
            episode = episode.after({seat: action})
    return episode


def stop_reason(record: EpisodeRecord, episode: Episode) -> str:
    by_rule = Sotopia().stop_reason(episode)
    first_line = record.reasoning.partition("\n")[0]
    comment = first_line if first_line.startswith("Environment comments:") else ""
    logged = (reason for words, reason in _LOGGED_ENDINGS.items() if words in comment)
    return "leave" if by_rule == "leave" else next(logged, by_rule or "unknown")


def _logged_turns(turns: Turns, names: Sequence[str], where: str) -> Iterator[dict[int, Action]]:
    for turn, messages in enumerate(turns):
        actions: dict[int, Action] = {}
        for index, (sender, _, text) in enumerate(messages):
            if sender == ENVIRONMENT:
                continue
            place = f"{where}: messages.{turn}.{index}"
            if (name := " ".join(sender.split())) not in names:
                raise InputError(f"{place}: the sender should be {' or '.join(names)}.")
            if names.index(name) in actions:
                raise InputError(f"{place}: {name} acts twice. Give each turn its own list.")
            actions[names.index(name)] = read_action(text, name, place)
        if actions:
            yield actions


@lru_cache(maxsize=256)
def loose_pattern(words: str) -> str:
    """A pattern for these words in any letter case, with any kind of space and apostrophe."""
    spelt = (re.sub("['\u2019]", "['\u2019]", re.escape(word)) for word in words.split())
    return f"(?i:{f'{_SPACE}+'.join(spelt)})"


_OPENING_PATTERNS = {loose_pattern(opening): kind for opening, kind in _OPENINGS.items()}
_WORDLESS_PATTERNS = {loose_pattern(words): kind for words, kind in _WORDLESS.items()}
_FORM = "|".join([*_OPENING_PATTERNS, *(f"{words}{_SPACE}*$" for words in _WORDLESS_PATTERNS)])


def _written_turns(text: str, names: Sequence[str], where: str) -> Iterator[tuple[int, Action]]:
    """A line that looks like a move starts one, unless a speech is still open."""
    place = f"{where}: social_interactions"
    text = text.replace("\r\n", "\n").strip()
    seats = "|".join(f"(?P<seat_{seat}>{loose_pattern(name)})" for seat, name in enumerate(names))
    move_start = rf"^{_SPACE}*+(?:{seats}):?{_SPACE}+{_PRIVATE}(?P<form>{_FORM}){_SPACE}*"
    starts: list[re.Match[str]] = []
    for start in re.finditer(move_start, text, re.M):
        if not starts or not _is_open_speech(text, starts[-1], start.start()):
            starts.append(start)
    if text and not (starts and starts[0].start() == 0):
        raise InputError(f"{place}: should start with {' or '.join(names)}, and then {_FORMS}.")
    for start, end in zip(starts, [*(one.start() for one in starts[1:]), len(text)], strict=False):
        seat = next(seat for seat in range(NUM_SEATS) if start[f"seat_{seat}"])
        if _is_open_speech(text, start, end):
            raise InputError(f"{place}: a speech of {names[seat]} never ends. Close its quotes.")
        yield seat, read_action(text[start.start() : end], names[seat], place)


def _is_open_speech(text: str, start: re.Match[str], end: int) -> bool:
    while text[end - 1].isspace():
        end -= 1
    closing = _CLOSING_QUOTES.get(text[start.end() : start.end() + 1])
    is_quoted = start["form"].lower() == "said:" and closing is not None
    return is_quoted and (end <= start.end() + 1 or text[end - 1] != closing)


def read_action(text: str, name: str, place: str) -> Action:
    text = re.sub(rf"\A(?:{loose_pattern(name)}:?{_SPACE}+)?{_PRIVATE}", "", text.strip(), count=1)
    for words, action_type in _WORDLESS_PATTERNS.items():
        if re.fullmatch(words, text):
            return Action(action_type)
    for opening, action_type in _OPENING_PATTERNS.items():
        if found := re.match(opening, text):
            argument = text[found.end() :].strip()
            is_quoted = len(argument) > 1 and _CLOSING_QUOTES.get(argument[0]) == argument[-1]
            unquoted = argument[1:-1] if action_type == "speak" and is_quoted else argument
            return Action(action_type, unquoted)
    raise InputError(f"{place}: an action of {name} is of no known form. Write {_FORMS}.")
