"""The calls of `job: lookahead`."""

from functools import partial

from msgspec import structs

from duologue.config.lookahead import LookaheadConfig
from duologue.errors import InputError
from duologue.jobs.estimate.judging import judging_asks
from duologue.jobs.estimate.material import Dialogue, Dialogues, filler, go_on
from duologue.jobs.estimate.meter import Meter, Tally
from duologue.jobs.estimate.workload import Batch, Examples, Job, Output, Workload
from duologue.jobs.lookahead.contexts import DEFAULT_CONTEXTS, scenario_cap
from duologue.methods.toma.lookahead import Lookahead
from duologue.world.episode import Episode
from duologue.world.tasks import NUM_SEATS, Task


def lookahead_workload(job: Job) -> Workload:
    plan, settings = job.plan, job.config.lookahead
    assert plan
    assert settings
    (((unit,), total, left),) = plan.cohorts
    tasks, source = job.tasks()[0], job.dialogues(settings.source) if settings.source else None
    if job.awaited(settings.source):
        if not source:
            raise InputError(f"lookahead.source: {settings.source} will hold no episode.")
        tasks = source.tasks
    if job.awaited(settings.source or job.config.tasks.source):
        total = left = _most_contexts(settings, tasks.num_scenarios, source)

    def asks(meter: Meter) -> Tally:
        case, longest = meter.case, settings.context_turns
        chars = case.move_chars([unit.target, unit.partner])
        opening_chars = source.move_chars if source and case.is_bound else chars

        def of_task(task: Task, num_turns: int) -> Tally:
            context = structs.replace(unit.context, task=task, target_seat=num_turns % NUM_SEATS)
            own = structs.replace(unit, context=context)
            start = go_on(Episode(task), num_turns, opening_chars)
            tally = _looking(own, start, chars, meter)
            return tally if source else tally.add(_talking(own, start, 0, meter))

        if case.is_bound:
            return of_task(tasks.longest, longest)
        lengths = range(1, longest + 1)
        every = tasks.mean(case, lambda task: meter.over(lengths, partial(of_task, task)))
        return Tally().add(every, 1 / longest)

    # Stored contexts have no opening to play, which the stand-in for them has.
    models = [unit.target.model] if source and not unit.judge else unit.models
    return Workload(
        [Batch(unit.kind, total, left, asks, models)],
        samples=[question for question in plan.samples if question.model in models],
        output=Output(examples=partial(_examples, unit, total)),
    )


def _most_contexts(settings: LookaheadConfig, num_scenarios: int, source: Dialogues | None) -> int:
    most = wanted = settings.contexts or DEFAULT_CONTEXTS
    if cap := scenario_cap(settings):
        most = min(most, cap * num_scenarios)
    if source:
        most = min(most, source.total * settings.context_turns)
    if settings.contexts and most < wanted:
        raise InputError(
            f"lookahead.contexts: the earlier stage can give at most {most:,} contexts, not "
            f"{wanted:,}. Lower it, raise lookahead.per_scenario, or have that stage make more."
        )
    return most


def _looking(unit: Lookahead, start: Episode, chars: int, meter: Meter) -> Tally:
    search, thinker, tally, state = unit.search, unit.thinker(), Tally(), None
    if thought := unit.target.thought:
        tally.add(meter.ask([thinker.thinking(start)]), search.states)
        state = filler(meter.case.thought_chars(thought))
    num_pairs = search.states * search.utterances
    tally.add(meter.ask([thinker.question(start, thought=state)]), num_pairs)
    if unit.judge:
        rollout = go_on(start, start.num_turns + 1 + search.horizon, chars)
        each = _talking(unit, rollout, start.num_turns + 1, meter)
        each.add(judging_asks(unit.judge, meter, Dialogue.stored(rollout)))
        tally.add(each, num_pairs * search.rollouts)
    return tally


def _talking(unit: Lookahead, episode: Episode, first_turn: int, meter: Meter) -> Tally:
    agents, tally = unit.agents(), Tally()

    def at_turn(seat: int, turn: int) -> Tally:
        return meter.ask([agents[seat].question(episode.before(turn))])

    for first in range(first_turn, first_turn + NUM_SEATS):
        turns = range(first, episode.num_turns, NUM_SEATS)
        tally.add(meter.over(turns, partial(at_turn, first % NUM_SEATS)))
    return tally


def _examples(unit: Lookahead, num_contexts: int, format: str, variant: str | None) -> Examples:
    search, thought = unit.search, unit.target.thought
    has_states, has_actions = bool(thought) and variant != "utterance", variant != "mental-state"
    each = has_states + has_actions
    if format == "sft" and search.keep:
        each = search.states * (has_states + has_actions * search.utterances)
    kind = thought.kind if thought and has_states else None
    return Examples(num_contexts * each, unit.target.prompt, kind)
