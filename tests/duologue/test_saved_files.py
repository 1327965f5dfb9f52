"""Each reader, on files as people save them: the clean file's result, or an error that names it."""

import csv
import io
import json
import re
import zipfile
from collections.abc import Callable
from pathlib import Path
from tempfile import mkdtemp
from typing import NamedTuple

import pytest
import yaml

from duologue.config.loading import load
from duologue.data.catalog import read_catalog
from duologue.data.imported.episodes import EpisodeSource
from duologue.data.split_file import read_split
from duologue.errors import InputError
from duologue.methods.also.strategies import load_pool
from duologue.methods.omega.topics import read_topics
from duologue.prompts import Prompts
from tests.helpers.sotopia_shapes import full, log, profiles, redis_key, short

SAME = None
REFUSED = ""
NOT_TEXT = "not plain UTF-8 text"

CONFIG = """\
out: runs/café
seed: 3
order: random
max_passes: null
tasks: {source: data/own.yaml, limit: 12}
models:
  small:
    backend: vllm
    model: org/small
    revision: null
    chat_template_kwargs: {enable_thinking: false}
policies:
  plain:
    model: small
    goal_tags: [extra_info, strategy_hint]
    controller: {kind: also, evaluator: small, surrogate: none}
"""
GRID = """\
out: runs/café
models:
  small: {model: org/small}
grid:
  max_passes: [3, null]
"""
TASK = """\
scenario:
  id: bench
  scenario: Two people want one café bench.
  relationship: know by name
  agent_goals: [Sit down., no]
characters:
  - first_name: Ada
    last_name: Reyes
    age: 41
    secret: null
  - {first_name: Bo}
"""
SPLIT = "entries:\n  - scenario: café\n    seat: 1\n  - {scenario: '12', seat: 0, mean: null}\n"
POOL = """\
- name: anchor
  text: Name a high price. Then wait.
  family: null
- {name: café, text: Offer a coffee.}
"""
TOPICS = ["café prices", 'rent, and the "deposit"']
TEMPLATE = "{% if name %}\nA café for {{ name }}.{% endif %}"
CHARACTERS = [
    {"pk": "1", "first_name": "Zoé", "last_name": "Reyes", "age": 41, "secret": None},
    {"pk": "2", "first_name": "Bo"},
]
SCENARIO = {"scenario": "A bench.", "goals": ["Sit.", "Stay."], "relationship": 1}


def as_json(value, indent=1):
    return json.dumps(value, indent=indent, ensure_ascii=False) + "\n"


def as_lines(rows):
    return "".join(as_json(row, None) for row in rows)


def as_csv(rows, **dialect):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", **dialect).writerows(rows)
    return text.getvalue()


def table_of(row, **dialect):
    return as_csv([row, row.values()], **dialect)


def read_extension(path):
    return load({"extends": str(path)})


def read_tasks(path):
    catalog = read_catalog(path)
    return catalog.tasks, catalog.notes


def read_task_folder(path):
    (path.parent / "envs.jsonl").write_text(as_lines([SCENARIO]))
    return read_tasks(path.parent)


def read_template(path):
    return Prompts.load(str(path.parent)).render("scene.j2", name="Ada")


def read_episodes(path):
    return list(EpisodeSource(path, None))


class Reader(NamedTuple):
    file: str
    clean: str
    read: Callable[[Path], object]


def in_both_formats(name, clean, read):
    value = yaml.safe_load(clean.replace("no]", "'no']"))
    return {
        f"{name}-yaml": Reader(f"{name}.yaml", clean, read),
        f"{name}-json": Reader(f"{name}.json", as_json(value), read),
    }


