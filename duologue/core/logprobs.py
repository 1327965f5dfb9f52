"""Reads from a reply's log-probabilities how likely each option of each choice was.

A choice is a string field whose options are single capital letters. Unlike 10 or -3, a letter is
one token in every vocabulary, so one reply shows the probability of every option.
"""

import json
import math
import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any

from duologue.core.model import Logprob, Schema
from duologue.errors import BadReply

# The most that OpenAI gives, and vLLM by default.
TOP_LOGPROBS = 20
# The largest share of a choice's probability that may lie outside the top log-probabilities.
MAX_UNSEEN = 0.1
NO_LOGPROBS = "no_logprobs"
FEW_LOGPROBS = "few_logprobs"
_DIGITS = 9
# The sum of rounded probabilities may pass 1 by this much. Logits pass it by more.
_ROUNDING = 0.05
_LETTER = re.compile(r'"([A-Za-z])"(?!\s*:)')


def with_probabilities(value: Any, schema: Schema, tokens: Sequence[Logprob]) -> Any:
    """A reply's JSON value, with each choice replaced by its options' probabilities."""
    if not has_alternatives(tokens):
        raise BadReply(NO_LOGPROBS, "The server gave no top log-probabilities.")
    text = "".join(one.token for one in tokens)
    starts = [0, *accumulate(len(one.token) for one in tokens)]
    letters = [one.upper() for one in _letters_in(value)]
    # The tokens may begin with reasoning that the content does not hold.
    found = list(_LETTER.finditer(text))[-len(letters) :] if letters else []
    if [one[1].upper() for one in found] != letters:
        raise BadReply(NO_LOGPROBS, "The server's log-probabilities are not those of the reply.")
    positions = (one.start(1) for one in found)

    def weighed(leaf: Any, options: Sequence[str], label: str) -> Any:
        if options and leaf not in options:
            raise BadReply("invalid_reply", f"{label} must be one of: {', '.join(options)}.")
        if not options:
            for _ in _letters_in(leaf):
                next(positions)
            return None
        at = next(positions)
        quote, letter = (bisect_right(starts, one) - 1 for one in (at - 1, at))
        steps = [(tokens[index], text[starts[index] : at]) for index in sorted({quote, letter})]
        return _probabilities(steps, options, label)

    return _with_leaves(value, json.loads(schema.text), weighed)


def with_equal_probabilities(value: Any, schema: Schema) -> Any:
    """What a dry run takes in place of `with_probabilities`."""
    rules = json.loads(schema.text)
    return _with_leaves(value, rules, lambda _, own, __: dict.fromkeys(own, 1 / len(own)))


def has_alternatives(tokens: Sequence[Logprob]) -> bool:
    return any(one.top_logprobs for one in tokens)


def _probabilities(
    steps: Sequence[tuple[Logprob, str]], options: Sequence[str], label: str
) -> dict[str, float]:
    """Given that an option follows the opening quotation mark. They add up to 1.

    `steps` are the tokens that hold that mark and the letter, each with the text from its start
    to the letter. Some vocabularies have one token for both, such as `"A`.
    """
    seen, reached = defaultdict[str, float](float), 1.0
    for written, lead in steps:
        top = [(one.token, one.logprob) for one in written.top_logprobs]
        if written.token not in dict(top):
            top.append((written.token, written.logprob))
        weights = [(token, math.exp(min(logprob, 1))) for token, logprob in top]
        if (total := sum(weight for _, weight in weights)) > 1 + _ROUNDING:
            raise BadReply(NO_LOGPROBS, "The server's probabilities add up to more than 1.")
        for token, weight in weights:
            option = token[len(lead) :].partition('"')[0].upper()
            if token.startswith(lead) and option in options:
                seen[option] += reached * weight
        # An option that is not listed is no likelier than the last that is.
        least = min((weight for _, weight in weights[: len(written.top_logprobs)]), default=1)
        unlisted = min(max(0, 1 - total), least * (len(options) - len(seen)))
        undecided = sum(weight for token, weight in weights if token and lead.startswith(token))
        unseen = reached * (unlisted + undecided)
        reached *= math.exp(min(written.logprob, 0))
    known = sum(seen.values())
    if unseen >= MAX_UNSEEN * (known + unseen):
        raise BadReply(
            FEW_LOGPROBS if len(written.top_logprobs) > 1 else NO_LOGPROBS,
            f"Over {MAX_UNSEEN:.0%} of the probability for {label} may lie outside the server's "
            "top log-probabilities.",
        )
    return {one: round(seen[one] / known, _DIGITS) for one in options if one in seen}


def _letters_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _letters_in(item)
    elif isinstance(value, str) and _LETTER.fullmatch(f'"{value}"'):
        yield value


def _with_leaves(
    value: Any,
    rules: dict[str, Any],
    change: Callable[[Any, Sequence[str], str], Any],
    label: str = "",
) -> Any:
    """Changes each field in the reply's order. One that the schema lacks has no options."""
    if not (isinstance(value, dict) and "properties" in rules):
        return change(value, rules.get("enum", ()), label)
    return {
        key: _with_leaves(
            one, rules["properties"].get(key, {}), change, f"{label}.{key}".lstrip(".")
        )
        for key, one in value.items()
    }
