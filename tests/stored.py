"""A run folder that real units fill in this process, without Ray."""

import asyncio
from collections import deque

from duologue.actors.writer import Writer
from duologue.config.loading import load_config
from duologue.jobs.episodes import plan_episodes
from duologue.jobs.running import bookkeeping
from duologue.store.folder import Folder
from duologue.store.snapshot import Snapshot
from tests.support import built_in_prompts, run_here


def store_run(out, model_for, **keys):
    """`model_for(unit)` gives the model that answers it, or `None` to leave it pending."""
    models = {"m": {"backend": "openai", "model": "big", "base_url": "http://127.0.0.1:1/v1"}}
    config = load_config({"out": str(out), "models": models, **keys})
    folder = Folder(out)
    plan = plan_episodes(config, built_in_prompts(), Snapshot(folder))
    manifest = bookkeeping.open_books(config, plan.meaning, plan.planned, Snapshot(folder))
    bookkeeping.begin(folder, manifest, plan, {}, print)

    async def work():
        units = deque(unit for stream in plan.streams(Snapshot(folder)) for unit in stream)
        results = []
        while units:
            if model := model_for(unit := units.popleft()):
                results.append((await run_here(unit, model)).result)
                units += results[-1].follow_ups
        await Writer([folder.address]).commit({0: results})

    asyncio.run(work())
    bookkeeping.finish(folder, manifest)
    return out
