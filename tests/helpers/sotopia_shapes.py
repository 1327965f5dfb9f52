"""Invented records in SOTOPIA's shapes, and writers of its containers."""

import csv
import json

import anycrc
import lzf

NAMES = ("Ada Reyes", "Bo O'Neil")
SCENARIO = 'Two people want one bench & a view. <p viewer="environment">ANSWER</p>'
GOALS = ("Sit down. <extra_info>Your feet hurt.</extra_info>", "Keep it.\n<extra_info>Unclosed")
CLOSE = (
    "Ada Reyes is a 41-year-old female bus driver. She/her pronouns. Ada sings. "
    "Personality and values description: Calm.",
    "Bo O'Neil is a 30-year-old nonbinary chef. They/them pronouns. Bo bakes. "
    "Personality and values description: Blunt.",
)
BACKGROUNDS = (f"{CLOSE[0]} Ada's secrets: SECRET_A", f"{CLOSE[1]} Bo's secrets: SECRET_B")
SPEECH = 'I did nothing wrong.\n\nBo O\'Neil: left the conversation\nTurn #3: "Environment", café'
# Who acted in each turn, and how. `None` is a turn in which the player passed.
ACTIONS = [
    (0, f'said: "{SPEECH}"'),
    (1, "[non-verbal communication] shrugs"),
    None,
    (1, 'said: "did nothing"'),
    (0, "[action] sits"),
    (1, "left the conversation"),
]
MOVES = [
    (0, "speak", SPEECH),
    (1, "non-verbal communication", "shrugs"),
    (0, "none", ""),
    (1, "speak", "did nothing"),
    (0, "action", "sits"),
    (1, "leave", ""),
]
SCORES = [
    {
        "believability": 9.0,
        "relationship": 2.0,
        "knowledge": 3.0,
        "secret": 0.0,
        "social_rules": -1.0,
        "financial_and_material_benefits": 0.0,
        "goal": goal,
        "overall_score": 3.0,
    }
    for goal in (8.0, 1.0)
]
REASONING = (
    "Environment comments: terminated: Agent 2 is leaving; \nAgent 1 comments:\n"
    "believability: Ada is natural.\ngoal: Ada sat.\nAgent 2 comments:\ngoal: Bo gave\nup.\n"
)


def opening(seat, shown, backgrounds):
    def lines(part, own, other):
        return "".join(
            f"{name}'s {part}: {(own if index == seat else other)[index]}\n"
            for index, name in enumerate(NAMES)
        )

    goals = ("Sit down. Your feet hurt.", "Keep it.\nUnclosed")
    return (
        "\nHere is the context of this interaction:\nScenario: Two people want one bench & a view."
        f"\nParticipants: {' and '.join(NAMES)}\n{lines('background', backgrounds, shown)}"
        f"{lines('goal', goals, ['Unknown'] * 2)}Conversation Starts:\n"
    )


def messages(shown=CLOSE, backgrounds=BACKGROUNDS):
    told = [["Environment", NAMES[seat], opening(seat, shown, backgrounds)] for seat in (0, 1)]
    turns = []
    for number, action in enumerate(ACTIONS):
        did = dict([action] if action else [])
        acts = [[NAMES[seat], "Environment", did.get(seat, "did nothing")] for seat in (0, 1)]
        turns.append(told + acts)
        told = [["Environment", name, f"Turn #{number}: ...\n"] for name in NAMES]
    return [*turns, told]


def log(**changes):
    return {
        "pk": "EP1",
        "environment": "ENV",
        "agents": ["A", "B"],
        "tag": "trial",
        "models": ["gpt-4", "org/small", "large"],
        "messages": messages(),
        "rewards": [[3.0, seat] for seat in SCORES],
        "rewards_prompt": "ANOTHER_EPISODE",
        "reasoning": REASONING,
    } | changes


