import copy
import json
import random
import re
from contextlib import suppress

import pytest

from duologue.core.tasks import Relationship
from duologue.data.catalog import read_catalog
from duologue.data.imported.episodes import EpisodeSource
from duologue.envs.sotopia.views import judge_view, seat_view
from duologue.errors import InputError
from tests.helpers.sotopia_shapes import (
    BACKGROUNDS,
    CLOSE,
    CONTAINERS,
    MOVES,
    NAMES,
    REASONING,
    SCENARIO,
    SCORES,
    full,
    log,
    messages,
    profiles,
    short,
    write_csv,
    write_keyed,
    write_lines,
    write_rdb,
)


@pytest.fixture
def read(tmp_path):
    def read(record, catalog=None):
        (episode,) = EpisodeSource(write_lines(tmp_path / "rows.jsonl", [record]), catalog)
        return episode

    return read


def moves(imported):
    return [(move.seat, move.action_type, move.argument) for move in imported.episode.moves]


@pytest.mark.parametrize("shape", [full, short, log])
def test_each_shape_gives_the_moves_and_scores_and_keeps_secrets(read, shape):
    imported = read(shape())
    task = imported.episode.task
    assert moves(imported) == [move for move in MOVES if shape is not short or move[1] != "none"]
    assert (imported.id, imported.stop_reason, task.names) == ("ep1", "leave", NAMES)
    goals = [
        (one.score, one.reasoning) for one in imported.verdict.scores if one.dimension == "goal"
    ]
    assert goals == [(8, "Ada sat."), (1, "Bo gave\nup.")]
    ada = task.characters[0]
    assert (ada.age, ada.occupation, ada.public_info) == (41, "bus driver", "Ada sings.")
    assert (ada.personality, ada.secret) == ("Calm.", "SECRET_A")
    assert not re.search("SECRET_A|ANSWER|feet", repr(seat_view(task, 1)))
    assert "ANOTHER_EPISODE" not in repr(imported)
    assert shape is log or task.scenario.text == SCENARIO


def as_literals(row):
    return {key: value if isinstance(value, str) else repr(value) for key, value in row.items()}


@pytest.mark.parametrize(
    "row",
    [
        as_literals(full()),
        full(raw_messages=[repr(turn) for turn in messages()]),
        full(raw_rewards=None, rewards=log()["rewards"]),
        full(reasoning=REASONING.split("\n")),
        full(social_goals={"Someone Else": None} | full()["social_goals"]),
        full(agent1_profile={"first_name": "Ada"}),
        {key.replace("episode_id", "epsiode_id"): value for key, value in full().items()},
        json.dumps(full()),
        [full()],
    ],
    ids=[
        "literals",
        "turn-texts",
        "pairs",
        "list",
        "nulls",
        "nested",
        "misspelt",
        "twice",
        "array",
    ],
)
def test_other_spellings_of_an_export(read, row):
    assert read(row) == read(full())


def test_csv(read, tmp_path):
    path = write_csv(tmp_path / "rows.csv", [full()])
    assert list(EpisodeSource(path, None)) == [read(full())]
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match=r"rows\.csv, line 2: (not valid CSV|has \d+ fields)"):
        list(EpisodeSource(path, None))


def test_messages_that_were_flattened_give_way_to_the_transcript(read):
    assert moves(read(full(raw_messages=["Turn #0: words"]))) == moves(read(short()))


def test_sorted_keys_do_not_swap_the_seats(read):
    reordered = {key: dict(reversed(short()[key].items())) for key in ("agents_background",)}
    assert read(short(**reordered)) == read(short())


def test_a_private_message_is_an_ordinary_one(read):
    turns = messages()
    turns[0][2][2] = f"[private to {[NAMES[1]]}] {turns[0][2][2]}"
    assert moves(read(log(messages=turns))) == MOVES


@pytest.mark.parametrize(
    ("shown", "relationship"),
    [
        (["", ""], Relationship.STRANGER),
        (NAMES, Relationship.KNOW_BY_NAME),
        ([text.partition(" Personality")[0] for text in CLOSE], Relationship.ACQUAINTANCE),
        (CLOSE, Relationship.FRIEND),
        (BACKGROUNDS, Relationship.FRIEND),
    ],
)
def test_the_relationship_is_read_from_what_the_partner_saw(read, shown, relationship):
    task = read(log(messages=messages(shown))).episode.task
    assert task.scenario.relationship is relationship
    assert [one.secret for one in task.characters] == ["SECRET_A", "SECRET_B"]


@pytest.mark.parametrize("shown", [["", ""], ["A pilot.", "A cook."], CLOSE])
def test_text_that_the_partner_never_saw_stays_hidden_whatever_its_form(read, shown):
    own = [f"{text} Hides HIDDEN_{seat}." for seat, text in enumerate(shown)]
    task = read(log(messages=messages(shown, own))).episode.task
    assert "HIDDEN_0" not in repr(seat_view(task, 1))
    assert "HIDDEN_0" in repr(judge_view(task))


