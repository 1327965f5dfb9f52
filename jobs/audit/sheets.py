"""`duologue sheet`: writes a blinded sheet, and reads filled ones back into their run."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from msgspec import convert, structs

from duologue.analysis.judges.data import final_judges
from duologue.data.ratings.filled import merge, read_sheets
from duologue.data.ratings.sheets import guide_text, marking_items, scoring_items, sheet_text
from duologue.data.ratings.stored import read_keys, stored_ratings, write_key, write_ratings
from duologue.errors import Failure, InputError, suggest
from duologue.hashing import digest
from duologue.judging.dimensions import SOTOPIA_EVAL, Dimension
from duologue.logs import log
from duologue.prompts import Prompts
from duologue.store.folder import Folder
from duologue.store.lock import locked
from duologue.store.manifest import Player, read_manifest, stored_templates
from duologue.store.run import read_consistently


def write_sheet(
    run: str,
    out: Path,
    *,
    size: int,
    seed: int,
    judge: str | None,
    only: Sequence[str],
    of_reasoning: bool,
) -> None:
    folder = Folder(run)
    manifest = read_manifest(folder)
    guide = _check_destination(out)
    judges = final_judges(manifest)
    if judge is not None and judge not in judges:
        raise InputError(f"--judge: {run} has no judge '{judge}'. {suggest(judge, judges)}")
    if of_reasoning and judge is None and len(judges) != 1:
        raise InputError(f"--judge: Missing. Say whose reasoning to mark. {suggest('', judges)}")
    name = judge or next(iter(judges), "")
    dimensions = _dimensions(folder, judges.get(name), only)
    items = read_consistently(
        folder,
        lambda now: (
            marking_items(now, name, dimensions, size, seed)
            if of_reasoning
            else scoring_items(now, dimensions, size, seed)
        ),
    )
    if not items:
        wanted = f"reasoning by {name}" if of_reasoning else "finished episode"
        raise InputError(f"{run}: holds no {wanted} to put on a sheet.")
    key = {item.id: item.asked for item in items}
    write_key(folder, digest(list(key)), key)
    try:
        out.parent.mkdir(parents=True, exist_ok=True)
        # Without the byte-order mark, Excel takes UTF-8 for the system's code page.
        guide.write_bytes(guide_text(items, dimensions, manifest.credit).encode("utf-8-sig"))
        out.write_bytes(sheet_text(items).encode("utf-8-sig"))
    except OSError as error:
        raise InputError(f"--out: {out} cannot be written ({error.strerror}).") from None
    log.info(
        f"Wrote {out}, with {len(items):,} items, and {guide}. Give each rater a copy of both."
    )
    log.info(f"To read their copies back: duologue sheet {run} FILLED.csv ...")


def read_back(run: str, paths: Sequence[Path], *, replace: bool) -> None:
    folder = Folder(run)
    read_manifest(folder)
    answers = read_sheets(paths, read_keys(folder))
    if not answers:
        raise InputError(f"{', '.join(map(str, paths))}: nothing is filled in. Was it saved?")
    with locked(folder):
        write_ratings(folder, merge(stored_ratings(folder), answers, replace=replace).values())
    counts = Counter((one.rating.source, one.rating.rater) for one in answers)
    for (source, rater), count in counts.items():
        log.info(f"{source}: {count:,} answers by {rater}.")
    for path in paths:
        if not any(source == path.name for source, _ in counts):
            log.warning(f"{path} has no answer, or only those of another of these files.")


def _check_destination(out: Path) -> Path:
    """Gives the guide's path."""
    if out.suffix.lower() != ".csv" or "://" in str(out) or out.parts[0].endswith(":"):
        raise InputError(f"--out: '{out}' should be a local file whose name ends in .csv.")
    guide = out.with_name(f"{out.stem}-guide.txt")
    for path in (out, guide):
        if path.exists():
            raise InputError(f"--out: {path} exists, and may hold someone's work. Choose another.")
    return guide


def _dimensions(folder: Folder, judge: Player | None, only: Sequence[str]) -> list[Dimension]:
    """With the rubrics that the judge read, or else the built-in ones."""
    known, templates = dict(SOTOPIA_EVAL), Prompts.load().sources
    if judge:
        # An imported judge's own dimensions have no range.
        listed = [convert(one, Dimension) for one in judge.settings["dimensions"] if "low" in one]
        known = {one.name: one for one in listed} or known
        templates |= stored_templates(folder, judge)
    for name in only:
        if name not in known:
            raise InputError(f"--dimension: Unknown dimension '{name}'. {suggest(name, known)}")
    prompts = Prompts(templates)
    try:
        return [
            structs.replace(one, rubric=one.rubric or prompts.render(one.template))
            for one in known.values()
            if not only or one.name in only
        ]
    except Failure as failure:
        raise InputError(f"{folder.label}: {failure.detail}") from None