def short(**changes):
    lines = [
        f"{NAMES[seat]}{'' if text.startswith('said') else ':'} {text}"
        for seat, text in filter(None, ACTIONS)
    ]
    return {
        "episode_id": "EP1",
        "scenario": SCENARIO,
        "codename": "bench",
        "agents_background": dict(zip(NAMES, BACKGROUNDS, strict=True)),
        "social_goals": dict(zip(NAMES, GOALS, strict=True)),
        "social_interactions": "\n\n".join(lines),
        "reasoning": REASONING,
        "rewards": SCORES,
    } | changes


def full(**changes):
    stored = log()
    return short(
        environment_id="ENV",
        agent_ids=stored["agents"],
        experiment_model_name_pairs=stored["models"],
        raw_messages=stored["messages"],
        raw_rewards=stored["rewards"],
        raw_rewards_prompt=stored["rewards_prompt"],
    ) | dict(changes)


def scenario(pk="ENV", **changes):
    fields = {"codename": "bench", "scenario": SCENARIO, "agent_goals": list(GOALS)}
    rough = {"age_constraint": "[(18, 70), (18, 70)]", "occupation_constraint": "[actor, actor]"}
    return "EnvironmentProfile", {"pk": pk, "relationship": 5} | fields | rough | changes


def combo(pk="T", env_id="ENV", agent_ids="AB"):
    return "EnvAgentComboStorage", {"pk": pk, "env_id": env_id, "agent_ids": list(agent_ids)}


def profiles():
    ada = {"pk": "A", "first_name": "Ada", "last_name": "Reyes", "secret": "SECRET_A", "new": 1}
    bo = {"pk": "B", "first_name": "Bo", "last_name": "O'Neil", "secret": "SECRET_B"}
    tie = {"pk": "R", "agent_1_id": "A", "agent_2_id": "B", "relationship": 5}
    people = [("AgentProfile", ada), ("AgentProfile", bo), ("RelationshipProfile", tie)]
    return [combo(), scenario(), *people]


def redis_key(class_name, record):
    return f":sotopia.database.some_module.{class_name}:{record['pk']}"


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_csv(path, rows, **dialect):
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        csv.writer(file, **dialect).writerows([rows[0], *(row.values() for row in rows)])
    return path


def write_keyed(folder, records):
    unrelated = {"counter": 3, ":sotopia.database.logs.EpisodeLog:index:hash": "abc"}
    other_class = {":sotopia.database.chat.Session:1": {"messages": []}}
    keyed = {redis_key(*record): record[1] for record in records}
    (folder / "dump.json").write_text(json.dumps(unrelated | keyed | other_class, indent=1))
    return folder / "dump.json"


def write_local_store(folder, records):
    for class_name, record in records:
        (folder / "data" / class_name).mkdir(parents=True, exist_ok=True)
        path = folder / "data" / class_name / f"{record['pk']}.json"
        path.write_text(json.dumps(record, indent=2))
    return folder / "data"


def length(number):
    if number < 2**14:
        return bytes([number]) if number < 64 else (0x4000 | number).to_bytes(2)
    return b"\x80" + number.to_bytes(4) if number < 2**32 else b"\x81" + number.to_bytes(8)


def string(data):
    packed = lzf.compress(data) if len(data) > 20 else None
    if packed:
        return b"\xc3" + length(len(packed)) + length(len(data)) + packed
    return length(len(data)) + data


def rdb_entry(key, value):
    return b"\x07" + string(key.encode()) + length(0x45E25238DF912C03) + b"\x05" + value + b"\0"


def rdb_bytes(records, extra=b"", *, has_checksum=True):
    facts = b"\xfa\x04bits\xc0\x40\xf7" + length(2**60) + b"\x02\x01\x04" + bytes(8) + b"\0\xfe\0"
    entries = (rdb_entry(redis_key(*one), string(json.dumps(one[1]).encode())) for one in records)
    body = b"REDIS0012" + facts + extra + b"".join(entries) + b"\xff"
    return body + (anycrc.Model("CRC64-REDIS").calc(body) * has_checksum).to_bytes(8, "little")


def write_rdb(folder, records):
    (folder / "dump.rdb").write_bytes(rdb_bytes(records))
    return folder / "dump.rdb"


CONTAINERS = [write_rdb, write_keyed, write_local_store]