DUMP = {redis_key(*one): one[1] | {"tag": "café"} for one in profiles()}
READERS = {
    **in_both_formats("config", CONFIG, load),
    **in_both_formats("task", TASK, read_tasks),
    **in_both_formats("split", SPLIT, lambda path: read_split(str(path))),
    **in_both_formats("pool", POOL, lambda path: load_pool(str(path), "strategies")),
    "extends-yaml": Reader("base.yaml", CONFIG, read_extension),
    "grid-yaml": Reader("grid.yaml", GRID, load),
    "export-jsonl": Reader("agents.jsonl", as_lines(CHARACTERS), read_task_folder),
    "keyed-json": Reader(
        "agents.json", as_json({one["pk"]: one for one in CHARACTERS}), read_task_folder
    ),
    "dump-json": Reader("dump.json", as_json(DUMP), read_tasks),
    "topics-txt": Reader("topics.txt", "\n".join(TOPICS) + "\n", lambda p: read_topics(str(p))),
    "template-j2": Reader("scene.j2", TEMPLATE, read_template),
    "episodes-jsonl": Reader("rows.jsonl", as_lines([short()]), read_episodes),
    "episodes-json": Reader("rows.json", as_json([log()]), read_episodes),
    "episodes-csv": Reader("rows.csv", table_of(full()), read_episodes),
}
ALL = list(READERS)
YAML = [name for name in ALL if name.endswith("-yaml")]
JSON = [name for name in ALL if name.endswith(("-json", "-jsonl"))]
CONFIGS = ["config-yaml", "extends-yaml", "grid-yaml"]
# White space between the lines of a template or of a cell is part of its text.
LAID_OUT = [*YAML, *JSON, "topics-txt"]


def swap(old, new):
    return lambda text: text.replace(old, new)


def curly(text):
    return re.sub(r'"([^"\n]*)"', "\u201c\\1\u201d", text)


def zipped(text):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as workbook:
        workbook.writestr(zipfile.ZipInfo("sheet.xml"), text)
    return archive.getvalue()


def as_python(text):
    return repr(json.JSONDecoder().raw_decode(text)[0])


def recased(change):
    keys = "first_name|last_name|name|text|agent_goals|rewards|reasoning|social_interactions"
    return lambda text: re.sub(rf'\b({keys})(?="?:|,)', lambda key: change(key[0]), text)


RECORDS = [name for name in ALL if re.match("task|export|keyed|dump|episodes", name)]
# What is done to the clean text, for which readers, and what must come of it.
VARIATIONS = {
    "bom": (lambda text: text.encode("utf-8-sig"), ALL, SAME),
    "two-boms": (lambda text: f"\ufeff{text}".encode("utf-8-sig"), ALL, SAME),
    "utf-16": (lambda text: text.replace("\n", "\r\n").encode("utf-16"), ALL, SAME),
    "utf-16-no-bom": (lambda text: text.encode("utf-16-le"), ALL, NOT_TEXT),
    "utf-32": (lambda text: text.encode("utf-32"), ALL, REFUSED),
    "cp1252": (lambda text: text.encode("cp1252"), ALL, NOT_TEXT),
    "garbled": (lambda text: text.encode("utf-8-sig").decode("cp1252"), ALL, NOT_TEXT),
    "rich-text": (lambda text: f"{{\\rtf1\\ansi {text}}}", ALL, NOT_TEXT),
    "lfs-pointer": (lambda text: "version https://git-lfs.github.com/spec/v1\n", ALL, NOT_TEXT),
    "workbook": (zipped, ALL, NOT_TEXT),
    "crlf": (swap("\n", "\r\n"), ALL, SAME),
    "cr": (swap("\n", "\r"), ALL, SAME),
    "blank-lines-at-the-ends": (lambda text: f"\n \n{text}\n\t\n", ALL, SAME),
    "blank-lines": (swap("\n", "\n\n"), LAID_OUT, SAME),
    "trailing-spaces": (swap("\n", " \t\n"), [*LAID_OUT, "template-j2"], SAME),
    "tab-after-key": (swap(": ", ":\t"), YAML, SAME),
    "tab-indent": (swap("\n  ", "\n\t"), YAML, r"line \d+: not valid YAML"),
    "tab-indent-json": (lambda text: re.sub("(?m)^ *", "\t", text), JSON, SAME),
    "nbsp": (lambda text: re.sub("(?<=[:\n -]) ", "\xa0", text), YAML, SAME),
    "nbsp-json": (swap('": ', '":\xa0'), JSON, "not valid JSON"),
    "nbsp-words": (swap(" ", "\xa0"), ["topics-txt"], SAME),
    "curly-json": (curly, JSON, "not valid JSON"),
    "curly-yaml": (
        lambda text: re.sub(r": ([a-z/é]+)\n", ": \u201c\\1\u201d\n", text),
        YAML,
        "curly",
    ),
    "fence": (lambda text: f"```\n{text}```\n", [*YAML, *JSON], "not valid"),
    "comment": (lambda text: f"# Mine\n{text}", [*YAML, "topics-txt"], SAME),
    "comment-json": (lambda text: f"// Mine\n{text}", JSON, "not valid JSON"),
    "last-comma": (lambda text: re.sub(r"\s*}(\W*)$", r",}\1", text), JSON, "not valid JSON"),
    "python": (as_python, JSON, "not valid JSON"),
    "none": (swap("null", "None"), ["task-yaml", "split-yaml", "pool-yaml"], SAME),
    "none-in-a-config": (swap("null", "None"), CONFIGS, "None is Python's. Write null"),
    "upper-keys": (recased(str.upper), [*RECORDS, "pool-yaml", "pool-json"], SAME),
    "worded-keys": (recased(lambda key: key.replace("_", " ").title()), RECORDS, SAME),
}

