"""Masks API keys and passwords in text that is shown or stored."""

import os
import re
from collections.abc import Collection
from functools import lru_cache
from typing import Any

# A shorter value, such as "x" or "EMPTY", is a placeholder, and masking it would spoil the text.
MIN_KEY_CHARS = 6
MASK = "***"

_SECRET_VARIABLE = re.compile(r"(^|_)(KEY|APIKEY|SECRET|PASSWORD|TOKEN)(_|$)", re.I)
_PASSWORD_IN_URL = re.compile(r"(?<=://)[^/\s:@]+:[^/\s@]+(?=@)")


def masked_log(text: str, keys: Collection[str]) -> str:
    """Masks `keys`, passwords in URLs, and this process's variables that are named like keys."""
    own = (value.strip() for name, value in os.environ.items() if _SECRET_VARIABLE.search(name))
    for key in sorted({*keys, *own}, key=len, reverse=True):
        text = masked(text, key)
    return _PASSWORD_IN_URL.sub(MASK, text)


def masked(value: Any, key: str) -> Any:
    """A text, or a decoded JSON value, with the key masked wherever it stands."""
    if len(key) < MIN_KEY_CHARS:
        return value
    if isinstance(value, str):
        return _spellings(key).sub(MASK, value)
    if isinstance(value, dict):
        return {masked(name, key): masked(one, key) for name, one in value.items()}
    return [masked(one, key) for one in value] if isinstance(value, list) else value


def is_ordinary_word(key: str) -> bool:
    """Such as "anything" or "ollama", for a server that takes any key. A model may say it too."""
    return bool(re.fullmatch(r"[A-Za-z][a-z]{,10}|[A-Z]{,11}", key))


@lru_cache
def _spellings(key: str) -> re.Pattern[str]:
    """A decoded text may itself hold JSON, a URL or HTML, in which any character can be escaped."""

    def spellings_of(char: str) -> str:
        code, backslashes = ord(char), "" if char.isalnum() else r"\\{,8}"
        escapes = rf"\\{{1,8}}u{code:04x}|%(?:25)?{code:02x}|&#x0*{code:x};|&#0*{code};"
        return f"(?:{backslashes}{re.escape(char)}|(?i:{escapes}))"

    return re.compile("".join(map(spellings_of, key)))
