import pytest
import yaml

import duologue
from duologue.config.loading import load_config
from duologue.data.selection import BUNDLED
from duologue.errors import InputError, RunError
from duologue.files import read_document
from duologue.jobs.running.cell import Cell
from duologue.prompts import Prompts
from duologue.store.manifest import Counts
from tests.helpers.servers import completion, valid_reply
from tests.helpers.support import built_in_prompts, inline_config, invoke


def test_more_tasks_repeats_and_policies_play_only_what_is_new(played, server, capsys):
    def under_a_new_name(body):
        return completion(valid_reply(body)[1]["choices"][0]["message"]["content"], model="v2")

    before = duologue.open_run(played.out).episodes
    server.script = under_a_new_name
    config = inline_config(server.url, played.out, tasks={"limit": 4}, repeats=2, concurrency=3)
    config["policies"]["cold"] = {"model": "agent", "temperature": 0}
    run = duologue.run(config, ["models.agent.max_concurrency=2", "judge.max_tokens=9000"])
    assert (len(server.prompts("agent")), len(server.prompts("judge"))) == (13 * 4, 13)
    assert run.counts["judge:judge"] == Counts(16, 16, 0, 0)
    assert run.episodes.head(3).equals(before)
    assert "model agent is now served as 'v2', and was 'served-name'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("override", "difference"),
    [
        ("models.agent.model=other", 'policies.plain.model.model: was "agent", is now "other"'),
        ("policies.plain.temperature=0.5", "policies.plain.temperature: was 1.0, is now 0.5"),
        ("policies.plain.view=no_bios", 'policies.plain.view: was "standard", is now "no_bios"'),
        ("judge.dimensions=[goal]", "judges.judge.dimensions: was"),
        ("max_turns=6", "rules.max_turns: was 4, is now 6"),
        ("seed=1", "seed: was 0, is now 1"),
        ("prompts=mine", r"(?s)mine/dimensions/goal.j2 gives other prompts:.*\+Did they win"),
        ("tasks.source=edited.yaml", "scenario: was .*picnic.*, is now .*Edited"),
    ],
)
def test_a_change_of_experiment_is_refused_and_shown(
    played, server, monkeypatch, override, difference
):
    monkeypatch.chdir(played.out.parent)
    (played.out.parent / "mine/dimensions").mkdir(parents=True)
    (played.out.parent / "mine/dimensions/goal.j2").write_text("Did they win?")
    if "edited" in override:
        tasks = read_document(BUNDLED)
        for scenario in tasks["scenarios"]:
            scenario["scenario"] = "Edited."
        (played.out.parent / "edited.yaml").write_text(yaml.safe_dump(tasks))
    before = (played.out / "run.json").read_text()
    with pytest.raises(InputError, match=difference):
        duologue.run(inline_config(server.url, played.out), [override])
    assert (server.bodies, (played.out / "run.json").read_text()) == ([], before)


def test_a_smaller_job_does_not_make_an_unfinished_run_complete(played, server):
    manifest = played.out / "run.json"
    manifest.write_text(manifest.read_text().replace('"planned": 3', '"planned": 48'))
    run = duologue.run(inline_config(server.url, played.out, tasks={"limit": 2}))
    assert run.counts["play"] == Counts(48, 3, 0, 45)


PLUGIN = """
class Impatient:
    def __init__(self, after):
        self.after = after

    async def act(self, turn):
        if turn.number >= self.after:
            return {"action_type": "leave"}
        return await turn.ask_model()
"""


def test_a_plug_in_can_be_mended_until_it_has_results_and_then_not_edited(
    server, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    config = inline_config(server.url, "run", judge=None)
    config["policies"]["plain"] |= {"agent": "mine:Impatient", "agent_options": {"after": 2}}
    (tmp_path / "mine.py").write_text(PLUGIN.replace('{"action_type": "leave"}', "1 / 0"))
    with pytest.raises(RunError, match="mine:Impatient, line 8: ZeroDivisionError"):
        duologue.run(config)

    (tmp_path / "mine.py").write_text(PLUGIN)
    run = duologue.run(config)
    assert run.episodes.select("stop_reason", "num_turns").rows() == [("leave", 3)] * 3
    assert len(server.prompts("agent")) == 6
    assert "ZeroDivisionError" in run.units["earlier_errors"].explode().drop_nulls()[0]
    assert "ask_model" not in (tmp_path / "run/run.json").read_text()

    (tmp_path / "mine.py").write_text(PLUGIN.replace(">=", ">"))
    with pytest.raises(InputError, match=r"policies.plain.plugin.source: was"):
        duologue.run(config)
    (tmp_path / "mine.py").unlink()
    shown = invoke("show", "run", run.episodes["episode_id"][0], "--prompts").stdout
    assert shown.count("You are playing one character") == 2


def test_a_comment_in_a_template_changes_nothing(played, server, tmp_path):
    (tmp_path / "mine/agents").mkdir(parents=True)
    for name, source in built_in_prompts().sources.items():
        if name in ("scene.j2", "agents/sotopia.j2"):
            (tmp_path / "mine" / name).write_text(
                "{# Checked. #}\n" + source.replace("{{ ", "{{  ")
            )
    before = duologue.open_run(played.out).info["meaning"]
    run = duologue.run(inline_config(server.url, played.out, prompts=str(tmp_path / "mine")))
    assert (server.bodies, run.info["meaning"]) == ([], before)


@pytest.mark.parametrize(
    ("edited", "is_alike"),
    [
        ("A{# why #} {{x}}\n{% if y %}\nB\n{% endif %}\nC\n{# end #}\n", True),
        ("A {{ x }}\n{% if y %}\nb\n{% endif %}\nC", False),
        ("A {{ x }}\n\n{% if y %}\nB\n{% endif %}\nC", False),
    ],
)
def test_templates_are_compared_on_every_branch(edited, is_alike):
    source = "A {{ x }}\n{% if y %}\nB\n{% endif %}\nC"
    assert Prompts({"t": edited}).renders_like("t", source, ["t"]) == is_alike


def test_another_threshold_needs_only_an_export(tmp_path):
    model = {"backend": "openai", "model": "m", "base_url": "http://127.0.0.1:1/v1"}
    keys = {"job": "lookahead", "out": tmp_path, "models": {"m": model}}
    config = load_config(keys | {"lookahead": {"target": "m", "contexts": 1}})
    Cell(config).begin({})
    with pytest.raises(InputError, match=r"(?s)lookahead.threshold: was.*export .* --threshold"):
        duologue.run(keys | {"lookahead": {"target": "m", "contexts": 1, "threshold": 3}})
