"""Any one method can be deleted with its line in the registry, and the rest still works."""

import os
import shutil
import subprocess
import sys

import pytest

from benchmarks.harness import ROOT
from tests.helpers.support import endpoint_config, write_config

# Plays the job's episodes in one process, and reads them with every command.
PROGRAM = """
import asyncio, functools, sys
from duologue.config.loading import load
from duologue.core.model import ChatReply, Delivery
from duologue.core.questions import answer
from duologue.core.scope import Ledger
from duologue.core.units import run_unit
from duologue.jobs import check, cli, launch, submit
from duologue.jobs.running.cell import Cell

class Model:
    async def deliver(self, request):
        return Delivery(ChatReply('{"action_type": "speak", "argument": "Hello."}'))

async def play(cell):
    respond = functools.partial(answer, prompts=cell.job.prompts, models={"agent": Model()})
    units = [unit for stream in cell.streams() for unit in stream]
    results = [await run_unit(one, Ledger(one.id, 0, respond, None, max_tries=1)) for one in units]
    cell.commit(results)
    return units[0].id

assert cli.__file__.startswith(sys.argv[1])
(cell := Cell(load("job.json"))).begin({})
id = asyncio.run(play(cell))
cell.finish()
for command in ("plan job.json", "status run", f"show run {id} --prompts", "report run"):
    cli.app(command.split(), standalone_mode=False)
"""


@pytest.mark.parametrize("method", ["also", "toma", "omega"])
def test_the_rest_plays_and_reads_episodes(method, tmp_path):
    half_written = shutil.ignore_patterns("*.pyc.*")  # By the other test process.
    package = shutil.copytree(ROOT / "duologue", tmp_path / "code/duologue", ignore=half_written)
    shutil.rmtree(package / "methods" / method)
    registry, line = package / "registry.py", f'    "duologue.methods.{method}",\n'
    registry.write_text(registry.read_text().replace(line, ""))
    write_config(tmp_path / "job.json", endpoint_config("http://127.0.0.1:1/v1", "run", judge=None))
    done = subprocess.run(
        [sys.executable, "-c", PROGRAM, package],
        cwd=tmp_path,
        env=os.environ | {"PYTHONPATH": str(package.parent)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    assert all(text in done.stdout for text in ("run: complete", '"Hello."', "Wrote run/report"))
