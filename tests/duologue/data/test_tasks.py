import json
import re
from collections import Counter

import pytest
from msgspec.structs import replace

from duologue.config.loading import load_config
from duologue.config.tasks import TasksConfig
from duologue.core.tasks import Relationship
from duologue.data.catalog import read_catalog
from duologue.data.official import HARD_SEATS
from duologue.data.selection import BUNDLED, select_tasks
from duologue.envs.sotopia.views import seat_view
from duologue.errors import InputError
from duologue.store.folder import Folder
from duologue.store.task_table import append_tasks

OWN = """\
scenario:
  id: bench
  scenario: Two people want one bench.
  relationship: know by name
  agent_goals: [Sit down., no]
characters:
  - {first_name: Ada, last_name: Reyes, age: 41, secret: Has a chair.}
  - {first_name: Bo}
"""


def select(source="bundled", seed=0, **keys):
    return select_tasks(TasksConfig(source=str(source), **keys), seed).assignments


def written(tmp_path, text, name="own.yaml"):
    (tmp_path / name).write_text(text)
    return tmp_path / name


def test_the_bundled_set_covers_every_category_and_relationship():
    catalog = read_catalog(BUNDLED)
    cells = {(one.category, one.relationship) for one in catalog.scenarios.values()}
    categories = ("cooperation", "negotiation", "persuasion", "conflict")
    assert cells == {(category, tie) for category in categories for tie in Relationship}
    assert {one.source for one in catalog.scenarios.values()} == {"model-written"}
    assert (len(catalog.scenarios), len(catalog.characters), len(catalog.tasks)) == (24, 14, 48)
    for task in catalog.tasks.values():
        assert task.characters in catalog.pairs[task.scenario.relationship]


def test_one_file_with_a_scenario_and_two_characters_is_a_task(tmp_path):
    ((task, tested_seat),) = select(written(tmp_path, OWN))
    assert (task.id, task.names, tested_seat) == ("bench:Ada Reyes:Bo", ("Ada Reyes", "Bo"), None)
    assert task.scenario.goals == ("Sit down.", "no")
    assert task.scenario.relationship is Relationship.KNOW_BY_NAME


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("secret:", "secrets:", "characters.0: Unknown key 'secrets'. Did you mean 'secret'?"),
        ("age: 41", "age: old", "characters.0: age: Should be a valid integer"),
        ("know by name", "freind", "relationship: Unknown relationship 'freind'. Did you mean"),
        (", no]", "]", "agent_goals: Has 1 entries"),
        (", no]", ", no, more]", "has 3 agent_goals, and there are 2 characters"),
        (", no]", ", {Win: now}]", "agent_goals.1: Should be a valid string"),
        ("Sit down.", "Sit <p viewer='agent_1'>x</p>", "would reach no player"),
        ("Two people", "<p viewer='agent_0'>", "Seat 1 would see no scenario"),
        ("id: bench", "id: 1.10", "id: Should be text"),
        ("one bench.", "<p viewer='judge'>x</p>", "Unknown viewer 'judge'"),
        ("{first_name: Bo}", "{id: b, first_name: Ada Reyes}", "both characters are called"),
        ("{first_name: Bo}", "{first_name: Ada Reyes}", "already taken"),
        ("{first_name: Bo}", "{first_name: Bo}\n  - {first_name: Cy}", "lists no tasks"),
        ("characters:", "charcters:", "unknown key 'charcters'. Did you mean 'characters'?"),
        ("characters:", "tasks: [{scenario: bnch, characters: [a, b]}]\ncharacters:", "'bench'?"),
    ],
)
def test_a_bad_task_file_is_named_with_its_field_and_fix(tmp_path, old, new, message):
    with pytest.raises(InputError, match=rf"own\.yaml.*{re.escape(message)}"):
        select(written(tmp_path, OWN.replace(old, new)))


def test_a_bad_line_of_a_folder_is_named(tmp_path):
    written(tmp_path, '{"first_name": "Ada"}\n\n{"first_name": ', "agent_profiles.jsonl")
    with pytest.raises(
        InputError, match=r"agent_profiles.jsonl, line 3: not valid JSON.*column 16"
    ):
        select(tmp_path)
    written(tmp_path, '{"first_name": "Ada"}', "agent_profiles.jsonl")
    with pytest.raises(InputError, match=r"has no scenarios. Add environment_profiles.jsonl"):
        select(tmp_path)


def test_the_hard_split_needs_sotopias_scenarios():
    with pytest.raises(InputError, match="lacks 14 of them"):
        select(split="hard")


@pytest.fixture
def pool(tmp_path):
    ages = {"young": 20, "edge": 30, "old": 60, "ancient": 90}
    ties = [
        ("edge", "old"),
        ("edge", "old"),
        ("young", "old"),
        ("old", "young"),
        ("young", "ancient"),
    ]
    document = {
        "characters": {name: {"first_name": name, "age": age} for name, age in ages.items()},
        "relationships": [{"characters": pair, "relationship": "friend"} for pair in ties]
        + [{"characters": ["edge", "ancient"], "relationship": "family"}],
    }

    def pool(ages):
        scenario = {"scenario": "s", "goals": ["a", "b"], "relationship": 3, "age_constraint": ages}
        return written(tmp_path, json.dumps(document | {"scenario": scenario}), "pool.json")

    return pool


