"""`job: lookahead` against the mock, beside the same calls made one at a time."""

import asyncio
import tempfile
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import duologue
from benchmarks.harness import mock_endpoint, mock_stats, peak_memory_of_job
from duologue.config.loading import load_config
from duologue.config.models import EndpointModel
from duologue.core.decisions import decide
from duologue.core.model import ChatRequest, Delivery
from duologue.core.questions import answer
from duologue.core.scope import Ledger
from duologue.core.units import run_unit
from duologue.prompts import Prompts
from duologue.serving.endpoint import Endpoint
from duologue.store.folder import Folder
from duologue.store.snapshot import Snapshot

CALLS_PER_CONTEXT = 30
LATENCY_S = 0.2
NUM_SERIAL_CONTEXTS = 5


class Looked(NamedTuple):
    contexts_per_s: float
    peak_bytes: int = 0


def _config(url: str, out: str, **keys: Any) -> dict[str, Any]:
    model = {"backend": "openai", "base_url": url, "max_concurrency": 1000}
    return {
        "out": out,
        "models": {name: model | {"model": name} for name in ("agent", "partner", "judge")},
    } | keys


def play_source(out: str, num_contexts: int) -> None:
    """Episodes of five turns, each of which gives four contexts."""
    with mock_endpoint("--latency-ms", 1) as url:
        keys = {
            "policies": {"plain": {"model": "agent"}},
            "max_turns": 5,
            "repeats": -(-num_contexts // (4 * 48)),
        }
        with tempfile.TemporaryDirectory() as scratch:
            peak_memory_of_job(_config(url, out, **keys), Path(scratch))


def _lookahead(url: str, out: str, source: str, num_contexts: int) -> dict[str, Any]:
    players = {"target": "agent", "partner": "partner", "judge": "judge"}
    settings = players | {"source": source, "contexts": num_contexts, "per_scenario": "all"}
    return _config(url, out, job="lookahead", concurrency=250, lookahead=settings)


def run_lookahead(source: str, num_contexts: int, *mock_options: object) -> Looked:
    with mock_endpoint(*mock_options) as url, tempfile.TemporaryDirectory() as scratch:
        peak = peak_memory_of_job(
            _lookahead(url, f"{scratch}/run", source, num_contexts), Path(scratch)
        )
        run = duologue.open_run(f"{scratch}/run")
        num_calls = run.scan("calls").select("place").collect().height
        scores = run.scan("candidates").select("score").collect()["score"]
        if (num_calls, scores.count()) != (num_contexts * CALLS_PER_CONTEXT, num_contexts * 4):
            raise SystemExit("The job did not store every call and score.")
        return Looked(num_contexts / mock_stats(url)["span_s"], peak)


class _OneAtATime:
    def __init__(self, endpoint: Endpoint, turn: asyncio.Lock) -> None:
        self.endpoint = endpoint
        self._turn = turn

    async def deliver(self, request: ChatRequest) -> Delivery:
        async with self._turn:
            return Delivery(await self.endpoint.complete(request))


def run_serially(source: str) -> Looked:
    """The job's own first units in this process, with never more than one call open."""

    async def run(url: str, out: str) -> None:
        config, prompts = (
            load_config(_lookahead(url, out, source, NUM_SERIAL_CONTEXTS)),
            Prompts.load(),
        )
        turn, stored = asyncio.Lock(), Snapshot(Folder(out))
        models = {
            name: _OneAtATime(Endpoint(name, one), turn)
            for name, one in config.models.items()
            if isinstance(one, EndpointModel)
        }
        respond = partial(answer, prompts=prompts, models=models)
        for unit in config.KIND(config, stored).streams(stored)[0]:
            recall = partial(decide, prompts=prompts, services=None)
            await run_unit(unit, Ledger(unit.id, unit.seed, respond, recall, max_tries=1))
        for model in models.values():
            await model.endpoint.close()

    with mock_endpoint("--sigma", 0) as url, tempfile.TemporaryDirectory() as out:
        asyncio.run(run(url, out))
        stats = mock_stats(url)
    if stats["requests"] != NUM_SERIAL_CONTEXTS * CALLS_PER_CONTEXT:
        raise SystemExit("The serial run did not make every call.")
    return Looked(NUM_SERIAL_CONTEXTS / stats["span_s"])
