"""Writes docs/reference from the code. `make docs` runs it."""

from importlib import import_module
from pathlib import Path

FOLDER = Path(__file__).parents[1] / "reference"
# Each is a module here whose `page()` gives the lines of the page of that name.
PAGES = ("commands", "config", "files", "presets", "python", "tables")
NOTICE = "<!-- `make docs` writes this page from the code. Edit the docstrings, not this file. -->"


def text_of(page: str) -> str:
    return "\n\n".join([NOTICE, *import_module(f"{__name__}.{page}").page()]) + "\n"
