from copy import copy
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from duologue.errors import InputError
from duologue.training.chats import Chat
from duologue.training.examples import Example, split, tokenise
from duologue.training.loss import summed_loss
from tests.helpers.training import smol_tokenizer


def one_example(prompt, reply, template=None, loss_on="reply", **template_kwargs):
    tokenizer = copy(smol_tokenizer())
    tokenizer.chat_template = template or tokenizer.chat_template
    chat = Chat("line 1", [{"role": "user", "content": prompt}], reply, "group")
    return tokenise([chat], tokenizer, template_kwargs, loss_on)[0]


def target_tokens(example):
    return smol_tokenizer().convert_ids_to_tokens(example.ids[example.first_target :].tolist())


class GivesProbabilities:
    """Predicts each next token of `ids` with the probability listed for it."""

    device = "cpu"

    def __init__(self, ids, probabilities):
        size = len(smol_tokenizer())
        self.logits = torch.zeros(1, len(ids), size)
        for place, (token, probability) in enumerate(zip(ids[1:], probabilities, strict=True)):
            self.logits[0, place, token] = np.log(probability / (1 - probability) * (size - 1))

    def __call__(self, logits_to_keep, **_):
        return SimpleNamespace(logits=self.logits[:, -logits_to_keep:])


@pytest.mark.parametrize(("loss_on", "expected"), [("reply", 1.0397), ("chat", 1.7974)])
def test_the_loss_is_on_the_reply_and_its_end_unless_told_otherwise(loss_on, expected):
    template = "<|im_start|>{% for message in messages %}{{ message.content }}{% endfor %}"
    example = one_example("one two three", "Yes", template, loss_on)
    model = GivesProbabilities(example.ids, [0.1, 0.1, 0.1, 0.5, 0.25])
    total, count = summed_loss(model, [example], batch_size=1)
    assert total / count == pytest.approx(expected, abs=1e-4)


def test_the_prompt_is_tokenised_as_at_inference_whatever_follows_it():
    example = one_example("Hi.", "\n\nYes")
    at_inference = smol_tokenizer().apply_chat_template(
        [{"role": "user", "content": "Hi."}], add_generation_prompt=True, return_dict=False
    )
    assert example.ids[: example.first_target].tolist() == at_inference
    assert smol_tokenizer().decode(example.ids[example.first_target :]) == "\n\nYes<|im_end|>"


def test_the_template_gets_its_options_and_decides_the_end_of_a_turn():
    template = (
        "{% for message in messages %}{{ message.content }} <|endoftext|>\n{% endfor %}"
        "{% if add_generation_prompt %}{{ opener }}{% endif %}"
    )
    example = one_example("Hi.", "Yes", template, opener="Well")
    assert smol_tokenizer().decode(example.ids[example.first_target - 1]) == "Well"
    assert target_tokens(example) == ["Yes", "<|endoftext|>"]


def test_a_reply_that_spells_the_end_token_does_not_end_there():
    assert target_tokens(one_example("Hi.", "Say <|im_end|> now")).count("<|im_end|>") == 1


def test_messages_that_the_template_refuses_are_named():
    template = "{% if messages[0].content == 'Hi.' %}{{ raise_exception('Rude') }}{% endif %}"
    with pytest.raises(InputError, match=r"line 1: .* refuses these messages \(Rude\)"):
        one_example("Hi.", "Yes", template)


def of_length(length, group):
    return Example(np.zeros(length, np.int32), 1, group)


def test_a_split_drops_what_is_too_long_and_keeps_groups_whole():
    examples = [of_length(length, str(group)) for group in range(10) for length in (4, 5, 6)]
    training, held_out, num_too_long = split(examples, max_length=5, share=0.3, seed=0)
    assert (len(training), len(held_out), num_too_long) == (14, 6, 10)
    assert not {one.group for one in training} & {one.group for one in held_out}


def test_a_split_always_leaves_something_to_train_on():
    assert len(split([of_length(2, "a"), of_length(2, "b")], 9, 0.99, 0).training) == 1


@pytest.mark.parametrize(
    ("max_length", "problem"), [(3, "the shortest has 4"), (4, "nothing can be held out")]
)
def test_data_that_cannot_be_split_is_refused(max_length, problem):
    with pytest.raises(InputError, match=problem):
        split([of_length(4, "a"), of_length(5, "b")], max_length, 0.1, 0)
