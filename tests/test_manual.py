"""Follows each page of the manual from top to bottom, in an empty folder.

A block whose first line is a comment with a file's name is saved as that file. Other blocks of
Python are run, and so is each line of shell. The mock stands in for every model, except in `plan`.
A comment just before a block changes that:

    <!-- test: tiny models -->   A tiny local model stands in, for commands that train.
    <!-- test: with k=v k=v -->  Each `duologue run`, `check` and `plan` also gets these overrides.
    <!-- test: after PATH -->    The commands of that page are run first.
    <!-- test: skip, REASON -->  The block needs what a test lacks. Its commands are only parsed.
"""

import os
import re
import shlex
import subprocess
import sys
import types
from pathlib import Path

import pytest
import typer
import yaml

from duologue.config.schema import Config
from duologue.jobs.cli import app
from tests.helpers.support import invoke
from tests.helpers.training import save_tiny_model

ROOT = Path(__file__).parents[1]
PAGES = [
    page
    for page in sorted((ROOT / "docs").rglob("*.md"))
    if page.parent.name != "reference" and re.search(r"```(sh|python)\n", page.read_text())
]
BLOCK = re.compile(r"((?:<!-- test: .*-->\n+)*)```(\w*)\n((?s:.*?))```")
FILE_NAME = re.compile(r"\{?# ([\w/.-]+\.\w+)( #\})?\n")


class Reader:
    """Does what a page says."""

    def __init__(self, mock_url, monkeypatch):
        self.mock_url, self.stand_in, self.num_steps = mock_url, None, 0
        self.notebook = types.ModuleType("notebook")
        respell = Config.respell.__func__
        replaced = classmethod(lambda cls, data: self.with_stand_ins(respell(cls, data)))
        monkeypatch.setattr(Config, "respell", replaced)

    def with_stand_ins(self, config):
        models = config.get("models") or {}
        if not self.stand_in:
            return config
        models = {name: one and self.stand_in(name, one) for name, one in models.items()}
        return config | {"engine": "inline", "models": models}

    def mock(self, name, real):
        endpoint = {"backend": "openai", "model": name, "base_url": self.mock_url}
        return endpoint | {"price": real.get("price")}

    def tiny(self, name, real):
        if not os.path.exists(folder := os.path.abspath(".tiny-model")):
            save_tiny_model(folder)
        return {"backend": "local", "model": folder}

    def follow(self, page):
        for comments, language, text in BLOCK.findall(page.read_text()):
            notes = dict(re.findall(r"test: (\w+),? (.*?) ?-->", comments))
            if "after" in notes:
                self.follow(page.parent / notes["after"])
            model = self.stand_in = self.tiny if "tiny" in notes else self.mock
            if language == "yaml":
                yaml.safe_load(text)
            if named := FILE_NAME.match(text):
                Path(named[1]).parent.mkdir(parents=True, exist_ok=True)
                Path(named[1]).write_text(text)
            elif language == "python":
                code = compile(text, page.name, "exec")
                if "skip" not in notes:
                    exec(code, vars(self.notebook))
                    self.num_steps += 1
            for line in text.replace("\\\n", "").splitlines() if language == "sh" else ():
                self.stand_in = None if line.startswith("duologue plan") else model
                self.type(line, notes)

    def type(self, line, notes):
        program, *arguments = shlex.split(line, comments=True) or [""]
        self.num_steps += 1
        if "skip" in notes:
            if program == "duologue":
                parse(arguments)
        elif program == "duologue" and not {">", "|", "&&"} & set(arguments):
            if arguments[0] in ("run", "check", "plan"):
                arguments += shlex.split(notes.get("with", ""))
            result = invoke(*arguments)
            assert result.exit_code == 0, f"{line}\n{result.output}"
        else:
            path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
            subprocess.run(["bash", "-c", line], check=True, env=os.environ | {"PATH": path})


def parse(arguments):
    name, *rest = arguments[: arguments.index(">")] if ">" in arguments else arguments
    typer.main.get_command(app).commands[name].make_context(name, rest)


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_commands_of_a_page_work(page, mock_url, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (reader := Reader(mock_url, monkeypatch)).follow(page)
    assert reader.num_steps
