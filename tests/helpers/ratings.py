"""Runs with chosen scores, written in this process, and a small folder of public ratings."""

import csv
import json

import pyarrow as pa

from duologue.analysis.blocks import Note, Table
from duologue.analysis.judges.sections import sections
from duologue.analysis.study import Study
from duologue.envs.sotopia.environment import Sotopia
from duologue.judging.dimensions import SOTOPIA_EVAL
from duologue.judging.judging import judging_id
from duologue.store.folder import Folder
from duologue.store.manifest import (
    Counts,
    Fingerprint,
    Manifest,
    Player,
    for_record,
    write_manifest,
)
from duologue.store.parts import PartWriter
from duologue.store.tables import unit_tables
from duologue.store.task_table import append_tasks
from tests.helpers.support import make_judge, make_task


def judge(name, model="m", **settings):
    built = make_judge(name=name, **{"dimensions": ["relationship", "goal"]} | settings)
    return Player(for_record(built), {"model": model}, {"judges/sotopia.j2": "0"})


def episode(index, scenario, scores, said=("Hi.", "Hello."), policies=("alpha", "beta")):
    """`scores` gives each judge's goal for the two seats, or None if it failed."""
    turns = [
        {"turn": seat, "seat": seat, "action_type": "speak", "argument": text, "thought": "PRIVATE"}
        for seat, text in enumerate(said)
    ]
    id = f"{index:06d}e5"
    row = {"episode_id": id, "unit_id": id, "task_id": "task", "scenario_id": f"s{scenario}"}
    row |= {"policy_0": policies[0], "policy_1": policies[1], "repeat": index, "status": "ok"}
    return row | {"num_turns": len(turns), "turns": turns}, scores


def write_run(path, episodes, judges, reasoning="REASONING"):
    """Every seat's relationship is 0."""
    rows = {"episodes": [row for row, _ in episodes], "scores": [], "units": []}
    for row, by_judge in episodes:
        id = row["episode_id"]
        rows["units"].append({"unit_id": id, "kind": "play", "status": "ok"})
        for name, goals in by_judge.items():
            unit = {"unit_id": judging_id(id, name), "episode_id": id, "judge": name}
            status = "ok" if goals else "failed"
            rows["units"].append(unit | {"kind": f"judge:{name}", "status": status})
            rows["scores"] += [
                unit | {"seat": seat, "dimension": one, "score": score, "reasoning": reasoning}
                for seat, goal in enumerate(goals or ())
                for one, score in (("relationship", 0), ("goal", int(goal)))
            ]
    names = {row[f"policy_{seat}"] for row, _ in episodes for seat in (0, 1)}
    policies = {name: Player({}, {"model": f"{name}-model"}, {}) for name in sorted(names)}
    by_name = {one.settings["name"]: one for one in judges}
    pending = Counts(len(episodes), 0, 0, len(episodes))
    counts = dict.fromkeys(["play", *(f"judge:{name}" for name in by_name)], pending)
    folder, fingerprint = (
        Folder(path),
        Fingerprint(0, for_record(Sotopia()), False, policies, by_name),
    )
    write_manifest(folder, Manifest(config={}, counts=counts, fingerprint=fingerprint))
    folder.write("prompts/0.j2", b"")
    append_tasks(folder, [make_task()])
    tables = {name: [pa.Table.from_pylist(own, unit_tables()[name])] for name, own in rows.items()}
    PartWriter(folder).commit(tables)
    return path


class Found:
    """What the analyses of judges give for these runs."""

    def __init__(self, *paths):
        self.blocks = [block for one in sections(Study.open(paths)) for block in one.blocks]
        self.tables = {one.name: one.frame for one in self.blocks if isinstance(one, Table)}
        self.notes = " ".join(one.text for one in self.blocks if isinstance(one, Note))

    def row(self, table, **matches):
        (row,) = self.tables[table].filter(**matches).to_dicts()
        return row


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def write_csv(path, rows, encoding="utf-8", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


_CONTEXT = """Prompt after formatting:
Here is the context of this interaction:
Scenario: {scenario}
Participants: Ada Reyes and Bo Lind
Ada Reyes's background: Ada Reyes is a 41-year-old female pilot. She/her pronouns.
Bo Lind's background: Bo Lind is a 57-year-old male cook. He/him pronouns. Bo's secrets: He is broke
Ada Reyes's goal: Get the last seat
Bo Lind's goal: Keep the last seat
"""
TURNS = (
    'Turn #0: Ada Reyes said: "May I?"\nTurn #1: Bo Lind left the conversation,',
    'Turn #1\nAda Reyes said: "I dreamt:\nTurn #2: Bo Lind said: "Yes."\nTurn #9\nSo?"\n'
    "Turn #2\nTurn #3\nAda Reyes [action] sits down\nTurn #4,",
)


def write_public_ratings(folder):
    """Four episodes in the shape of `human_eval`. The last shows another scenario than its id."""
    (folder / "GPT3.5-New").mkdir(parents=True)
    rows, scores = [], {}
    for index, scenario in enumerate(["A bus.", "A tram.", "A bus.", "A ferry."]):
        id, models = f"01EPISODE{index}", ["custom_model", "gpt-3.5-turbo"]
        log = {
            "pk": id,
            "environment": "TRAM" if scenario == "A tram." else "BUS",
            "models": ["gpt-4", *(models[::-1] if index % 2 else models)],
            "rewards_prompt": _CONTEXT.format(scenario=scenario) + TURNS[index % 2],
        }
        (folder / "GPT3.5-New" / f"{id}.json").write_text(json.dumps(log))
        for rater in (0, 1):
            row = {"": len(rows), "pk": id, "data": json.dumps({"scenario": scenario})}
            row |= {f"{name}_{seat}": 0 for seat in (1, 2) for name in SOTOPIA_EVAL}
            rows.append(row | {"goal_1": 2 * index + rater, "goal_reasoning_1": "She sat."})
        zeros = dict.fromkeys(SOTOPIA_EVAL, 0.0)
        scores[id] = {"agent1": zeros | {"goal": 2.0 * index}, "agent2": zeros}
    write_csv(folder / "new_final.csv", rows)
    (folder / "complete_gpt_score.json").write_text(json.dumps(scores))
    return folder
