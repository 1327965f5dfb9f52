"""`duologue slurm`."""

import typer

from duologue.packages import ROOT

app = typer.Typer()


@app.command()
def slurm() -> None:
    """Print a Slurm batch script. Save it as job.sh, and submit with sbatch job.sh CONFIG."""
    print((ROOT / "cluster/slurm.sh").read_text("utf-8"), end="")
