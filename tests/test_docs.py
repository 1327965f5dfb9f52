import re
from pathlib import Path

import pytest
import typer

from duologue.config.loading import preset_names
from duologue.data.catalog import read_catalog
from duologue.jobs.cli import app
from duologue.store.tables import TASKS, unit_tables

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def in_code_font(*pages):
    texts = ((ROOT / "docs" / page).read_text() for page in pages)
    return {name for text in texts for name in re.findall(r"`([\w/-]+)[`:]", text)}


def test_every_preset_is_documented():
    assert set(preset_names()) - in_code_font("config.md", "clusters.md") == set()


def test_every_command_and_option_is_documented():
    manual = "".join(page.read_text() for page in PAGES)
    listed = (ROOT / "docs/config.md").read_text()
    for name, command in typer.main.get_command(app).commands.items():
        assert f"`duologue {name}" in listed
        options = [one.opts[0] for one in command.params if one.opts[0].startswith("--")]
        assert [option for option in options if option not in manual] == []


def test_every_column_is_documented():
    columns = {name for table in (TASKS, *unit_tables().values()) for name in table.names}
    assert columns - in_code_font("runs.md", "omega.md", "training.md", "analyses.md") == set()


def test_the_example_task_file_loads(tmp_path):
    example = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/tasks.md").read_text(), re.S)[1]
    (tmp_path / "own.yaml").write_text(example)
    assert list(read_catalog(tmp_path / "own.yaml").tasks) == ["last-slot:Ines Varga:Kofi Mensah"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        text = (page.parent / (file or page.name)).read_text(errors="replace")
        headings = re.findall(r"^#+ (.*)", text, re.M)
        slugs = {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}
        assert not anchor or anchor in slugs
