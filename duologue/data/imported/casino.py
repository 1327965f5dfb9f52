"""Reads CaSiNo's human dialogues, by playing each move under the rules."""

from collections.abc import Iterator
from pathlib import Path

from duologue.core.episode import Action
from duologue.data.catalog import file_entries
from duologue.data.containers.reading import read_records
from duologue.data.game_tasks import record_files, task_of_record
from duologue.data.imported.episodes import ImportedEpisode
from duologue.envs.casino.dialogues import is_dialogue, read_dialogue
from duologue.errors import BadReply, InputError
from duologue.files import suffix_of
from duologue.judging.rules import RULES, RuleJudge

# The policy of both seats.
PEOPLE = "people"


def holds_dialogues(path: Path) -> bool:
    """Goes by the first record of the first file."""
    files = [one for one in record_files(path) if suffix_of(one) in (".json", ".jsonl")]
    first = next(read_records(files[0], ()), None) if files and files[0].is_file() else None
    return bool(first and is_dialogue(first.data))


def read_dialogues(path: Path, rules: RuleJudge) -> Iterator[ImportedEpisode]:
    env = rules.env
    for where, record in (one for file in record_files(path) for one in file_entries(file, [])):
        dialogue = read_dialogue(record, where)
        episode = env.restored(env.start(task_of_record(env, record, where), 0))
        for number, (seat, given) in enumerate(dialogue.moves()):
            place = f"{where}: chat_logs.{number}"
            if seat not in env.movers(episode, 0) or not episode.state:
                raise InputError(
                    f"{place}: It is not this camper's turn. Fix or remove the record."
                )
            try:
                legal = episode.state.observation(seat).find(given["action_type"])
                action = Action(legal.action_type, legal.stored(given["argument"]))
            except BadReply as bad:
                raise InputError(f"{place}: Is not a legal move. {bad.detail}") from None
            episode = env.step(episode, {seat: action})
        if (points := [one.score for one in rules.scores(episode)]) != dialogue.points:
            raise InputError(
                f"{where}: participant_info: points_scored is {dialogue.points}, and the rules "
                f"give {points}. Fix or remove the record."
            )
        ending = env.stop_reason(episode) or "unknown"
        yield ImportedEpisode(episode.task.id, episode, ending, (PEOPLE,) * 2, RULES, None, rules)
