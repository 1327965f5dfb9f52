import csv
import io
import re
from xml.etree import ElementTree

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from duologue.analysis.blocks import Table
from duologue.analysis.charts import new_figure, to_svg
from duologue.report.cells import format_table
from duologue.report.formats import file_stem, to_csv, to_latex, to_markdown
from duologue.spreadsheet import as_text, from_text

SIGNS = st.text("=+-@'\"\t\r\n ,;|\\`*_[]()<>&%$#{}~^!a1", max_size=8)


def table_of(text):
    return Table("t", "Title", pl.DataFrame({"Name": [text], "Mean": [-1.5]}))


@given(SIGNS)
def test_a_cell_is_never_a_formula_and_reads_back(text):
    assert not as_text(text).lstrip().startswith(("=", "+", "-", "@"))
    _, (cell, number) = csv.reader(io.StringIO(to_csv(table_of(text).frame), newline=""))
    assert (from_text(cell), number) == (text, "-1.5")


def test_csv_keeps_digits_leaves_missing_values_empty_and_guards_headers():
    frame = pl.DataFrame({"=cmd()": [1 / 3, None, float("nan")], "n": [1000, 2, 3]})
    assert list(csv.reader(io.StringIO(to_csv(frame)))) == [
        ["'=cmd()", "n"],
        [repr(1 / 3), "1000"],
        ["", "2"],
        ["", "3"],
    ]


@given(SIGNS)
def test_markdown_gives_back_the_text_and_no_markup(text):
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(to_markdown(table_of(text)))
    _, _, cell, number, _ = (token.children for token in tokens if token.type == "inline")
    assert {part.type for part in cell} <= {"text"}
    assert "".join(part.content for part in cell) == " ".join(text.split())
    assert number[0].content == "\u22121.50"


@given(SIGNS)
def test_latex_has_no_sign_of_the_text_unescaped(text):
    row = to_latex(table_of(text)).split("\\midrule\n")[1].splitlines()[0]
    cell = row.removesuffix(r" & $-$1.50 \\")
    assert not re.search(
        r"[\\&%$#_{}~^<>|\[*`]|--", re.sub(r"\\text\w+\{}|-\{}|\\[&%$#_{}]|\{[][*]}", "", cell)
    )


def test_a_latex_table_is_in_booktabs_with_numbers_to_the_right():
    lines = [line.strip() for line in to_latex(table_of(r"\input{a_b}")).splitlines()]
    assert lines[6:12] == [
        r"\begin{tabular}{lr}",
        r"\toprule",
        r"Name & Mean \\",
        r"\midrule",
        r"\textbackslash{}input\{a\_b\} & $-$1.50 \\",
        r"\bottomrule",
    ]


def test_a_long_latex_table_is_split_and_loses_no_row():
    text = to_latex(Table("t", "Title", pl.DataFrame({"n": range(80)})))
    pieces = [re.findall(r"(\d+) \\\\", piece) for piece in text.split(r"\clearpage")]
    assert [len(piece) for piece in pieces] == [36, 36, 8]
    assert [int(n) for piece in pieces for n in piece] == list(range(80))
    assert text.count(r"\label") == 1


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([7.126, None, float("nan")], ["7.13", "\u2013", "\u2013"]),
        ([0.00004, 0.0, 1.0], ["<0.01", "0.00", "1.00"]),
        ([-0.001, 2.0], ["0.00", "2.00"]),
        ([-0.012, 0.03], ["\u22120.012", "0.030"]),
        ([12345, 0], ["12,345", "0"]),
        ([1234.56, 800.0], ["1,235", "800"]),
        ([True, None], ["yes", "\u2013"]),
    ],
)
def test_a_column_has_one_precision(values, expected):
    assert [cell for (cell,) in format_table(pl.DataFrame({"x": values})).rows] == expected


def test_a_p_value_is_not_rounded_to_the_threshold():
    frame = pl.DataFrame({"p (Holm)": [0.046, 0.00004, 0.9]})
    assert format_table(frame).rows == [("0.046",), ("<0.001",), ("0.900",)]


def test_a_price_is_not_rounded():
    frame = pl.DataFrame({"Cached price": [0.075, 2.5]})
    assert format_table(frame).rows == [("0.075",), ("2.500",)]


def test_a_stem_names_no_other_folder():
    assert file_stem("../Judge: a/b") == "judge-a-b"


def test_a_label_in_a_chart_stays_text():
    figure = new_figure()
    figure.subplots().set_yticks([0], ["$\\bad$ <script>\x1b"])
    assert "$\\bad$ <script>\ufffd" in ElementTree.fromstring(to_svg(figure)).itertext()
