import json
from pathlib import Path

import msgspec
import pytest

import duologue
from duologue.analysis.stats.flags import flags
from duologue.analysis.study import Study
from duologue.errors import InputError
from duologue.store.adapter import CONFIG, RECORD, WEIGHTS, AdapterRecord
from duologue.store.folder import Folder
from duologue.store.pipeline import write_stages
from tests.helpers.scored import (
    JUDGE_FAILS,
    MODELS,
    PLAY_FAILS,
    UNJUDGED,
    UNPLAYED,
    policies,
    write_scored,
)

SMALL = {"tasks": {"limit": 4}, "policies": policies("a")}


def said(panel):
    return " ".join(note.text for note in flags(panel))


def test_each_fate_of_a_seat_is_counted_while_a_run_is_unfinished(tmp_path):
    fates = [None, PLAY_FAILS, JUDGE_FAILS, UNJUDGED, UNPLAYED]
    run = write_scored(
        tmp_path / "run",
        goal=lambda play, seat: 3 + seat,
        fate=lambda play: fates[play.repeat] if play.policies[0].name == "a" else UNPLAYED,
        tasks={"limit": 1, "tested_seat": 0},
        repeats=5,
        policies=policies("a", "b"),
        pairings=[["a", "b"], ["b", "b"]],
    )
    (panel,) = Study.open([run]).panels
    assert panel.seats.sort("repeat").select("status", "goal", "overall").rows() == [
        ("scored", 3, 1.5),
        ("failed", None, None),
        ("failed", None, None),
        ("unjudged", None, None),
    ]
    assert panel.counts.rows() == [("a", "b", 5, 1, 2), ("b", "b", 5, 0, 0)]
    assert "7 of 10 planned seats are not yet" in said(panel)


def test_a_second_job_adds_its_plan_to_what_the_folder_holds(tmp_path):
    run = write_scored(
        tmp_path / "run", policies=policies("a"), tasks={"limit": 3, "tested_seat": 0}
    )
    tasks = {"limit": 2, "tested_seat": 1}
    write_scored(run, fate=lambda _: UNPLAYED, policies=policies("a"), tasks=tasks)
    assert Study.open([run]).panels[0].counts.rows() == [("a", "a", 5, 3, 0)]


def test_a_copied_episode_counts_once_and_another_play_of_it_counts_too(tmp_path):
    first = write_scored(
        tmp_path / "first", fate=lambda play: play.repeat and UNPLAYED, repeats=2, **SMALL
    )
    copy = write_scored(tmp_path / "copy", job="judge", source=str(first))
    assert Study.open([copy]).panels[0].counts.rows() == [("a", "a", 16, 8, 0)]
    (panel,) = Study.open([first, copy, first]).panels
    assert (panel.counts.rows(), panel.num_repeated) == ([("a", "a", 16, 8, 0)], 4)
    again = write_scored(tmp_path / "again", words="Other words.", **SMALL)
    assert Study.open([first, copy, again]).panels[0].counts.rows() == [("a", "a", 24, 16, 0)]


def test_failures_before_the_first_turn_are_copies_only_in_a_copied_run(tmp_path):
    def run(name):
        return write_scored(
            tmp_path / name,
            fate=lambda play: play.repeat and PLAY_FAILS,
            words=lambda play: None if play.repeat else name,
            repeats=2,
            **SMALL,
        )

    first, second = run("first"), run("second")
    copy = write_scored(tmp_path / "copy", job="judge", source=str(second))
    for runs in ([first, second], [first, copy], [copy, first, second]):
        assert Study.open(runs).panels[0].counts.rows() == [("a", "a", 32, 16, 16)]


def test_one_transcript_that_coincides_does_not_merge_two_plans(tmp_path):
    def run(name):
        return write_scored(
            tmp_path / name,
            fate=lambda play: play.repeat and UNPLAYED,
            words=lambda play: "Bye." if play.task.scenario.id == "s0" else name,
            repeats=2,
            **SMALL,
        )

    assert Study.open([run("x"), run("y")]).panels[0].counts.rows() == [("a", "a", 30, 14, 0)]


def test_a_later_jobs_episodes_do_not_make_up_for_a_pairing_left_unplayed(tmp_path):
    run = write_scored(tmp_path / "run", fate=lambda _: UNPLAYED, **SMALL)
    write_scored(run, **SMALL | {"policies": policies("b")})
    assert Study.open([run]).panels[0].counts.rows() == [("a", "a", 8, 0, 0), ("b", "b", 8, 8, 0)]


