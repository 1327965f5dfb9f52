"""Parses cells of exported tables: lists and mappings stored as text, and missing values."""

import ast
import json
import math
import re
import warnings
from contextlib import suppress
from typing import Any

from duologue.files import unique_keys

# Parsing Python takes some hundreds of bytes of memory for each character of a dense literal.
MAX_PYTHON_LITERAL_CHARS = 2**20
_WORDS_FOR_NOTHING = {
    *("", "nan", "NaN", "none", "None", "NONE", "null", "NULL", "NA", "N/A", "n/a", "#N/A", "<NA>")
}
_WORD = r"""(?:'[^'\\\n]*'|"[^"\\\n]*")"""
# NumPy prints no commas, and Python would join the items into one.
_NUMPY_WORDS = re.compile(rf"\s*\[{_WORD}(?:\s+{_WORD})+\]\s*")


def is_missing(value: Any) -> bool:
    """As pandas, R, databases and spreadsheets spell it."""
    if isinstance(value, str):
        return value.strip() in _WORDS_FOR_NOTHING
    return value is None or value != value


def decode_literal(value: Any) -> Any:
    """The list or mapping that a text spells in JSON or in Python. Any other value as it is."""
    if not (isinstance(value, str) and value.lstrip().startswith(("[", "(", "{"))):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(value, object_pairs_hook=unique_keys)
    if len(value) > MAX_PYTHON_LITERAL_CHARS:
        raise ValueError(f"Is over the limit of {MAX_PYTHON_LITERAL_CHARS:,} characters. Use JSON.")
    if _NUMPY_WORDS.fullmatch(value):
        return [word[1:-1] for word in re.findall(_WORD, value)]
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(value.strip(), mode="eval")
        with suppress(ValueError):
            return ast.literal_eval(tree)
        return ast.literal_eval(_NanAsNumber().visit(tree))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError, OverflowError):
        raise ValueError("Should be a whole list or mapping, in JSON or Python.") from None


class _NanAsNumber(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.expr:
        return ast.Constant(math.nan) if node.id == "nan" else node
