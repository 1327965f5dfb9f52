"""The calls of `job: label`."""

from collections.abc import Sequence
from functools import partial

from duologue.config.labels import LabelConfig
from duologue.engine.roles import Role
from duologue.jobs.estimate.cases import THOUGHT_CHARS
from duologue.jobs.estimate.material import Dialogues, filler
from duologue.jobs.estimate.meter import Meter, Tally, mean
from duologue.jobs.estimate.workload import Batch, Job, Workload
from duologue.jobs.label.job import sample_questions
from duologue.jobs.label.sources import open_sources
from duologue.jobs.label.work import MAX_MERGED
from duologue.judging.labels.files import MAX_LABEL_CHARS
from duologue.judging.labels.questions import (
    TEMPLATES,
    Classify,
    Explain,
    LabelSentences,
    Merge,
    TypeScenario,
    sentences,
)
from duologue.judging.labels.subjects import OUTCOMES
from duologue.judging.labels.units import MERGE_BATCH, labelling_kind, merge_calls
from duologue.world.episode import Episode

_ANALYSES = {
    TypeScenario.table: "scenario_types",
    LabelSentences.table: "mental_states",
    **dict.fromkeys((Explain.table, Merge.table, Classify.table), "reasons"),
}


def label_workload(job: Job) -> Workload:
    settings = job.config.label
    assert settings
    sources, labeller = _sources(job, settings), settings.role("labeller", *TEMPLATES)
    if job.plan:
        planned = {table: job.plan.planned.get(labelling_kind(table), 0) for table in _ANALYSES}
    else:
        planned = _most_units(settings, sources)
    num_explained = min(MAX_MERGED, planned[Explain.table])

    def asks(table: str, meter: Meter) -> Tally:
        if table == Merge.table:
            return _merging(labeller, settings.num_reasons, num_explained, meter)
        each = [_labelling(table, labeller, settings.num_reasons, one, meter) for one in sources]
        most = Tally()
        for tally in each:
            most.at_least(tally)
        return most if meter.case.is_bound else mean(each)

    batches = []
    for table, total in planned.items():
        kind = labelling_kind(table)
        left = total - sum(id in job.stored.done for id in job.stored.ids(kind=kind))
        batches += [Batch(kind, total, left, partial(asks, table))] if total else []
    samples = [
        question
        for source in sources[:1]
        for question in sample_questions(labeller, source.tasks.longest, settings.num_reasons)
    ]
    return Workload(batches, samples=[one for one in samples if planned[one.table]])


def _sources(job: Job, settings: LabelConfig) -> list[Dialogues]:
    paths = settings.source
    if job.plan:
        paths = tuple(one.snapshot.folder.label for one in open_sources(settings, job.config.out))
    return [found for path in paths if (found := job.dialogues(path))]


def _most_units(settings: LabelConfig, sources: Sequence[Dialogues]) -> dict[str, int]:
    num_seats = sum(one.num_seats for one in sources)
    most = {
        TypeScenario.table: sum(one.tasks.num_scenarios for one in sources),
        LabelSentences.table: sum(one.num_states for one in sources),
        Explain.table: num_seats,
        Merge.table: min(num_seats, len(OUTCOMES)),
        Classify.table: num_seats,
    }
    wanted = settings.analyses or _ANALYSES.values()
    return {table: count if _ANALYSES[table] in wanted else 0 for table, count in most.items()}


def _labelling(
    table: str, labeller: Role, num_reasons: int, source: Dialogues, meter: Meter
) -> Tally:
    case = meter.case
    if table == TypeScenario.table:
        return source.tasks.mean(case, lambda task: meter.ask([TypeScenario(labeller, task)]))
    if table == LabelSentences.table:
        chars = source.state_chars if case.is_bound else min(source.state_chars, THOUGHT_CHARS)
        speaker, partner = source.tasks.longest.names
        return meter.ask([LabelSentences(labeller, speaker, partner, sentences(filler(chars)))])

    def of_episode(episode: Episode) -> Tally:
        if table == Explain.table:
            return meter.ask([Explain(labeller, episode, 0, OUTCOMES[0])])
        label = filler(MAX_LABEL_CHARS), filler(_text_chars(labeller, meter))
        return meter.ask([Classify(labeller, episode, 0, OUTCOMES[0], (label,) * num_reasons)])

    return source.mean(case, lambda dialogue: dialogue.whole(of_episode))


def _merging(labeller: Role, num_reasons: int, num_explained: int, meter: Meter) -> Tally:
    """At most, all the explanations are of this outcome. Otherwise half of them are."""
    is_bound = meter.case.is_bound
    count = num_explained if is_bound else -(-num_explained // len(OUTCOMES))
    text = filler(_text_chars(labeller, meter) + MAX_LABEL_CHARS * is_bound)
    texts = (text,) * min(count, max(MERGE_BATCH, 2 * num_reasons))
    one = meter.ask([Merge(labeller, OUTCOMES[0], texts, num_reasons)])
    return Tally().add(one, merge_calls(count, num_reasons))


def _text_chars(labeller: Role, meter: Meter) -> int:
    return meter.case.text_chars(labeller.sampling.max_tokens, labeller.max_chars)
