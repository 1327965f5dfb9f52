"""Each kind of install, in an environment that borrows only the dependencies of this one."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import yaml

import duologue
from duologue.store.manifest import Counts
from tests.helpers.training import SMOL

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500), pytest.mark.xdist_group("installs")]
ROOT = Path(__file__).parents[1]
PIP = [sys.executable, "-m", "pip", "--quiet"]


def call(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, f"{command}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def install(requirement, folder):
    """Gives the environment's bin folder."""
    venv.create(folder)
    python = folder / "bin/python"
    call(*PIP, "--python", python, "install", "--no-deps", requirement)
    (packages,) = folder.glob("lib/*/site-packages")
    # A folder named in a .pth file has its own left unread, so the editable install stays hidden.
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    found = call(python, "-c", "import duologue; print(duologue.__file__)", cwd=folder)
    assert found.startswith(str(packages))
    return folder / "bin"


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """The working tree as a repository of its own, without what git ignores."""
    copy = tmp_path_factory.mktemp("source")
    for name in call("git", "ls-files", "-co", "--exclude-standard", cwd=ROOT).splitlines():
        if (ROOT / name).exists():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy / name, follow_symlinks=False)
    git = ["git", "-C", copy, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for arguments in (["init"], ["add", "."], ["commit", "--message=All"]):
        call(*git, *arguments)
    return copy


@pytest.fixture(scope="module")
def from_git(source, tmp_path_factory):
    return install(f"git+file://{source}", tmp_path_factory.mktemp("git"))


@pytest.fixture(scope="module")
def from_wheel(source, tmp_path_factory):
    wheels = tmp_path_factory.mktemp("dist")
    call(*PIP, "wheel", "--no-deps", "--wheel-dir", wheels, source)
    return install(*wheels.glob("*.whl"), tmp_path_factory.mktemp("wheel"))


@pytest.fixture
def crowded(tmp_path):
    """A user's folder, with packages of its own under the names of Duologue's."""
    for name in ("configs", "jobs", "actors", "serving", "cluster"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("OWNER = 'user'")
    return tmp_path


@pytest.mark.parametrize(
    ("kind", "model"), [("from_wheel", []), ("from_git", [f"models.smol.model={SMOL}"])]
)
def test_an_install_runs_the_demo_from_an_empty_folder(kind, model, request, tmp_path):
    """Under constrained decoding, a small real model makes only legal moves."""
    arguments = ["run", "casino/demo", "tasks.limit=2", "max_turns=6", *model]
    call(request.getfixturevalue(kind) / "duologue", *arguments, cwd=tmp_path)
    (out,) = (tmp_path / "runs").iterdir()
    run = duologue.open_run(out)
    assert run.counts == dict.fromkeys(["play", "judge:rules"], Counts(2, 2, 0, 0))
    assert set(run.calls["status"]) == {"ok"}


def test_an_install_has_every_file_under_the_one_name_duologue(source, from_wheel):
    (packages,) = from_wheel.parent.glob("lib/*/site-packages")
    for name in call("git", "ls-files", "duologue", "configs", "jobs", cwd=source).splitlines():
        assert (packages / "duologue" / name.removeprefix("duologue/")).exists()
    assert {one.name.split("-")[0] for one in packages.iterdir()} == {"duologue", "borrowed.pth"}
    script = call(from_wheel / "duologue", "slurm", cwd=from_wheel)
    assert script == (source / "cluster/slurm.sh").read_text()


def test_the_vllm_extra_resolves(source):
    report = call(*PIP, "install", "--dry-run", "--report", "-", f"{source}[vllm]")
    assert "vllm" in {one["metadata"]["name"] for one in json.loads(report)["install"]}


def test_the_readmes_job_commands_and_program(from_wheel, crowded, mock_url):
    """As written, but for the mock in place of each model and the bundled tasks.

    A cluster takes seconds to start, so only the first `run` and the program have one.
    """
    blocks = re.findall(r"```(\w+)\n(.*?)```", (ROOT / "README.md").read_text(), re.S)
    (job,) = (yaml.safe_load(text) for language, text in blocks if language == "yaml")
    job |= {"tasks": {"limit": 6}, "engine": "inline"}
    for name in job["models"]:
        job["models"][name] = {"backend": "openai", "model": name, "base_url": mock_url}
    (crowded / "job.yaml").write_text(json.dumps(job))
    lines = [line for language, text in blocks if language == "sh" for line in text.splitlines()]
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("duologue")]
    assert len(commands) > 5
    next(one for one in commands if one[1] == "run").append("engine=ray")
    for _, *arguments in commands:
        if "EPISODE" in arguments:
            episode = duologue.open_run(crowded / job["out"]).episodes["episode_id"][0]
            arguments[arguments.index("EPISODE")] = episode
        call(from_wheel / "duologue", *arguments, cwd=crowded)
    assert (crowded / job["out"] / "report.html").exists()

    (program,) = (text for language, text in blocks if language == "python")
    more = 'print(duologue.run("job.yaml", ["repeats=2", "engine=ray"]).counts["play"].ok)'
    owners = "import actors, jobs as again; print(actors.OWNER, again is jobs)"
    (crowded / "main.py").write_text("\n".join(["import jobs", program, more, owners]))
    assert call(from_wheel / "python", "main.py", cwd=crowded).split()[-3:] == [
        "48",
        "user",
        "True",
    ]
