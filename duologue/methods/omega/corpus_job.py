"""`job: corpus` has an expert play each task, with strategies injected, until an attempt passes."""

from collections.abc import Iterable, Iterator, Mapping
from types import MappingProxyType
from typing import Any

import msgspec
import polars as pl

from duologue.agents.policy import Policy
from duologue.config.export import ExportConfig
from duologue.config.policies import PlayerConfig
from duologue.config.schema import Config
from duologue.core.tasks import Task
from duologue.core.units import Unit
from duologue.data.held_out import evaluation_scenarios, name_some
from duologue.envs.sotopia.environment import Sotopia
from duologue.errors import InputError
from duologue.kinds.base import JobKind
from duologue.kinds.examples import style_of
from duologue.kinds.groups import UnitGroup
from duologue.methods.omega.attempt import TURNS_PAST_THE_LAST, CorpusPlayers, Recipe
from duologue.methods.omega.config import CorpusConfig
from duologue.methods.omega.corpus import CorpusTask
from duologue.methods.omega.export import collect_examples
from duologue.methods.omega.statistics import split_by_kept
from duologue.methods.omega.status import corpus_parts
from duologue.methods.omega.tables import OMEGA_TABLES
from duologue.show.replay import RebuiltCall, replay
from duologue.store.dataset import Style
from duologue.store.manifest import Fingerprint, Manifest
from duologue.store.snapshot import Snapshot
from duologue.store.task_table import read_tasks
from duologue.terminal import Printable


class CorpusJob(JobKind):
    """Has an expert play each task, with strategies injected, until an attempt passes."""

    name = "corpus"
    Settings = CorpusConfig
    tables = MappingProxyType({"attempts": OMEGA_TABLES["attempts"]})
    reads_policies = is_evaluation = False

    @classmethod
    def adapter_users(cls, config: Config) -> dict[str, tuple[PlayerConfig, Policy]]:
        expert = config.settings.expert
        return (
            {"corpus.expert": (expert, config.settings.players().expert)} if expert.adapter else {}
        )

    def prepare(self) -> None:
        config, settings, stored, tasks = self.config, self.settings, self.stored, self.tasks
        self.require_pairs("job", "corpus")
        players, recipe, env = settings.players(), settings.recipe, _environment(config)
        if held_out := [
            one for one in dict.fromkeys(t.scenario for t in tasks) if one in evaluation_scenarios()
        ]:
            overlap = (
                f"{len(held_out):,} of these scenarios are SOTOPIA's evaluation scenarios "
                f"({name_some(held_out)})"
            )
            if not settings.allow_evaluation_scenarios:
                raise InputError(
                    f"tasks: {overlap}. Leave them out with tasks.split: train. If the model will "
                    "never be tested on them, set corpus.allow_evaluation_scenarios: true."
                )
            self.warnings.append(f"{overlap}.")

        if env.max_turns <= recipe.routing.native_turns:
            raise InputError(
                f"max_turns: should be more than corpus.native_turns "
                f"({recipe.routing.native_turns}), or no rating would ever steer a turn."
            )
        if others := read_tasks(stored.folder).keys() - {task.id for task in tasks}:
            self.messages.append(
                f"{stored.folder.label} also holds {len(others):,} tasks that are not this "
                "job's, and an export will include them. To be rid of them, use another out."
            )
        if self.judges:
            self.messages.append(
                "A corpus is not judged as it is made. Afterwards, run job: judge on it."
            )
        self._unit = lambda task, repeat: CorpusTask(
            task, repeat, players, recipe, env, config.seed
        )
        total = len(tasks) * config.repeats * self.chosen.scale
        left, planned = self.count_left(self.name, (unit.id for unit in self.units()), total)
        self.groups = [
            UnitGroup(self.name, total, left, lambda some, _: [self._unit(one, 0) for one in some])
        ]
        self.planned = {self.name: planned}
        self.fingerprint = self.describe(players.recorded, env=env, method=recipe)

    def units(self) -> Iterator[CorpusTask]:
        return (self._unit(task, n) for n in range(self.config.repeats) for task in self.tasks)

    def streams(self, snapshot: Snapshot) -> list[Iterator[Unit]]:
        return [(unit for unit in self.units() if unit.id not in self.stored.done)]

    def plan_notes(self) -> list[str]:
        return ["A corpus task is expected to take one attempt, and half of them to negotiate."]

    def examples_to_come(self, wanted: ExportConfig | None) -> tuple[Style, int] | None:
        expert, variant = self.fingerprint.policies["expert"], self.settings.variant
        count = self.groups[0].total * (self.config.max_turns + TURNS_PAST_THE_LAST)
        return (style_of(expert, self.fingerprint, variant, None), count) if wanted else None

    @classmethod
    def status(cls, snapshot: Snapshot, manifest: Manifest) -> Iterable[Printable]:
        is_complete = len(snapshot.ids("ok", cls.name)) >= manifest.counts[cls.name].planned
        return corpus_parts(snapshot, is_complete=is_complete)

    @classmethod
    def episodes_by_policy(cls, snapshot: Snapshot) -> pl.LazyFrame:
        return split_by_kept(snapshot.scan("episodes"), snapshot.scan("attempts"))

    @classmethod
    async def replay_play(
        cls, snapshot: Snapshot, fingerprint: Fingerprint, row: Mapping[str, Any], task: Task
    ) -> list[RebuiltCall]:
        stored = fingerprint.policies
        players = msgspec.convert(
            {name: one.settings for name, one in stored.items()}, CorpusPlayers
        )
        recipe = msgspec.convert(fingerprint.method, Recipe)
        env = msgspec.convert(fingerprint.env, Sotopia)
        unit = CorpusTask(task, row["repeat"], players, recipe, env, fingerprint.seed)
        number = next(
            n for n in range(recipe.max_attempts) if unit.episode_id(n) == row["episode_id"]
        )
        return await replay(snapshot, unit, unit.run, list(stored.values()), f"{number}/")

    training_examples = staticmethod(collect_examples)


def _environment(config: Config) -> Sotopia:
    if not {"speak", "leave"} <= set(config.action_types):
        raise InputError("action_types: a corpus has speech and leaves in it. Add speak and leave.")
    if config.order != "round-robin":
        raise InputError("order: the seats of a corpus take turns. Remove it.")
    return Sotopia(
        max_turns=config.max_turns, max_passes=None, action_types=config.env.action_types
    )
