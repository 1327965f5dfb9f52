"""Options' probabilities, from the shapes in which servers give log-probabilities."""

import math

import pytest

from duologue.core.forms import OneOf, schema_of
from duologue.core.model import Schema
from duologue.core.questions import read_probabilities
from duologue.errors import BadReply
from duologue.serving.openai_format import parse_completion

SCHEMA = Schema.of("s", schema_of({"x": OneOf(tuple("ABCD"))}))


def token(given):
    """A text is certain. Of a mapping from texts to probabilities, the first was written."""
    shares = {given: 1} if isinstance(given, str) else given
    top = [{"token": k, "logprob": math.log(p) if p else -9999.0} for k, p in shares.items()]
    return top[0] | {"top_logprobs": top}


def read(*tokens, content=None):
    tokens = [token(one) for one in tokens]
    content = content or "".join(one["token"] for one in tokens)
    choice = {"message": {"content": content}, "logprobs": {"content": tokens}}
    return read_probabilities(parse_completion({"choices": [choice]}), SCHEMA)[1]["x"]


@pytest.mark.parametrize(
    "tokens",
    [
        ['{"x":"', {"A": 0.75, "C": 0.25, "<s>": 0}, '"}'],
        # Without a grammar, other tokens have a share too.
        ['{"x": "', {"A": 0.3, "7": 0.4, "Al": 0.1, " C": 0.1, "C": 0.1}, '"}'],
        ['{"x":"', {"c": 0.25, "A": 0.5, 'A"': 0.25}, '"}'],
        ['{"x":', {'"A': 0.75, '"C': 0.25}, '"}'],
        ['{"x":', {'"': 0.5, '"A': 0.5}, {"A": 0.5, "C": 0.5}, '"}'],
        ['{"y":"', {"B": 0.5, "D": 0.5}, '","x":"', {"A": 0.75, "C": 0.25}, '"}'],
        ['<think>Say "', {"B": 1}, '".</think>```json\n{"x":"', {"A": 0.75, "C": 0.25}, '"}```'],
        ['{"x":"', {"A": 0.72, "C": 0.24}, '"}'],
    ],
)
def test_each_tokenisation_gives_the_same_probabilities(tokens):
    assert read(*tokens) == pytest.approx({"A": 0.75, "C": 0.25})


@pytest.mark.parametrize(
    ("tokens", "content", "reason"),
    [
        (['{"x":"', {"A": 0.4, "B": 0.3}, '"}'], None, "few_logprobs"),
        (['{"x":', {'"A': 0.7, '"': 0.3}, '"}'], None, "few_logprobs"),
        (['{"x":"', {"A": 0.6}, '"}'], None, "no_logprobs"),
        (['{"x":"', {"A": 9, "B": 4}, '"}'], None, "no_logprobs"),
        (['{"x":"', {"A": 0.5, "B": 0.5}, '"}'], '{"x":"B"}', "no_logprobs"),
        (['{"x":"', {"Z": 0.5, "B": 0.5}, '"}'], None, "invalid_reply"),
        (['{"x":{"A":1}}'], None, "invalid_reply"),
        (['{"x":10}'], None, "invalid_reply"),
    ],
)
def test_a_reply_that_does_not_show_the_probabilities_is_rejected(tokens, content, reason):
    with pytest.raises(BadReply) as raised:
        read(*tokens, content=content)
    assert raised.value.reason == reason


@pytest.mark.parametrize("logprobs", [[1], "x", {"content": None}, {"content": [{"token": 1}]}])
def test_log_probabilities_of_another_shape_cost_no_reply(logprobs):
    reply = parse_completion({"choices": [{"message": {"content": "Hi"}, "logprobs": logprobs}]})
    assert (reply.content, reply.logprobs) == ("Hi", ())
