"""A method that a user wrote in one file gets all that a built-in one does."""

import ast
import json
import os
import shutil
import textwrap
import threading
import time
import zipfile
from pathlib import Path

import psutil
import pytest
import ray

import duologue
from duologue.core.cases import Case
from duologue.errors import InputError
from duologue.jobs.estimate.stages import estimate
from duologue.jobs.submit.preparing import pack
from tests.helpers.local_jobs import run_locally
from tests.helpers.servers import prompt_of
from tests.helpers.support import DUOLOGUE, endpoint_config, invoke, write_config

EXAMPLE = Path(__file__).parents[2] / "examples/tournament.py"
MODELS = {"m": {"backend": "local", "model": "tiny"}}
NOTHING_THERE = "http://127.0.0.1:1/v1"


@pytest.fixture
def job(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copy(EXAMPLE, "mine.py")

    def make(url=NOTHING_THERE, out=tmp_path / "run", **keys):
        own = {"job": "mine:Tournament", "tournament": {"rounds": 2}, "tasks": {"limit": 2}}
        policies = {"a": {"model": "agent"}, "b": {"model": "agent", "temperature": 0.5}}
        judge = {"model": "judge", "dimensions": ["goal"]}
        own |= {"engine": "inline", "policies": policies, "judge": judge}
        return endpoint_config(url, out, **own | keys)

    return make


def edit(old, new):
    text = Path("mine.py").read_text()
    assert old in text
    Path("mine.py").write_text(text.replace(old, new))


def results(run):
    tables = (run["notes"], run.episodes.select("episode_id", "turns"), run.scores)
    return [sorted(map(str, table.rows())) for table in tables]


def test_the_example_is_short_and_uses_only_public_names():
    text = EXAMPLE.read_text()
    nodes = list(ast.walk(ast.parse(text)))
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    used = {one.attr for one in nodes if getattr(getattr(one, "value", 0), "id", 0) == "duologue"}
    assert len(text.splitlines()) < 150
    assert not any(module.startswith("duologue") for module in modules)
    assert "JobKind" in used
    assert used <= set(duologue.__all__)


def test_it_is_planned_piloted_run_and_read(job, server, tmp_path):
    path, out = write_config(tmp_path / "job.json", job(server.url)), tmp_path / "run"
    planned = [" ".join(line.split()) for line in invoke("plan", path).output.splitlines()]
    assert "Units: tournament 4, judge:judge 8" in planned
    for row in ("agent agent 32 32 96", "agent ask 8 8 24", "judge judge 8 8 24"):
        assert any(line.startswith(row) for line in planned)
    figures = json.loads(invoke("check", path, "--json").stdout)
    assert (figures["ok"], figures["calls"], out.exists()) == (True, 48, False)

    run = duologue.run(path)
    assert {kind: (n.planned, n.ok) for kind, n in run.counts.items()} == {
        "tournament": (4, 4),
        "judge:judge": (8, 8),
    }
    assert (run.calls.height, run["notes"].height) == (48, 16)
    note = run["notes"].filter(round=1, seat=0).row(0, named=True)
    readers = [prompt for prompt in server.prompts("agent") if note["text"] in prompt]
    assert len(readers) == 2 * 2 * 2  # Its writer's 2 turns, in both orders, piloted and run.

    Path("mine.py").unlink()  # Reading a run needs none of the user's code.
    status = invoke("status", out).output
    assert all(text in status for text in ("run: complete", "Goal by round", "Mean scores by"))
    second = run.episodes.filter(repeat=1, unit_id=note["unit_id"])["episode_id"].item()
    prompts = invoke("show", out, second, "--prompts").output
    assert (note["text"] in prompts, "cannot be rebuilt" in prompts) == (True, False)
    assert duologue.compare(out)["leaderboard"]["policy"].n_unique() == 2
    invoke("report", out)
    assert "Goal by round" in (out / "report.html").read_text()


@pytest.mark.slow
def test_it_resumes_after_kill_9_with_no_call_made_twice(job, server, tmp_path, ray_cluster):
    expected = results(duologue.run(job(server.url, "whole")))
    asked = [json.dumps(one) for one in server.bodies if "connection check" not in prompt_of(one)]
    answered, is_half_done = [], threading.Event()

    def script(body):
        if "connection check" not in prompt_of(body):
            if len(answered) >= 25 and not killed.is_set():
                is_half_done.set()
                killed.wait(60)
                return
            answered.append(json.dumps(body))
        return

    killed, server.script = threading.Event(), script
    path = write_config(tmp_path / "job.json", job(server.url, engine="ray"))
    shared_ray = os.environ | {"RAY_ADDRESS": ray.get_runtime_context().gcs_address}
    with psutil.Popen([DUOLOGUE, "run", path], env=shared_ray) as process:
        assert is_half_done.wait(120)
        time.sleep(2)  # For the journal.
        process.kill()
    killed.set()
    assert "incomplete" in invoke("status", "run").output
    assert results(duologue.run(path)) == expected
    assert (len(answered), sorted(answered)) == (48, sorted(asked))


def test_it_runs_in_a_grid_and_as_a_stage(job, server, tmp_path):
    keys = job(server.url, tasks={"limit": 1}, max_turns=2, grid={"tournament.rounds": [1, 2]})
    again = {"job": "judge", "source": "${stages.games.out}", "judge": {"name": "second"}}
    keys["stages"] = {"games": {"job": keys.pop("job")}, "again": again}
    assert [(one.awaits, one.whole.units.total()) for one in estimate(keys)] == [
        ([], 2 * 2 + 2 + 4),
        (["games"], 2 + 4),
    ]
    duologue.run(keys)
    for rounds in (1, 2):
        games, judged = (duologue.open_run(f"run/{one}+rounds-{rounds}") for one in keys["stages"])
        assert games["notes"].height == judged["notes"].height == 4 * rounds
        assert judged.scores["judge"].to_list() == ["second"] * 4 * rounds


def test_its_file_is_uploaded_with_a_submitted_job(job, tmp_path):
    pack(write_config(Path("job.json"), job(engine="ray")), [], tmp_path / "job.zip")
    assert zipfile.ZipFile("job.zip").read("inputs/mine.py") == EXAMPLE.read_bytes()


def test_a_change_of_its_settings_or_its_file_needs_another_folder(job):
    keys = job(models=MODELS, policies={"a": {"model": "m"}, "b": {"model": "m"}}, judge=None)
    run_locally(Path(keys.pop("out")), **keys)
    with pytest.raises(InputError, match=r"tournament\.rounds: was 2, is now 3"):
        estimate(keys | {"out": "run"}, ["tournament.rounds=3"])
    edit("what worked", "what went well")
    with pytest.raises(InputError, match="mine:Tournament: its file has been edited"):
        estimate(keys | {"out": "run"})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("def units(", "def matches(", "must extend duologue.JobKind, and have a method `units`"),
        ("def summary(", "def groups(", "defines `groups`, which JobKind uses itself"),
        ("    Settings = ", "    name = 'judge'\n    Settings = ", "cannot be called 'judge'"),
        ('{"notes": {', '{"calls": {', "cannot have a table called 'calls'"),
        ('"text": str}', '"text": dict}', "cannot have the column notes.text"),
        ("yield Match(task, players,", "yield Match(self.tasks[0], players,", "the same fields"),
        ("yield Match(task, players, self.settings)", "yield task", "must give dataclasses"),
        ("in self.tasks", "in self.taks", r"line \d+: AttributeError"),
        ("text=notes", "txt=notes", r"line \d+: .*Did you mean 'text'.*\n.*before any work"),
        ('"round": number', '"round": 0.5', "notes.round holds int64, not 0.5"),
        ("self.players[seat], max", "'other', max", "asks model 'other', which it does not hold"),
        ("self.players[seat], max", "'agnet', max", r"line 63: .*Did you mean 'agent'"),
        ("ask(prompt,", "ask([{'content': prompt}],", "line 63: .*not a list of messages"),
        ("max_chars=8 * words", "max_tokens=-1", "line 63: .*max_tokens as a whole number from 1"),
        ("max_chars=8 * words", "schema=TournamentSettings", r"Settings\.model_json_schema\(\)"),
        ("self.task, self.players,", "self.task, ['a', 'b'],", r"line 47: .*self.policies\[name"),
        ("self.task, self.players,", "self.task.id, self.players,", "one of the job's `tasks`"),
        ("notes=notes, repeat", "notes=notes[0], repeat", "a list of 2 texts as notes"),
        ("repeat=number", "repeat=-1", "repeat as a whole number from 0, not -1"),
        ("import asyncio", "import asyncio as", "SyntaxError"),
        ("def summary(self, run", "def summary(self, run, more", r"summary\(self, run\)"),
        ("    def units(", "    def __init__(self): ...\n    def units(", "defines `__init__`"),
    ],
)
def test_a_mistake_in_the_file_is_named_before_any_work(job, old, new, message):
    edit(old, new)
    with pytest.raises(InputError, match=message):
        estimate(job())