# A reader, a part of its clean text, what is written in its place, and what must come of it.
EDITS = [
    ("config-yaml", "seed: 3", "Seed: 3", "Did you mean 'seed'"),
    ("config-yaml", "seed: 3", "Extends: mock", "Unknown key 'Extends'"),
    ("grid-yaml", "grid:", "Grid:", "Unknown key 'Grid'"),
    ("grid-yaml", "grid:", "Max_failed: 1\ngrid:", "Unknown key 'Max_failed'"),
    ("config-yaml", "random", "Random", "order: Should be .*'random'"),
    ("config-json", '"random"', '" random"', "order: Should be .*'random'"),
    ("config-json", '"seed"', '"se\xa0ed"', r"Unknown key 'se\\xa0ed'"),
    ("config-yaml", "vllm", "vLLM", "Did you mean 'vllm'"),
    ("config-yaml", "false", "False", SAME),
    ("config-yaml", "false", "no", "line 11: .*no would be passed on as text"),
    ("config-yaml", ": false", ":false", "line 11: .*a space after the colon"),
    ("config-yaml", "surrogate: none", "surrogate: None", "or the choice none"),
    (
        "config-yaml",
        "max_passes: null",
        "max_passes: none",
        "max_passes: Should be a valid integer",
    ),
    ("config-yaml", "[extra_info, strategy_hint]", "('extra_info',)", "square brackets"),
    ("config-yaml", "[extra_info, strategy_hint]", "['extra_info', 'strategy_hint',]", SAME),
    ("grid-yaml", "[3, null]", "(3, 4)", "square brackets"),
    ("config-yaml", "seed: 3", "seed: 3.0", SAME),
    ("config-json", '"seed": 3', '"seed": "3"', SAME),
    ("config-yaml", "seed: 3", "seed: 3.000", "could be 3 or 3000"),
    ("config-yaml", "limit: 12", "limit: 1,200", "holds a comma"),
    ("config-yaml", "org/small", "org/small\u200b", "invisible character"),
    ("config-yaml", "runs/café", "runs\\café", "out: Is a Windows path"),
    ("config-yaml", "runs/café", '"runs\\new"', "out: Is a Windows path"),
    ("config-yaml", "runs/café", "C:/runs", "out: Is a Windows path"),
    ("config-yaml", "runs/café", '"C:\\Users"', "line 1: not valid YAML"),
    ("config-yaml", "seed: 3", "extends: ..\\base.yaml", "extends: .*no such file"),
    ("config-json", "data/own", "data\\own", "not valid JSON"),
    ("task-yaml", "know by name", "Know-By-Name", SAME),
    ("task-yaml", "know by name", "1.0", SAME),
    ("task-yaml", "[Sit down., no]", "\"('Sit down.', 'no')\"", SAME),
    ("task-yaml", "[Sit down., no]", "[Sit down., False]", "agent_goals.1: Should be a valid str"),
    ("task-yaml", "[Sit down., no]", "[\u201cSit, please\u201d]", "curly quotes"),
    ("task-yaml", "one café bench", "bench #3", "line 3: .*the text would end at #"),
    ("task-yaml", "first_name: Ada", "first_name: None", "first_name: Should be a valid str"),
    ("task-yaml", "age: 41", "age: '41'", SAME),
    ("export-jsonl", "41", "41.0", SAME),
    ("export-jsonl", '"pk": "1"', '"pk": 1', SAME),
    ("export-jsonl", '"pk": "1"', '"pk": 1.0', "pk: Should be text"),
    *(("export-jsonl", "null", word, SAME) for word in ("NaN", '"NULL"', '"#N/A"', '" "')),
    ("export-jsonl", "}\n", "}\n\ufeff", SAME),
    ("split-yaml", "seat: 1", "seat: 1.0", SAME),
    ("split-yaml", "'12'", "12", SAME),
    ("split-yaml", "seat: 1", "Seat: 1", "Did you mean 'seat'"),
    ("pool-yaml", "text: Name", "text: |\n    Name", SAME),
    ("pool-yaml", "Name a high price. ", ">\n    Name a high price.\n    ", SAME),
    ("pool-yaml", "anchor", "' anchor '", SAME),
    ("pool-yaml", "family: null", "family:", SAME),
    ("pool-yaml", "a coffee", "a coffee, or tea", "holds a comma"),
    ("topics-txt", "café prices", "Topic\n- café  prices", SAME),
    ("topics-txt", "café prices", "1\tcafé prices", "line 1: .*Keep one column"),
    ("episodes-jsonl", "\\nBo O'Neil said", "\\nBo\xa0O\u2019Neil  Said", SAME),
    ("episodes-jsonl", '\\"did nothing\\"', "\u201cdid nothing\u201d", SAME),
    ("episodes-jsonl", "\\nAda Reyes: [action]", " \\n  ADA REYES: [Action]", SAME),
    ("episodes-jsonl", '"overall_score"', '"Overall"', SAME),
    ("episodes-jsonl", '"goal": 8.0', '"Goal": "8"', SAME),
    ("episodes-json", '"Environment"', '"environment"', SAME),
    ("episodes-json", "'s goal", "\u2019s goal", SAME),
    ("episodes-csv", "['A', 'B']", "['A' 'B']", SAME),
    ("episodes-csv", "['A', 'B']", "('A', 'B')", SAME),
    ("episodes-csv", "['A', 'B']", "[\u2018A\u2019, \u2018B\u2019]", "agent_ids: Should be"),
    ("episodes-csv", "episode_id,", "sep=,\nMy episodes,,\n,,\n Episode ID ,", SAME),
]

