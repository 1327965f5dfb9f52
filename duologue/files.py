"""Reads users' text, YAML and JSON files, with errors that name the file and the line."""

import codecs
import io
import json
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

import yaml

from duologue.errors import InputError
from duologue.yaml_loader import Loader

# For the reference.
ACCEPTED = """Save files as UTF-8, or as UTF-16 with a byte-order mark. Any line ends work, and CSV
may be separated by commas, semicolons or tabs. The keys of tasks, strategy pools and episodes may
be in any letter case. In YAML, only `true` and `false` are booleans, so `no` and `007` stay text.
A file that would be misread, such as one with curly quotes around a YAML value, is refused.
"""
MAX_JSON_BYTES = 256 * 2**20
MAX_TEXT_BYTES = 8 * 2**20
MAX_DEPTH = 32
# A few hundred bytes of YAML aliases can expand to billions of values.
MAX_YAML_VALUES = 1_000_000
# These would decode without an error: rich text, a Git LFS pointer, and UTF-8 garbled by a re-save.
_NOT_PLAIN_TEXT = (b"{\\rtf", b"version https://git-lfs", codecs.BOM_UTF8.decode("cp1252").encode())
_SURROGATE = re.compile("[\ud800-\udfff]")


def user_path(location: str) -> Path:
    """Unlike `Path.expanduser`, this does not raise for an unknown user."""
    return Path(os.path.expanduser(location))


def suffix_of(path: Path) -> str:
    """In lower case, and without the .txt that Notepad adds to a name such as tasks.json."""
    found = re.search(r"(\.(?:jsonl?|ya?ml|[ct]sv|j2))\.txt$", path.name.lower())
    return found[1] if found else path.suffix.lower()


def is_stray(name: str) -> bool:
    """Whether a system or an editor left this in a folder."""
    return name.startswith((".", "~$", "__MACOSX"))


def same_name(missing: Path) -> str:
    """Names the file that Windows or macOS would show under this name, if there is one."""
    name = missing.name.casefold()
    with suppress(OSError, ValueError):
        for other in sorted(os.listdir(missing.parent)):
            if other != missing.name and other.casefold() in (name, f"{name}.txt"):
                return f" Did you mean '{other}'?"
    return ""


def read_text(path: Path, max_bytes: int = MAX_TEXT_BYTES) -> str:
    """A file's text with plain newlines: UTF-8, or UTF-16 if it has a byte-order mark."""
    with opened_text(path) as file:
        text = file.read(max_bytes + 1)
        if max(len(text), os.fstat(file.fileno()).st_size) > max_bytes:
            raise InputError(f"{path}: larger than the limit of {max_bytes // 2**20} MB. Split it.")
    if "\0" in text:
        raise _not_text(path)
    # Files that were joined keep their marks.
    return text.lstrip("\ufeff").replace("\n\ufeff", "\n")


@contextmanager
def opened(path: Path) -> Iterator[io.BufferedReader]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror}).{same_name(path)}") from None


@contextmanager
def opened_text(path: Path) -> Iterator[TextIO]:
    """What `read_text` gives, as a stream of any length."""
    with opened(path) as file:
        start = file.peek()
        if start.startswith(_NOT_PLAIN_TEXT):
            raise _not_text(path)
        is_utf16 = start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        try:
            with io.TextIOWrapper(file, "utf-16" if is_utf16 else "utf-8-sig") as text:
                yield text
        except UnicodeError:
            raise _not_text(path) from None


def _not_text(path: Path) -> InputError:
    return InputError(f"{path}: not plain UTF-8 text. Check what it holds, and save it as UTF-8.")


def read_document(path: Path, config_key: str | None = None) -> Any:
    """The value in a JSON file, or in a YAML file if it has any other suffix."""
    if suffix_of(path) != ".json":
        return parse_yaml(read_text(path), str(path), config_key)
    value = parse_json(read_text(path, MAX_JSON_BYTES), str(path))
    check_values(value, str(path))
    return value


def parse_yaml(text: str, origin: str, config_key: str | None = None) -> Any:
    try:
        value = Loader(text, config_key).get_single_data()
    except yaml.MarkedYAMLError as error:
        # The whole message would quote the line, which could hold an API key.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{origin}{line}: not valid YAML: {error.problem}.") from None
    except yaml.YAMLError as error:
        raise InputError(f"{origin}: not valid YAML: {str(error).splitlines()[0]}.") from None
    except RecursionError:
        raise too_deep(origin) from None
    except (ValueError, LookupError, AttributeError, OverflowError):
        raise InputError(f"{origin}: not valid YAML: a value does not fit its type.") from None
    check_values(value, origin, MAX_YAML_VALUES)
    return value


def parse_json(text: str | bytes, origin: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=unique_keys)
    except RecursionError:
        raise too_deep(origin) from None
    except ValueError as error:
        raise InputError(f"{origin}: not valid JSON: {error}.") from None


def unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A JSON `object_pairs_hook` that refuses a repeated key instead of keeping the last."""
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        [(repeated, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key '{repeated}' appears twice")
    return mapping


def check_values(root: Any, origin: str, max_values: int = MAX_JSON_BYTES) -> None:
    """Refuse what is nested too deeply, or could not be written as UTF-8."""
    stack, count = [(root, 0)], 0
    while stack:
        value, depth = stack.pop()
        count += 1
        if depth > MAX_DEPTH:
            raise too_deep(origin)
        if count > max_values:
            raise InputError(f"{origin}: more than {max_values:,} values. Use fewer aliases.")
        if isinstance(value, dict):
            stack.extend((item, depth + 1) for pair in value.items() for item in pair)
        elif isinstance(value, list):
            stack.extend((item, depth + 1) for item in value)
        elif isinstance(value, str) and not value.isascii() and _SURROGATE.search(value):
            raise InputError(
                f"{origin}: holds half of a Unicode surrogate pair. Write the character itself."
            )


def too_deep(origin: str) -> InputError:
    return InputError(f"{origin}: nested deeper than the limit of {MAX_DEPTH} levels.")
