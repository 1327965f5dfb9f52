"""The commands that present a run's results: show, report, browse, compare, table and hard."""

from enum import StrEnum
from typing import Annotated

import typer
from rich.console import Console

from duologue import registry
from duologue.errors import InputError
from duologue.terminal import printer

app = typer.Typer()
# A transcript takes about 10 kB of the file.
NUM_TRANSCRIPTS, MAX_TRANSCRIPTS = 300, 20_000
Runs = Annotated[list[str], typer.Argument(metavar="RUN...", help="Run, pipeline or grid folders.")]
Dimension = Annotated[
    str | None,
    typer.Option(
        help="The score to go by, such as `relationship` or `overall`.", show_default="goal"
    ),
]
Drop = Annotated[
    list[str] | None,
    typer.Option(
        metavar="POLICY", help="Leave out this policy, and every episode that it played in."
    ),
]
Label = Annotated[
    list[str] | None,
    typer.Option(metavar="POLICY=TEXT", help="Show this policy under another name."),
]


class Reader(StrEnum):
    """Whose prompts `--seat` prints."""

    SEAT_0 = "0"
    SEAT_1 = "1"
    SEAT_2 = "2"
    SEAT_3 = "3"
    SEAT_4 = "4"
    SEAT_5 = "5"
    JUDGE = "judge"


class Status(StrEnum):
    """Which episodes `--status` lists."""

    OK = "ok"
    SCORED = "scored"
    UNJUDGED = "unjudged"
    FAILED = "failed"


class Sort(StrEnum):
    """Which scores `--sort` lists first."""

    LOWEST = "lowest"
    HIGHEST = "highest"


@app.command()
def show(
    run: Annotated[str, typer.Argument(metavar="RUN", help="A run folder.")],
    episode: Annotated[
        str | None, typer.Argument(help="The id of an episode or a context, or the start of it.")
    ] = None,
    prompts: Annotated[
        bool,
        typer.Option(
            "--prompts", help="Print every prompt and reply of the episode, retries included."
        ),
    ] = False,
    seat: Annotated[
        Reader | None,
        typer.Option(help="Print the prompts of only this seat, or of the judges and evaluators."),
    ] = None,
    policy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME", help="List only this policy's episodes. Give it twice for a pairing's."
        ),
    ] = None,
    scenario: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="List only this scenario, by its id or codename."),
    ] = None,
    status: Annotated[
        Status | None,
        typer.Option(
            help="List only these episodes. `ok` ones were played to their end, and `failed` ones "
            "failed in play or in judging."
        ),
    ] = None,
    full: Annotated[
        bool, typer.Option("--full", help="Print each listed episode in full, with its scores.")
    ] = False,
    limit: Annotated[int, typer.Option(min=1, max=100_000, help="How many to list.")] = 50,
    skip: Annotated[int, typer.Option(min=0, help="How many to skip first.")] = 0,
    sort: Annotated[
        Sort | None,
        typer.Option(
            help="Sort by the score of the first `--policy`, or else of any counted seat."
        ),
    ] = None,
    dimension: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The score that `--sort` goes by.", show_default="goal"),
    ] = None,
    judge: Annotated[
        str | None, typer.Option(metavar="NAME", help="The judge that `--sort` goes by.")
    ] = None,
) -> None:
    """List a run's episodes or lookahead contexts, or show one with its scores."""
    from duologue.show.listing import Wanted, find_episodes
    from duologue.store.folder import Folder
    from duologue.store.manifest import read_manifest

    kind = registry.kind_of(read_manifest(Folder(run)))
    wanted = Wanted(
        policy or (),
        scenario,
        status and str(status),
        skip,
        limit,
        sort and str(sort),
        dimension,
        judge,
    )
    if (dimension or judge) and not sort:
        raise InputError("--dimension and --judge say what --sort goes by. Add --sort lowest.")
    readers = [str(reader) for reader in ([seat] if seat else Reader)] if prompts or seat else None
    if episode is None and readers:
        raise InputError(f"Name an episode. `duologue show {run}` lists them.")
    if episode is None and full:
        if not kind.has_episodes:
            raise InputError(f"--full: {run} holds no episodes. Name one of its items by id.")
        for id in find_episodes(Folder(run), wanted)["episode_id"].slice(skip, limit):
            kind.show_item(run, id, None, console := Console())
            console.print()
    elif episode is None:
        kind.list_items(run, wanted, Console())
    elif wanted.is_narrowed:
        raise InputError(
            "--policy, --scenario, --status, --sort and --skip are for the list. Drop them or "
            "the id."
        )
    else:
        kind.show_item(run, episode, readers, Console())


