"""Goal tags and viewer-restricted spans in the text of a task.

The text is not XML: it holds bare `&` and `<`, and tags that are never closed. So only the tags
named here are markup, an unclosed one runs to the end, and everything else stays as written.
"""

import re
from collections.abc import Collection, Sequence
from difflib import get_close_matches
from functools import lru_cache
from typing import Literal, NamedTuple, get_args

from duologue.core.tasks import MAX_SEATS
from duologue.errors import suggest

GoalTag = Literal["extra_info", "strategy_hint", "clarification_hint"]
GOAL_TAGS: tuple[GoalTag, ...] = get_args(GoalTag)
VIEWERS = (*(f"agent_{seat}" for seat in range(MAX_SEATS)), "environment")

_QUOTES = "\"'\u201c\u201d\u2018\u2019\\\\"
_TAG = re.compile(r"<\s*(?P<closing>/?)\s*(?P<name>[a-z]\w*+)(?P<attributes>\s[^<>]*+)?>", re.I)
_VIEWER = re.compile(rf"\bviewer\s*=\s*[{_QUOTES}]*(?P<viewer>[^{_QUOTES}]*)", re.I)
_LOOKS_RESTRICTED = re.compile(
    rf"\bviewer\s*=|<p\s+\w[^<>]*+>|<\w+\s[^<>]*?[=:]\s*[{_QUOTES}]*(agent_|environment|judge)",
    re.I,
)
_BARE_TAG = re.compile(r"<(?P<closing>/?)(?P<name>[\w -]{8,24})>")
# With ASCII's word boundaries, since Chinese, Japanese and Korean put no space after a name.
_PLACEHOLDER = re.compile(
    r"(?<![\xc0-\u024f])\b(?:[Aa]gent|AGENT|Agent )(?P<number>[1-6\uff11-\uff16])"
    r"(?!\w|[.,]\d|[\uff10-\uff19])",
    re.A,
)


class _Open(NamedTuple):
    name: str
    hides: bool
    is_markup: bool


def visible_text(text: str, seat: int | None, goal_tags: Collection[str] = GOAL_TAGS) -> str:
    """What `seat` may read of `text`, without the tags. `None` is the judge, who reads it all."""
    return _visible_text(text, seat, tuple(goal_tags))


# Every branch, judging and dry run of a task reads the same few texts.
@lru_cache(maxsize=4096)
def _visible_text(text: str, seat: int | None, goal_tags: tuple[str, ...]) -> str:
    kept: list[str] = []
    opened: list[_Open] = []
    position = 0
    for tag in _TAG.finditer(text):
        name = tag["name"].lower()
        hidden = any(span.hides for span in opened)
        if tag["closing"]:
            matching = [index for index, span in enumerate(opened) if span.name == name]
            is_markup = opened.pop(matching[-1]).is_markup if matching else name in GOAL_TAGS
        else:
            viewer = _viewer(tag)
            is_markup = viewer is not None or name in GOAL_TAGS
            for_others = viewer is not None and seat is not None and viewer != f"agent_{seat}"
            dropped = name in GOAL_TAGS and name not in goal_tags
            opened.append(_Open(name, for_others or dropped, is_markup))
        if not hidden:
            kept.append(text[position : tag.start() if is_markup else tag.end()])
        position = tag.end()
    if not any(span.hides for span in opened):
        kept.append(text[position:])
    lines = "".join(kept).split("\n")
    return "\n".join(" ".join(line.split()) for line in lines).strip()


def check_markup(text: str) -> str:
    """Refuse a restriction that would not take effect, since its text would reach the players."""
    for tag in _TAG.finditer(text):
        viewer = _viewer(tag)
        if viewer is not None and viewer not in VIEWERS:
            raise ValueError(f"Unknown viewer '{viewer}'. {suggest(viewer, VIEWERS)}")
    for _, name in _BARE_TAG.findall(text.lower()):
        if meant := _misspelt_tag(name):
            raise ValueError(f"Unknown tag <{name}>. Did you mean '{meant}'?")
    if _LOOKS_RESTRICTED.search(_TAG.sub(lambda tag: "" if _viewer(tag) else tag[0], text)):
        raise ValueError('A viewer tag is malformed. Write <p viewer="environment">text</p>.')
    return text


def mend_goal_tags(text: str) -> str:
    """For model-written text that nobody can be asked to correct."""

    def mended(tag: re.Match[str]) -> str:
        meant = _misspelt_tag(tag["name"].lower())
        return f"<{tag['closing']}{meant}>" if meant else tag[0]

    return _BARE_TAG.sub(mended, text)


def with_names(text: str, names: Sequence[str]) -> str:
    """Generated scenarios call whoever takes seat 0 `Agent1`, and so on."""
    if "gent" not in text and "GENT" not in text:  # Far quicker than the search.
        return text
    by_number = dict(enumerate(names, start=1))
    return _PLACEHOLDER.sub(lambda found: by_number.get(int(found["number"]), found[0]), text)


def viewers_in(text: str) -> set[str]:
    return {viewer for tag in _TAG.finditer(text) if (viewer := _viewer(tag))}


def _misspelt_tag(name: str) -> str | None:
    if name.strip() in GOAL_TAGS:
        return None
    return next(iter(get_close_matches(name, GOAL_TAGS, cutoff=0.8)), None)


def _viewer(tag: re.Match[str]) -> str | None:
    found = None if tag["closing"] else _VIEWER.search(tag["attributes"] or "")
    return found["viewer"].strip().lower() if found else None
