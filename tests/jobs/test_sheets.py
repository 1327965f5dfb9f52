import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import pearsonr

import duologue
from duologue.data.ratings.cells import Row
from duologue.data.ratings.stored import read_ratings
from duologue.errors import InputError
from duologue.jobs.audit.sheets import read_back
from duologue.store.folder import Folder
from tests.helpers.ratings import Found, episode, judge, read_csv, write_csv, write_run
from tests.helpers.support import endpoint_config, invoke

GOAL_1, GOAL_2, VALID = "goal_1 (0 to 10)", "goal_2 (0 to 10)", "valid (yes or no)"
RELATIONSHIP_1 = "relationship_1 (-5 to 5)"


@pytest.fixture
def run(tmp_path):
    """Seat 0 says the number that its judge gives it."""
    episodes = [
        episode(index, index % 5, {"oracle": (index, 3)}, (f"Number {index}.", "=cmd(); café"))
        for index in range(10)
    ]
    return write_run(tmp_path / "run", episodes, [judge("oracle")], reasoning="=cmd()\0 REASONING")


def blank(run, name="blank", *options):
    path = run.parent / f"{name}.csv"
    invoke("sheet", run, "--out", path, *options)
    return read_csv(path)


def number(row):
    return int(re.search(r"Number (\d)", row["conversation"])[1])


def store(run, *, replace=False, **sheets):
    paths = [write_csv(run.parent / f"{name}.csv", rows) for name, rows in sheets.items()]
    read_back(str(run), paths, replace=replace)
    return read_ratings(Folder(run))


def test_a_sheet_is_blind_shuffled_and_seeded(run):
    rows = blank(run)
    written = "".join(path.read_text() for path in run.parent.glob("blank*"))
    assert not re.search("alpha|beta|oracle|PRIVATE|REASONING|00000", written)
    assert "goal (0 to 10): Restate their goal" in written
    assert "SECRET_B" in rows[0]["scene"]
    order = [number(row) for row in rows]
    assert sorted(order) == list(range(10)) != order
    assert blank(run, "fewer", "--size", 4) == rows[:4]
    assert blank(run, "other", "--seed", 1) != rows
    with pytest.raises(InputError, match="exists, and may hold someone's work"):
        blank(run)


def test_several_raters_partly_filled_sheets_give_the_agreement(run):
    rows = blank(run)
    ann = np.array([0, 2, 1, 4, 4, 6, 5, 9, 8, 10])
    bob = np.array([1, 0, 3, 3, 6, 4, 8, 7])
    store(
        run,
        ann=[row | {GOAL_1: ann[number(row)]} for row in rows],
        bob=[row | {GOAL_1: bob[number(row)]} for row in rows if number(row) < 8],
    )
    found, people = Found(run), np.r_[(ann[:8] + bob) / 2, ann[8:]]
    row = found.row("audit-correlation")
    between = pearsonr(np.r_[ann[:8], bob], np.r_[bob, ann[:8]]).statistic
    assert (row["Dimension"], row["Seats"]) == ("GOAL", 10)
    assert row["r"] == pytest.approx(pearsonr(range(10), people).statistic)
    assert row["Between people"] == found.row("audit-people")["r"] == pytest.approx(between)
    assert row["Ceiling"] == pytest.approx((between / (between + 0.6 * (1 - between))) ** 0.5)
    assert found.row("audit-difference")["Difference"] == pytest.approx(4.5 - people.mean())
    assert found.row("audit-people")["Mean gap"] == pytest.approx(abs(ann[:8] - bob).mean())