@app.command()
def report(
    runs: Annotated[
        list[str], typer.Argument(metavar="RUN...", help="Run, pipeline or grid folders.")
    ],
    out: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="The `.html` file to write. It replaces an earlier report, and no other file. "
            "The default is `report.html` in the first run.",
        ),
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="POLICY", help="The policy that the others are compared with."),
    ] = None,
    dimension: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The score to rank and compare. The default is `goal`."),
    ] = None,
    transcripts: Annotated[
        int,
        typer.Option(
            min=0,
            max=MAX_TRANSCRIPTS,
            metavar="N",
            help="How many transcripts to embed, at about 10 kB each. The sample favours failures "
            "and extreme scores, so estimate nothing from it.",
        ),
    ] = NUM_TRANSCRIPTS,
    export: Annotated[
        str | None,
        typer.Option(
            metavar="FOLDER",
            help="Also write tables as CSV, Markdown and LaTeX, and charts as SVG. The LaTeX "
            "needs `booktabs` and `graphicx`.",
        ),
    ] = None,
    drop: Drop = None,
    label: Label = None,
) -> None:
    """Write one HTML file of tables, charts and transcripts, also while a run is going.

    The file works offline. It shows the first 500 rows of a table, and links to all of them as CSV.
    A chart draws at most 8 policies, and shortens names of over 120 characters. An exported LaTeX
    table is split after 36 rows.
    """
    from duologue.analysis.blocks import Note
    from duologue.analysis.selection import PolicySelection
    from duologue.report import saving
    from duologue.report.build import build_report
    from duologue.report.document import to_html
    from duologue.report.formats import files_by_block
    from duologue.store.folder import join_path

    echo = printer(Console())
    if out is not None:
        saving.check_page(out)
    if export is not None:
        saving.check_export(export)
    selection = PolicySelection.from_options(drop, label)
    built = build_report(runs, transcripts, baseline, dimension, selection)
    if out is None:
        saving.check_page(out := join_path(runs[0], "report.html"))
    blocks = [block for section in built.sections for block in section.blocks]
    files = files_by_block(built.sections)
    if export is not None:
        echo(f"Wrote {saving.save_export(export, built, files):,} files to {export}")
    saving.save_page(out, to_html(built, files))
    num_shown, total = len(built.transcripts["items"]), sum(built.transcripts["totals"].values())
    echo(f"Wrote {out}" + (f", with {num_shown:,} of {total:,} transcripts" if total else ""))
    if num_warnings := sum(isinstance(block, Note) and block.is_warning for block in blocks):
        echo(f"Warnings in it, to read before quoting its numbers: {num_warnings}")


@app.command()
def browse(
    runs: Runs,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8642,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="POLICY", help="The policy that the others are compared with."),
    ] = None,
    dimension: Dimension = None,
    drop: Drop = None,
    label: Label = None,
) -> None:
    """Serve the report on this machine alone, with a search of every episode.

    It shows the runs as they were when it started. It asks for no password, so any user of the
    machine can read it. A search takes up to 1,000 characters. A lookahead's contexts are left out.
    """
    from duologue.analysis.selection import PolicySelection
    from duologue.jobs.browse import listen, serve_report
    from duologue.report.build import build_report

    selection = PolicySelection.from_options(drop, label)
    with listen(port) as listening:
        serve_report(build_report(runs, 0, baseline, dimension, selection), listening, Console())


@app.command()
def compare(
    runs: Runs,
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="POLICY",
            help="The policy that the others are compared with.",
            show_default="the plainest",
        ),
    ] = None,
    dimension: Dimension = None,
    drop: Drop = None,
    label: Label = None,
) -> None:
    """Print a leaderboard, the pairing matrix and paired differences, with 95% intervals.

    The default baseline is that of `stopping`, or else the plainest policy. That is the one with
    the fewest of an adapter, a thought, a controller, a search and a class of your own.
    """
    from duologue.analysis.selection import PolicySelection
    from duologue.analysis.study import Study
    from duologue.jobs.compare import print_comparison

    study = Study.open(runs, PolicySelection.from_options(drop, label))
    print_comparison(study, baseline, dimension, Console())


@app.command()
def table(
    runs: Runs,
    out: Annotated[
        str | None,
        typer.Option(
            metavar="FOLDER",
            help="Write `main.tex`, `main.md`, `main.csv`, `methods.tex` and `methods.md` here. "
            "If you have edited one, nothing is written.",
        ),
    ] = None,
    groups: Annotated[
        str | None,
        typer.Option(
            metavar="KEY",
            help="What the rows are grouped by. `none` makes one group.",
            show_default="the tag model, or the model",
        ),
    ] = None,
    rows: Annotated[
        str | None,
        typer.Option(
            metavar="KEY", help="What names a row.", show_default="the tag method, or the name"
        ),
    ] = None,
    baseline: Annotated[
        str | None,
        typer.Option(metavar="ROW", help="Each group's baseline.", show_default="its plainest"),
    ] = None,
    dimension: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help="A dimension or a game's outcome to show as a column.",
            show_default="all",
        ),
    ] = None,
    judge: Annotated[
        str | None,
        typer.Option(
            metavar="NAME", help="The judge whose scores are shown.", show_default="the first"
        ),
    ] = None,
    drop: Drop = None,
    label: Label = None,
) -> None:
    """Make a paper's main table and its methods paragraph.

    A `KEY` is looked up among a policy's `tags`, then among its keys, and then among the config's.
    """
    from duologue.analysis.selection import PolicySelection
    from duologue.analysis.study import Study
    from duologue.jobs.table import print_main_table
    from duologue.report.saving import check_paper

    if out is not None:
        check_paper(out)
    print_main_table(
        Study.open(runs, PolicySelection.from_options(drop, label)),
        Console(),
        groups=groups,
        rows=rows,
        baseline=baseline,
        dimensions=dimension or (),
        judge=judge,
        out=out,
    )


@app.command()
def hard(
    runs: Runs,
    policy: Annotated[str, typer.Option(help="The policy for which the tasks should be hard.")],
    out: Annotated[str, typer.Option(metavar="FILE", help="A new `.yaml` or `.json` file.")],
    size: Annotated[
        int, typer.Option(min=1, help="How many pairs of a scenario and a seat to keep.")
    ] = 20,
    dimension: Dimension = None,
    judge: Annotated[
        str | None, typer.Option(help="The judge whose scores count, if there are several.")
    ] = None,
) -> None:
    """Find the hardest scenarios and seats, and write them as a file for `tasks.split`.

    Play the result with a new seed, since the scores that chose it are low partly by chance.
    """
    from duologue.jobs.hard import write_hard_split

    write_hard_split(runs, policy, out, size, dimension, judge, Console())
