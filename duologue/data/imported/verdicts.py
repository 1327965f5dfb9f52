"""Reads an imported episode's scores. As with Duologue's judges, one bad score voids them all."""

import re
from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from duologue.core.tasks import NUM_SEATS
from duologue.data.containers.kinds import field_name
from duologue.data.imported.record import MAX_NAME_CHARS, EpisodeRecord
from duologue.errors import Failure, InputError
from duologue.judging.dimensions import SOTOPIA_EVAL
from duologue.judging.judge import Score

MAX_DIMENSIONS = 100
# For a dimension whose own range is not known.
_WIDEST_RANGE = (-(2**31), 2**31)
_DERIVED = ("overall", "overall_score")
_NUMBER = re.compile(r"\s*[-+]?\d{1,20}(\.\d*)?\s*")


class Verdict(NamedTuple):
    """The scores of an imported episode, or the reason why its judging failed."""

    dimensions: tuple[str, ...]
    scores: list[Score]
    failure: Failure | None = None


def read_verdict(record: EpisodeRecord, names: Sequence[str], where: str) -> Verdict | None:
    """`None` if the episode was never judged."""
    rewards = record.rewards if record.raw_rewards is None else record.raw_rewards
    if rewards is None and record.scores:
        rewards = [{"goal": record.scores.get(name)} for name in names]
    if rewards is None or rewards == []:
        return None
    by_seat = [_by_dimension(reward, where) for reward in _one_for_each_seat(rewards, where)]
    named = dict.fromkeys([*SOTOPIA_EVAL, *sorted(name for seat in by_seat for name in seat)])
    given = tuple(name for name in named if any(name in seat for seat in by_seat))
    dimensions = given or tuple(SOTOPIA_EVAL)
    try:
        scores = []
        for seat, values in enumerate(by_seat):
            if not values:
                raise Failure("no_scores", f"{where}: seat {seat} has no score for any dimension.")
            reasons = _reasons(record.reasoning, seat, dimensions)
            for name in dimensions:
                score = _whole_score(values.get(name), name, f"{where}: seat {seat}'s {name}")
                scores.append(Score(seat, name, score, reasons.get(name, "")))
    except Failure as failure:
        return Verdict(dimensions, [], failure)
    return Verdict(dimensions, scores)


def _one_for_each_seat(rewards: Any, where: str) -> Sequence[Any]:
    if _number(rewards) is not None:
        return [rewards] * NUM_SEATS
    if not isinstance(rewards, list | tuple) or len(rewards) != NUM_SEATS:
        raise InputError(f"{where}: rewards: should be a list with an entry for each seat.")
    return rewards


def _by_dimension(reward: Any, where: str) -> dict[str, Any]:
    """Empty for the bare number that SOTOPIA logs when its judge has failed."""
    if reward is None or _number(reward) is not None:
        return {}
    is_pair = isinstance(reward, list | tuple) and len(reward) == 2
    values = reward[1] if is_pair else reward
    if not isinstance(values, dict) or not _are_dimensions(values):
        raise InputError(
            f"{where}: rewards: a seat's entry should map up to {MAX_DIMENSIONS} dimensions to "
            "scores, alone or after the overall score."
        )
    scores = {field_name(name): value for name, value in values.items()}
    return {name: value for name, value in scores.items() if name not in _DERIVED}


def _are_dimensions(names: Collection[Any]) -> bool:
    return len(names) <= MAX_DIMENSIONS and all(
        isinstance(name, str) and name.isprintable() and 0 < len(name) <= MAX_NAME_CHARS
        for name in names
    )


def _number(value: Any) -> float | None:
    if isinstance(value, str) and _NUMBER.fullmatch(value):
        return float(value)
    return value if type(value) in (int, float) else None


def _whole_score(value: Any, name: str, label: str) -> int:
    score = _number(value)
    if score is None or (isinstance(score, float) and not score.is_integer()):
        raise Failure("invalid_reply", f"{label} is not a whole number.")
    known = SOTOPIA_EVAL.get(name)
    low, high = (known.low, known.high) if known else _WIDEST_RANGE
    if not low <= score <= high:
        shown = f"{score:g}, " if abs(score) <= _WIDEST_RANGE[1] else ""
        raise Failure("out_of_range", f"{label} is {shown}outside {low} to {high}.")
    return int(score)


def _reasons(reasoning: str, seat: int, dimensions: Sequence[str]) -> dict[str, str]:
    _, *sections = re.split(r"Agent (\d) comments:", reasoning)
    comments = dict(zip(sections[::2], sections[1::2], strict=True)).get(str(seat + 1), "")
    heading = rf"^ *({'|'.join(map(re.escape, dimensions))}):"
    _, *entries = re.split(heading, comments, flags=re.M)
    reasons: dict[str, str] = {}
    for name, text in zip(entries[::2], entries[1::2], strict=True):
        reasons[name] = f"{reasons.get(name, '')}\n{text.strip()}".strip()
    return reasons
