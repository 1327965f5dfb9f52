"""Runners that die at chosen moments. They are the inline engine's, so a death takes no time."""

import asyncio
from collections import Counter
from contextvars import ContextVar
from functools import partial
from types import SimpleNamespace

from ray.exceptions import RayActorError

import duologue
from duologue.actors import pools
from duologue.actors.runner import Runner
from duologue.jobs.running import dispatcher
from duologue.store.manifest import Counts
from tests.helpers.support import inline_config

OWN_RUNNER = ContextVar("runner")


class MortalRunner:
    """Its death ends each open call, and each later one, with Ray's error."""

    def __init__(self, runner, dies_in):
        self.runner, self.dies_in, self.death = runner, dies_in, asyncio.Future()

    def die(self):
        for task in (*self.runner._tasks, self.runner._shard._journalling):
            task.cancel()
        if not self.death.done():
            self.death.set_result(None)

    def __getattr__(self, method):
        return SimpleNamespace(remote=partial(self.call, method))

    async def call(self, method, *arguments):
        OWN_RUNNER.set(self)
        if not self.death.done():
            work = asyncio.ensure_future(getattr(self.runner, method)(*arguments))
            await asyncio.wait([work, self.death], return_when=asyncio.FIRST_COMPLETED)
            work.cancel()
        if self.death.done() or self.dies_in(method):
            self.die()
            raise RayActorError
        return work.result()


def use_mortal_runners(monkeypatch, dies_in=lambda method: False):
    async def start_runner(self, index, shard, *, is_spare=False):
        self.opened.append(runner := Runner("inline", shard, 1, self._settings, self._peers))
        return MortalRunner(runner, dies_in)

    monkeypatch.setattr(pools._InlinePools, "start_runner", start_runner)
    monkeypatch.setattr(pools._InlinePools, "stop_runner", lambda _, runner: runner.die())
    monkeypatch.setattr(dispatcher, "RECOVERY_WAIT_S", 0.01)


def test_a_death_that_takes_a_report_or_a_commits_answer_loses_and_doubles_nothing(
    mock_url, tmp_path, monkeypatch
):
    counts, fatal = Counter(), {"start": (1, 2), "report": (2, 4, 6), "commit": (1, 3)}

    def dies_in(method):
        counts[method] += 1
        return counts[method] in fatal.get(method, ())

    use_mortal_runners(monkeypatch, dies_in)
    sizes = {"tasks": {"limit": 48}, "repeats": 3, "max_turns": 2, "concurrency": 60}
    run = duologue.run(inline_config(mock_url, tmp_path, **sizes))
    assert all(counts[method] >= max(numbers) for method, numbers in fatal.items())
    assert set(run.counts.values()) == {Counts(144, 144, 0, 0)}
    assert (run.episodes.height, run.calls.height) == (144, 144 * 3)


def test_a_unit_that_is_known_to_crash_is_not_run_again_when_another_takes_its_result(
    mock_url, tmp_path, monkeypatch
):
    scenarios, crashes = [], []

    class Crashing:
        async def act(self, turn):
            if (scenario := turn.view.scenario) not in scenarios:
                scenarios.append(scenario)
            if scenarios.index(scenario) in (2, 4, 6) and OWN_RUNNER.get(None):
                crashes.append(scenario)
                OWN_RUNNER.get().die()
                await asyncio.Future()
            return {"action_type": "leave"}

    use_mortal_runners(monkeypatch)
    monkeypatch.setattr(pools._InlinePools, "can_isolate", True)
    config = inline_config(mock_url, tmp_path, tasks={"limit": 12, "per_scenario": 1})
    config["policies"]["plain"]["agent"] = Crashing
    run = duologue.run(config | {"concurrency": 1, "judge": None})
    assert run.units.filter(status="failed")["reason"].to_list() == ["plugin_crash"] * 3
    # Once among the others, and once alone.
    assert sorted(map(crashes.count, set(crashes))) == [2, 2, 2]
