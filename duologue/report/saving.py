"""Writes a report's files, never over a file of the user's and never among a run's own."""

import os
import re
from collections.abc import Mapping
from hashlib import sha256
from pathlib import Path
from uuid import uuid4

from duologue.analysis.blocks import Note
from duologue.errors import InputError, RunError
from duologue.report.build import Report
from duologue.report.document import SIGNATURE
from duologue.report.formats import markdown_text
from duologue.store.folder import Folder, split_path
from duologue.store.reserved import refuse_reserved

CONTENTS = "contents.md"
PAPER_HASHES = ".duologue-table"
_CONTENTS_HEADING = "# Exported by `duologue report`\n"
_LISTED = re.compile(r"\[`([\w.-]+)`\]\(\1\)")


def check_page(path: str) -> None:
    folder, name = split_path(path)
    if not name.lower().endswith((".html", ".htm")):
        raise InputError(f"--out: {path} must name a file that ends in .html.")
    _check_folder(folder, "--out")
    if not _is_free(folder, name, SIGNATURE):
        raise InputError(
            f"--out: {path} exists and is not a report. Move it, or name another file."
        )


def check_export(path: str) -> None:
    if not path:
        raise InputError("--export: is empty. Name a folder.")
    folder = Folder(path)
    _check_folder(folder, "--export")
    if not _is_free(folder, CONTENTS, _CONTENTS_HEADING):
        raise _would_overwrite(folder, CONTENTS)


def save_page(path: str, html: str) -> None:
    _write(*split_path(path), html)


def save_export(path: str, report: Report, files_by_block: Mapping[str, Mapping[str, str]]) -> int:
    """Replaces only what an earlier export lists. Gives the number of files."""
    folder = Folder(path)
    texts = {
        f"{name}.{suffix}": text
        for name, of_block in files_by_block.items()
        for suffix, text in of_block.items()
    }
    listing = folder.read(CONTENTS).decode(errors="replace") if folder.exists(CONTENTS) else ""
    earlier = {name for name in _LISTED.findall(listing) if folder.exists(name)}
    if foreign := [name for name in texts if name not in earlier and folder.exists(name)]:
        raise _would_overwrite(folder, foreign[0])
    _write(folder, CONTENTS, _contents(report, files_by_block, sorted(earlier - set(texts))))
    for name, text in texts.items():
        _write(folder, name, text)
    return len(texts)


def check_paper(path: str) -> None:
    if not path:
        raise InputError("--out: is empty. Name a folder.")
    _check_folder(Folder(path), "--out")


def save_paper(path: str, texts: Mapping[str, str]) -> None:
    """Replaces a file only if it is as an earlier `duologue table` wrote it."""
    folder = Folder(path)
    written = (
        folder.read(PAPER_HASHES).decode(errors="replace") if folder.exists(PAPER_HASHES) else ""
    )
    for name in filter(folder.exists, texts):
        if not _is_free(folder, name, "") or sha256(folder.read(name)).hexdigest() not in written:
            raise InputError(
                f"--out: {folder.label} has a {name} that you wrote or edited. Move it, or name "
                "another folder."
            )
    hashes = [sha256(text.encode(errors="replace")).hexdigest() for text in texts.values()]
    # With the earlier ones, in case this command is stopped midway.
    _write(folder, PAPER_HASHES, "\n".join([*written.split()[-len(texts) :], *hashes]) + "\n")
    for name, text in texts.items():
        _write(folder, name, text)


def _contents(
    report: Report, files_by_block: Mapping[str, Mapping[str, str]], stale: list[str]
) -> str:
    """With the captions and warnings, which a CSV or an SVG file does not carry."""
    parts = [_CONTENTS_HEADING + f"\nOf {markdown_text(report.title)}."]
    for section in report.sections:
        parts.append(f"## {markdown_text(section.title)}")
        for block in section.blocks:
            if isinstance(block, Note):
                parts.append("**Warning.** " * block.is_warning + markdown_text(block.text))
            else:
                links = _links([f"{block.name}.{suffix}" for suffix in files_by_block[block.name]])
                title, caption = markdown_text(block.title), markdown_text(block.caption)
                parts.append(f"**{title}** ({links}). {caption}".rstrip())
    if stale:
        parts += ["## Left from an earlier export", _links(stale)]
    return "\n\n".join(parts) + "\n"


def _links(names: list[str]) -> str:
    return ", ".join(f"[`{name}`]({name})" for name in names)


def _would_overwrite(folder: Folder, name: str) -> InputError:
    return InputError(
        f"--export: {folder.label} has a {name} that no report wrote. Move it, or name another "
        "folder."
    )


def _check_folder(folder: Folder, option: str) -> None:
    if folder.is_local:
        nearest = next(
            one for one in (Path(folder.root), *Path(folder.root).parents) if os.path.exists(one)
        )
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise InputError(
                f"{option}: {nearest} is not a folder that can be written to. Name another place."
            )
    refuse_reserved(folder, option)


def _is_free(folder: Folder, name: str, signature: str) -> bool:
    try:
        if not folder.exists(name):
            return True
        with folder.open(name) as file:
            return file.read(len(signature)) == signature.encode()
    except OSError:
        return False


def _write(folder: Folder, name: str, text: str) -> None:
    """A local file is staged under its own name, since a job clears the folder's staged files."""
    try:
        with folder.create(name, staged=f".{uuid4().hex}") as file:
            file.write(text.encode(errors="replace"))
    except RunError as error:
        raise InputError(str(error)) if folder.is_local else error from None
