"""Works out what a stage will ask of its models, even before its inputs exist."""

from collections.abc import Sequence
from typing import Any

from duologue.config.schema import Config
from duologue.config.training import ConversationValidation
from duologue.data.selection import select_tasks
from duologue.engine.questions import Question
from duologue.jobs.estimate.stand_ins import ONE_TASK, with_stand_ins
from duologue.jobs.label.job import sample_questions
from duologue.jobs.launch import PLANNERS
from duologue.jobs.running.cell import Cell, open_snapshot
from duologue.jobs.running.models import Demand
from duologue.jobs.running.work import demand_of
from duologue.jobs.train.plan import base_of
from duologue.judging.labels.questions import TEMPLATES
from duologue.paths import is_within
from duologue.store import manifest
from duologue.store.folder import Folder
from duologue.training.trial import Trial
from duologue.world.episode import Episode, sample_episode


def demand_left(config: Config, unfinished: Sequence[str], *, is_in_use: bool) -> Demand | None:
    """`None` if the stage is finished. `unfinished` holds the folders of earlier stages with work.

    `is_in_use` says that a later stage has begun with this one's output.
    """

    def awaits(*paths: str | None) -> bool:
        return any(is_within(path, out) for path in paths for out in unfinished)

    if config.job == "train":
        return _training_demand(config, is_in_use=is_in_use)
    if config.job not in PLANNERS:
        sources = config.export.source if config.export else ()
        is_done = Folder(config.out).exists(manifest.FILE) and not awaits(*sources)
        return None if is_done else Demand([])
    if config.job == "judge" and awaits(config.source):
        judges, episode = config.judges(), _any_episode()
        verdicts = [one for judge in judges for one in judge.rehearsals(episode)]
        return Demand(verdicts, embeds=any(judge.uses_embedder for judge in judges))
    # Labelling may read earlier stages without naming them.
    if config.job == "label" and config.label and unfinished:
        labeller = config.label.role("labeller", *TEMPLATES)
        return Demand(sample_questions(labeller, _any_episode().task, config.label.num_reasons))
    stand_in = with_stand_ins(config, unfinished)
    cell = Cell(stand_in, PLANNERS[config.job], lambda: None, lambda _: None, is_in_use=is_in_use)
    return demand_of([cell.plan]) if cell.has_work else None


def _training_demand(config: Config, *, is_in_use: bool) -> Demand | None:
    train = config.train
    assert train
    done, base = open_snapshot(Folder(config.out), is_in_use=is_in_use).done, base_of(config, train)
    if all(Trial(point, train, base, config.seed).id in done for point in train.points()):
        return None
    samples: list[Question[Any]] = []
    if isinstance(train.validation, ConversationValidation):
        samples.append(train.validation.judge.build().question(_any_episode()))
    return Demand(samples)


def _any_episode() -> Episode:
    """The opening check sends a question's schema and sampling, which no episode changes."""
    return sample_episode(select_tasks(ONE_TASK, 0).assignments[0].task)
