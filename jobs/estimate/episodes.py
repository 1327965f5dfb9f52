"""The calls of playing episodes: players, their thoughts, evaluators and optimisers."""

import math
from collections.abc import Sequence
from functools import cache, partial
from itertools import chain

from msgspec import structs

from duologue.jobs.episodes import questions_of
from duologue.jobs.estimate.cases import Case
from duologue.jobs.estimate.judging import judgings
from duologue.jobs.estimate.material import Dialogue, Dialogues, Tasks, filler, go_on
from duologue.jobs.estimate.meter import Meter, Tally, at
from duologue.jobs.estimate.workload import Batch, Job, Output, Workload
from duologue.judging.judge import Judge
from duologue.methods.also.controller import Controller
from duologue.methods.also.evaluator import Evaluate
from duologue.methods.also.evolution import OPRO_MAX_SHOWN, Opro
from duologue.methods.also.strategies import Strategy
from duologue.methods.play import Play
from duologue.methods.policy import Policy
from duologue.world.episode import Episode, Rules, sample_episode
from duologue.world.tasks import NUM_SEATS, Task


def episodes_workload(job: Job) -> Workload:
    plan, rules, judges = job.plan, job.config.rules, job.config.judges()
    assert plan
    tasks, scale = job.tasks()
    plays: list[Play] = [cohort.examples[0] for cohort in plan.cohorts]
    policies = list({one.name: one for play in plays for one in play.policies}.values())
    playing = Playing(policies, tasks, rules)
    batches = [
        Batch(play.kind, total * scale, left * scale, partial(playing.asks, play), play.models)
        for play, (_, total, left) in zip(plays, plan.cohorts, strict=True)
    ]
    dialogues = playing.dialogues(list(zip(plays, (one.total for one in batches), strict=True)))
    example = sample_episode(tasks.longest)
    notes = []
    if (others := plan.planned[Play.kind] * scale - dialogues.total) > 0:
        notes.append(
            f"{job.stored.folder.label} also holds {others:,} episodes that are not this config's. "
            "Only their judgings are counted."
        )
    left = {kind: count * scale for kind, count in plan.todo.items()}
    return Workload(
        batches + judgings(judges, dialogues, plan.planned[Play.kind] * scale, left),
        samples=[
            *chain.from_iterable(judge.rehearsals(example) for judge in judges),
            *chain.from_iterable(questions_of(one, example, 0, rules) for one in policies),
        ],
        embeds=plan.embeds,
        uses_surrogate=any(
            one.controller.rule.uses_surrogate for one in policies if one.controller
        ),
        output=Output(dialogues=dialogues),
        notes=notes,
    )


