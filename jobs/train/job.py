"""`job: train` fits a LoRA adapter for each point of a grid, and exports the best."""

from collections.abc import Callable
from contextlib import ExitStack, suppress

from duologue.cluster.connection import Cluster
from duologue.config.models import HostedModel
from duologue.config.schema import Config
from duologue.errors import RunError
from duologue.jobs.running.activity import CHECKING_MODELS, Activity
from duologue.jobs.running.bookkeeping import begin_job, finish, open_books, refuse_more_work
from duologue.jobs.running.checks import Say, check_weights
from duologue.jobs.running.models import Demand, ready_models
from duologue.jobs.train.pace import PacedProgress
from duologue.jobs.train.plan import plan_training
from duologue.jobs.train.progress import TrainingProgress
from duologue.methods import adapter
from duologue.prompts import Prompts
from duologue.store.folder import Folder, join_path
from duologue.store.manifest import Manifest
from duologue.store.snapshot import Snapshot
from duologue.training.results import (
    delete_checkpoint,
    export_adapter,
    load_checkpoint,
    ranked_trials,
)
from duologue.training.trial import Trial


def run_training(
    config: Config,
    prompts: Prompts,
    stored: Snapshot,
    check_lock: Callable[[], None],
    say: Say,
    *,
    is_stage: bool = False,
    is_in_use: bool = False,
    activity: Activity | None = None,
    progress: TrainingProgress | None = None,
) -> int:
    """Gives the number of trials that failed."""
    activity = activity or Activity()
    folder, plan = stored.folder, plan_training(config, prompts)
    planned = {Trial.kind: len({*stored.ids(), *(trial.id for trial in plan.trials)})}
    manifest = open_books(
        config, plan.meaning, planned, stored, credit=plan.credit, warnings=plan.warnings
    )
    for warning in plan.warnings:
        say(f"Warning: {warning}")
    todo = [trial for trial in plan.trials if trial.id not in stored.done]
    for trial in plan.trials:
        if trial.id in stored.done:
            delete_checkpoint(folder, trial)
        else:
            load_checkpoint(folder, trial)  # To find a damaged one before any work.
    if not todo:
        say(f"Nothing to do: {folder.label} already holds all of this job's trials.")
        begin_job(folder, manifest, {}, say)
        _conclude(folder, manifest, say)
        return 0

    if is_in_use:
        raise refuse_more_work(folder)
    activity.starting(CHECKING_MODELS)
    name, recorded = todo[0].config.model, activity.recording(say)
    if isinstance(base := config.models[name], HostedModel) and (
        Cluster(config.cluster.address).is_private
    ):
        check_weights(f"models.{name}", base)

    def close_books(error_type: type[BaseException] | None, *_: object) -> None:
        if error_type:
            with suppress(RunError, OSError):
                check_lock()
                finish(folder, manifest)
            if not is_stage:
                say(f"Stopped. To resume, run the same command with out={folder.label}")

    with (
        ExitStack() as afterwards,
        ready_models(config, Demand(plan.samples), prompts, recorded) as ready,
    ):
        from duologue.jobs.train.driver import TrialDriver

        progress = progress or PacedProgress(say, activity, todo)
        driver = TrialDriver(config, plan, todo, ready, folder, check_lock, recorded, progress)
        activity.step("Starting the trainers and tokenising the data.")
        with driver.actors():
            driver.prepare()
            served = {name: model.served_name for name, model in ready.models.items()}
            begin_job(folder, manifest, served, say)
            afterwards.push(close_books)
            activity.is_under_way = True
            activity.running("Loading the model to train.")
            verb = "Resuming" if len(manifest.jobs) > 1 else "Writing to"
            say(f"{verb} {folder.label}. To do: train {len(todo):,}.")
            num_failed = driver.run()
    check_lock()
    _conclude(folder, manifest, say)
    return num_failed


def _conclude(folder: Folder, manifest: Manifest, say: Say) -> None:
    from duologue.training import curve

    snapshot = Snapshot(folder)
    trials = ranked_trials(snapshot)
    figure = curve.draw_curves(trials, snapshot.scan("losses").collect())
    folder.write(curve.FILE, curve.as_svg(figure))
    best = trials.row(0, named=True)
    if best["status"] == "ok":
        export_adapter(folder, best["trial"])
        where = join_path(folder.label, adapter.DIRECTORY)
        say(f"The adapter in {where} is step {best['best_step']:,} of {best['trial']}.")
    finish(folder, manifest)


def describe_trials(snapshot: Snapshot) -> tuple[list[str], list[list[object]]]:
    """Headers and rows, the best trial first. The first two columns are text."""
    trials = ranked_trials(snapshot)
    metric = "Score" if "score" in trials["metric"] else "Held-out loss"
    headers = ["Trial", "Ended by", "Steps", "Kept step", f"{metric} before", f"{metric} kept"]
    return headers, [
        [
            one["trial"],
            one["stop_reason"],
            f"{one['num_steps']:,}/{one['planned_steps']:,}",
            one["best_step"],
            *(
                None if one[key] is None else f"{one[key]:.4f}"
                for key in ("initial_value", "best_value")
            ),
        ]
        for one in trials.iter_rows(named=True)
    ]
