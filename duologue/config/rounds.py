"""Writes out a config's `rounds` as ordinary stages, each round with the last one's adapter."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import Field

from duologue.config.axes import flat_grid
from duologue.config.pipeline import job_of, stages_by_name
from duologue.errors import InputError
from duologue.validation import Checked, Count, Text, validate

Keys = dict[str, Any]
EVALUATE = "evaluate"
MAX_ROUNDS = 100


class RoundsConfig(Checked):
    """Repeats some stages, each time from the last round's adapter. In them, `${round.adapter}` is
    the latest adapter, and `${round.number}` counts from 1. See [Train with DPO or
    GRPO](../how-to/rl.md).
    """

    count: Annotated[Count, Field(le=MAX_ROUNDS)]
    """The number of rounds. You can raise it later."""
    stages: dict[str, Any] | list[Any]
    """One round's stages, of which one must train. In round 2, the stage `play` writes to
    `OUT/play-2`, and `${stages.play.out}` names that folder.
    """
    evaluate: Keys | None = None
    """A stage that runs before the first round and after each, in `OUT/evaluate-0` and so on."""
    adapter: Text | None = None
    """The adapter to start from. By default it is the last that the top-level `stages` train, since
    those run first.
    """


def with_rounds(data: Keys, origin: str) -> Keys:
    """The rounds' stages come after any others, which may train the first adapter."""
    if (given := data.pop("rounds", None)) is None:
        return data
    rounds, where = validate(RoundsConfig, given, f"{origin}: rounds"), f"{origin}: rounds"
    each = stages_by_name(rounds.stages, where)
    if not any(job_of(*stage) == "train" for stage in each.items()):
        raise InputError(f"{where}: stages: None of them trains. Add a stage with train.")
    if EVALUATE in each:
        raise InputError(f"{where}: stages.{EVALUATE}: Move it up, to rounds.{EVALUATE}.")
    varied = [key for key in flat_grid(data.get("grid"), (), origin) if key.startswith("rounds")]
    for key in [
        *map("grid.{}".format, varied),
        *(f"rounds.stages.{x}.grid" for x in each if each[x].get("grid")),
    ]:
        raise InputError(
            f"{origin}: {key}: A round's own keys cannot be varied. Move the key to the top level, "
            "where every round shares it, and vary it there, as in grid: {export.top: [0.25, 0.5]}."
        )
    last = stages_by_name({EVALUATE: rounds.evaluate}, where) if rounds.evaluate else {}
    stages = stages_by_name(data["stages"], origin) if data.get("stages") is not None else {}
    trained = (name for name, own in reversed(stages.items()) if job_of(name, own) == "train")
    adapter = rounds.adapter or next(map(_out_of, trained), None)
    for number in range(rounds.count + 1):
        own = (each if number else {}) | last
        renamed = {name: f"{name}-{number}" for name in own}
        for name, keys in own.items():
            if renamed[name] in stages:
                raise InputError(f"{origin}: stages.{renamed[name]}: A round's. Rename yours.")
            values = {"${round.number}": number, "${round.adapter}": adapter}
            made = _filled(keys, values, renamed) | {"job": job_of(name, keys)}
            stages[renamed[name]] = made | ({"round": number} if name == EVALUATE else {})
            adapter = _out_of(renamed[name]) if made["job"] == "train" else adapter
    return data | {"stages": stages}


def _out_of(stage: str) -> str:
    return f"${{stages.{stage}.out}}"


def _filled(value: Any, values: Mapping[str, Any], renamed: Mapping[str, str]) -> Any:
    """With the round's values, and with references to its stages under their numbered names."""
    if isinstance(value, dict):
        filled = {key: _filled(item, values, renamed) for key, item in value.items()}
        # Such as {path: "${round.adapter}", allow_mismatch: true}, before any has been trained.
        return None if value.get("path") and filled["path"] is None else filled
    if isinstance(value, list):
        return [_filled(item, values, renamed) for item in value]
    if not isinstance(value, str):
        return value
    if value in values:
        return values[value]
    value = value.replace("${round.number}", str(values["${round.number}"]))
    return re.sub(r"(?<=\$\{stages\.)[\w-]+", lambda name: renamed.get(name[0], name[0]), value)
