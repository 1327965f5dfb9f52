"""The files in examples/, run as they are from a copy of their folder."""

import json
import re
import shutil
import subprocess
import sys
import threading
from math import log, sqrt
from pathlib import Path
from statistics import fmean

import pytest
import yaml

import duologue
from duologue.analysis.study import Study
from duologue.core.questions import Call
from duologue.errors import InputError
from duologue.store.folder import Folder
from duologue.store.journal import read_journal
from tests.helpers.faults import results, wait_for
from tests.helpers.local_jobs import run_locally
from tests.helpers.servers import prompt_of
from tests.helpers.steering import Improviser
from tests.helpers.support import invoke

ROOT = Path(__file__).parents[1]
DOCS, EXAMPLES = ROOT / "docs", ROOT / "examples"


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
    shown = (invoke("show", "run", id, "--prompts") for id in run.episodes["episode_id"])
    return "".join(one.stdout for one in shown)


def test_the_manual_links_to_every_example():
    manual = "".join(map(Path.read_text, DOCS.rglob("*.md")))
    linked = set(re.findall(r"\.\./examples/(\w+)\.", manual))
    assert {path.stem for path in EXAMPLES.glob("*.py")} - linked == set()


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


@pytest.mark.parametrize(("name", "key"), [("best_of_n", "scores"), ("tree_search", "values")])
def test_a_search_plays_the_action_that_leads_to_the_best_score(name, key):
    """An action's text is a number. The best of the seat's last imagined actions should win."""

    def verdict(request):
        said = re.findall(r'said: "(\d+)"', request.prompt)
        if "assessing" in request.prompt:
            lines.append((int(said[-2]) % 11, said[0]))
            return {"participant": {"goal": {"reasoning": "So.", "score": lines[-1][0]}}}
        return None

    def action(request):
        return {"action_type": "speak", "argument": str(request.seed)}

    lines, model = [], Improviser(action=action, verdict=verdict)
    run = run_example(f"{name}.yaml", model, max_turns=2 if name == "best_of_n" else 4)
    first, of_turn_0 = run.episodes["turns"][0][0], lines[:4]
    assert (max(of_turn_0)[0], first["argument"]) in of_turn_0
    assert max(json.loads(first["notes"])[key]) == max(of_turn_0)[0] > min(of_turn_0)[0]


@pytest.mark.parametrize("name", ["best_of_n", "self_critique", "tree_search", "auction"])
def test_an_example_resumes_after_kill_9_to_the_same_results(name, server):
    assert len(Path(f"{name}.py").read_text().splitlines()) < (120 if name == "auction" else 40)
    keys = ["engine=inline", f"models.agent.base_url={server.url}", "tasks.limit=1", "max_turns=5"]
    whole = duologue.run(f"{name}.yaml", [*keys, "out=whole"])
    assert len(server.prompts("agent") + server.prompts("judge")) == whole.calls.height
    half, answered, lock, killed = whole.calls.height // 2, [], threading.Lock(), threading.Event()

    def script(body):
        """Answers half of the job's requests, and holds the others until it has been killed."""
        with lock:
            is_held = len(answered) >= half and not killed.is_set()
            if not (is_held or "connection check" in prompt_of(body)):
                answered.append(prompt_of(body))
        if is_held:
            killed.wait(60)

    def num_journalled():
        units = read_journal(Folder("run"), lambda unit_id: True).values()
        return sum(isinstance(entry, Call) for entries in units for entry in entries)

    server.script = script
    arguments = ["-m", "duologue", "run", f"{name}.yaml", *keys, "out=run"]
    with subprocess.Popen([sys.executable, *arguments]) as process:
        try:
            wait_for(lambda: num_journalled() == half)
        finally:
            process.kill()
    killed.set()
    run = duologue.run(f"{name}.yaml", [*keys, "out=run"])
    assert results("run") == results("whole")
    assert len(answered) == run.calls.height
    shown = prompts_shown(run)
    assert all(prompt in shown for prompt in answered)


@pytest.mark.usefixtures("ray_cluster")
@pytest.mark.slow
def test_the_auction_runs_on_ray_with_search_and_is_scored_by_its_rule(mock_url):
    keys = [f"models.agent.base_url={mock_url}", "tasks.limit=2", "out=run", "cluster.agents=1"]
    run = duologue.run("auction.yaml", keys)
    assert (run.counts["judge:rules"].ok, set(run.episodes["stop_reason"])) == (16, {"finished"})
    values = {id: json.loads(data)["values"] for id, data in run.tasks["task_id", "data"].rows()}
    for row in run.episodes.to_dicts():
        bids = [int(move["argument"]) for move in row["turns"] if move["action_type"] == "bid"]
        profits, lots = [0] * 4, (bids[:4], bids[4:])
        for worth, own in zip(values[row["task_id"]], lots, strict=True):
            profits[own.index(max(own))] += worth[own.index(max(own))] - sorted(own)[-2]
        if all(own.count(max(own)) == 1 for own in lots):
            scores = run.scores.filter(episode_id=row["episode_id"]).sort("seat")["score"]
            assert scores.to_list() == profits
    Path("auction.py").unlink()
    invoke("report", "run")
    assert "efficient_sales" in Path("run/report.html").read_text()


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
