"""The calls of `job: corpus` and of `job: scenarios`."""

from collections.abc import Callable
from functools import partial

from msgspec import structs

from duologue.data.catalog import read_catalog
from duologue.data.selection import locate_source
from duologue.jobs.estimate.cases import Case
from duologue.jobs.estimate.material import (
    Dialogue,
    Dialogues,
    Tasks,
    filler,
    go_on,
    spread,
    task_chars,
)
from duologue.jobs.estimate.meter import Meter, Tally, at
from duologue.jobs.estimate.workload import Batch, Examples, Job, Output, Workload, Written
from duologue.judging.rating import Rate
from duologue.methods.omega.corpus import CorpusTask
from duologue.methods.omega.negotiation import Negotiator
from duologue.methods.omega.questions import Restyle, SpeakWithHint
from duologue.methods.omega.scenarios import WriteScenario
from duologue.world.episode import Episode
from duologue.world.tasks import NUM_SEATS, Relationship, Scenario, Task

# A closing is completed even after the last turn, and then both seats leave.
TURNS_PAST_THE_LAST = 2 + NUM_SEATS
# Nothing says beforehand how often a rating will call for the workflow.
EXPECTED_SHARE_NEGOTIATED = 0.5
_NEVER_NEGOTIATING = ("native", "simple", "no_negotiation")


def corpus_workload(job: Job) -> Workload:
    assert job.plan
    (((unit,), total, left),) = job.plan.cohorts
    tasks, scale = job.tasks()
    total, left, expert = total * scale, left * scale, unit.cast.expert
    num_episodes = total * unit.recipe.max_attempts
    num_turns = unit.rules.max_turns + TURNS_PAST_THE_LAST

    def asks(meter: Meter) -> Tally:
        case, recipe = meter.case, unit.recipe
        passes_all = recipe.routing.variant == "no_filter" and case is Case.MOST
        attempt = tasks.mean(case, lambda task: _attempt(structs.replace(unit, task=task), meter))
        return Tally().add(attempt, recipe.max_attempts if case.is_bound and not passes_all else 1)

    def measured(case: Case) -> list[Dialogue]:
        chars = _move_chars(unit, case)
        return [Dialogue.made_up(task, num_turns, chars, False) for task in tasks.measured(case)]

    chars = _move_chars(unit, Case.MOST)
    return Workload(
        [Batch(unit.kind, total, left, asks, unit.models)],
        samples=job.plan.samples,
        output=Output(
            dialogues=Dialogues(num_episodes, tasks, measured, chars, NUM_SEATS * num_episodes),
            examples=lambda *_: Examples(total * num_turns, expert.prompt, None),
        ),
    )


def _move_chars(unit: CorpusTask, case: Case) -> int:
    speakers = (unit.cast.expert, unit.cast.restyler)
    return max(case.text_chars(one.sampling.max_tokens, one.max_chars) for one in speakers)


def _attempt(unit: CorpusTask, meter: Meter) -> Tally:
    """An attempt either talks to its end, or turns to the workflow. Each role is bounded apart."""
    case, cast, routing = meter.case, unit.cast, unit.recipe.routing
    first, last, chars = routing.native_turns, unit.rules.max_turns, _move_chars(unit, case)
    agents = [cast.expert.take_seat(unit.task, seat, unit.rules) for seat in range(NUM_SEATS)]

    def before(turn: int) -> Episode:
        return go_on(Episode(unit.task), turn, chars)

    def acting(turn: int) -> Tally:
        agent, episode = agents[turn % NUM_SEATS], before(turn)
        hinted = [SpeakWithHint.of(agent, episode)] if turn >= first else []
        return meter.ask([agent.question(episode), *hinted])

    def rating(turn: int) -> Tally:
        return meter.ask([Rate.of(cast.rater, before(turn + 1), unit.recipe.samples)])

    def negotiating(turn: int, roles: tuple[str, ...] = ("think", "speak", "restyler")) -> Tally:
        side = Negotiator(agents[turn % NUM_SEATS], cast.restyler, unit.recipe.max_matters, 0)
        questions = [
            structs.replace(one, speech=filler(chars)) if isinstance(one, Restyle) else one
            for one in side.rehearsals(before(turn))
        ]
        # A prompt quotes the seat's last thoughts, or its two lists, each from an earlier reply.
        thoughts = [one for one in questions if one.role == "think"]
        noted = case.of(case.reply_tokens(one.schema, one.sampling) for one in thoughts)
        carried = {"think": noted, "speak": noted, "restyler": 0}
        tally = Tally()
        for role in roles:
            own = [one for one in questions if one.role == role]
            tally.add(meter.ask(own, carried_tokens=carried[role] * (2 if case.is_bound else 0.5)))
        return tally

    def summed(*parts: tuple[range, Callable[[int], Tally]]) -> Tally:
        tally = Tally()
        for turns, at_turn in parts:
            tally.add(meter.over(turns, at_turn))
        return tally

    talked = summed((range(last), acting), (range(first - 1, last), rating))
    if routing.variant in _NEVER_NEGOTIATING:
        return talked
    negotiated = summed(
        (range(first), acting), (range(first - 1, first), rating), (range(first, last), negotiating)
    )
    negotiated.add(at(last, partial(negotiating, roles=("speak",))))
    negotiated.add(summed((range(last + 1, last + 2), acting), (range(last, last + 2), rating)))
    if routing.variant == "negotiation":
        return negotiated
    if case.is_bound:
        return talked.at_least(negotiated)
    share = EXPECTED_SHARE_NEGOTIATED
    return Tally().add(negotiated, share).add(talked, 1 - share)


def scenarios_workload(job: Job) -> Workload:
    settings = job.stand_in.scenarios
    assert job.plan
    assert settings
    ((drafts, total, left),) = job.plan.cohorts
    cast = read_catalog(locate_source(settings.characters)).characters.values()
    scene = Scenario("", "", ("", ""), Relationship.FRIEND)
    alike = sorted((Task("", scene, (one, one)) for one in cast), key=task_chars)

    def written(task: Task, case: Case) -> Task:
        text = filler(case.text_chars(settings.writer.max_tokens, settings.writer.max_chars))
        goals = (f"{text} <extra_info>{text}</extra_info>",) * NUM_SEATS
        return structs.replace(task, scenario=structs.replace(scene, text=text, goals=goals))

    usual = [written(task, Case.EXPECTED) for task in spread(alike)]
    tasks = Tasks(usual, written(alike[-1], Case.MOST), total)
    return Workload(
        [Batch(WriteScenario.kind, total, left, lambda meter: meter.ask(drafts), drafts[0].models)],
        samples=drafts[:1],
        embeds=True,
        output=Output(written=Written(tasks, settings.pairs)),
    )