def test_a_scenario_that_the_seats_read_differently_stays_so(read):
    turns = messages()
    turns[0][0][2] = turns[0][0][2].replace("a view.", "a view. ONLY_ADA")
    task = read(log(messages=turns)).episode.task
    assert ["ONLY_ADA" in seat_view(task, seat).scenario for seat in (0, 1)] == [True, False]


@pytest.mark.parametrize("write", CONTAINERS)
def test_profiles_come_from_the_same_container(tmp_path, write):
    path = write(tmp_path, [("EpisodeLog", log()), *profiles()])
    (imported,) = EpisodeSource(path, None)
    assert imported.episode.task == read_catalog(path).tasks["T"]
    assert moves(imported) == MOVES


def test_given_tasks_are_found_by_id_or_by_text_unless_the_record_differs(read, tmp_path):
    catalog = read_catalog(write_keyed(tmp_path, profiles()))
    for shape in (log, full, short):
        assert read(shape(), catalog).episode.task == catalog.tasks["T"]
    assert read(full(scenario="Another."), catalog).episode.task.scenario.text == "Another."


@pytest.mark.parametrize(
    ("rewards", "reason"),
    [
        ([0.0, 0.0], "no_scores"),
        (0.0, "no_scores"),
        ("[nan, nan]", "no_scores"),
        ([[3.0, SCORES[0]], [0, {}]], "no_scores"),
        ([SCORES[0], SCORES[1] | {"goal": 11}], "out_of_range"),
        ([SCORES[0], SCORES[1] | {"goal": 7.5}], "invalid_reply"),
        ([SCORES[0], SCORES[1] | {"goal": True}], "invalid_reply"),
        ([SCORES[0], {"goal": 1}], "invalid_reply"),
    ],
)
def test_a_failed_judging_has_a_reason_and_no_score(read, rewards, reason):
    verdict = read(log(rewards=rewards)).verdict
    assert (verdict.scores, verdict.failure.reason) == ([], reason)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (log(messages=None), "messages: Missing"),
        (log(models=["a", "b"]), "models: Should name three models"),
        (log(messages=[[["Environment", "Ada"]]]), "messages.0.0"),
        (log(messages=[[["Environment", name, "Hi"] for name in NAMES]]), "with --tasks"),
        (log(messages=[*messages(), [["Cy", "Environment", "x"]]]), "messages.7.0: the sender"),
        (log(messages=[*messages(), [[NAMES[0], "Environment", "x"]]]), "no known form"),
        (log(rewards="good"), "rewards: should be a list"),
        (short(social_goals="{'Ada"), "social_goals: Should be a whole list or mapping"),
        (short(social_goals={"Ada": "x"}), "social_goals: should have an entry for Ada Reyes"),
        (short(social_interactions="Cy said: hi"), "social_interactions: should start with"),
        (short(social_interactions='Ada Reyes said: "hi'), "never ends"),
        (short(scenario='Hi <p viewer="judge">x</p>'), "scenario: Unknown viewer"),
        (short(codename="\ud800"), "half of a Unicode surrogate"),
        (short(other=json.loads("[" * 40 + "]" * 40)), "nested deeper"),
        (7, "Should be a valid dictionary"),
    ],
)
def test_a_bad_record_is_named_with_its_field_and_fix(read, row, message):
    with pytest.raises(InputError, match=rf"rows\.jsonl, line 1: .*{re.escape(message)}"):
        read(row)


def test_a_redis_dump_loses_only_its_bad_and_group_episodes(tmp_path):
    logs = [log(), log(pk="EP2", messages=[]), log(pk="EP3", agents=["A", "B", "C"])]
    source = EpisodeSource(write_rdb(tmp_path, [("EpisodeLog", one) for one in logs]), None)
    assert [one.id for one in source] == ["ep1"]
    bad, group = source.notes()
    assert re.search(r"cannot be read: 1\..*EpisodeLog:EP2: messages: Missing", bad)
    assert "more than 2 players" in group


def test_no_value_in_any_place_is_a_crash(read):
    odd = [
        None,
        "",
        " ",
        "[",
        "{1: 2}",
        "[{1}, b'x']",
        0,
        1.5,
        10**400,
        True,
        [],
        {},
        [[]],
        {"": 1},
    ]
    for seed in range(120):
        rng = random.Random(seed)
        row = parent = copy.deepcopy(rng.choice([full, short, log])())
        key = rng.choice(list(row))
        while isinstance(parent[key], list | dict) and rng.random() < 0.7:
            parent = parent[key]
            key = rng.choice(list(parent) if isinstance(parent, dict) else range(len(parent)))
        cut = str(parent[key])[: rng.randrange(300)]
        parent[key] = rng.choice([cut, rng.choice(odd)])
        with suppress(InputError):
            read(row)
