import json

import pytest
from typer.testing import CliRunner

import duologue
from duologue.actors.mailbox import MailboxSender
from duologue.analysis.study import Study
from duologue.config.loading import load_config
from duologue.errors import InputError
from duologue.jobs.cli import app
from duologue.jobs.play.job import _config
from duologue.jobs.play.plan import PersonJob, PlayOptions
from duologue.store.folder import Folder
from duologue.store.snapshot import Snapshot
from tests.helpers.servers import completion
from tests.helpers.support import endpoint_config, invoke, verdict, write_config

UNUSED_URL = "http://127.0.0.1:1/v1"


def planned(tmp_path, seat=None, count=1, **keys):
    config = load_config(endpoint_config(UNUSED_URL, tmp_path / "run", **keys))
    asked, stored = PlayOptions("me", seat, None, count), Snapshot(Folder(config.out))
    return (job := PersonJob(asked, MailboxSender.new(), config, stored)), job.plays


@pytest.mark.parametrize("backend", ["ray", "inline"])
def test_a_conversation_survives_the_end_of_input_and_is_stored_like_any_other(
    ray_cluster, server, tmp_path, backend
):
    judged = json.dumps(verdict((9, 2, 5, 0, -1, 1, 7), (1, 0, 0, 0, 0, 0, 2)))
    server.script = lambda body: completion(judged) if body["model"] == "judge" else None
    out = tmp_path / "run"
    keys = {
        "engine": backend,
        "action_types": ["speak", "action"],
        "policies": {"bot": {"model": "agent", "thought": "plan"}},
    }
    config = write_config(tmp_path / "job.json", endpoint_config(server.url, out, **keys))

    def play(typed):
        arguments = ["play", config, "--participant", "me", "--seat", "1", "--episodes", "2"]
        return CliRunner().invoke(app, arguments, input=typed, catch_exceptions=False)

    stopped = play("\nFirst, café.\r\n")
    assert stopped.exit_code == 130
    assert duologue.open_run(out).counts["play"].pending == 2
    resumed = play("/action Second.\nThird.\nFourth.")
    assert resumed.exit_code == 0
    assert resumed.stdout.index("First, café.") < resumed.stdout.index("Episode 2 of 2")
    assert "Because." not in resumed.output
    assert len(server.prompts("agent")) == 8

    run = duologue.open_run(out)
    turns = [turn for turns in run.episodes["turns"].to_list() for turn in turns]
    assert [one["argument"] for one in turns[1::2]] == [
        "First, café.",
        "Second.",
        "Third.",
        "Fourth.",
    ]
    assert not any(one["thought"] in resumed.output for one in turns[::2])
    assert run.info["meaning"]["policies"]["me"]["model"]["backend"] == "person"
    assert run.calls.height == 10
    assert not (out / "journal").exists()
    (panel,) = Study.open([out]).panels
    assert panel.seats.filter(policy="me", partner="bot")["goal"].to_list() == [2, 2]
    assert "me bot 2/2" in " ".join(invoke("status", out).stdout.split())
    prompts = invoke("show", out, run.episodes["episode_id"][0], "--prompts").stdout
    assert "person me =====\nScenario:" in prompts
    assert prompts.count("----- Reply (ok)") == 5
    assert "cannot be rebuilt" not in prompts
    assert "raise --episodes" in play("").stdout
    with pytest.raises(InputError, match="name of a policy"):
        invoke("play", config, "--participant", "bot", "policies={other: {model: agent}}")


def test_scenarios_take_turns_and_meeting_one_again_is_recorded(tmp_path):
    tasks = {"sample": 2}
    plan, plays = planned(tmp_path, count=3, tasks=tasks)
    assert len({play.task.scenario.id for play in plays}) == 3
    assert not plan.warnings
    plan, _ = planned(tmp_path, count=2, tasks={"limit": 1}, repeats=2)
    assert "plays a scenario more than once" in plan.warnings[0]


@pytest.mark.parametrize(
    ("seat", "keys", "expected"),
    [
        (None, {}, ("me", "plain", None)),
        (None, {"tasks": {"tested_seat": 1}}, ("plain", "me", 1)),
        (0, {"tasks": {"tested_seat": 1}}, ("me", "plain", 1)),
        (1, {"pairings": {"against": "plain", "tested": "plain"}}, ("plain", "me", 1)),
    ],
)
def test_the_person_takes_the_tested_seat_unless_told_otherwise(tmp_path, seat, keys, expected):
    _, (play,) = planned(tmp_path, seat, **keys)
    assert (*(one.name for one in play.policies), play.tested_seat) == expected


def test_without_an_out_the_same_command_finds_the_same_folder():
    assert _config("demo", []).out == "runs/demo-play"
    assert _config("demo", ["out=mine"]).out == "mine"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--participant", "../me"], "An id is"),
        (["--participant", "plain"], "name of a policy"),
        (["--against", "plan"], "Did you mean 'plain'"),
        (["policies.other.model=agent"], "--against: Missing"),
        (["--episodes", "4"], "has only 3"),
        (["job=judge"], "Should be episodes"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(tmp_path, arguments, message):
    config = write_config(tmp_path / "job.json", endpoint_config(UNUSED_URL, tmp_path / "run"))
    with pytest.raises(InputError, match=message):
        invoke("play", config, "--participant", "me", *arguments)
    assert not (tmp_path / "run" / "run.json").exists()
