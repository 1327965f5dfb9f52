"""`duologue slurm`."""

import typer

from duologue.paths import PACKAGE

app = typer.Typer()


@app.command()
def slurm() -> None:
    """Print a Slurm batch script. Save it as job.sh, and submit with sbatch job.sh CONFIG."""
    print((PACKAGE / "cluster/slurm.sh").read_text("utf-8"), end="")
