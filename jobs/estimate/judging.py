"""The calls of judges and metrics."""

from collections.abc import Mapping, Sequence
from functools import partial

from duologue.errors import InputError
from duologue.jobs.estimate.material import Dialogue, Dialogues
from duologue.jobs.estimate.meter import Meter, Tally
from duologue.jobs.estimate.workload import Batch, Job, Output, Workload
from duologue.judging.goal_curve import GoalCurve
from duologue.judging.judge import Judge
from duologue.judging.judging import Scorer, judging_kind
from duologue.judging.sif import IsRelevant, Sif
from duologue.world.episode import Episode, sample_episode
from duologue.world.tasks import NUM_SEATS


def judge_workload(job: Job) -> Workload:
    config, judges = job.config, job.config.judges()
    if not (dialogues := job.dialogues(config.source or config.out)):
        raise InputError(f"source: {config.source} will hold no episode to judge. Name another.")
    kinds = [judging_kind(judge.name) for judge in judges]
    total = job.plan.planned[kinds[0]] if job.plan else dialogues.total
    left = job.plan.todo if job.plan else dict.fromkeys(kinds, total)
    example = sample_episode(dialogues.tasks.longest)
    return Workload(
        judgings(judges, dialogues, total, left),
        samples=[one for judge in judges for one in judge.rehearsals(example)],
        embeds=any(judge.uses_embedder for judge in judges),
        output=Output(dialogues=dialogues),
    )


def judgings(
    judges: Sequence[Scorer], dialogues: Dialogues, total: int, left: Mapping[str, int]
) -> list[Batch]:
    def asks(judge: Scorer, meter: Meter) -> Tally:
        return dialogues.mean(meter.case, partial(judging_asks, judge, meter))

    kinds = {judging_kind(judge.name): judge for judge in judges}
    return [Batch(kind, total, left[kind], partial(asks, one)) for kind, one in kinds.items()]


def judging_asks(judge: Scorer, meter: Meter, dialogue: Dialogue) -> Tally:
    def verdicts(episode: Episode) -> Tally:
        questions, noted = judge.rehearsals(episode), 0.0
        if isinstance(judge, Judge) and judge.model:
            questions = [judge.question(episode, seat) for seat in range(NUM_SEATS)]
            if judge.plugin:  # A user's class may add a note, such as an earlier verdict.
                noted = meter.case.reply_tokens(questions[0].schema, judge.sampling)
        one = meter.ask(questions, carried_tokens=noted)
        return Tally().add(one, judge.max_calls(len(episode.moves)))

    def after_turn(turn: int) -> Tally:
        episode = dialogue.before(turn + 1)
        if not isinstance(judge, Sif):
            return meter.ask(judge.rehearsals(episode))
        latest = (move for move in episode.moves if move.turn == episode.num_turns - 1)
        role = judge.judge
        return meter.each([IsRelevant.of(role, episode, move) for move in latest if role])

    if isinstance(judge, Sif | GoalCurve):
        return meter.over(range(dialogue.num_turns), after_turn)
    return dialogue.whole(verdicts)
