"""The report as one HTML file, which may load nothing and run no script but its own."""

from base64 import b64encode
from collections.abc import Mapping
from datetime import UTC, datetime
from hashlib import sha256
from importlib.resources import files

import msgspec
from jinja2 import Environment, StrictUndefined

from duologue.analysis.blocks import Chart, Note
from duologue.report.build import Report
from duologue.report.cells import format_table

# How a report begins, so that one is replaced and no other file is.
SIGNATURE = '<!doctype html>\n<!-- Written by "duologue report" -->'
MAX_ROWS_SHOWN, MAX_ROWS_UNFOLDED = 500, 24
SCRIPTS = ("dom.js", "tables.js", "transcript.js", "sources.js", "browser.js")
_MEDIA = {"csv": "text/csv", "md": "text/markdown", "tex": "text/x-tex", "svg": "image/svg+xml"}


def to_html(report: Report, files_by_block: Mapping[str, Mapping[str, str]]) -> str:
    style, script = _source("report.css"), "\n".join(map(_source, SCRIPTS))
    policy = (
        f"default-src 'none'; script-src '{_hash(script)}'; style-src '{_hash(style)}'; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    if "choices" in report.transcripts:  # It is served, and asks its server for transcripts.
        policy += "; connect-src 'self'"
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.tests |= {
        "note": lambda block: isinstance(block, Note),
        "chart": lambda block: isinstance(block, Chart),
    }
    page = environment.from_string(_source("report.html.j2")).render(
        report=report,
        format_table=format_table,
        max_rows=MAX_ROWS_SHOWN,
        max_rows_unfolded=MAX_ROWS_UNFOLDED,
        addresses={
            name: {suffix: _address(suffix, text) for suffix, text in of_block.items()}
            for name, of_block in files_by_block.items()
        },
        policy=policy,
        style=style,
        script=script,
        # With no "<", no text can end the element that holds it, or open a comment.
        data=msgspec.json.encode(report.transcripts).decode().replace("<", "\\u003c"),
        now=datetime.now(UTC).strftime("%Y-%m-%d %H:%M UTC"),
    )
    return f"{SIGNATURE}\n{page}\n"


def _source(name: str) -> str:
    return (files("duologue.report") / "page" / name).read_text("utf-8")


def _hash(text: str) -> str:
    return f"sha256-{b64encode(sha256(text.encode()).digest()).decode()}"


def _address(suffix: str, text: str) -> str:
    data = b64encode(text.encode(errors="replace")).decode()
    return f"data:{_MEDIA[suffix]};charset=utf-8;base64,{data}"
