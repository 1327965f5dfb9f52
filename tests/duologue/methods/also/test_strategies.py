import json
import re
from collections import Counter
from pathlib import Path

import pytest

import duologue
from duologue.errors import InputError
from duologue.files import read_document
from duologue.methods.also.strategies import BARE, POOLS, Strategy, load_pool

KEY = "policies.steered.controller.strategies"
FAMILIES = {
    "integrative_negotiation": "cooperative",
    "reciprocity_trigger": "cooperative",
    "batna_leverage": "competitive",
    "strategic_self_presentation": "strategic",
    "tit_for_tat": "rational",
    "rational_choice": "rational",
    "face_saving": "diplomatic",
    "constructive_controversy": "diplomatic",
    "outcome_interdependence": "diplomatic",
    "grit": "diplomatic",
    "active_listening": "exploratory",
    "logrolling": "exploratory",
}
TWELVE = list(range(1, 13))
# Each pool's number of arms, and the default arm that each of its strategies is a wording of.
MAKE_UP = {
    "default": (13, TWELVE),
    "small": (7, [1, 3, 4, 6, 7, 11]),
    "double": (25, TWELVE * 2),
    "quadruple": (49, TWELVE * 4),
    "two-families": (13, [7, 3] * 6),
    "four-families": (13, [7, 6, 4, 11] * 3),
    "released-6": (6, [1, 2, 3, 4, 5]),
    "released-24": (24, TWELVE + [3, 9] * 4 + [7] * 3),
    "released-48": (48, TWELVE + [2, 3, 4, 6, 7, 8, 9, 10] * 4 + [1] * 3),
}
CLEAN = """\
- name: anchor
  text: Name a high price. Then wait.
  family: competitive
- name: café
  text: Offer a coffee.
"""
CLEAN_POOL = (
    BARE,
    Strategy("anchor", "Name a high price. Then wait.", "competitive"),
    Strategy("café", "Offer a coffee."),
)


@pytest.fixture
def load(tmp_path):
    def load(content, name="pool.yaml"):
        path = tmp_path / name
        path.write_text(content, encoding="utf-8")
        return load_pool(str(path), KEY)

    return load


def numbered(count):
    return json.dumps([{"name": f"s{i}", "text": f"Say {i}."} for i in range(count)])


@pytest.mark.parametrize("name", POOLS | MAKE_UP)
def test_pool_has_its_size_and_make_up(name):
    num_arms, numbers = MAKE_UP[name]
    arms = load_pool(name, KEY)
    mains = [list(FAMILIES)[number - 1] for number in sorted(set(numbers))]
    paraphrases = {
        f"{list(FAMILIES)[number - 1]}.{wording}"
        for number, count in Counter(numbers).items()
        for wording in range(2, count + 1)
    }
    assert len(arms) == num_arms
    assert arms[0] == BARE == Strategy("none", "")
    assert [arm.name for arm in arms[1 : len(mains) + 1]] == mains
    assert {arm.name for arm in arms[len(mains) + 1 :]} == paraphrases
    assert all(arm.family == FAMILIES[arm.name.split(".")[0]] for arm in arms[1:])


@pytest.mark.parametrize(
    ("name", "num_families"),
    [("small", 6), ("double", 6), ("quadruple", 6), ("two-families", 2), ("four-families", 4)],
)
def test_pool_has_its_families(name, num_families):
    assert len({arm.family for arm in load_pool(name, KEY)[1:]}) == num_families


def test_wordings_are_all_used_distinct_and_short():
    entries = read_document(Path(duologue.__file__).parent / "methods/also/strategies.yaml")
    texts = [text for entry in entries for text in entry["wordings"]]
    assert sorted(texts) == sorted({arm.text for name in POOLS for arm in load_pool(name, KEY)[1:]})
    for text in texts:
        assert 2 <= len(re.findall(r'[.?!]"?(?: |$)', text)) <= 5, text
        assert len(text.split()) <= 70, text
        assert re.search(r"\byour?\b", text, re.IGNORECASE), text


def test_text_is_not_interpreted(load):
    text = "Say {name}, ${oc.env:HOME}, {{ 1 + 1 }} and {% raw %}.\nThen stop."
    assert load(json.dumps([{"name": "no", "text": text}]))[1] == Strategy("no", text)


def test_limits_are_inclusive(load):
    assert len(load(numbered(1000), "pool.json")) == 1001
    assert len(load(f"- {{name: {'n' * 64}, text: {'t' * 10_000}}}")) == 2


def test_path_may_start_from_home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "pool.yaml").write_text(CLEAN, encoding="utf-8")
    assert load_pool("~/pool.yaml", KEY) == CLEAN_POOL


BAD_FILES = [
    ("name: a\ntext: b", ": should be a list"),
    ("", ": has no strategies. Add"),
    ("[]", ": has no strategies. Add"),
    ("- name: [", ", line 1: not valid YAML"),
    ("- Be kind.", ", entry 1: Should be a valid dictionary"),
    ("- {name: a, txt: b}", ", entry 1: Unknown key 'txt'. Did you mean 'text'?"),
    ("- {name: a, Name: b, text: c}", ", entry 1: 'Name' gives name a second time. Keep one."),
    ("- {name: a}", ", entry 1: text: Missing. Add it."),
    ("- {text: a}", ", entry 1: name: Missing. Add it."),
    ("- {name: a, text: ' '}", ", entry 1: text: String should have at least 1 character."),
    ("- name: a\n  Text:", ", entry 1: Text: String should have at least 1 character."),
    ("- {name: ' ', text: a}", ", entry 1: name: String should have at least 1 character."),
    ("- {name: a, text: [b]}", ", entry 1: text: Should be a valid string."),
    ("- {name: 1.10, text: b}", ", entry 1: name: Should be text. Put it in quotes"),
    ("- {name: a, text: b, family: 1.10}", ", entry 1: family: Should be text. Put it in quotes"),
    (CLEAN + "- {name: anchor, text: b}", ", entry 3: name: Same as in entry 1. Give"),
    (CLEAN + "- {name: b, text: Offer  a coffee.}", ", entry 3: text: Same as in entry 2. Give"),
    ("- {name: NoNe, text: b}", ", entry 1: name: 'none' is reserved"),
    ('- {name: "a\\nb", text: c}', ", entry 1: name: Has a line break. Write"),
    (f"- {{name: {'n' * 65}, text: b}}", ", entry 1: name: Has 65 characters. Shorten it to 64"),
    (f"- {{name: a, text: {'t' * 10_001}}}", ", entry 1: text: Has 10,001 characters. Shorten"),
    (numbered(1001), ": has 1,001 strategies. Keep at most 1,000."),
]


@pytest.mark.parametrize(("content", "message"), BAD_FILES, ids=[bad[1] for bad in BAD_FILES])
def test_bad_file_is_explained(load, tmp_path, content, message):
    with pytest.raises(InputError) as error:
        load(content)
    assert str(error.value).startswith(f"{tmp_path / 'pool.yaml'}{message}")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("Defualt", "Did you mean 'default'?"),
        ("", "Choose from: default, small,"),
        pytest.param("x" * 300, "neither a built-in pool nor a file", id="overlong"),
        ("absent.yaml", "there is no file at"),
        ("~nobody-here/pool", "there is no file at"),
    ],
)
def test_unknown_source_names_the_config_key(source, message):
    with pytest.raises(InputError, match=f"^{KEY}: .*{re.escape(message)}"):
        load_pool(source, KEY)