def test_the_sampler_keeps_type_order_and_inclusive_age_ranges(pool):
    source = pool("[(20, 30), (60, 70)]")
    assert {task.names for task, _ in select(source, sample=2)} == {
        ("edge", "old"),
        ("young", "old"),
    }
    with pytest.raises(InputError, match="has 2 'friend' relationship records"):
        select(source, sample=3)
    assert len({task.names for task, _ in select(source, sample=12, sampler="uniform")}) == 12


def test_18_to_70_turns_the_age_check_off(pool):
    drawn = select(pool("[(18, 70), (18, 70)]"), sample=4)
    assert ("young", "ancient") in {task.names for task, _ in drawn}


def test_a_sample_follows_the_seed_and_grows_without_changing():
    assert select(sample=1) == select(sample=1) != select(sample=1, seed=1)
    assert set(select(sample=1)) < set(select(sample=2))


def test_the_official_figures(sotopia_data):
    export, keyed = read_catalog(sotopia_data / "export"), read_catalog(sotopia_data / "keyed")
    assert (len(export.scenarios), len(export.characters), len(export.tasks)) == (90, 40, 450)
    assert export.tasks == keyed.tasks
    by_type = Counter(scenario.relationship for scenario in export.scenarios.values())
    assert [by_type[tie] for tie in Relationship] == [25, 4, 10, 46, 5, 0]
    assert [len(export.pairs[tie]) for tie in Relationship] == [15, 19, 31, 24, 16, 15]
    assert len(select(sotopia_data / "export", sample=5)) == 450


def test_the_three_sizes_of_hard(sotopia_data):
    source = sotopia_data / "export"
    published = json.loads((sotopia_data / "hard/benchmark_agents.json").read_text())
    assert {task.id for task, _ in select(source, split="hard")} == {one["pk"] for one in published}
    listed = json.loads((sotopia_data / "hard/environment_lists.jsonl").read_text())
    entries = set(zip(listed["environments"], map(int, listed["agent_index"]), strict=True))
    assert entries == {(id, seat) for id, seats in HARD_SEATS.items() for seat in seats}

    def seats(split, **keys):
        return Counter(seat for _, seat in select(source, split=split, **keys))

    assert seats("hard") == seats("hard-70") == {None: 70}
    assert seats("hard-100") == {0: 55, 1: 45}
    assert seats("hard-140") == {0: 70, 1: 70}
    assert seats("hard", limit=9) == {None: 9}
    assert seats("hard-140", limit=3) == {0: 3, 1: 3}


def test_hard_14_named_scenarios_and_a_tested_seat(sotopia_data):
    def select(**keys):
        return select_tasks(TasksConfig(source=str(sotopia_data / "export"), **keys), 0).assignments

    hard = [task for task, _ in select(split="hard")]
    lowest = {min(t.id for t in hard if t.scenario == task.scenario) for task in hard}
    chosen = select(split="hard-14", tested_seat=0)
    assert ({task.id for task, _ in chosen}, {seat for _, seat in chosen}) == (lowest, {0})

    halves = [
        {
            task.id
            for task, _ in select(
                split="hard", scenarios=load_config(f"also/transfer-{half}").tasks.scenarios
            )
        }
        for half in ("train", "test")
    ]
    assert (len(halves[0]), len(halves[1]), len(halves[0] | halves[1])) == (35, 35, 70)
    with pytest.raises(InputError, match="Did you mean 'sell_item'"):
        select(scenarios=["sel_item"])


def test_the_train_split_is_all_but_the_evaluation_scenarios(sotopia_data):
    assert select_tasks(TasksConfig(split="train"), 0) == select_tasks(TasksConfig(), 0)
    with pytest.raises(InputError, match="no tasks for split 'train'"):
        select_tasks(TasksConfig(source=str(sotopia_data / "keyed"), split="train"), 0)


def test_a_missing_relationship_is_that_of_strangers_with_one_notice(tmp_path):
    path = written(tmp_path, OWN.replace("  relationship: know by name\n", ""))
    (assignment,), _, (note,) = select_tasks(TasksConfig(source=str(path)), 0)
    assert assignment.task.scenario.relationship == Relationship.STRANGER
    assert "strangers" in note


def with_name(tmp_path, first, last):
    text = OWN.replace("Ada, last_name: Reyes", f"{first}, last_name: {last}")
    return written(tmp_path, text.replace("Two people want", "请Agent1和Agent\uff12さん分"))


@pytest.mark.parametrize(
    ("first", "last", "name"),
    [
        ("明", "陈", "陈明"),
        ("さくら", "佐々木", "佐々木さくら"),
        ("민준", "김", "김민준"),
        ("アン", "リー", "アン リー"),
    ],
)
def test_names_and_placeholders_in_scripts_without_spaces(tmp_path, first, last, name):
    ((task, _),) = select(with_name(tmp_path, first, last))
    assert seat_view(task, 0).scenario == f"请{name}和Boさん分 one bench."
    assert task.id == f"bench:{first} {last}:Bo"


def test_a_run_that_began_with_the_family_name_last_keeps_its_names(tmp_path):
    config = TasksConfig(source=str(with_name(tmp_path, "明", "陈")))
    ((task, _),) = select_tasks(config, 0).assignments
    ming, bo = task.characters
    stored = replace(task, characters=(replace(ming, name="明 陈"), bo))
    append_tasks(Folder(tmp_path / "run"), [stored])
    assert select_tasks(config, 0, str(tmp_path / "run")).assignments[0].task == stored
