"""`job: train` fits a LoRA adapter for each point of a grid, and exports the best."""

from collections.abc import Callable
from contextlib import ExitStack

from duologue.cluster.connection import Cluster
from duologue.config.models import HostedModel
from duologue.core.usage import usage_of
from duologue.errors import RunError
from duologue.jobs.running.activity import CHECKING_MODELS, Activity
from duologue.jobs.running.budget import Budget
from duologue.jobs.running.cell import Cell
from duologue.jobs.running.models import ready_models
from duologue.jobs.running.preflight import check_weights
from duologue.jobs.running.work import demand_of
from duologue.jobs.train.method import TrainJob
from duologue.jobs.train.progress import TrainingProgress
from duologue.jobs.train.trials import Trials
from duologue.logs import copied_to, log
from duologue.store import adapter
from duologue.store.folder import join_path
from duologue.store.snapshot import Snapshot
from duologue.training.results import (
    delete_checkpoint,
    export_adapter,
    load_checkpoint,
    ranked_trials,
    read_journal,
)


def run_training(
    cell: Cell,
    on_stop: Callable[[], None],
    activity: Activity | None = None,
    progress: TrainingProgress | None = None,
) -> int:
    """Runs the unfinished trials, and gives the number that failed."""
    job, config, folder, activity = cell.job, cell.config, cell.folder, activity or Activity()
    assert isinstance(job, TrainJob)
    for trial in job.plan.trials:
        if trial.id in job.stored.done:
            delete_checkpoint(folder, trial)
        else:
            load_checkpoint(folder, trial)  # To find a damaged one before any work.
    if not job.todo:
        log.info(f"Nothing to do: {folder.label} already holds all of this job's trials.")
        cell.begin({})
        _conclude(cell)
        return 0

    budget = _budget(cell, job)
    activity.starting(CHECKING_MODELS)
    name = job.settings.model
    if isinstance(base := config.models[name], HostedModel) and (
        config.engine == "inline" or Cluster(config.cluster.address).is_private
    ):
        check_weights(f"models.{name}", base)

    def finish_if_stopped(error_type: type[BaseException] | None, *_: object) -> None:
        if error_type and cell.finish(quietly=True):
            on_stop()

    with ExitStack() as stack:
        stack.push(finish_if_stopped)
        stack.enter_context(copied_to(activity.step))
        ready = stack.enter_context(ready_models(config, demand_of([cell]), job.prompts))
        kind: type[Trials] = Trials
        if config.engine == "ray":
            from duologue.jobs.train.driver import TrialDriver

            kind = TrialDriver
        progress = progress or TrainingProgress(activity, job.todo)
        driver = kind(cell, job, ready, budget, progress)
        activity.step("Starting the trainers and tokenising the data.")
        with driver.actors():
            driver.prepare()
            cell.begin({name: model.served_name for name, model in ready.models.items()})
            activity.is_under_way = True
            activity.running("Loading the model to train.")
            num_failed = driver.run()
    cell.check_lock()
    _conclude(cell)
    return num_failed


def _budget(cell: Cell, job: TrainJob) -> Budget:
    """Less what the folder's trials have spent, finished or not."""
    budget = Budget(cell.config, {}, ())
    if budget:
        budget.spend(cell.spent())
        for scored in (one for trial in job.todo for one in read_journal(cell.folder, trial)):
            budget.spend(usage_of(scored.calls))
    if exhaustion := budget.exhaustion():
        raise RunError(exhaustion)
    return budget


def _conclude(cell: Cell) -> None:
    from duologue.training import curve

    snapshot = Snapshot(folder := cell.folder)
    trials = ranked_trials(snapshot)
    figure = curve.draw_curves(trials, snapshot.scan("losses").collect())
    folder.write(curve.FILE, curve.as_svg(figure))
    best = trials.row(0, named=True)
    if best["status"] == "ok":
        export_adapter(folder, best["trial"])
        where = join_path(folder.label, adapter.DIRECTORY)
        log.info(f"The adapter in {where} is step {best['best_step']:,} of {best['trial']}.")
    cell.finish()
