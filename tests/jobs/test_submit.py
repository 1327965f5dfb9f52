"""What `duologue submit` packs and refuses, with no cluster."""

import json
import shutil
from contextlib import chdir
from pathlib import Path
from zipfile import ZipFile

import pytest
from packaging.requirements import Requirement

from duologue.cluster import submission_code
from duologue.cluster.submission_code import Release, this_release, unmet
from duologue.config.loading import load, preset_names
from duologue.data.selection import BUNDLED, select_tasks
from duologue.errors import InputError
from duologue.jobs.submit import upload as submit_upload
from duologue.jobs.submit.checks import whole_config
from duologue.jobs.submit.preparing import pack, passed_variables
from duologue.jobs.submit.submitted import check_submitted
from tests.helpers.support import endpoint_config, invoke, write_config
from tests.helpers.training import small_talk, write_export

OUT = "/on-the-cluster/run"
TASKS = {
    "scenario": {
        "scenario": "A queue.",
        "relationship": "stranger",
        "agent_goals": ["Go first.", "Stay first."],
    },
    "characters": [
        {"first_name": "Ada", "last_name": "Reyes"},
        {"first_name": "Bo", "last_name": "Li"},
    ],
}
AGENT = "class Quiet:\n    async def act(self, turn): return {'action_type': 'leave'}\n"
JUDGE = "class Even:\n    async def score(self, episode): return [{'goal': 5}] * 2\n"


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """With no code in the upload, which would take most of these tests' time."""
    monkeypatch.setattr(submit_upload, "code_files", dict)
    monkeypatch.chdir(put(tmp_path / "project" / "notes.txt").parent)
    put("tasks.json", json.dumps(TASKS))


def put(path, text=""):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)
    return Path(path)


def job(**keys):
    config = endpoint_config("http://127.0.0.1:9/v1", OUT, tasks={"source": "tasks.json"}) | keys
    return write_config(Path("job.json"), config)


def packed(config, *overrides, **options):
    """Gives the user's files in the upload, and leaves it unpacked in ../there."""
    pack(config, overrides, Path("../job.zip"), **options)
    shutil.rmtree("../there", ignore_errors=True)
    with ZipFile("../job.zip") as archive:
        archive.extractall("../there")
        names = {name.removeprefix("inputs/") for name in archive.namelist()}
    return names - {"job.submitted.json"}


def test_the_upload_holds_the_code_and_the_same_job_gives_the_same_bytes(monkeypatch):
    packed(job())
    first = Path("../job.zip").read_bytes()
    Path("tasks.json").touch()
    packed(job())
    assert Path("../job.zip").read_bytes() == first
    code = submission_code.code_files()
    assert {
        f"duologue/{one}" for one in ("jobs/cli.py", "templates/retry.j2", "configs/mock.yaml")
    } < set(code)
    assert code["duologue/data/bundled.yaml"] == BUNDLED.read_bytes()
    assert not [name for name in code if name.endswith(".pyc") or name.startswith("tests")]


def test_only_what_the_job_reads_is_uploaded_and_no_name_of_the_users_hides_ours():
    put("jobs/mine.py", AGENT)
    put("jobs/other.py")
    put("prompts/retry.j2", "Try again.")
    put("prompts/draft.txt")
    put("configs/pool.yaml", "- {name: warm, text: Be warm.}")
    put("configs/base.json", Path(job(prompts="prompts")).read_text())
    put("judging.py", JUDGE)
    policies = {
        "plain": {"model": "agent", "agent": "jobs.mine:Quiet"},
        "steered": {"model": "agent", "controller": {"kind": "random"}},
    }
    grid = {"policies.steered.controller.strategies": ["default", "configs/pool.yaml"]}
    own = {"extends": "configs/base.json", "policies": policies, "grid": grid}
    own["judge"] = [{"kind": "judging:Even", "dimensions": ["goal"]}]
    write_config(Path("job.json"), own)
    assert packed("job.json", "seed=7") == {
        "tasks.json",
        "jobs/mine.py",
        "judging.py",
        "prompts/retry.j2",
        "configs/pool.yaml",
    }
    assert [one.name for one in Path("../there").iterdir()] == ["inputs"]
    with chdir("../there/inputs"):
        there = load("job.submitted.json")
    assert there == load("job.json", ["seed=7"])


@pytest.mark.parametrize("written", ["../far/t.json", "{far}/t.json", "~/t.json", "${oc.env:T}"])
def test_a_file_outside_the_folder_is_found_there_without_it(written, tmp_path, monkeypatch):
    far = put(tmp_path / "far" / "t.json", json.dumps(TASKS))
    monkeypatch.setenv("HOME", str(far.parent))
    monkeypatch.setenv("T", str(far))
    assert len(packed(job(tasks={"source": written.replace("{far}", str(far.parent))}))) == 1
    far.unlink()
    monkeypatch.delenv("T")
    with chdir("../there/inputs"):
        (only,) = select_tasks(load("job.submitted.json").tasks, 0).assignments
    assert only.task.scenario.text == "A queue."


def test_absolute_paths_that_are_shared_or_not_here_are_left_to_the_cluster(tmp_path):
    here = str(Path("tasks.json").absolute())
    assert not packed(job(tasks={"source": here}), shared=[str(tmp_path)])
    assert not packed(job(tasks={"source": "/on-the-cluster/tasks"}))
    assert load("../there/inputs/job.submitted.json").tasks.source == "/on-the-cluster/tasks"


