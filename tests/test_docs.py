"""The reference is current and whole, and the manual's links lead somewhere."""

import re
from pathlib import Path

import pytest

from docs.generate import FOLDER, PAGES, text_of
from docs.generate.source import MISSING

ROOT = Path(__file__).parents[1]
EVERY_PAGE = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


@pytest.mark.parametrize("name", PAGES)
def test_the_reference_is_current_and_explains_everything(name):
    text = text_of(name)
    assert [line for line in text.splitlines() if MISSING in line] == []
    assert text == (FOLDER / f"{name}.md").read_text(), "Run `make docs`."


@pytest.mark.parametrize("page", EVERY_PAGE, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            slugs = {re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings}
            assert anchor in slugs, f"{file}#{anchor}"


def test_the_readme_links_to_every_page():
    linked = set(re.findall(r"\]\((docs/[^)#]*\.md)", (ROOT / "README.md").read_text()))
    assert {str(page.relative_to(ROOT)) for page in EVERY_PAGE[1:]} - linked == set()


def test_the_code_names_only_pages_that_exist():
    folders = ("duologue", "jobs", "actors", "serving", "cluster", "configs", "examples")
    files = (one for folder in folders for one in (ROOT / folder).rglob("*.*"))
    texts = (one.read_text() for one in files if one.suffix in (".py", ".yaml", ".sh", ".ipynb"))
    named = {name for text in texts for name in re.findall(r"docs/[\w/-]+\.md", text)}
    assert [name for name in named if not (ROOT / name).exists()] == []
