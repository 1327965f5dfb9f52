"""Where Duologue is installed, and questions about a path as it is written."""

import os
from pathlib import Path

PACKAGE = Path(__file__).parent


def is_relative(path: str) -> bool:
    local = path.removeprefix("file://")
    return "://" not in local and not os.path.isabs(os.path.expanduser(local))


def is_within(path: str | None, folder: str) -> bool:
    return f"{path}/".startswith(f"{folder.rstrip('/')}/")
