"""A run folder that real units fill in this process, without Ray."""

import asyncio
from collections import deque

from duologue.config.loading import load_config
from duologue.jobs.running.cell import Cell
from tests.helpers.support import run_here


def store_run(out, model_for, **keys):
    """`model_for(unit)` gives the model that answers it, or `None` to leave it pending."""
    models = {"m": {"backend": "openai", "model": "big", "base_url": "http://127.0.0.1:1/v1"}}
    config = load_config({"out": str(out), "models": models, **keys})
    (cell := Cell(config)).begin({})

    async def work():
        units = deque(unit for stream in cell.streams() for unit in stream)
        results = []
        while units:
            if model := model_for(unit := units.popleft()):
                results.append((await run_here(unit, model)).result)
                units += results[-1].follow_ups
        cell.commit(results)

    asyncio.run(work())
    cell.finish()
    return out
