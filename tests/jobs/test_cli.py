import ipaddress
import os
import re
import shutil
import subprocess
import sys
import uuid

import pytest
import ray

import duologue
from duologue.jobs import cli
from tests.helpers.faults import processes_with
from tests.helpers.servers import completion, error, prompt_of
from tests.helpers.support import DUOLOGUE, endpoint_config, write_config


def imported_by(code):
    script = f"import sys\ntry:\n    {code}\nexcept SystemExit: pass\nprint(*sys.modules)"
    finished = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return set(finished.stdout.split())


def test_help_imports_nothing_heavy():
    imported = imported_by("from duologue.jobs.cli import app; app(['run', '--help'])")
    assert "typer" in imported
    assert not imported & {"ray", "torch", "polars", "pyarrow", "aiohttp"}


def test_checking_a_config_and_reading_a_run_need_no_ray():
    assert not imported_by("import duologue.jobs.launch, duologue.show.transcript") & {
        "ray",
        "torch",
        "transformers",
    }


@pytest.fixture
def refusal(server, tmp_path, monkeypatch, capsys):
    """Runs the command in this process, where starting or using Ray is an error."""
    monkeypatch.setattr(
        "duologue.cluster.connection.Cluster.connected", lambda self: pytest.fail("Ray")
    )
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("duologue.jobs.running.preflight.CHECK_OUTAGE_S", 0.1)
    monkeypatch.setattr(ray, "is_initialized", lambda: False)
    monkeypatch.chdir(tmp_path)
    config = write_config(tmp_path / "job.json", endpoint_config(server.url, "run"))

    def refusal(*overrides):
        monkeypatch.setattr(sys, "argv", ["duologue", "run", config, *overrides])
        with pytest.raises(SystemExit) as exit:
            cli.main()
        # Only a fault that is not the config's is kept in a folder.
        assert (tmp_path / "run").exists() == (exit.value.code == 1)
        return exit.value.code, capsys.readouterr().err

    return refusal


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("repeat=2", "Did you mean 'repeats'?"),
        ("policies.plain.model=agnet", "Did you mean 'agent'?"),
        ("tasks.source=job.json", "job.json: unknown key 'out'"),
        ("tasks.source=nowhere", "job.json: tasks.source: there is no"),
        ("models.agent.api_key_env=NO_SUCH_KEY", "NO_SUCH_KEY holds no key"),
        ("models.agent={model: ./no/such/folder}", "models.agent.model: './no/such/folder' is not"),
        ("policies.plain.prompt=terse", "no template 'agents/terse.j2'"),
        ("prompts=nowhere", "not a folder with .j2 files"),
        ("out=.", "holds other files"),
        ("out=job.json/run", "cannot write to"),
    ],
)
def test_bad_input_exits_with_2_before_ray(refusal, override, message):
    status, printed = refusal(override)
    assert status == 2
    assert message in printed


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("scene.j2", "{{ view.scenery }}", "scenery"),
        ("scene.j2", "{{ history[-1].name }}", "no element -1"),
        ("scene.j2", "{{ view.participants[0].bio.occupation }}", "occupation"),
        ("sceen.j2", "x", "Did you mean 'scene.j2'?"),
    ],
)
def test_a_bad_template_exits_with_2_before_ray(refusal, tmp_path, name, text, message):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / name).write_text(text)
    status, printed = refusal("prompts=mine")
    assert status == 2
    assert message in printed


@pytest.mark.parametrize(
    ("response", "expected", "message"),
    [
        (error(404, "The model does not exist"), 2, "Did you mean 'judge'?"),
        (error(401, "Bad key"), 2, "Check models.judge.api_key_env"),
        (error(400, "Unsupported value: temperature"), 2, "temperature: null"),
        (error(503, "Down"), 1, "is up"),
    ],
)
def test_every_model_is_checked_before_work(refusal, server, response, expected, message):
    server.script = lambda body: response if body["model"] == "jugde" else None
    status, printed = refusal("models.judge.model=jugde")
    assert status == expected
    assert message in printed
    assert server.prompts("agent") == []


def test_prompts_are_copied_out_without_overwriting(tmp_path):
    (tmp_path / "scene.j2").write_text("mine")
    cli.prompts(tmp_path)
    assert (tmp_path / "scene.j2").read_text() == "mine"
    assert "one character" in (tmp_path / "agents/sotopia.j2").read_text()


@pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")
def test_a_local_run_stays_on_loopback_and_leaves_no_process(server, tmp_path):
    marker, seen_running = f"DUOLOGUE_TEST_{uuid.uuid4().hex}", []

    def script(body):
        if "lamp" in prompt_of(body) and body["model"] == "judge":
            seen_running.append(len(processes_with(marker)))
            return completion("No verdict.")
        return None

    server.script = script
    config = write_config(tmp_path / "job.json", endpoint_config(server.url, tmp_path / "run"))
    trace = ["strace", "-f", "--seccomp-bpf", "-qq", "-o", tmp_path / "trace"]
    calls = ["-e", "trace=connect,bind,sendto,sendmsg,sendmmsg"]
    # strace waits for every descendant, so the shell reports when the command itself has ended.
    shell = ["sh", "-c", f'{marker}=1 SPT_NOENV=1 "$0" run "$1"; echo "exit $?"', DUOLOGUE, config]
    clean = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
    with subprocess.Popen(
        [*trace, *calls, *shell], env=clean, stdout=subprocess.PIPE, text=True
    ) as run:
        printed = ""
        while "exit " not in printed and (line := run.stdout.readline()):
            printed += line
        assert processes_with(marker) == []

    assert seen_running[0] >= 7
    assert printed.endswith("exit 1\n")
    assert "1 judge:judge failed with malformed_json" in printed
    assert "4/6" in printed
    assert duologue.open_run(tmp_path / "run").scores.height == 28
    addresses = re.findall(r'(?:inet_addr\(|AF_INET6, )"([^"]+)"', (tmp_path / "trace").read_text())
    assert len(addresses) > 20
    assert all(ipaddress.ip_address(a.removeprefix("::ffff:")).is_loopback for a in set(addresses))
