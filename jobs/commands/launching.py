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
    """Check a config, and estimate its calls, tokens, cost, GPUs and memory. Nothing starts.

    It needs no GPU or key. It exits with 2 if a model is too large for its GPUs. An episode is
    dry-run for up to 120 turns, and extrapolated from there. The expected utterance, 220
    characters, is the mean of 14 published SOTOPIA episodes.
    """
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
        str | None,
        typer.Option(
            metavar="FOLDER",
            help="Keep the pilot's run in this new folder. Otherwise it is deleted.",
        ),
    ] = None,
) -> None:
    """Start every model, run a small pilot, and project the job's time, GPU-hours and cost.

    The pilot's calls are real and are paid for. Nothing is written to `out`. It exits with 1 if a
    model did not start, or more than 5% of one kind of unit failed.

    The pilot is drawn from a job's first 20,000 units. To project a higher load than its own, it
    assumes that each further unit in flight slows the others equally.

    The object of `--json` has the whole job's `wall_s`, `wall_s_range`, `gpu_hours`, `calls`,
    `tokens`, `prompt_tokens`, `cached_tokens`, `completion_tokens` and `money` (null if a price is
    missing). It has the pilot's `pilot_units`, `pilot_failed`, `unusable_share` (of its replies),
    `ok` and `warnings`. `complete` is false if some work could not be piloted and is left out.
    `stages` has the figures for each stage, with its `name`, `gpus` and `notes`.
    """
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
    config: Annotated[str | None, typer.Argument(help="A YAML or JSON file, or a preset.")] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=VALUE]...",
            help="Overrides of the config, such as `out=/shared/runs/first`.",
        ),
    ] = None,
    address: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="The cluster's dashboard. The default is `RAY_API_SERVER_ADDRESS` or "
            "`RAY_ADDRESS`.",
        ),
    ] = None,
    detach: Annotated[
        bool, typer.Option("--detach", help="Print the job's id, and do not follow it.")
    ] = False,
    check: Annotated[
        bool, typer.Option("--check", help="Run `duologue check` there in place of the job.")
    ] = False,
    pilot: PilotSize = None,
    env: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="Pass this environment variable to the job. Anyone with the cluster's token or a "
            "shell on a node can read it.",
        ),
    ] = None,
    install: Annotated[
        bool,
        typer.Option(
            "--install",
            help="Have Ray install the dependencies that nodes lack, which can be several GB.",
        ),
    ] = False,
    include: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH",
            help="Also upload this file or folder, for your own classes to import or read.",
        ),
    ] = None,
    shared: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FOLDER",
            help="Upload no absolute path in this folder, because the cluster sees it too.",
        ),
    ] = None,
    list_jobs: Annotated[
        bool, typer.Option("--list", help="List Duologue's jobs on the cluster.")
    ] = False,
    follow: Annotated[
        str | None, typer.Option(metavar="JOB", help="Show a job's log until it ends.")
    ] = None,
    stop: Annotated[
        str | None,
        typer.Option(metavar="JOB", help="Stop a job. It has 120 seconds to store its work."),
    ] = None,
) -> None:
    """Run a job on a Ray cluster, or list, follow or stop its jobs. The same `out` resumes.

    It uploads Duologue's code, the config and the files that it names, up to 100 MB in all. Run
    folders and model weights are never uploaded. `out` must be an absolute path on the cluster, or
    on S3. For a cluster with a token, set `RAY_AUTH_TOKEN` or `RAY_AUTH_TOKEN_PATH`. Put no API key
    in the config, since it is uploaded. An `oc.env` reference is resolved on your machine. Under a
    key that is named like a secret, such as `hf_token`, it is resolved on the cluster instead.

    It follows the job's log, and exits with the job's status. Ctrl-C ends only the following.
    """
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
    """Print a Slurm batch script. Save it as `job.sh`, and submit it with `sbatch job.sh CONFIG`.

    Slurm requeues a preempted job only if the partition's `PreemptMode` is `REQUEUE`. The script
    reads these variables. `DUOLOGUE_MAX_RESTARTS` (20) is how often the job may be requeued.
    `DUOLOGUE_START_TIMEOUT_S` (600) is how long Ray's nodes may take to come up. `RAY_TMPDIR`
    (`/tmp`) holds Ray's logs and sockets, so keep it short. `RAY_enable_metrics_collection=1`
    serves Ray's metrics to anyone who can reach the node.
    """
    print((PACKAGE / "cluster/slurm.sh").read_text("utf-8"), end="")


@app.command()
def serve(
    config: ConfigArgument,
    overrides: Overrides = None,
    host: Annotated[
        str,
        typer.Option(
            help="Any address but loopback needs a key of 20 or more characters in "
            "`DUOLOGUE_SERVE_KEY`."
        ),
    ] = "127.0.0.1",
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
) -> None:
    """Keep a config's models up behind OpenAI's API, so that later jobs skip the loading.

    It loads every `vllm` and `local` model, the policies' adapters and a local embedder. They must
    all fit on the GPUs at once.

    The routes are `/v1/models`, `/v1/chat/completions` and `/v1/embeddings`. A model's id is its
    `model` key, or its name in the config if two share that key. `usage` includes
    `prompt_tokens_details.cached_tokens`. Streaming, tools and `stop` are refused. A request may
    have 4 MiB, `n` up to 1,024, `top_logprobs` up to 20, and 2,048 texts to embed. `max_tokens`
    defaults to 4,096. Once 1,024 requests wait for a model, further ones get HTTP 429. A prompt
    that is too long gets 400 with `context_length_exceeded`, a failed replica 503, and a timeout
    504.
    """
    from duologue.jobs.serve.job import serve

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL:  # Not under nohup.
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    serve(config, overrides or (), host, port)
