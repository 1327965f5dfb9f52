import json
import re

import pytest

import duologue
from duologue.errors import InputError
from tests.helpers.stored import store_run
from tests.helpers.support import ScriptedModel, act, invoke, verdict

# By repeat.
FATES = ("scored", "judging failed", "unjudged", "play failed")


def model_for(unit):
    if unit.kind == "play":
        fate = FATES[unit.repeat]
        return ScriptedModel("No." if fate == "play failed" else act(argument=fate))
    replies = {"scored": json.dumps(verdict()), "judging failed": "No."}
    reply = replies.get(unit.episode.moves[0].argument)
    return reply and ScriptedModel(reply)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    keys = {
        "tasks": {"per_scenario": 1, "limit": 2},
        "policies": {name: {"model": "m"} for name in "ab"},
        "pairings": "all",
        "judge": {"model": "m"},
    }
    out = tmp_path_factory.mktemp("listed")
    return duologue.open_run(store_run(out, model_for, repeats=len(FATES), max_turns=1, **keys))


def listed(run, *options):
    return re.findall(r"^\w{20}\b", invoke("show", run.path, *options).stdout, re.M)


@pytest.mark.parametrize(
    ("options", "is_wanted"),
    [
        ("--status scored", lambda row: row["repeat"] == 0),
        ("--status failed", lambda row: row["repeat"] in (1, 3)),
        ("--status unjudged", lambda row: row["repeat"] == 2),
        ("--status ok", lambda row: row["repeat"] < 3),
        ("--policy a", lambda row: "a" in (row["policy_0"], row["policy_1"])),
        ("--policy a --policy b", lambda row: row["policy_0"] != row["policy_1"]),
        (
            "--policy b --policy b --status scored",
            lambda row: (row["policy_0"], row["policy_1"], row["repeat"]) == ("b", "b", 0),
        ),
    ],
)
def test_filters(run, options, is_wanted):
    wanted = [row["episode_id"] for row in run.episodes.iter_rows(named=True) if is_wanted(row)]
    assert wanted
    assert sorted(listed(run, *options.split())) == sorted(wanted)


def test_a_scenario_goes_by_its_id_or_its_codename(run):
    id, codename = run.tasks.select("scenario_id", "codename").row(1)
    wanted = set(run.episodes.filter(scenario_id=id)["episode_id"])
    assert len(wanted) == 16
    assert (
        set(listed(run, "--scenario", id))
        == set(listed(run, "--scenario", codename or id))
        == wanted
    )


def test_pages_cover_the_list_once(run):
    pages = [listed(run, "--limit", 20, "--skip", skip) for skip in (0, 20, 40)]
    assert list(map(len, pages)) == [20, 12, 0]
    assert pages[0] + pages[1] == listed(run)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--policy c", "Choose from: a, b"),
        ("--policy a --policy b --policy a", "has 2 players"),
        ("--scenario .*", "Unknown scenario"),
        ("abc --status ok", "are for the list"),
    ],
)
def test_a_filter_that_could_match_nothing_is_refused(run, options, message):
    with pytest.raises(InputError, match=message):
        listed(run, *options.split())