# A reader, and another name and text for its file.
OTHER_FILES = [
    *((name, READERS[name].file.upper(), None, SAME) for name in ALL),
    *((name, READERS[name].file + ".txt", None, SAME) for name in ALL),
    ("topics-txt", "topics.csv", as_csv([["Topic", ""], *([one, ""] for one in TOPICS)]), SAME),
    ("topics-txt", "topics.csv", "1;café prices", "line 1: .*Keep one column"),
    ("topics-txt", "topics.json", as_json(TOPICS), SAME),
    ("topics-txt", "topics.yaml", yaml.safe_dump(TOPICS), SAME),
    ("topics-txt", "topics.txt", repr(TOPICS), SAME),
    ("export-jsonl", "agents (1).jsonl", None, "would not be read"),
    ("export-jsonl", "agents.csv", "first_name\nBo", "would not be read"),
    ("episodes-csv", "rows.csv", table_of(full(), delimiter=";"), SAME),
    ("episodes-csv", "rows.txt", table_of(full(), delimiter="\t").encode("utf-16"), SAME),
    ("episodes-csv", "rows.csv", table_of(full()) + "\ufeff" + ",".join(full()), SAME),
    ("episodes-csv", "rows.csv", table_of(full(reasoning="x" * 32_767)), "where Excel cuts"),
]
STRAYS = ("._{}", "~${}", ".~lock.{}#", "__MACOSX/._{}", "{}~", "{}.bak", "Thumbs.db", ".DS_Store")


def save(path, content):
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    return tmp_path_factory.mktemp("saved")


@pytest.fixture(scope="module")
def clean(root):
    return {
        name: one.read(save(root / name / one.file, one.clean)) for name, one in READERS.items()
    }