def test_its_section_is_checked_like_any_other(job):
    with pytest.raises(
        InputError, match=r"tournament: Unknown key 'round'\. Did you mean 'rounds'"
    ):
        estimate(job(tournament={"round": 2}))
    with pytest.raises(InputError, match=r"tournament\.rounds: Should be greater than 0"):
        estimate(job(tournament={"rounds": 0}))


def method(body):
    Path("mine.py").write_text(f"""
import asyncio, dataclasses, duologue

@dataclasses.dataclass
class Unit:
    task: object
    policy: object
    size: int

    async def run(self, context):
        ask = lambda rules: context.ask("Well?", self.policy, schema=form(rules))
        play = lambda n=0: context.play(self.task, [self.policy] * 2, repeat=n)
{textwrap.indent(textwrap.dedent(body), " " * 8)}

def form(rules):
    return {{"type": "object", "properties": {{"x": rules}}, "required": ["x"]}}

class Tournament(duologue.JobKind):
    Settings = duologue.Settings
    def units(self):
        return [Unit(task, self.policies["a"], size) for task in self.tasks for size in (5, 1)]
""")
    return {"tournament": {}}


def test_a_failed_branch_loses_none_of_its_siblings_replies(job, tmp_path):
    keys = method("""
        async def fail():
            await ask({"type": "boolean"})
            assert context._scope.ledger.dry_run
        await asyncio.gather(play(), fail())
    """)
    model = {"models": MODELS, "policies": {"a": {"model": "m"}}, "judge": None, "max_turns": 6}
    keys = job(**keys | model)
    run = duologue.open_run(run_locally(Path(keys.pop("out")), **keys))
    assert (run.counts["tournament"].failed, run.calls.height) == (4, 4 * (6 + 1))


