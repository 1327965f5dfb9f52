"""Run folders with chosen scores, planned and booked as a job would, with no model asked."""

import json

import pyarrow as pa

from duologue.config.loading import load_config
from duologue.jobs.running.cell import Cell
from duologue.judging.judging import Judging
from duologue.store.parts import PartWriter
from duologue.store.tables import unit_tables

PLAY_FAILS, JUDGE_FAILS, UNPLAYED, UNJUDGED = "play fails", "judge fails", "unplayed", "unjudged"
MODELS = {
    name: {"backend": "openai", "model": f"served-{name}", "base_url": "http://127.0.0.1:1/v1"}
    for name in ("m", "j", "k")
}


def write_scored(out, goal=lambda play, seat: 5, fate=lambda play: None, words="Hi.", **keys):
    """`goal` gives a seat's goal score. Every other dimension scores 0.

    `words` may be a function of the play, which gives None for an episode without a turn.
    """
    judge = {"model": "j", "dimensions": ["goal", "secret"]}
    if "tasks" in keys:
        keys["tasks"] = {"source": _six_scenarios(out.parent)} | keys["tasks"]
    config = load_config({"out": str(out), "models": MODELS, "judge": judge, **keys})
    (cell := Cell(config)).begin({})
    rows = {"episodes": [], "scores": [], "units": []}

    def store(unit, is_ok):
        status = "ok" if is_ok else "failed"
        rows["units"].append({"unit_id": unit.id, "kind": unit.kind, "status": status})
        rows["units"][-1] |= {"earlier_errors": [], "reason": None if is_ok else "timeout"}
        return {"unit_id": unit.id, "status": status}

    def judge(judging, unit):
        shared = store(judging, fate(unit) != JUDGE_FAILS)
        shared |= {"episode_id": judging.episode_id, "judge": judging.judge.name, "reasoning": ""}
        for seat in range(2) if shared["status"] == "ok" else ():
            for one in judging.judge.dimensions:
                score = goal(unit, seat) if one.name == "goal" else 0
                rows["scores"].append(
                    shared | {"seat": seat, "dimension": one.name, "score": score}
                )

    for unit in (unit for stream in cell.streams() for unit in stream):
        if isinstance(unit, Judging):
            judge(unit, unit)
        elif fate(unit) != UNPLAYED:
            rows["episodes"].append(_episode(unit, words) | store(unit, fate(unit) != PLAY_FAILS))
            for one in unit.judges if fate(unit) not in (PLAY_FAILS, UNJUDGED) else ():
                judge(Judging(one, unit.id, None, 0), unit)
    PartWriter(cell.folder).commit(
        {name: [pa.Table.from_pylist(own, unit_tables()[name])] for name, own in rows.items()}
    )
    cell.finish()
    return out


def _six_scenarios(folder):
    """Each is one task. They are far quicker to read than the bundled ones."""
    scenarios = [
        {"id": f"s{n}", "scenario": f"Scene {n}.", "relationship": 0, "agent_goals": ["x", "y"]}
        for n in range(6)
    ]
    characters = [{"first_name": "Ada"}, {"first_name": "Bo"}]
    (folder / "six.json").write_text(json.dumps({"scenarios": scenarios, "characters": characters}))
    return str(folder / "six.json")


def _episode(play, words):
    said = words(play) if callable(words) else words
    turns = [{"turn": 0, "seat": 0, "action_type": "speak", "argument": said}] if said else []
    return {
        "episode_id": play.id,
        "task_id": play.task.id,
        "scenario_id": play.task.scenario.id,
        **{f"policy_{seat}": one.name for seat, one in enumerate(play.policies)},
        "repeat": play.repeat,
        "tested_seat": play.tested_seat,
        "num_turns": len(turns),
        "turns": turns,
    }


def policies(*names, **settings):
    return {name: {"model": "m"} | settings.get(name, {}) for name in names}
