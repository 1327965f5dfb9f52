"""`job: export`, `job: train` and `job: surrogate`. Only validation by conversation makes calls."""

import math
import tempfile

from duologue.config.policies import ThoughtConfig
from duologue.config.training import ConversationValidation, TrainConfig
from duologue.data.dataset import read_dataset_manifest
from duologue.engine.usage import CHARS_PER_TOKEN
from duologue.errors import InputError
from duologue.jobs.estimate.episodes import Playing
from duologue.jobs.estimate.judging import judging_asks
from duologue.jobs.estimate.material import Tasks
from duologue.jobs.estimate.meter import Meter, Tally
from duologue.jobs.estimate.workload import Batch, Examples, Job, Output, Workload
from duologue.jobs.export.job import export
from duologue.jobs.running.bookkeeping import open_books
from duologue.jobs.surrogate import pool_steps
from duologue.jobs.train.plan import base_of, plan_conversations, plan_training
from duologue.store.folder import Folder
from duologue.store.manifest import Meaning, read_manifest
from duologue.training.conversations import Conversations
from duologue.training.trial import Trial
from duologue.world.episode import sample_episode


def export_workload(job: Job) -> Workload:
    settings = job.config.export
    assert settings
    meaning = Meaning(0, {}, False, {}, {}, job="export", method={"file_type": settings.file_type})
    open_books(job.config, meaning, {}, job.stored)
    parts = []
    for path in settings.source:
        if source := job.awaited(path):
            if not source.examples:
                raise InputError(f"export.source: {path} should be a lookahead or a corpus.")
            parts.append(source.examples(settings.format, settings.variant))
    is_bound = bool(parts)
    if stored := tuple(path for path in settings.source if not job.awaited(path)):
        with tempfile.TemporaryDirectory() as scratch:
            folder, name = Folder(scratch), f"data.{settings.file_type}"
            export(settings.model_copy(update={"source": stored}), folder, name, lambda _: None)
            made = read_dataset_manifest(folder, name)
        assert made
        parts.append(Examples(made.num_rows, made.style.prompt, made.style.thought))
    examples = parts[0]._replace(total=sum(part.total for part in parts))
    note = f"Writes {'at most ' * is_bound}{examples.total:,} examples."
    return Workload([], output=Output(examples=lambda *_: examples), notes=[note])


def train_workload(job: Job) -> Workload:
    config, train, stored = job.stand_in, job.stand_in.train, job.stored
    assert train
    trials = [Trial(point, train, base_of(config, train), config.seed) for point in train.points()]
    if (source := job.awaited(train.data)) and source.examples:
        examples = source.examples("sft", None)
        num_examples, setup = examples.total, _coming_conversations(job, train, examples)
        note = f"At most {num_examples:,} examples"
    else:
        plan = plan_training(config, job.prompts)
        open_books(config, plan.meaning, {}, stored)
        num_examples, setup = len(plan.chats), plan.conversations
        chars = sum(
            len(chat.reply) + sum(len(message["content"]) for message in chat.prompt)
            for chat in plan.chats
        )
        note = f"{num_examples:,} examples of about {chars // CHARS_PER_TOKEN:,} tokens in all"
    per_step = train.batch_size * train.workers * train.gradient_accumulation
    num_steps = math.ceil(train.epochs * math.ceil(num_examples / per_step))
    every = train.validation.every_steps
    # With the one before any training.
    num_checks = 1 + (-(-num_steps // every) if every else min(train.validation.checks, num_steps))

    def asks(meter: Meter) -> Tally:
        return Tally().add(_validating(job, setup, meter), num_checks) if setup else Tally()

    left = sum(trial.id not in stored.done for trial in trials)
    return Workload(
        [Batch(Trial.kind, len(trials), left, asks)],
        samples=[setup.judge.question(sample_episode(setup.plays[0].task))] if setup else [],
        notes=[f"{note}, for at most {num_steps:,} steps a trial."],
    )


def _coming_conversations(job: Job, train: TrainConfig, data: Examples) -> Conversations | None:
    if not isinstance(validation := train.validation, ConversationValidation):
        return None
    thought = validation.thought or ThoughtConfig.model_validate(
        {"kind": data.thought} if data.thought else {}
    )
    style = {"prompt": data.prompt, "thought": thought if data.thought else None}
    validation = validation.model_copy(update=style)
    return plan_conversations(job.stand_in, train, validation, None, job.prompts)


def _validating(job: Job, setup: Conversations, meter: Meter) -> Tally:
    train, play = job.config.train, setup.plays[0]
    assert train
    assert isinstance(train.validation, ConversationValidation)
    tasks, count = Tasks.of([one.task for one in setup.plays]), len(setup.plays)
    if (source := job.awaited(train.validation.tasks.source)) and source.written:
        tasks, count = source.written.selected(train.validation.tasks)
    playing = Playing(play.policies, tasks, play.rules)
    judging = playing.dialogues([(play, count)]).mean(
        meter.case, lambda dialogue: judging_asks(setup.judge, meter, dialogue)
    )
    return Tally().add(playing.asks(play, meter), count).add(judging, count)


def surrogate_workload(job: Job) -> Workload:
    folder, fit = job.stored.folder, job.config.fit
    by_seat = pool_steps(job.stored, read_manifest(folder).meaning, fit.policies).by_seat
    is_saved = folder.exists(f"surrogates/{fit.name}.safetensors")
    notes = [f"Fits on {sum(map(len, by_seat.values())):,} rewarded steps."]
    if is_saved:
        notes.append(f"A surrogate named {fit.name} is saved, and is never overwritten.")
    batch = Batch("surrogate", len(by_seat), 0 if is_saved else len(by_seat), lambda _: Tally())
    return Workload([batch], uses_surrogate=True, notes=notes)
