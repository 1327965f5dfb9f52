"""The grammars that `local` and `vllm` decode under, in llguidance with a real tokenizer."""

import json
from functools import cache

import pytest
from llguidance import LLMatcher
from llguidance.hf import from_tokenizer
from transformers import AutoTokenizer

from duologue.serving.grammars import prose_grammar, with_json_layout
from tests.helpers.adapters import SMOL

TEXTS = ['She said "no".', "One line.\nAnother.", "C:\\notes", "谢谢你的帮助", "Fine 🙂"]


@cache
def tokenizer():
    return from_tokenizer(AutoTokenizer.from_pretrained(SMOL))


def is_allowed(grammar, text):
    matcher = LLMatcher(tokenizer(), grammar, log_level=0)
    return matcher.consume_tokens(tokenizer().tokenize_str(text)) and matcher.is_accepting()


def json_grammar(max_chars):
    text = {"type": "string", "maxLength": max_chars}
    schema = {"type": "object", "properties": {"text": text}, "required": ["text"]}
    return LLMatcher.grammar_from_json_schema(with_json_layout(json.dumps(schema)))


@pytest.mark.parametrize("text", TEXTS)
def test_any_text_is_allowed_up_to_its_limit_in_characters(text):
    reply = json.dumps({"text": text}, ensure_ascii=False)
    for limit, expected in ((len(text), True), (len(text) - 1, False)):
        assert is_allowed(json_grammar(limit), reply) == expected
        assert is_allowed(prose_grammar(limit, []), text) == expected


def test_prose_is_never_empty_and_json_has_no_free_whitespace():
    assert not is_allowed(prose_grammar(None, []), " ")
    assert not is_allowed(json_grammar(9), '{"text":\n\n"a"}')