def test_every_judge_is_started_though_the_dry_run_plays_nothing(job):
    keys = method("""
        if (await ask({"type": "boolean"}))["x"]:
            await play()
    """)
    judges = [{"model": "judge"}, {"name": "second", "model": "second"}]
    keys = job(**keys, judge=judges)
    keys["models"]["second"] = keys["models"]["judge"]
    assert ("second", "check") in estimate(keys)[0].left.use[Case.EXPECTED]


def test_the_plan_of_unequal_units_covers_the_large_ones(job):
    keys = method("await asyncio.gather(*map(play, range(self.size)))")
    whole = estimate(job(**keys))[0].whole
    assert whole.units["judge:judge"] == 2 * (5 + 1)
    assert whole.use[Case.MOST]["agent", "agent"].calls == 4 * 5 * 4
    assert whole.use[Case.EXPECTED]["agent", "agent"].calls == 12 * 4


def test_a_loop_that_the_dry_run_never_leaves_is_refused(job, monkeypatch):
    monkeypatch.setattr("duologue.core.dry_run.MAX_CALLS", 50)
    keys = method("""while not (await ask({"type": "boolean"}))["x"]: ...""")
    with pytest.raises(InputError, match=r"over 50 calls\. Give each loop a limit"):
        estimate(job(**keys))


@pytest.mark.parametrize(
    ("rules", "value"),
    [
        ({"type": ["null", "integer"], "minimum": 2, "maximum": 4}, 3),
        ({"type": "integer", "exclusiveMinimum": 0}, 1),
        ({"type": "integer", "exclusiveMaximum": 0}, -1),
        ({"type": "number", "minimum": 0.25, "maximum": 0.5}, 0.375),
        ({"type": "array", "prefixItems": [{"type": "integer"}, {"const": "a"}]}, [0, "a"]),
    ],
)
def test_the_dry_run_follows_a_schema(job, rules, value):
    keys = method(f"assert (await ask({rules}))['x'] == {value}")
    assert estimate(job(**keys))[0].whole.use[Case.EXPECTED]["agent", "ask"].calls == 4
