"""Keeps API keys and passwords out of text that is shown or stored."""

import os
import re
from collections.abc import Collection

# A shorter value, such as "x" or "EMPTY", is a placeholder, and masking it would spoil the text.
MIN_KEY_CHARS = 6
MASK = "***"

_SECRET_VARIABLE = re.compile(r"(^|_)(KEY|APIKEY|SECRET|PASSWORD|TOKEN)(_|$)", re.I)
_PASSWORD_IN_URL = re.compile(r"(?<=://)[^/\s:@]+:[^/\s@]+(?=@)")


def masked_log(text: str, keys: Collection[str]) -> str:
    """Masks `keys`, passwords in URLs, and this process's variables that are named like keys."""
    own = (value.strip() for name, value in os.environ.items() if _SECRET_VARIABLE.search(name))
    for key in sorted({*keys, *own}, key=len, reverse=True):
        if len(key) >= MIN_KEY_CHARS:
            text = text.replace(key, MASK)
    return _PASSWORD_IN_URL.sub(MASK, text)
