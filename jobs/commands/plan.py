"""`duologue plan`."""

import typer
from rich.console import Console

from duologue.jobs.commands.arguments import ConfigArgument, Overrides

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
