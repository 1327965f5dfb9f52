"""Run folders of real units, played in this process, and ways to read a report back."""

import asyncio
import csv
import io
import json
import random
import re
from base64 import b64decode

import pyarrow as pa

from benchmarks.mock_endpoint import fill
from duologue.config.loading import load_config
from duologue.jobs.running.cell import Cell
from duologue.store.parts import PartWriter
from duologue.store.tables import unit_tables
from tests.helpers.steering import Improviser
from tests.helpers.support import invoke, run_here

MODEL = {"backend": "openai", "model": "scripted", "base_url": "http://127.0.0.1:1/v1"}


def play_into(out, model=None, finish=True, **keys):
    """In two commits, so that an unfinished folder has parts to compact."""
    defaults = {"models": {"m": MODEL}, "judge": {"model": "m"}, "tasks": {"limit": 2}}
    config = load_config({"out": str(out)} | defaults | keys)
    cell = Cell(config)
    cell.begin({})
    writer, model = PartWriter(cell.folder), model or Improviser()

    async def run_all(units):
        for unit in units:
            result = (await run_here(unit, model)).result
            yield result.rows()
            async for rows in run_all(result.follow_ups):
                yield rows

    async def collect():
        streams = cell.streams()
        return [rows for stream in streams async for rows in run_all(stream)]

    results = asyncio.run(collect())
    for some in (results[::2], results[1::2]):
        tables = {
            name: [row for one in some for row in one.get(name, ())] for name in unit_tables()
        }
        writer.commit(
            {
                name: [pa.Table.from_pylist(rows, unit_tables()[name])]
                for name, rows in tables.items()
                if rows
            }
        )
    if finish:
        cell.finish()
    return out


def filled(request, high=0.0):
    schema = json.loads(request.schema.text)
    return fill(schema, schema, random.Random(f"{request.prompt}{request.seed}"), high)


class Page:
    def __init__(self, html):
        self.html = html
        self.data = json.loads(re.search(r'id="data">(.*?)</script>', html, re.S)[1])

    def file(self, name):
        address = re.search(rf'download="{re.escape(name)}" href="[^,]*,([^"]*)"', self.html)
        return b64decode(address[1]).decode()

    def rows(self, table):
        return list(csv.DictReader(io.StringIO(self.file(f"{table}.csv"), newline="")))


def report_of(run, *arguments):
    assert invoke("report", run, *arguments).exit_code == 0
    return Page((run / "report.html").read_text())