class Playing:
    """Each seat of each policy is measured once, however many pairings it is in."""

    def __init__(self, policies: Sequence[Policy], tasks: Tasks, rules: Rules) -> None:
        self._policies = {policy.name: policy for policy in policies}
        self._tasks, self._rules = tasks, rules
        self._chars = {case: case.move_chars(policies) for case in Case}
        self._acting, self._writing = cache(self._measure_acting), cache(self._measure_writing)
        self._evaluating = cache(self._measure_evaluating)

    def asks(self, play: Play, meter: Meter) -> Tally:
        tally, case = Tally(), meter.case
        # Where either seat may take any turn, the turns are still only as many.
        takes_any = self._turns(0, case) == self._turns(1, case) and not self._at_once
        join = tally.at_least if takes_any else tally.add
        for seat, policy in enumerate(play.policies):
            join(self._acting(policy.name, seat, meter))

        rewarded: dict[Judge, list[range]] = {}
        for seat, policy in enumerate(play.policies):
            if controller := policy.controller:
                tally.add(self._writing(policy.name, seat, meter))
                if controller.evaluator:
                    steps = self._steps(controller, seat, case)
                    rewarded.setdefault(controller.evaluator, []).append(steps[1:])
        for evaluator, seats in rewarded.items():
            # One call serves both seats when they wait for it on the same turn.
            for turns in [turns for turns in seats if turns.step == 1][:1] or seats:
                tally.add(self._evaluating(evaluator, turns, meter))
        return tally

    def dialogues(self, counts: Sequence[tuple[Play, int]]) -> Dialogues:
        num_turns, tasks = self._rules.max_turns, self._tasks
        seats = [
            (policy.thought, seat, count)
            for play, count in counts
            for seat, policy in enumerate(play.policies)
            if play.tested_seat in (None, seat)
        ]
        thinking = [one for one in seats if one[0] and one[0].kind == "mental_state"]
        return Dialogues(
            total=sum(count for _, count in counts),
            tasks=tasks,
            measured=lambda case: [
                Dialogue.made_up(task, num_turns, self._chars[case], self._at_once)
                for task in tasks.measured(case)
            ],
            move_chars=self._chars[Case.MOST],
            num_seats=sum(count for *_, count in seats),
            num_states=sum(len(self._turns(seat, Case.MOST)) * n for _, seat, n in thinking),
            state_chars=max((Case.MOST.thought_chars(x) for x, *_ in thinking if x), default=0),
        )

    @property
    def _at_once(self) -> bool:
        return self._rules.order == "simultaneous"

    def _turns(self, seat: int, case: Case) -> range:
        """A seat can have every turn: by the luck of the draw, or once its partner has left."""
        rules = self._rules
        can_have_all = rules.order == "random" or not rules.end_on_leave
        if self._at_once or (case.is_bound and can_have_all):
            return range(rules.max_turns)
        return range(seat, rules.max_turns, NUM_SEATS)

    def _steps(self, controller: Controller, seat: int, case: Case) -> range:
        every_turn = range(self._rules.max_turns)
        return every_turn if controller.steps_on_every_turn else self._turns(seat, case)

    def _before(self, task: Task, turn: int, case: Case) -> Episode:
        return go_on(Episode(task), turn, self._chars[case], at_once=self._at_once)

    def _measure_acting(self, name: str, seat: int, meter: Meter) -> Tally:
        policy, case = self._policies[name], meter.case
        thought = filler(case.thought_chars(policy.thought)) if policy.thought else None

        def of_task(task: Task) -> Tally:
            agent, guidance = policy.take_seat(task, seat, self._rules), None
            if controller := policy.controller:
                persona = controller.take_seat(agent.view, seat, self._rules, 0).persona
                guidance = controller.guidance(_arm(controller, persona, case))

            def at_turn(turn: int) -> Tally:
                episode = self._before(task, turn, case)
                thinking = [agent.thinking(episode, guidance)] if thought else []
                return meter.each([*thinking, agent.question(episode, guidance, thought)])

            return meter.over(self._turns(seat, case), at_turn)

        return self._tasks.mean(case, of_task)

    def _measure_evaluating(self, evaluator: Judge, turns: range, meter: Meter) -> Tally:
        def at_turn(task: Task, turn: int) -> Tally:
            return meter.ask([Evaluate.of(evaluator, self._before(task, turn, meter.case))])

        return self._tasks.mean(meter.case, lambda task: meter.over(turns, partial(at_turn, task)))

    def _measure_writing(self, name: str, number: int, meter: Meter) -> Tally:
        policy, case = self._policies[name], meter.case
        controller = policy.controller
        assert controller
        rule, steps = controller.rule, self._steps(controller, number, case)
        num_calls = max(0, rule.max_writer_calls(len(steps)))
        if isinstance(rule, Opro) and not case.is_bound:  # Each new text is played in its turn.
            num_calls = math.ceil(num_calls / rule.samples**2) * rule.samples

        def at_turn(task: Task, turn: int) -> Tally:
            seat = controller.take_seat(policy.view_of(task, number), number, self._rules, 0)
            arm = _arm(controller, seat.persona, case)
            seat = seat._replace(arms=(arm,) * len(seat.arms))
            if isinstance(rule, Opro):
                rated = [(arm.text, 0.5)] * min(rule.population, OPRO_MAX_SHOWN)
                return meter.ask([rule.question(seat, rated=rated)])
            return meter.ask(rule.rehearsals(seat, self._before(task, turn, case)))

        if not num_calls:
            return Tally()
        one = self._tasks.mean(case, lambda task: at(steps[-1], partial(at_turn, task)))
        return Tally().add(one, num_calls)


def _arm(controller: Controller, persona: str, case: Case) -> Strategy:
    """A strategy as long as those of the pool, or as those that the optimiser writes."""
    own = len(persona) + 1 if controller.placement == "whole_persona" else 0
    chars = own + round(case.of(len(arm.text) for arm in controller.arms))
    if writer := controller.rule.writer:
        chars = max(chars, case.text_chars(writer.sampling.max_tokens, writer.max_chars))
    return structs.replace(controller.arms[-1], text=filler(chars))
