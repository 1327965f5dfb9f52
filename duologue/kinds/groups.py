"""Groups of units that ask alike, and what dry runs of their examples show."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import astuple

from duologue.core.cases import TEXT_CHARS, Case, filler
from duologue.core.dry_run import TURN_LIMIT, Asked, DryRunPath, Trace, dry_run, paths_of
from duologue.core.episode import Episode
from duologue.core.model import Sampling, Schema
from duologue.core.prompt import Prompt
from duologue.core.questions import Question
from duologue.core.scope import DryRunState
from duologue.core.tasks import Task
from duologue.core.units import Unit
from duologue.errors import Failure, InputError
from duologue.kinds.samples import SampleEpisodes, SampleTasks
from duologue.memo import memoized
from duologue.prompts import Prompts
from duologue.store.episodes import stored_episode
from duologue.threads import run_async

# Of each group. With `None` for the case, the examples are only checked, and not measured.
Examples = Callable[[Sequence[Task], Case | None], Sequence[Unit]]
TRIAL = "That was a trial on made-up replies, before any work."


class UnitGroup(NamedTuple):
    """Units of one kind that ask alike but for their tasks: how many, and how many are left.

    `examples` gives some on these tasks. One unit does the work of `times` examples.
    """

    kind: str
    total: int
    left: int
    examples: Examples
    times: int = 1
    # Whether any of the job's other units may bring such units about.
    may_follow: bool = False
    # False for further work of units that another group has counted.
    is_counted: bool = True


def traces_of(
    units: Iterable[Unit], case: Case, state: DryRunState | None = None, *, is_varied: bool = False
) -> list[Trace]:
    """A dry run of each path through each unit."""
    paths = [path for unit in units for path in paths_of(unit, case)]
    return _run(paths, case, state or DryRunState(TURN_LIMIT, case.is_bound), is_varied)


def _run(
    paths: Iterable[DryRunPath], case: Case, state: DryRunState, is_varied: bool
) -> list[Trace]:
    async def run_all() -> list[Trace]:
        return [await dry_run(path, case, state, is_varied=is_varied) for path in paths]

    try:
        return run_async(run_all())
    except Failure as failure:
        raise InputError(f"{failure.detail}\n{TRIAL}") from None


def prompt_of(question: Question[Any], prompts: Prompts) -> str:
    """A fault in a template is a fault in the input."""
    try:
        prompts.schema_note(question.schema.text)
        if prompt := question.prompt(prompts):
            return prompt
    except Failure as failure:
        raise InputError(failure.detail) from None
    raise InputError(f"prompts: the {question.role}'s template gives no text.")


@dataclass
class Needs:
    """What some groups of units need, as dry runs of them show."""

    # One question of each kind, to check its model with.
    asked: list[Asked] = field(default_factory=list)
    services: set[str] = field(default_factory=set)
    # The models that must be up together, for each unit.
    models: set[tuple[str, ...]] = field(default_factory=set)
    # By kind of unit: how many there are, follow-ups included, and the most calls that one makes.
    num_units: Counter[str] = field(default_factory=Counter)
    max_calls: Counter[str] = field(default_factory=Counter)

    @property
    def samples(self) -> list[Question[Any]]:
        return [one.question for one in self.asked]


class Survey:
    """Dry-runs a job's groups. `whole` is for all of their units, and `left` for those to do."""

    def __init__(
        self, groups: Sequence[UnitGroup], tasks: Sequence[Task], prompts: Prompts
    ) -> None:
        self.whole, self.left = Needs(), Needs()
        state, checked = DryRunState(TURN_LIMIT, is_bound=False, tried=set()), set[object]()
        for group in groups:
            is_left = group.left or (group.may_follow and any(one.left for one in groups))
            examples = group.examples(tasks[:1], None) if group.total or is_left else ()
            cases = (Case.EXPECTED, Case.MOST)
            paths = [path for one in examples for case in cases for path in paths_of(one, case)]
            distinct = [path for n, path in enumerate(paths) if path not in paths[:n]]
            run = partial(_run, distinct, Case.EXPECTED, state, False)
            traces = memoized(("survey", *distinct), run)
            _add(self.whole, group.kind, group.total * group.is_counted, traces)
            _add(self.left, group.kind, group.left * group.is_counted, traces if is_left else ())
            if prompts.origins and not (seats := _seats_of(group, examples)) <= checked:
                checked |= seats
                varied = group.examples(_varied(tasks), None)
                _render([*traces, *traces_of(varied, Case.EXPECTED, is_varied=True)], prompts)
        for needs in (self.whole, self.left):
            # A model that a unit holds is started, even if no dry run happened to ask it.
            unasked = set(chain(*needs.models)) - {one.model for one in needs.samples}
            needs.asked += [Asked(any_question(model), TEXT_CHARS) for model in sorted(unasked)]


