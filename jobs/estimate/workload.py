"""What each kind of job is reduced to for counting, and what it leaves to later stages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from duologue.config.schema import Config
from duologue.config.tasks import TasksConfig
from duologue.jobs.estimate.material import Dialogues, Tasks, stored_dialogues
from duologue.jobs.estimate.meter import Meter, Questions, Tally
from duologue.jobs.running.plan import Plan
from duologue.paths import is_within
from duologue.prompts import Prompts
from duologue.store.folder import Folder
from duologue.store.snapshot import Snapshot
from duologue.world.tasks import NUM_SEATS


class Batch(NamedTuple):
    """Units that ask alike. `asks` is what one of them does, and `models` must be up together."""

    kind: str
    total: int
    left: int
    asks: Callable[[Meter], Tally]
    models: Sequence[str] = ()


class Written(NamedTuple):
    """The tasks that `job: scenarios` will leave, at most."""

    tasks: Tasks
    pairs: int

    def selected(self, config: TasksConfig) -> tuple[Tasks, int]:
        each = config.sample or self.pairs
        each = min(each, config.per_scenario or each)
        num_scenarios = len(config.scenarios or ()) or self.tasks.num_scenarios
        count = min(num_scenarios * each, config.limit or num_scenarios * each)
        tasks = self.tasks._replace(num_scenarios=min(num_scenarios, count))
        return tasks, count * (NUM_SEATS if config.is_split_a_file else 1)


class Examples(NamedTuple):
    """At most so many training examples, and the style of their prompts."""

    total: int
    prompt: str
    thought: str | None


@dataclass
class Output:
    dialogues: Dialogues | None = None
    written: Written | None = None
    examples: Callable[[str, str | None], Examples] | None = None


@dataclass
class Workload:
    batches: list[Batch]
    # One question of each sort in the whole job, as its opening check asks them.
    samples: Questions = ()
    embeds: bool = False
    uses_surrogate: bool = False
    output: Output = field(default_factory=Output)
    notes: list[str] = field(default_factory=list)


class Job(NamedTuple):
    """`coming` holds what earlier stages have yet to leave, by their `out`.

    `plan` is made with stand-ins for that, as is `stand_in`, or is `None` if none would do.
    """

    config: Config
    stand_in: Config
    prompts: Prompts
    stored: Snapshot
    plan: Plan | None
    coming: dict[str, Output]

    def awaited(self, path: str | None) -> Output | None:
        return next((one for out, one in self.coming.items() if is_within(path, out)), None)

    def tasks(self) -> tuple[Tasks, int]:
        """With how many of them each of the plan's tasks stands for."""
        assert self.plan
        if (source := self.awaited(self.config.tasks.source)) and source.written:
            return source.written.selected(self.config.tasks)
        return Tasks.of(self.plan.tasks), 1

    def dialogues(self, path: str) -> Dialogues | None:
        source = self.awaited(path)
        return source.dialogues if source else stored_dialogues(Folder(path))
