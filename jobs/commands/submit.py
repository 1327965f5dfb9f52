"""`duologue submit`."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

from duologue.errors import InputError
from duologue.jobs.commands.arguments import PilotSize
from duologue.logs import log

app = typer.Typer()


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