def any_question(model: str, chars: int = 1, sampling: Sampling | None = None) -> Prompt:
    """Stands for questions that are not known yet."""
    sampling = sampling or Sampling(None, None, 1024)
    return Prompt("agent", model, filler(chars), sampling, Schema("prose", ""))


def _add(needs: Needs, kind: str, count: int, traces: Sequence[Trace]) -> None:
    own = [one for one in traces if one.unit.kind == kind]
    follow_ups = Counter(one.unit.kind for whole in own for one in whole.with_follow_ups()[1:])
    # The latest of each, whose prompt is the longest.
    samples = {_kind_of(one.question): one for one in needs.asked}
    for whole in traces:
        for trace in whole.with_follow_ups():
            needs.services |= trace.services
            needs.models.add(trace.unit.models)
            needs.max_calls |= Counter({trace.unit.kind: len(trace.asked)})
            for one in trace.asked:
                samples[_kind_of(one.question)] = one
                if (model := one.question.model) not in trace.unit.models:
                    raise InputError(
                        f"job: a unit asks model '{model}', which it does not hold. Name it "
                        "in a `model` key of the job's settings, or give the unit its policy."
                    )
    needs.asked = list(samples.values())
    needs.num_units.update(
        {kind: count} | {one: count * n // len(own) for one, n in follow_ups.items()}
    )


def _kind_of(question: Question[Any]) -> object:
    return question.model, question.role, question.schema, question.sampling


def _seats_of(group: UnitGroup, examples: Sequence[Unit]) -> set[object]:
    """So that a policy's templates are checked once for each seat, however many pairings it has."""
    seated = (pair for one in examples for pair in enumerate(getattr(one, "policies", ())))
    return {group.kind, *((seat, policy.name) for seat, policy in seated)}


def _varied(tasks: Iterable[Task]) -> list[Task]:
    """One task for each set of bio fields that can be seen."""
    shapes = {
        (
            task.scenario.relationship,
            task.relationships,
            *(bool(x) for one in task.characters for x in astuple(one)),
        ): task
        for task in tasks
    }
    return list(shapes.values())


def _render(traces: Iterable[Trace], prompts: Prompts) -> None:
    for trace in (one for whole in traces for one in whole.with_follow_ups()):
        for asked in trace.asked:
            prompt_of(asked.question, prompts)


def episodes_of_dry_runs(groups: Sequence[UnitGroup], tasks: SampleTasks) -> SampleEpisodes | None:
    """The most that these groups' units can leave in `episodes`."""

    def played(group: UnitGroup, case: Case) -> list[list[tuple[Episode, Mapping[str, Any]]]]:
        """For each dry run, its episodes with their rows."""
        by_id = {task.id: task for task in tasks.for_case(case)}
        traces = traces_of(group.examples(list(by_id.values()), case), case)
        return [
            [
                (stored_episode(row, by_id.get(row["task_id"], tasks.longest)), row)
                for row in msgspec.to_builtins(trace.rows.get("episodes", ()))
            ]
            for trace in traces
        ]

    usual, longest, counts, thought_chars = list[Episode](), list[Episode](), Counter[str](), 0
    for group in (one for one in groups if one.total):
        most: Counter[str] = Counter()
        for run in played(group, Case.RETRIED):
            own: Counter[str] = Counter()
            for episode, row in run:
                tested = row.get("tested_seat")
                seats = range(episode.task.num_seats) if tested is None else [tested]
                thoughts = [
                    t["thought"] for t in row["turns"] if t.get("thought") and t["seat"] in seats
                ]
                own.update(episodes=1, seats=len(seats), thoughts=len(thoughts))
                thought_chars = max([thought_chars, *map(len, thoughts)])
                longest = [max([*longest, episode], key=lambda one: len(str(one.moves)))]
            most |= own
        counts.update({key: n * group.total for key, n in most.items()})
        if most and not usual:
            usual = [episode for run in played(group, Case.EXPECTED) for episode, _ in run]
    if not longest:
        return None
    sizes = counts["seats"], counts["thoughts"], thought_chars
    return SampleEpisodes(counts["episodes"], tasks, usual, longest[0], *sizes)
