"""Whole jobs in this process: the real plan, units and run folder, with no Ray."""

import asyncio
from collections import defaultdict
from itertools import chain

import pyarrow as pa

from duologue.config.loading import load
from duologue.core.services import Services
from duologue.jobs.running.cell import Cell
from duologue.store.parts import PartWriter
from duologue.store.tables import unit_tables
from tests.helpers.steering import HashEmbedder, Improviser
from tests.helpers.support import run_here


def run_locally(out, model=None, fitter=None, **keys):
    """The config has one model, `m`, whose replies `model` gives."""
    config = load({"out": str(out), "models": {"m": {"backend": "local", "model": "tiny"}}} | keys)
    model, services = model or Improviser(), Services(HashEmbedder(), fitter)
    cell = Cell(config)
    rows = defaultdict(list)

    async def run(unit):
        history = cell.histories.read([unit.id])[unit.id]
        ran = await run_here(unit, model, history.stored, services=services)
        for table, own in ran.result.rows().items():
            rows[table] += own
        await run_all(ran.result.follow_ups)

    async def run_all(units):
        await asyncio.gather(*map(run, units))

    while True:
        cell.begin({})
        asyncio.run(run_all(chain(*cell.streams())))
        if rows:
            commit(cell.folder, rows, cell.job.own_schemas)
            rows.clear()
        if not cell.plan_more():
            cell.finish()
            return out


def commit(folder, rows, own_schemas=()):
    schemas = unit_tables() | dict(own_schemas)
    tables = {name: [pa.Table.from_pylist(own, schemas[name])] for name, own in rows.items()}
    PartWriter(folder).commit(tables, schemas.__getitem__)
