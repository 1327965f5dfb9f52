"""Converts an episode to a row of SOTOPIA's JSONL export, which `duologue import` reads back."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from statistics import fmean
from typing import Any, NamedTuple

from duologue.core.episode import Episode, Move
from duologue.core.views import View
from duologue.data.imported.record import ENVIRONMENT
from duologue.envs.sotopia.views import judge_view
from duologue.judging.judge import Score

# SOTOPIA logs a zero here, and its loader wants a number for each seat. It reads this as NaN.
_NO_REWARD: tuple[str, dict[str, float]] = ("NaN", {})
_WAITING = "did nothing"
_WORDLESS = {"none": _WAITING, "leave": "left the conversation"}
_ENDINGS = {
    "max_turns": "The conversation is too long; ",
    "stale": "The conversation stales for too long; ",
}


class Exported(NamedTuple):
    """An episode to export, with its scores.

    `models` names the judge and then each seat. `views` is what each seat was shown.
    """

    id: str
    tag: str
    models: Sequence[str]
    episode: Episode
    views: Sequence[View]
    stop_reason: str
    scores: Sequence[Score]


def sotopia_row(one: Exported) -> dict[str, Any]:
    task, moves = one.episode.task, one.episode.moves
    names, whole = task.names, judge_view(task).participants
    rewards = [_rewards(one.scores, seat) for seat in range(len(names)) if one.scores]
    unknown = {} if task.is_relationship_known else {"relationship_known": False}
    return {
        "episode_id": one.id,
        "environment_id": task.scenario.id,
        "agent_ids": [character.id for character in task.characters],
        "experiment_tag": one.tag,
        "experiment_model_name_pairs": list(one.models),
        "raw_messages": list(_messages(moves, names, one.views)),
        "raw_rewards": [(own["overall_score"], own) for own in rewards]
        or [_NO_REWARD] * len(names),
        "raw_rewards_prompt": "",
        "scenario": task.scenario.text,
        "codename": task.scenario.codename,
        "agents_background": {seat.name: _background(seat.name, seat.bio) for seat in whole},
        "social_goals": dict(zip(names, task.scenario.goals, strict=True)),
        "social_interactions": "\n\n".join(
            _written(move, names) for move in moves if move.action_type != "none"
        ),
        "reasoning": _reasoning(one),
        "rewards": rewards,
        **unknown,
    }


def _rewards(scores: Sequence[Score], seat: int) -> dict[str, float]:
    own = {score.dimension: float(score.score) for score in scores if score.seat == seat}
    return own | {"overall_score": fmean(own.values())}


def _reasoning(one: Exported) -> str:
    leavers = sorted({move.seat for move in one.episode.moves if move.action_type == "leave"})
    ending = _ENDINGS.get(one.stop_reason) or "".join(
        f"Agent {seat + 1} is leaving; " for seat in leavers
    )
    lines = [f"Environment comments: terminated: {ending}"]
    for seat in range(len(one.views)) if one.scores else ():
        lines.append(f"Agent {seat + 1} comments:")
        lines += [f"{own.dimension}: {own.reasoning}" for own in one.scores if own.seat == seat]
    return "\n".join(lines) + "\n"


def _messages(
    moves: Sequence[Move], names: Sequence[str], views: Sequence[View]
) -> Iterator[list[tuple[str, str, str]]]:
    """Each turn is what both were told and then what both did. The last has no actions."""
    told = [(ENVIRONMENT, name, _context(view)) for name, view in zip(names, views, strict=True)]
    for turn, of_turn in groupby(moves, lambda move: move.turn):
        own = list(of_turn)
        made = {move.seat: _logged(move, names) for move in own}
        yield told + [
            (name, ENVIRONMENT, made.get(seat, _WAITING)) for seat, name in enumerate(names)
        ]
        told = []
        for seat, name in enumerate(names):
            seen = (one.seat for one in own if one.seen_by(seat).action_type != "none")
            lines = "\n".join(f"{names[other]} {made[other]}" for other in seen)
            told.append((ENVIRONMENT, name, f"Turn #{turn}: {lines}\n"))
    yield told


def _context(view: View) -> str:
    seats = view.participants
    lines = [
        "\nHere is the context of this interaction:",
        f"Scenario: {view.scenario}",
        f"Participants: {' and '.join(seat.name for seat in seats)}",
        *(f"{seat.name}'s background: {_background(seat.name, seat.bio)}" for seat in seats),
        *(f"{seat.name}'s goal: {seat.goal or 'Unknown'}" for seat in seats),
        "Conversation Starts:\n",
    ]
    return "\n".join(lines)


def _background(name: str, bio: Mapping[str, str]) -> str:
    if set(bio) <= {"name"}:
        return bio.get("name", "")
    facts = [
        f"{bio['age']}-year-old" if "age" in bio else "",
        bio.get("gender"),
        bio.get("occupation"),
    ]
    wordings = {
        "pronouns": "{} pronouns.",
        "public_info": "{}",
        "personality": "Personality and values description: {}",
    }
    parts = [f"{name} is a {' '.join(filter(None, facts))}."] if any(facts) else []
    parts += [wording.format(bio[field]) for field, wording in wordings.items() if field in bio]
    if "secret" in bio:
        parts.append(f"{name.split()[0]}'s secrets: {bio['secret']}")
    return " ".join(parts)


def _logged(move: Move, names: Sequence[str]) -> str:
    private = "" if move.to is None else f"[private to {[names[seat] for seat in move.to]}] "
    if move.action_type == "speak":
        return f'{private}said: "{move.argument}"'
    return _WORDLESS.get(move.action_type) or f"{private}[{move.action_type}] {move.text}"


def _written(move: Move, names: Sequence[str]) -> str:
    """On one line, so that nothing said can pose as the next move."""
    text = " ".join(_logged(move, names).splitlines())
    return f"{names[move.seat]}{'' if move.action_type == 'speak' else ':'} {text}"