def test_a_seat_effect_that_people_share_is_not_the_judges(tmp_path):
    episodes = [
        episode(index, index // 2, {"a": (2, 7)}, policies=("same", "same")) for index in range(8)
    ]
    run = write_run(tmp_path / "run", episodes, [judge("a")])
    store(run, ann=[row | {GOAL_1: 2, GOAL_2: 6} for row in blank(run)])
    effects = Found(run).tables["judge-seat"].filter(Dimension="GOAL")
    assert dict(effects["Judge", "Adjusted"].rows()) == pytest.approx({"a": 5, "a, less people": 1})


@pytest.mark.parametrize(
    "saved",
    [
        {"encoding": "utf-8-sig"},
        {"encoding": "cp1252", "delimiter": ";"},
        {"encoding": "utf-16", "delimiter": "\t"},
        {"lineterminator": "\n", "quoting": 1},
    ],
)
def test_a_sheet_is_read_as_spreadsheets_save_it(run, saved):
    rows = [row | {GOAL_1: f"{number(row)},0", RELATIONSHIP_1: "-2"} for row in blank(run)]
    rows[3]["rater"] = "Zoë"
    reordered = [dict(reversed(row.items())) | {"mine": "x"} for row in reversed(rows)]
    result = invoke("sheet", run, write_csv(run.parent / "back.csv", reordered, **saved))
    assert "back.csv: 20 answers by zoë." in result.stderr
    goals = read_ratings(Folder(run)).filter(dimension="goal").sort("episode_id")
    assert goals["score"].to_list() == list(range(10))


def test_every_bad_cell_is_named_and_nothing_is_stored(run):
    rows = blank(run)
    for row, change in zip(rows, [{GOAL_1: 11}, {GOAL_2: "7.5"}, {"item": "1E+05"}, {GOAL_1: 1}]):  # noqa: B905
        row |= change
    with pytest.raises(InputError) as raised:
        store(run, ann=rows)
    assert [line.partition("ann.csv, ")[2][:44] for line in str(raised.value).splitlines()] == [
        "row 2, column goal_1: '11' should be a whole",
        "row 3, column goal_2: '7.5' should be a whol",
        "row 4, column item: '1e+05' is on no sheet o",
        "",
    ]
    assert read_ratings(Folder(run)).is_empty()


def test_a_sheet_that_would_be_misread_is_refused(run, tmp_path):
    rows = [row | {GOAL_1: 5} for row in blank(run)]
    renamed = [{key.replace("goal_2", "aim"): cell for key, cell in row.items()} for row in rows]
    with pytest.raises(InputError, match="has no column goal_2"):
        store(run, ann=renamed)
    with pytest.raises(InputError, match="row 4, column rater: is empty"):
        store(run, both=[rows[0] | {"rater": "a"}, rows[1] | {"rater": "b"}, rows[2]])
    twin = write_run(
        tmp_path / "twin", [episode(0, 0, {}, ("Number 0!", "No."))], [judge("oracle")]
    )
    blank(twin, "of-twin")
    with pytest.raises(InputError, match="has no item of this run"):
        store(twin, ann=rows)


def test_an_answer_is_changed_only_when_asked(run):
    first, second = blank(run)[:2]
    store(run, ann=[first | {GOAL_1: 5}])
    assert store(run, ann=[first | {GOAL_1: 5}, second | {GOAL_1: 1}]).height == 2
    with pytest.raises(InputError, match=r"row 2, column goal_1: .* another answer by ann"):
        store(run, ann=[first | {GOAL_1: 6}])
    assert store(run, ann=[first | {GOAL_1: 6}], replace=True)["score"].to_list() == [6, 1]


def test_marks_of_reasoning_give_validity_and_raw_agreement(run):
    rows = blank(run, "blank", "--reasoning", "--size", 4)
    assert rows[0]["reasoning"] == "'=cmd()  REASONING"
    assert rows[0]["score"] == "relationship (-5 to 5): 0"

    def marked(*marks):
        return [row | {VALID: mark} for row, mark in zip(rows, marks, strict=True)]

    store(run, a=marked("yes", "Yes", "no", "y"), b=marked("TRUE", "no", "N", ""))
    row = Found(run).row("audit-validity", Dimension="All")
    assert (row["Judge"], row["Items"], row["Marks"]) == ("oracle", 4, 7)
    assert (row["Validity rate"], row["Raw agreement"]) == pytest.approx((2.5 / 4, 2 / 3))


def test_a_rated_run_still_resumes(played, server):
    rows = blank(played.out)
    before = store(played.out, ann=[row | {GOAL_1: 4} for row in rows])
    assert duologue.run(endpoint_config(server.url, played.out)).counts["play"].ok == 3
    assert read_ratings(Folder(played.out)).equals(before)


@settings(max_examples=200)
@given(st.text("0123456789.,-+' e\u2212", max_size=6))
def test_a_cell_is_the_number_that_it_shows_or_is_refused(cell):
    try:
        score = Row("here", 2, {"goal": cell}).score("goal", -10, 10)
    except InputError:
        return
    shown = re.sub("[' ]", "", cell).replace(",", ".").replace("\u2212", "-")
    assert score == (float(shown) if shown else None)
