"""The page of commands, from the same texts as `--help`."""

import re
from collections.abc import Iterator
from enum import EnumType
from typing import Any

import typer

from docs.generate.sections import LARGEST_SHOWN_BOUND
from docs.generate.source import MISSING, link, paragraphs, table
from duologue.jobs.cli import app

# The introduction describes these once.
COMMON_ARGUMENTS = ("config", "overrides", "run", "runs")


def page() -> Iterator[str]:
    group: Any = typer.main.get_command(app)
    yield "# Commands"
    yield " · ".join(link(f"`{name}`") for name in group.commands)
    yield (
        "`CONFIG` is a YAML or JSON file, or a [preset](presets.md). `KEY=VALUE` overrides one of "
        "its [keys](config.md). `RUN` is a run folder. `status`, `report`, `browse`, `compare`, "
        "`table` and `hard` also take the folder of a grid or a pipeline. An option that is "
        "followed by `...` may be repeated. `duologue --version` prints the version."
    )
    yield f"{group.epilog} Progress goes to standard error, and results to standard output."
    for name, command in group.commands.items():
        yield f"## `{name}`"
        yield f"`{' '.join(['duologue', name, *_usage(command.params)])}`"
        yield from paragraphs(command.help) or [MISSING]
        shown = [one for one in command.params if one.name not in COMMON_ARGUMENTS]
        if shown:
            yield table(
                ("Option", "Meaning"), ((f"`{_form(one)}`", _meaning(one)) for one in shown)
            )


def _is_option(param: Any) -> bool:
    return bool(param.param_type_name == "option")


def _usage(params: list[Any]) -> Iterator[str]:
    for one in params:
        if not _is_option(one):
            yield _form(one) if one.required else f"[{_form(one)}]"
    options = list(filter(_is_option, params))
    yield from (_form(one) for one in options if one.required)
    if not all(one.required for one in options):
        yield "[OPTIONS]"


def _form(param: Any) -> str:
    """As it is typed, such as `--out FILE`."""
    if not _is_option(param):
        return re.sub(r"[][]", "", param.metavar or param.name.upper())
    if param.is_flag:
        return str(param.opts[0])
    kind = param.type_descriptor.annotation
    choices = "|".join(map(str, kind)) if isinstance(kind, EnumType) else ""
    value = param.metavar or choices or ("N" if kind in (int, float) else param.name.upper())
    return f"{param.opts[0]} {value}{'...' * param.multiple}"


def _meaning(param: Any) -> str:
    sentences = [param.help or MISSING]
    if isinstance(param.show_default, str):
        sentences.append(f"Default: {param.show_default}.")
    elif param.default is not None and param.default is not False:
        sentences.append(f"Default: `{param.default}`.")
    if (most := getattr(param, "max", None)) and most <= LARGEST_SHOWN_BOUND:
        sentences.append(f"At most {most:,}.")
    return " ".join(sentences)
