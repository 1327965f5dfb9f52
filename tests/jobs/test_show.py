import re
import shutil

import pytest
from typer.testing import CliRunner

import duologue
from duologue.errors import InputError
from duologue.jobs.cli import app
from duologue.terminal import escape_controls
from tests.helpers.support import endpoint_config


def output(*args):
    return CliRunner().invoke(app, list(map(str, args)), catch_exceptions=False).stdout


def episode_ids(played):
    return duologue.open_run(played.out).episodes["episode_id"].to_list()


def test_status_gives_counts_usage_and_means(played):
    lines = [line.split() for line in output("status", played.out).splitlines()]
    assert lines[0][-1] == "complete"
    assert "play 3 3 0 0".split() in lines
    assert "agent 15 3 105 - 45".split() in lines
    assert "plain plain 6/6 5.00 1.00 2.50 0.00 -0.50 0.50 4.50 1.86".split() in lines


def test_a_narrow_terminal_cuts_no_figure(played, monkeypatch):
    wide = output("status", played.out)
    monkeypatch.setenv("COLUMNS", "30")
    assert output("status", played.out) == wide


def test_the_list_and_a_transcript_keep_model_text_as_text(played):
    ids = episode_ids(played)
    assert all(id in output("show", played.out) for id in ids)
    shown = output("show", played.out, ids[0][:7])
    assert "[bold red]" in shown
    assert ":smile:" in shown
    assert not re.search("[\x1b\x9b\u202e]|^ *Turn #9", shown, re.M)
    assert "overall 3.29" in shown
    assert "Ended: max_turns" in shown


def test_prompts_are_exactly_those_that_the_server_received(played):
    shown = "".join(output("show", played.out, id, "--prompts") for id in episode_ids(played))
    printed = re.findall(r"^===== [^\n]* =====\n(.*?)\n----- Reply", shown, re.M | re.S)
    assert len(printed) == 18
    assert sorted(printed) == sorted(map(escape_controls, played.sent))


def test_one_seats_prompts(played):
    shown = output("show", played.out, episode_ids(played)[0], "--seat", "1")
    assert re.findall(r"^===== (Turn \d, seat \d|Judge)", shown, re.M) == [
        "Turn 1, seat 1",
        "Turn 3, seat 1",
    ]


def test_a_prompt_that_cannot_be_verified_is_not_shown(played):
    for template in (played.out / "prompts").iterdir():
        template.write_text("Edited. " + template.read_text())
    shown = output("show", played.out, episode_ids(played)[0], "--prompts")
    assert shown.count("cannot be rebuilt") == 6
    assert "Edited." not in shown


@pytest.mark.parametrize(("prefix", "message"), [("zz", "no episode ids"), ("", "3 episode ids")])
def test_an_id_must_match_one_episode(played, prefix, message):
    with pytest.raises(InputError, match=message):
        output("show", played.out, prefix)


@pytest.mark.parametrize(
    ("text", "message"), [('{"format_version": 99}', "Upgrade Duologue"), ("{", "is damaged")]
)
def test_a_run_json_that_cannot_be_read(played, text, message):
    (played.out / "run.json").write_text(text)
    with pytest.raises(InputError, match=message):
        duologue.open_run(played.out)


@pytest.mark.parametrize("table", ["units", "episodes", "scores", "calls", "tasks"])
def test_a_lost_table_is_noticed_and_no_job_builds_on_it(played, server, table):
    shutil.rmtree(played.out / table)
    before = sorted(played.out.rglob("*"))
    for use in (
        lambda: output("status", played.out),
        lambda: output("show", played.out),
        lambda: duologue.run(endpoint_config(server.url, played.out)),
    ):
        with pytest.raises(InputError, match=f"{table}.* is damaged"):
            use()
    assert sorted(played.out.rglob("*")) == before


def test_a_truncated_part_is_named(played):
    (part,) = (played.out / "scores").iterdir()
    part.write_bytes(part.read_bytes()[:100])
    for args in (["status", played.out], ["show", played.out, episode_ids(played)[0]]):
        with pytest.raises(InputError, match=f"scores/{part.name} is damaged"):
            output(*args)
