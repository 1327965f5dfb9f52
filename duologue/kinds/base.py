"""`JobKind`: the one description of a kind of job."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple

import polars as pl
import pyarrow as pa

from duologue import registry
from duologue.agents.policy import Policy
from duologue.config.export import ExportConfig
from duologue.config.policies import AdapterConfig, PlayerConfig
from duologue.config.schema import Config
from duologue.config.sections import with_replaced
from duologue.config.tasks import TasksConfig
from duologue.core.cases import Case
from duologue.core.dry_run import TURN_LIMIT
from duologue.core.environment import Environment
from duologue.core.episode import sample_episode
from duologue.core.questions import Question
from duologue.core.services import Services
from duologue.core.tasks import NUM_SEATS, Task
from duologue.core.units import Result, Unit
from duologue.data.selection import Selection, select_tasks
from duologue.errors import InputError
from duologue.hashing import digest
from duologue.judging.judging import Judging, Scorer, judging_kind
from duologue.kinds.adapters import Adapters, check_adapters
from duologue.kinds.chosen_seats import scored_by, training_tasks
from duologue.kinds.episode_examples import prompting_of
from duologue.kinds.groups import UnitGroup, episodes_of_dry_runs
from duologue.kinds.players import Described, describe
from duologue.kinds.samples import SampleEpisodes, SampleTasks, spread, stored_samples
from duologue.kinds.stored import StoredRunHooks
from duologue.kinds.unjudged import count_unjudged, to_judge, unjudged
from duologue.paths import is_within
from duologue.plugin import Plugin
from duologue.prompts import Prompts
from duologue.store.adapter import Adapter
from duologue.store.dataset import Style
from duologue.store.id_set import IdSet
from duologue.store.manifest import FILE, Fingerprint, Manifest, for_record, read_manifest
from duologue.store.run import Run
from duologue.store.snapshot import Snapshot
from duologue.validation import Checked

# The units that a group's examples are chosen from.
MAX_CANDIDATES = 200
# Stands in for tasks that an earlier stage has yet to write.
ONE_TASK = TasksConfig(source="bundled", limit=1)


class Tasks(NamedTuple):
    """Some chosen tasks. If they are yet to be written, each one here stands for `scale`."""

    selection: Selection
    distinct: list[Task]
    samples: SampleTasks
    scale: int = 1


_EDITED_CLASS = re.compile(r"\S+\.(game|plugin)\.source:")


class Replanned(NamedTuple):
    """How a result has changed a job: streams that can now start, and plays that never will."""

    streams: Sequence[Iterator[Unit]]
    num_skipped: int


@dataclass
class _Listed:
    total: int = 0
    left: int = 0
    num_new: int = 0
    candidates: list[Unit] = field(default_factory=list)


class JobKind(StoredRunHooks):
    """The base class of a kind of job.

    A subclass defines `units`, and may define `Settings`, `tables`, `summary` and `name`. Its
    methods can read `settings`, `tasks`, `policies` and `config`.
    """

    name: ClassVar[str] = ""
    """The name of your config section. The default is the class's name in snake case."""
    # The config section's key, where it is not `name`.
    section: ClassVar[str | None] = None
    Settings: ClassVar[type[Checked] | None] = None
    """Your subclass of `duologue.Settings`, which validates that section."""
    # Without `source`, it adds to the run in `out`.
    works_in_place: ClassVar[bool] = False
    needs_models: ClassVar[bool] = True
    reads_policies: ClassVar[bool] = True
    can_be_piloted: ClassVar[bool] = True
    # Whether its scores evaluate its policies, so that adapters should not know its scenarios.
    is_evaluation: ClassVar[bool] = True
    # Those that `wrap_up` needs. A dry run finds the units' own.
    services: frozenset[str] = frozenset()
    # The user's class that this kind was loaded from.
    plugin: ClassVar[Plugin | None] = None
    own_schemas: ClassVar[Mapping[str, pa.Schema]] = MappingProxyType({})
    settings: Any
    """Your config section, validated."""
    config: Config
    """The job's config. Only `config.repeats` is public."""

    def __init__(
        self,
        config: Config,
        stored: Snapshot,
        coming: "Mapping[str, JobKind] | None" = None,
        *,
        is_in_use: bool = False,
    ) -> None:
        """`coming` holds the earlier stages that have work left, by their `out`.

        `is_in_use` says that a later stage has begun with this one's output.
        """
        self.stored, self.coming, self.is_in_use = stored, coming or {}, is_in_use
        # Those of `coming` that it reads.
        self.awaits: set[str] = set()
        self.config = with_replaced(config, AdapterConfig, self._adapter_to_come)
        self.settings, self.prompts = self.config.settings, Prompts.load(config.prompts)
        self.messages: list[str] = []
        self.warnings: list[str] = []
        # The weights that surrogates start from, by key.
        self.saved_weights: dict[str, Any] = {}
        self.prepare()
        for method in registry.methods():
            method.check_tasks(self)

    @classmethod
    def section_key(cls) -> str:
        return cls.section or cls.name

    @classmethod
    def check_config(cls, config: Config) -> None:
        """Raises `ValueError` for keys that do not fit this kind together."""
        if config.source:
            key = (
                cls.section_key()
                if cls.Settings and "source" in cls.Settings.model_fields
                else "tasks"
            )
            raise ValueError(f"source: Only job: judge reads a run. Did you mean {key}.source?")

    @classmethod
    def shares_budget(cls, keys: Mapping[str, Any]) -> bool:
        """Whether a pipeline's top-level `budget` holds for a stage with these keys."""
        return True

    @classmethod
    def reads_a_run(cls, config: Config) -> bool:
        """Whether it reads a run folder that no key of its config names."""
        return cls.works_in_place and not config.source

    @classmethod
    def adapter_users(cls, config: Config) -> dict[str, tuple[PlayerConfig, Policy]]:
        """Each player that has an adapter, by its key."""
        policies = config.policies.items()
        return {f"policies.{name}": (one, one.build(name)) for name, one in policies if one.adapter}

    # What the job is made of

    def prepare(self) -> None:
        """Reads and checks the job's inputs."""
        size = max((task.num_seats for task in self.tasks), default=NUM_SEATS)
        self.check_policies([(one,) * size for one in self.policies.values()])

    def units(self) -> Iterable[Any]:
        """Yields every unit. It is called several times, and must yield the same ones."""
        raise NotImplementedError

    def summary(self, run: Run) -> Mapping[str, pl.DataFrame]:
        """A dict of polars frames by title. It is called when the job ends, and `status` and the
        report show the result.
        """
        return {}

    @cached_property
    def chosen(self) -> Tasks:
        chosen = self.choose_tasks(self.config.tasks, self.config.out)
        self.messages += chosen.selection.notes
        return chosen

    @cached_property
    def tasks(self) -> Sequence[Task]:
        """A list of each `Task` that the config chose."""
        return self.chosen.distinct

    @cached_property
    def sample_tasks(self) -> SampleTasks | None:
        return self.chosen.samples

    @cached_property
    def credit(self) -> str | None:
        return self.chosen.selection.credit

    @cached_property
    def policies(self) -> dict[str, Policy]:
        """A dict of each `Policy` by name."""
        return {
            name: one.build(name, self.config.models)
            for name, one in self.config.policy_configs().items()
        }

    @cached_property
    def judges(self) -> Sequence[Scorer]:
        return self.config.judges()

    @cached_property
    def fingerprint(self) -> Fingerprint:
        """All that decides the results, so that a resume cannot mix two experiments."""
        return self.describe(self.policies.values(), self.judges, env=self.config.env)

    @cached_property
    def retired(self) -> Collection[str]:
        """The folder's policies whose episodes this job neither plays nor judges."""
        folder = self.stored.folder
        return read_manifest(folder).retired.policies if folder.exists(FILE) else ()

    def check_retired(self) -> None:
        for name in (one for one in self.retired if one in self.fingerprint.policies):
            raise InputError(
                f"out: {name} is retired in {self.stored.folder.label}. To resume it, first run a "
                "config that plays it. Or choose another out."
            )

    @property
    def template_folders(self) -> set[str]:
        return {task.template_folder for task in self.tasks} or {""}

    @property
    def has_fractions(self) -> bool:
        return self.config.has_fractions

    @cached_property
    def adapters(self) -> Adapters:
        users = self.adapter_users(self.config).items()
        playing = {key: one for key, one in users if one[1].name in self.fingerprint.policies}
        return check_adapters(
            self.config, playing, self.prompts, self.tasks if self.is_evaluation else ()
        )

    # Its units, counted and listed

    def tracked_units(self) -> Iterable[Unit]:
        return self.units()

    @cached_property
    def _listed(self) -> dict[tuple[str, tuple[str, ...]], _Listed]:
        known, listed = IdSet(self.stored.ids()), defaultdict[Any, _Listed](_Listed)
        draws = random.Random(0)
        for unit in self.tracked_units():
            own, id = listed[unit.kind, unit.models], unit.id
            own.total += 1
            own.left += id not in self.stored.done
            own.num_new += id not in known
            # A reservoir sample, so that it stands for the whole job.
            if (slot := draws.randrange(own.total)) < MAX_CANDIDATES:
                own.candidates[slot : slot + (own.total > MAX_CANDIDATES)] = [unit]
        return listed

    @cached_property
    def groups(self) -> Sequence[UnitGroup]:
        scale = self.chosen.scale if self.tasks else 1
        return [
            UnitGroup(kind, one.total * scale, one.left * scale, partial(_by_size, one.candidates))
            for (kind, _), one in self._listed.items()
        ] + self.judging_groups()

    @cached_property
    def planned(self) -> Mapping[str, int]:
        """How many units the folder will hold when the job is done, by kind, without follow-ups."""
        planned = Counter({kind: len(self.stored.ids(kind=kind)) for kind, _ in self._listed})
        for (kind, _), one in self._listed.items():
            planned[kind] += one.num_new
        return planned

    def streams(self, snapshot: Snapshot) -> Sequence[Iterator[Unit]]:
        """The units left to run, given the folder as it is. Those of a stream share models."""

        def stream(key: tuple[str, tuple[str, ...]]) -> Iterator[Unit]:
            own = (unit for unit in self.tracked_units() if (unit.kind, unit.models) == key)
            return (unit for unit in own if unit.id not in self.stored.done)

        return [*unjudged(snapshot, self.judges, self.fingerprint.seed), *map(stream, self._listed)]

    def to_serve(self, samples: Sequence[Question[Any]]) -> Sequence[Question[Any]]:
        """Those of the units' questions whose models the job has to start and check."""
        return samples

    @cached_property
    def templates(self) -> set[str]:
        """The names of those that its players use. A stored player may have had other texts."""
        players = (*self.fingerprint.policies.values(), *self.fingerprint.judges.values())
        used = (pair for player in players for pair in player.prompts.items())
        return {name for name, hash in used if hash == digest(self.prompts.sources.get(name))}

    # Around the units

    def before_writing(self, manifest: Manifest) -> None:
        """The last chance to refuse the job, or to add to run.json."""

    def set_up(self) -> None:
        """Runs once the folder exists and the models are up, before any unit."""

    @property
    def observed_tables(self) -> Sequence[str]:
        """Those whose rows `replan_after` needs."""
        return ()

    def replan_after(self, result: Result) -> Replanned | None:
        """If there are `observed_tables`, it is given every result once it is stored."""
        return None

    def replanned_manifest(self, manifest: Manifest) -> Manifest:
        """A copy of run.json as the results so far have changed it."""
        return manifest

    @property
    def needs_wrap_up(self) -> bool:
        return False

    def wrap_up(self, services: Services | None) -> None:
        """Runs when the units are done, while the services are still up."""

    @property
    def waiting(self) -> Mapping[str, int]:
        """Of the units that are left, those that only a later round can list, by kind."""
        return {}

    def has_another_round(self) -> bool:
        """Asked when the units are done. If true, the job is planned again, on the same models."""
        return False

    def after_finishing(self) -> None:
        """Runs when the folder has been compacted."""

    def plan_notes(self) -> Iterable[str]:
        """What `duologue plan` says besides its figures."""
        return ()

    def explain_changes(self, changes: list[str]) -> tuple[list[str], str]:
        """The ways in which this job differs from the one in its folder, and what to do."""
        return (
            [
                line + " (the class has been edited)" * bool(_EDITED_CLASS.match(line))
                for line in changes
            ],
            "Choose another out, undo the change, or rename the changed policy or judge.",
        )

    # What a later stage can count on while this one has work left. Each is an upper bound.

    @cached_property
    def episodes_to_come(self) -> SampleEpisodes | None:
        if not (self.has_episodes and self.sample_tasks):
            return None
        return episodes_of_dry_runs(self.groups, self.sample_tasks)

    def tasks_to_come(self, wanted: TasksConfig) -> tuple[SampleTasks, int] | None:
        """Samples, and the number of tasks."""
        return None

    def examples_to_come(self, wanted: ExportConfig | None) -> tuple[Style, int] | None:
        """The style and the number of the training examples in an export, or of this export."""
        if not (wanted and (coming := self.episodes_to_come)):
            return None
        label, folders = self.config.out, self.template_folders
        scored_by(self.fingerprint, wanted, label)
        if not (wanted.allow_evaluation_scenarios or self.awaited(self.config.tasks.source)):
            training_tasks(self.tasks, self.fingerprint, label)
        style, _ = prompting_of(self.fingerprint, folders, wanted, label)
        moves = Counter(move.seat for move in coming.longest.moves)
        most = min(coming.num_seats * max(moves.values(), default=0), coming.total * moves.total())
        return style, most * (2 if style.variant == "joint" else 1)

    def adapter_to_come(self) -> Adapter | None:
        return None

    # For subclasses to use

    def awaited(self, path: str | None) -> "JobKind | None":
        """The earlier stage that has yet to write this path."""
        found = next((out for out in self.coming if is_within(path, out)), None)
        self.awaits |= {found} if found else set()
        return self.coming[found] if found else None

    def choose_tasks(self, wanted: TasksConfig, out: str | None = None) -> Tasks:
        to_come = None
        if earlier := self.awaited(wanted.source):
            to_come = earlier.tasks_to_come(wanted)
            wanted = ONE_TASK.model_copy(update={"tested_seat": wanted.tested_seat})
        selection = select_tasks(wanted, self.config.seed, out, self.config.game)
        tasks = list({task.id: task for task, _ in selection.assignments}.values())
        return Tasks(selection, tasks, *to_come or (SampleTasks.of(tasks), 1))

    def describe(
        self,
        players: Iterable[Described] = (),
        judges: Iterable[Described] = (),
        *,
        env: object = None,
        method: object = None,
        has_tested_seats: bool = False,
    ) -> Fingerprint:
        return Fingerprint(
            seed=self.config.seed,
            env=for_record(env.for_record() if isinstance(env, Environment) else env or {}),
            has_tested_seats=has_tested_seats,
            policies=describe(players, self.config, self.prompts, self.template_folders),
            judges=describe(judges, self.config, self.prompts, self.template_folders),
            job=self.name,
            method=for_record(method or {}),
        )

    def require_pairs(self, key: str, what: str) -> None:
        """Refuses tasks that `what` is not defined for, before any work."""
        for task in self.tasks:
            if task.num_seats > NUM_SEATS:
                raise InputError(
                    f"{key}: {what} is defined for two seats, and task '{task.id}' has "
                    f"{task.num_seats}. Choose other tasks, as with tasks.seats: 2."
                )
            if task.is_game:
                raise InputError(f"{key}: {what} is defined for SOTOPIA, and not for a game.")

    def check_policies(self, seatings: Collection[Sequence[Policy]]) -> None:
        for method in registry.methods():
            method.check_policies(self, seatings)

    def judging_groups(self, num_others: int = 0) -> list[UnitGroup]:
        """For stored episodes. `num_others` are those that no unit of this job stands for."""
        played = to_judge(self.stored, self.retired)["episode_id"] if self.judges else ()
        return [
            self.judging_group(judge, num_others, count_unjudged(played, judge, self.stored))
            for judge in self.judges
        ]

    def judging_group(self, judge: Scorer, total: int, left: int) -> UnitGroup:
        def examples(tasks: Sequence[Task], case: Case | None) -> list[Unit]:
            if case and (samples := self.episodes_to_judge):
                episodes = samples.for_case(case)
            else:
                length = min(self.fingerprint.env.get("max_turns") or 0, TURN_LIMIT)
                episodes = [sample_episode(task, length) for task in tasks]
            return [Judging(judge, "", one, 0) for one in episodes]

        return UnitGroup(judging_kind(judge.name), total, left, examples)

    @cached_property
    def episodes_to_judge(self) -> SampleEpisodes | None:
        return stored_samples(self.stored.folder)

    def count_left(self, kind: str, ids: Iterable[str], total: int) -> tuple[int, int]:
        """Of `total` units: how many are left, and how many the folder will hold with them."""
        known, num_found, left = IdSet(self.stored.ids(kind=kind)), 0, total
        for id in ids:
            if num_found == len(known):
                break  # All the others are new, and listing millions of them takes minutes.
            num_found += id in known
            left -= id in self.stored.done
        return left, len(known) + total - num_found

    def _adapter_to_come(self, config: AdapterConfig) -> AdapterConfig | None:
        if not (earlier := self.awaited(config.path)):
            return config
        adapter = earlier.adapter_to_come()
        return config.standing_for(adapter) if adapter else None


def _by_size(units: Sequence[Unit], _: Sequence[Task], case: Case | None) -> list[Unit]:
    """A unit's size is mostly that of its task."""
    ordered = sorted(units, key=lambda unit: len(repr(unit)))
    return spread(ordered) + ordered[-1:] * bool(case and case.is_bound)