def test_judges_and_rules_are_kept_apart_and_mere_names_are_not(tmp_path):
    judge = {"model": "j", "dimensions": ["goal", "secret"]}
    changes = {
        "first": {},
        "renamed": {
            "models": MODELS | {"x": MODELS["j"]},
            "judge": judge | {"model": "x"},
            "seed": 1,
        },
        "model": {"judge": judge | {"model": "k", "name": "j"}},
        "prompt": {"judge": judge | {"prompt": "toma"}},
        "rules": {"max_turns": 4},
    }
    runs = [write_scored(tmp_path / name, **SMALL, **keys) for name, keys in changes.items()]
    panels = Study.open(runs).panels
    assert [list(panel.judge_names) for panel in panels] == [
        ["first", "renamed"],
        ["model"],
        ["prompt"],
        ["rules"],
    ]
    assert len({panel.name for panel in panels}) == len({panel.label for panel in panels}) == 4


def test_a_grids_cells_keep_a_changed_policy_apart_and_pool_the_same_one(tmp_path):
    cells = {"play+t-0": 0, "play+t-1": 1}
    write_stages(Folder(tmp_path), [*cells, "not-started"])
    for name, temperature in cells.items():
        both = policies("a", "b", b={"temperature": temperature})
        write_scored(tmp_path / name, tasks={"limit": 4}, policies=both, pairings="self")
    (panel,) = Study.open([tmp_path]).panels
    assert panel.counts.select("policy", "scored").rows() == [
        ("a", 8),
        ("b (play+t-0)", 8),
        ("b (play+t-1)", 8),
    ]
    with pytest.raises(InputError, match=r"Choose from: 'b \(play\+t-0\)'"):
        duologue.compare(tmp_path, baseline="b")


def trained(folder, recipe, seed):
    folder.mkdir()
    (folder / CONFIG).write_text(json.dumps({"peft_type": "LORA"}))
    (folder / WEIGHTS).write_text(folder.name)
    record = AdapterRecord(
        base_model="base",
        style=None,
        scenarios=[],
        training={},
        recipe=recipe,
        seed=seed,
        selected_by=("org/Served-J",) * (recipe == "one"),
    )
    (folder / RECORD).write_bytes(msgspec.json.encode(record))
    return {"model": "base", "adapter": str(folder)}


def test_adapters_of_one_recipe_are_one_policy_within_and_across_runs(tmp_path):
    keys = {
        "models": MODELS | {"base": {"model": "base"}},
        "tasks": {"limit": 4},
        "pairings": "self",
    }
    own = {
        "tuned0": trained(tmp_path / "0", "one", 0),
        "tuned1": trained(tmp_path / "1", "one", 1),
        "other": trained(tmp_path / "2", "two", 0),
    }
    first = write_scored(tmp_path / "first", policies=own, **keys)
    own = {"tuned0": trained(tmp_path / "3", "one", 2)}
    second = write_scored(tmp_path / "second", policies=own, **keys)
    copy = write_scored(tmp_path / "copy", job="judge", source=str(second))
    (panel,) = Study.open([first, copy]).panels
    assert panel.counts.select("policy", "scored").rows() == [("other", 8), ("tuned*", 24)]
    assert "cover the training seeds of tuned* (3)." in said(panel)
    assert "One training seed only: other." in said(panel)
    assert "filtered the training data, or chose the checkpoint, of tuned*." in said(panel)


@pytest.mark.parametrize(("evaluator", "is_flagged"), [("j", True), ("k", False)])
def test_a_judge_that_gave_the_rewards_is_flagged(tmp_path, evaluator, is_flagged):
    steered = policies("a", a={"controller": {"kind": "exp3", "evaluator": evaluator}})
    run = write_scored(tmp_path / "run", tasks={"limit": 2}, policies=steered)
    assert ("gave the per-turn rewards of a." in said(Study.open([run]).panels[0])) == is_flagged


def test_an_earlier_folder_opens():
    means = duologue.compare(Path(__file__).parents[2] / "fixtures/format-1/episodes")["means"]
    own = means.filter(dimension="believability").sort("policy")
    assert own.select("mean", "planned").rows() == [(9.5, 2), (9.0, 2)]
