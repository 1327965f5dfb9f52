"""Records what a release does for each job in jobs.yaml, through its command line alone.

`python -m tests.pinned.recording` wrote `format-1` with the code of the first release.
"""

import hashlib
import itertools
import json
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil
import yaml

from benchmarks.harness import first_release
from tests.helpers.servers import ScriptedServer, prompt_of, valid_reply
from tests.helpers.support import write_config
from tests.helpers.training import save_tiny_model

HERE = Path(__file__).parent
JOBS = yaml.safe_load((HERE / "jobs.yaml").read_text())
PINNED = HERE / "format-1"
# Longer than a job takes to journal and to commit what it has.
SETTLE_S = 5
SIZES = {"": 1, "k": 1e3, "M": 1e6}


def write_job(name, url, folder):
    """Into `folder`, which is the job's working directory, with the folders that it reads."""
    for needed in JOBS[name].get("after", ()):
        shutil.copytree(PINNED / "finished" / needed, folder / needed)
    endpoint = {"backend": "openai", "model": "mock", "base_url": url}
    keys = {"out": name, "concurrency": 2, "models": {"mock": endpoint}, "embedder": endpoint}
    if name == "train":
        save_tiny_model(folder / "tiny")
        keys["models"]["tiny"] = {"model": "tiny"}
    return write_config(folder / "job.json", keys | JOBS[name]["config"])


def answer(body):
    """High scores are likely, so that the methods which filter by score keep something."""
    return valid_reply(body, high=0.5)


def is_work(body):
    """Preflight checks may change, and how texts are batched for the embedder depends on timing."""
    return "messages" in body and "connection check" not in prompt_of(body)


def hashes(bodies):
    """Of each request as it was sent, with its keys in their order."""
    sent = (json.dumps(body).encode() for body in bodies if is_work(body))
    return sorted(hashlib.sha256(one).hexdigest()[:16] for one in sent)


def figures(plan):
    """A stage's lines that hold numbers. Those of its table are by model and role."""
    found = {}
    for line in plan.partition("The whole job")[0].splitlines():
        words = [word.rstrip(",.") for word in line.split()]
        numbers = [re.fullmatch(r"([\d,.]+)([kM]?)", word) for word in words]
        values = [float(one[1].replace(",", "")) * SIZES[one[2]] for one in numbers if one]
        if values:
            found[" ".join(words[: 2 if len(values) == 7 else 1])] = values
    return found


def _command(*arguments):
    return [sys.executable, "-P", "-m", "jobs", *arguments]


def _record_finished(name, folder):
    with ScriptedServer() as server:
        server.script = answer
        path = write_job(name, server.url, folder)
        plan = subprocess.check_output(_command("plan", path), cwd=folder, text=True)
        subprocess.run(_command("run", path), cwd=folder, check=True)
    # A surrogate is saved in the folder of its episodes.
    made = folder / ("episodes/surrogates" if name == "surrogate" else name)
    _keep(made, PINNED / "finished" / name)
    return {"plan": figures(plan), "requests": hashes(server.bodies)}


def _record_half(name, folder):
    numbers, answered, is_half_done = itertools.count(), [], threading.Event()

    def script(body):
        if is_work(body) and next(numbers) >= JOBS[name]["half"]:
            is_half_done.set()
            time.sleep(10 * SETTLE_S)
        else:
            answered.append(body)
        return answer(body)

    with ScriptedServer() as server:
        server.script = script
        with psutil.Popen(_command("run", write_job(name, server.url, folder)), cwd=folder) as job:
            assert is_half_done.wait(300)
            time.sleep(SETTLE_S)
            _kill(job)
    _keep(folder / name, PINNED / "half-finished" / name)
    return {"answered_in_half": hashes(answered)}


def _kill(job):
    children = job.children(recursive=True)
    job.kill()
    psutil.wait_procs(children, timeout=10)


def _keep(run, target):
    shutil.copytree(run, target, ignore=shutil.ignore_patterns(".*"))


if __name__ == "__main__":
    recorded = {}
    with first_release():
        for name, job in JOBS.items():
            for record in (_record_finished, _record_half)[: 1 + ("half" in job)]:
                with tempfile.TemporaryDirectory() as scratch:
                    recorded[name] = recorded.get(name, {}) | record(name, Path(scratch))
    lines = (f"{json.dumps(name)}: {json.dumps(one)}" for name, one in recorded.items())
    (PINNED / "recorded.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