def test_of_run_folders_a_pipeline_takes_only_the_files_that_it_reads():
    write_export(Path("exported"), small_talk())
    adapter = {
        f"tuned/adapter/{one}" for one in ("adapter_config.json", "adapter_model.safetensors")
    }
    for name in (*adapter, "tuned/run.json", "tuned/losses/0.parquet", "exported/run.json"):
        put(name)
    put("labels/scenario_types.yaml")
    put("ridge.safetensors")
    steered = {"kind": "also", "evaluator": "judge"}
    steered["transfer"] = {"path": "ridge.safetensors", "mode": "zero_shot"}
    policies = {
        "old": {"model": "small", "adapter": "tuned", "controller": steered},
        "new": {"model": "small", "adapter": "${stages.train.out}"},
    }
    stages = {
        "train": {"models": {"small": {"model": "org/small"}}},
        "evaluate": {"policies": policies, "models": {"small": {"model": "org/small"}}},
        "label": {"label": {"model": "judge", "reuse": "labels"}},
    }
    # With a file that only the cluster has, the stage is not planned here, or its files read.
    stages["evaluate"]["prompts"] = "/only/on/the/cluster"
    stages["train"]["train"] = {"data": "exported", "model": "small"}
    assert packed(job(stages=stages)) == adapter | {
        "exported/data.jsonl",
        "exported/data.jsonl.manifest.json",
        "labels/scenario_types.yaml",
        "ridge.safetensors",
        "tasks.json",
    }


def test_an_included_folder_is_beside_the_code_too_but_is_never_a_run_or_one_of_our_names():
    put("helpers/words.py")
    put("helpers/.env")
    packed(job(), include=[Path("helpers")])
    for top in ("../there", "../there/inputs"):
        assert [one.name for one in Path(top, "helpers").iterdir()] == ["words.py"]
    put("helpers/first/run.json")
    put("duologue/mine.py")
    for path, problem in {
        "helpers": "run folder",
        "duologue": "needs the name",
        ".": "within",
    }.items():
        with pytest.raises(InputError, match=problem):
            packed(job(), include=[Path(path)])


@pytest.mark.parametrize(
    ("overrides", "problem"),
    [
        (["out=null"], "out: Missing. Ray deletes"),
        (["out=runs/first"], "'runs/first' is relative. Ray deletes"),
        (["out=file://runs"], "is relative"),
        (["out=s3://id:key@bucket/run"], "must hold no key"),
        (["job=judge", "source=runs/old"], "source: 'runs/old' is relative, and a run folder"),
        (["models.judge={model: notes.txt}"], "a model folder is not uploaded"),
        (["cluster.address=local"], "cluster.address"),
        (["tasks.source=none.yaml"], "tasks.source: there is no"),
        (["policies.plain.agent=nowhere:Agent"], "no module 'nowhere'"),
        (["policies.plain.prompt=nothing"], "no template"),
    ],
)
def test_a_job_that_could_not_run_there_is_refused_here(overrides, problem):
    with pytest.raises(InputError, match=problem):
        packed(job(), *overrides)


def test_an_upload_over_the_limit_names_its_largest_part():
    with put("large.bin").open("wb") as file:
        file.truncate(submit_upload.MAX_UPLOAD_BYTES)
    with pytest.raises(InputError, match=r"limit is 100 MB\. The largest part is large\.bin"):
        packed(job(), include=[Path("large.bin")])


def test_no_key_enters_the_upload_or_a_message(monkeypatch):
    monkeypatch.setenv("TOKEN", "hf-not-for-sharing")
    model = "models.judge={backend: vllm, model: a/b, engine_kwargs: {hf_token: '${oc.env:TOKEN}'}}"
    assert "hf-not" not in json.dumps(whole_config(job(), [model]))
    assert passed_variables(["TOKEN"]) == {"TOKEN": "hf-not-for-sharing"}
    for slip in ("TOKEN=hf-not-for-sharing", "hf_not_for_sharing"):
        with pytest.raises(InputError, match="number 1") as refusal:
            passed_variables([slip])
        assert "sharing" not in str(refusal.value)


@pytest.mark.parametrize("preset", ["toma/pipeline", "also/pool-size"])
def test_a_preset_means_the_same_once_it_is_written_out(preset):
    assert preset in preset_names()
    written = write_config(Path("whole.json"), whole_config(preset, [f"out={OUT}"]))
    assert load(written) == load(preset, [f"out={OUT}"])


def test_the_cluster_says_which_dependencies_it_lacks(monkeypatch):
    release = Release("1", ["ray>=1", "pytest<1", "not-on-this-machine", 'vllm; extra == "vllm"'])
    assert release.requirements("vllm")[-1] == Requirement("vllm")
    assert not list(unmet(this_release().requirements()))
    monkeypatch.setattr("duologue.jobs.submit.submitted.this_release", lambda: release)
    with pytest.raises(InputError, match=r"lacks: pytest<1 \(it has .*\), not-on-this-machine\. "):
        check_submitted(["run", job()])


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ([], "Give one of"),
        (["demo", "--list"], "Give one of"),
        (["--stop", "x", "--detach"], "take no option"),
        (["--list"], "--address: Missing"),
        (["--list", "--address", "127.0.0.1:8265"], "Should be the cluster's dashboard"),
        (["--list", "--address", "http://me:secret@127.0.0.1:8265"], "no password"),
    ],
)
def test_a_command_line_that_makes_no_sense_is_refused(arguments, problem, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    with pytest.raises(InputError, match=problem):
        invoke("submit", *arguments)


def test_a_check_needs_no_out_that_lasts(tmp_path):
    command = "check --pilot 9"
    made = pack(job(out="runs/here"), (), tmp_path / "job.zip", command=command)
    assert made.entrypoint.endswith("-m duologue check --pilot 9 job.submitted.json")
    assert not made.out
