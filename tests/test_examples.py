"""The files in examples/, run as they are from a copy of their folder."""

import json
import re
import shutil
from math import log, sqrt
from pathlib import Path
from statistics import fmean

import pytest
import yaml

import duologue
from duologue.analysis.study import Study
from duologue.errors import InputError
from tests.helpers.local_jobs import run_locally
from tests.helpers.steering import Improviser
from tests.helpers.support import invoke

ROOT = Path(__file__).parents[1]
EXAMPLES = ROOT / "examples"


@pytest.fixture(autouse=True)
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(EXAMPLES, tmp_path / "mine"))


def run_example(name, model=None, **keys):
    """With `m` for both of the mock's models."""
    config = yaml.safe_load(re.sub(r": (agent|judge)\b(?!:)", ": m", Path(name).read_text()))
    if config.pop("extends", None):
        config["policies"] = {"plain": {"model": "m"}} | config.get("policies", {})
    else:
        config |= {"job": "judge", "models": {}}
    return duologue.open_run(run_locally("run", model, **config | {"tasks": {"limit": 1}} | keys))


def saying(text):
    return Improviser(action=lambda request: {"action_type": "speak", "argument": text})


def prompts_shown(run):
    for module in Path().glob("*.py"):
        module.unlink()
    return invoke("show", "run", run.episodes["episode_id"][0], "--prompts").stdout


def test_the_manual_shows_the_examples_as_they_are():
    page = "".join((ROOT / "docs" / one).read_text() for one in ("extending.md", "methods.md"))
    files = [path.read_text() for path in EXAMPLES.glob("*.py")]
    files += [path.read_text().partition("\n")[2] for path in EXAMPLES.glob("*.yaml")]
    assert sorted(re.findall(r"```(?:python|yaml)\n(.*?)```", page, re.S)) == sorted(files)


def test_the_agent_leaves_on_time():
    run = run_example("impatient.yaml", saying("Hello."))
    assert run.episodes.select("stop_reason", "num_turns").rows() == [("leave", 7)]


def test_the_controller_is_ucb1_and_its_prompts_are_shown_without_it():
    model = saying("Hello.")
    run = run_example("ucb.yaml", model, pairings=[["ucb", "plain"]])
    steps = run.steps.sort("step").to_dicts()
    assert sorted(step["arm"] for step in steps[:7]) == list(range(7))
    assert (len(steps), steps[0]["probabilities"]) == (10, [1 / 7] * 7)
    for n in (7, 8, 9):
        rewards = [[one["reward"] for one in steps[:n] if one["arm"] == arm] for arm in range(7)]
        bounds = [fmean(own) + sqrt(0.5 * log(n) / len(own)) for own in rewards]
        assert bounds[steps[n]["arm"]] == max(bounds)
    assert all(step["text"] in model.prompts("action")[step["turn"]] for step in steps)
    assert "fmean" not in Path("run/run.json").read_text()
    shown = prompts_shown(run)
    assert all(request.prompt in shown for request in model.requests)


def test_the_two_pass_judge_keeps_its_second_verdict_and_shows_both():
    model = Improviser()
    run = run_example("two_pass.yaml", model, max_turns=2)
    calls = run.calls.filter(run.calls["place"].str.starts_with("TwoPass/"))
    first, second = (json.loads(reply)["participant_2"]["goal"] for reply in calls["reply"])
    row = run.scores.filter(judge="TwoPass", seat=1, dimension="goal").row(0, named=True)
    assert (row["score"], row["reasoning"]) == (second["score"], second["reasoning"].strip())
    assert first["reasoning"].strip() in model.prompts("verdict")[-1]
    shown = prompts_shown(run)
    assert all(request.prompt in shown for request in model.requests)


def test_the_rule_judges_stored_episodes_without_a_model_until_it_is_edited():
    run_example("impatient.yaml", saying("One two three four."))
    run = run_example("repetition.yaml")
    assert run.scores.select("judge", "seat", "score", "reasoning").rows() == [
        ("Repetition", seat, -7, "4 of 6 phrases had been used before.") for seat in (0, 1)
    ]
    (panel,) = Study.open(["run"]).panels
    assert panel.seats["repetition"].to_list() == [-7, -7]
    assert not panel.judge.is_imported
    assert "Repetition (repetition:Repetition)" in invoke("status", "run").stdout
    assert "-7 repetition" in invoke("show", "run", run.episodes["episode_id"][0]).stdout

    Path("repetition.py").write_text(Path("repetition.py").read_text().replace("10 *", "9 *"))
    with pytest.raises(InputError, match=r"judges.Repetition.plugin.source: was"):
        run_example("repetition.yaml")
    assert "Not shown" not in prompts_shown(run)


@pytest.mark.usefixtures("ray_cluster")
def test_they_run_on_ray_from_a_folder_that_no_worker_knows(mock_url):
    judges = [
        yaml.safe_load(Path("repetition.yaml").read_text())["judge"],
        yaml.safe_load(Path("two_pass.yaml").read_text())["judge"][1],
    ]
    overrides = [f"models.agent.base_url={mock_url}", "tasks.limit=1", "max_turns=4"]
    run = duologue.run("ucb.yaml", [*overrides, f"judge={json.dumps(judges)}"])
    assert {kind: count.ok for kind, count in run.counts.items()} == dict.fromkeys(
        ["play", "judge:Repetition", "judge:TwoPass"], 2
    )
    assert run.steps.sort("step")["reward"].is_null().to_list() == [False, True]
    assert run.scores.height == 2 * 2 * (1 + 7)
