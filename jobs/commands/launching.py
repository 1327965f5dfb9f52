"""The commands that prepare, place or serve a job: plan, check, submit, slurm and serve."""

import json
import os
import signal
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from duologue.errors import InputError, StartupError
from duologue.jobs.commands.arguments import ConfigArgument, Overrides, PilotSize
from duologue.logs import log
from duologue.paths import PACKAGE
from duologue.terminal import printer

app = typer.Typer()


@app.command()
def plan(config: ConfigArgument, overrides: Overrides = None) -> None:
    """Check a job, and print its cells, calls, tokens, cost, GPUs and memory. Nothing starts."""
    from duologue.jobs.estimate.fitting import findings_of, raise_misfits
    from duologue.jobs.estimate.printing import print_plan
    from duologue.jobs.estimate.stages import estimate

    stages = estimate(config, overrides or ())
    findings = findings_of(stages)
    print_plan(stages, Console(), findings)
    raise_misfits(findings, config)


@app.command()
def check(
    config: ConfigArgument,
    overrides: Overrides = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the figures as one JSON object.")
    ] = False,
    pilot: PilotSize = None,
    keep: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Keep the pilot's run in this new folder.")
    ] = None,
) -> None:
    """Start every model, run a small pilot, and project the job's time, GPU-hours and cost."""
    from duologue.jobs.check.job import check_job
    from duologue.jobs.check.printing import print_check, print_transcript, summarise
    from duologue.store.folder import Folder

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if keep and (os.path.isfile(keep) or Folder(keep).names()):
        raise InputError(f"--keep: {keep} is a file, or holds other files. Name a new folder.")
    progress, results = Console(stderr=True), Console(stderr=as_json)
    with ExitStack() as stack:
        scratch = keep or stack.enter_context(tempfile.TemporaryDirectory(prefix="duologue-pilot-"))
        try:
            stages = check_job(config, overrides or (), scratch, pilot, progress)
        except StartupError as error:
            printer(progress)(error.log)
            raise
        results.print()
        print_transcript(stages, results)
        print_check(stages, results)
        figures = summarise(stages)
    if as_json:
        print(json.dumps(figures, indent=2))
    raise typer.Exit(0 if figures["ok"] else 1)


@app.command()
def submit(
    config: Annotated[str | None, typer.Argument(help="A YAML file, or a preset.")] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Argument(metavar="[KEY=VALUE]...", help="Such as out=/shared/runs/first."),
    ] = None,
    address: Annotated[
        str | None,
        typer.Option(metavar="URL", help="The cluster's dashboard. Without it, RAY_ADDRESS."),
    ] = None,
    detach: Annotated[
        bool, typer.Option("--detach", help="Print the job's id, and do not follow it.")
    ] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Run `duologue check` there, and not the job.")
    ] = False,
    pilot: PilotSize = None,
    env: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Give the job this variable's value here. Whoever has Ray's token can read it.",
        ),
    ] = None,
    install: Annotated[
        bool, typer.Option("--install", help="Have Ray install the dependencies that nodes lack.")
    ] = False,
    include: Annotated[
        list[Path] | None,
        typer.Option(metavar="PATH", help="Also upload this, for a plug-in to import or read."),
    ] = None,
    shared: Annotated[
        list[str] | None,
        typer.Option(metavar="FOLDER", help="The cluster sees this too: upload nothing in it."),
    ] = None,
    list_jobs: Annotated[bool, typer.Option("--list", help="List the cluster's jobs.")] = False,
    follow: Annotated[
        str | None, typer.Option(metavar="JOB", help="Show a job's log until it ends.")
    ] = None,
    stop: Annotated[
        str | None, typer.Option(metavar="JOB", help="Stop a job, so that it can be resumed.")
    ] = None,
) -> None:
    """Run a job on a Ray cluster, or list, follow or stop its jobs. The same `out` resumes."""
    if sum(map(bool, (config, list_jobs, follow, stop))) != 1:
        raise InputError("Give one of: a config to submit, --list, --follow JOB, --stop JOB.")
    if not config and any((detach, check, env, install, include, shared)):
        raise InputError("--list, --follow and --stop take no option but --address.")
    if pilot and not check:
        raise InputError("--pilot sets the size of a check. Add --check, or remove it.")
    from duologue.cluster.submission import Jobs
    from duologue.jobs.submit import watching

    jobs = Jobs(address)
    if config:
        from duologue.jobs.submit.preparing import pack, passed_variables

        variables = passed_variables(env or ())
        command = ("check" if check else "run") + (f" --pilot {pilot}" if pilot else "")
        with tempfile.TemporaryDirectory(prefix="duologue-submit-") as scratch:
            upload = Path(scratch, "job.zip")
            job = pack(
                config,
                overrides or (),
                upload,
                include=include or (),
                shared=shared or (),
                command=command,
            )
            packages = job.requirements if install else ()
            jobs.submit(job.id, job.entrypoint, upload, job.out, variables, packages)
        log.info(f"Submitted {job.id}." + " Ray installs its dependencies first." * install)
        if detach:
            log.info(watching.next_steps(jobs, job.id))
            print(job.id)
            return
        follow = job.id
    if follow:
        raise typer.Exit(watching.follow(jobs, follow))
    if stop:
        watching.stop(jobs, stop)
    else:
        watching.print_jobs(jobs, Console())


@app.command()
def slurm() -> None:
    """Print a Slurm batch script. Save it as job.sh, and submit with sbatch job.sh CONFIG."""
    print((PACKAGE / "cluster/slurm.sh").read_text("utf-8"), end="")


@app.command()
def serve(
    config: ConfigArgument,
    overrides: Overrides = None,
    host: Annotated[
        str, typer.Option(help="Any but loopback needs a key in DUOLOGUE_SERVE_KEY.")
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8000,
) -> None:
    """Keep a config's models up behind OpenAI's API, so that later jobs skip the loading."""
    from duologue.jobs.serve.job import serve

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # Not under nohup.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    serve(config, overrides or (), host, port)