@pytest.fixture
def check(root, clean):
    def check(name, content, expected, file=None):
        reader = READERS[name]
        assert (content, file or reader.file) != (reader.clean, reader.file)
        path = save(Path(mkdtemp(dir=root)) / (file or reader.file), content)
        if expected is SAME:
            assert reader.read(path) == clean[name]
            return
        with pytest.raises(InputError, match=f"{re.escape(path.name)}.*{expected}"):
            reader.read(path)

    return check


def test_the_clean_files_are_read_as_written(clean):
    for name in ("config", "task", "split", "pool"):
        assert clean[f"{name}-json"] == clean[f"{name}-yaml"]
    assert clean["extends-yaml"] == clean["config-yaml"]
    assert clean["config-yaml"].models["small"].chat_template_kwargs == {"enable_thinking": False}
    assert [stage.config.max_passes for stage in clean["grid-yaml"].stages.values()] == [3, None]
    assert clean["export-jsonl"] == clean["keyed-json"]
    (task,) = clean["export-jsonl"][0].values()
    assert (task.names, task.characters[0].secret) == (("Zoé Reyes", "Bo"), "")
    assert clean["split-yaml"] == {"café": [1], "12": [0]}
    assert [arm.name for arm in clean["pool-yaml"]] == ["none", "anchor", "café"]
    assert (clean["topics-txt"], clean["template-j2"]) == (TOPICS, "A café for Ada.")
    assert all(len(clean[name]) == 1 for name in ALL if name.startswith("episodes"))


@pytest.mark.parametrize(
    ("variation", "name"), [(one, name) for one in VARIATIONS for name in VARIATIONS[one][1]]
)
def test_a_way_to_save(check, variation, name):
    change, _, expected = VARIATIONS[variation]
    check(name, change(READERS[name].clean), expected)


@pytest.mark.parametrize(("name", "old", "new", "expected"), EDITS)
def test_a_way_to_write(check, name, old, new, expected):
    check(name, READERS[name].clean.replace(old, new), expected)


@pytest.mark.parametrize(
    ("name", "file", "content", "expected"),
    OTHER_FILES,
    ids=[f"{name}-{file}" for name, file, *_ in OTHER_FILES],
)
def test_another_file(check, name, file, content, expected):
    check(name, content or READERS[name].clean, expected, file)


@pytest.mark.parametrize("name", ["export-jsonl", "template-j2", "episodes-csv"])
def test_stray_files_in_a_folder(tmp_path, clean, name):
    file, text, read = READERS[name]
    for stray in STRAYS:
        save(tmp_path / stray.format(file), b"\0\5\26\7\xff")
    path = save(tmp_path / file, text)
    assert read(tmp_path if read is read_episodes else path) == clean[name]


@pytest.mark.parametrize("name", ["config-yaml", "split-yaml", "pool-yaml", "topics-txt"])
def test_a_file_named_in_another_case_is_pointed_out(tmp_path, name):
    file, text, read = READERS[name]
    save(tmp_path / file.upper(), text)
    if (tmp_path / file).exists():
        pytest.skip("this file system ignores letter case")
    with pytest.raises(InputError, match=f"Did you mean '{file.upper()}'"):
        read(tmp_path / file)


def test_two_files_for_one_template(tmp_path):
    save(tmp_path / "scene.j2.txt", "New")
    with pytest.raises(InputError, match=r"are both scene\.j2"):
        read_template(save(tmp_path / "scene.j2", "Old"))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("models.small.revision=None", "None is Python's"),
        ("models.small.engine_kwargs.enforce_eager=off", "passed on as text"),
        ("out=\u201cruns/x\u201d", "curly quotes"),
        ("out=runs\\x", "Windows path"),
    ],
)
def test_an_override_is_held_to_the_same_rules(tmp_path, override, message):
    with pytest.raises(InputError, match=message):
        load(save(tmp_path / "job.yaml", CONFIG), [override])


@pytest.mark.parametrize(
    "text", ["None", "no", "3.000", "(a, b)", "\u201cHi\u201d", "table #3", "a:\xa0b\tc", "a\\b"]
)
def test_text_in_quotes_stays_as_written(tmp_path, text):
    config = load(save(tmp_path / "job.yaml", CONFIG.replace("false", f"'{text}'")))
    assert config.models["small"].chat_template_kwargs == {"enable_thinking": text}
