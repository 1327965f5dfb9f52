"""The grammars that constrain a hosted model's output. `local` and `vllm` both use llguidance."""

import json
from collections.abc import Sequence
from functools import lru_cache

from duologue.core.model import COMPACT

# Free whitespace lets a model loop on it until max_tokens.
_JSON_LAYOUT = {"whitespace_flexible": False, "item_separator": ", ", "key_separator": ": "}
_COMPACT_LAYOUT = _JSON_LAYOUT | {"item_separator": ",", "key_separator": ":"}


@lru_cache
def with_json_layout(schema: str) -> str:
    """The JSON schema, with llguidance's options for writing it on one line."""
    rules = json.loads(schema)
    layout = _COMPACT_LAYOUT if rules.get("description") == COMPACT else _JSON_LAYOUT
    return json.dumps({"x-guidance": layout} | rules)


def prose_pattern(max_chars: int | None) -> str:
    """Never empty. Some tokenizers begin every word with a space, which is not counted."""
    rest = "*" if max_chars is None else f"{{0,{max_chars - 1}}}"
    return rf" ?\S[\s\S]{rest}"


def prose_grammar(max_chars: int | None, end_ids: Sequence[int]) -> str:
    """In Lark's syntax. `end_ids` are the tokens, other than end of text, that end a turn.

    vLLM tells llguidance of the end-of-text token alone, so under a bare pattern a model such as
    Gemma could never end its turn.
    """
    ends = " | ".join(f"<[{token}]>" for token in end_ids)
    return f"start: TEXT {f'({ends})?' if ends else ''}\nTEXT: /{prose_pattern(max_chars)}/"
