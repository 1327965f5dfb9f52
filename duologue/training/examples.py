"""Turns chats into the tokens that inference would read and write, and holds some out."""

import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jinja2
import numpy as np

from duologue.errors import InputError
from duologue.hashing import digest
from duologue.training.chats import Chat

_PROBE = "Probe"
_TURN = re.compile(r"Turn #\d+:")


class Example(NamedTuple):
    """A tokenised chat. The loss is on the tokens from `first_target` on.

    A pair has the tokens of its `rejected` reply too. A prompt for GRPO keeps its `chat`.
    """

    ids: np.ndarray
    first_target: int
    group: str
    rejected: np.ndarray | None = None
    chat: Chat | None = None

    @property
    def length(self) -> int:
        worse = 0 if self.rejected is None else self.first_target + len(self.rejected)
        return max(len(self.ids), worse)


class Examples(NamedTuple):
    """The training and held-out splits."""

    training: list[Example]
    held_out: list[Example]
    num_too_long: int


def tokenise(
    chats: Sequence[Chat], tokenizer: Any, template_kwargs: Mapping[str, Any], loss_on: str
) -> list[Example]:
    """Prompt and reply are tokenised apart, as they are when a model writes.

    Rendering the whole chat could merge tokens across the two, or add a thinking block.
    """
    end, examples = end_of_turn(tokenizer, template_kwargs), []

    def encode(reply: str) -> list[int]:
        return [*tokenizer.encode(reply, add_special_tokens=False, split_special_tokens=True), end]

    for chat in chats:
        try:
            prompt = tokenizer.apply_chat_template(
                chat.prompt, add_generation_prompt=True, return_dict=False, **template_kwargs
            )
        except jinja2.TemplateError as error:
            raise InputError(
                f"{chat.place}: the model's chat template refuses these messages ({error})."
            ) from None
        ids = np.array(prompt + (encode(chat.reply) if chat.reply else []), dtype=np.int32)
        rejected = np.array(encode(chat.rejected), dtype=np.int32) if chat.rejected else None
        first_target = len(prompt) if loss_on == "reply" else 1
        examples.append(
            Example(ids, first_target, chat.group, rejected, None if chat.reply else chat)
        )
    return examples


def shortened(chat: Chat, fits: Callable[[Chat], bool]) -> Chat:
    """Without the fewest of its oldest turns that make it fit, or as it is if no number does."""
    *earlier, last = chat.prompt
    lines = last["content"].split("\n")
    turns = [index for index, line in enumerate(lines) if _TURN.match(line)]

    def without(count: int) -> Chat:
        cut = set(turns[:count])
        text = "\n".join(line for index, line in enumerate(lines) if index not in cut)
        return chat._replace(prompt=[*earlier, last | {"content": text}])

    # The latest turn always stays, since the reply answers it.
    count = bisect_left(range(len(turns)), True, key=lambda count: fits(without(count)))
    return without(count) if count < len(turns) else chat


def within_budget(examples: Examples, tokens: int, seed: int) -> Examples:
    """A seeded draw of training examples that hold as near to `tokens` as they can, and no more."""
    if (total := sum(len(one.ids) for one in examples.training)) < tokens:
        raise InputError(
            f"train.tokens: the training examples hold only {total:,}. Lower it, or add data."
        )
    drawn = []
    for example in sorted(examples.training, key=lambda one: digest(seed, one.ids.tobytes())):
        if len(example.ids) <= tokens:
            tokens -= len(example.ids)
            drawn.append(example)
    if not drawn:
        raise InputError("train.tokens: fewer than any one example holds. Raise it.")
    return examples._replace(training=drawn)


def end_of_turn(tokenizer: Any, template_kwargs: Mapping[str, Any]) -> int:
    """What the template closes a reply with, which need not be the tokenizer's end of text."""
    chat = [{"role": "user", "content": "Hello."}, {"role": "assistant", "content": _PROBE}]
    text = tokenizer.apply_chat_template(chat, tokenize=False, **template_kwargs)
    after = tokenizer.encode(text.rpartition(_PROBE)[2], add_special_tokens=False)
    special = {id for id, token in tokenizer.added_tokens_decoder.items() if token.special}
    return next((id for id in after if id in special), tokenizer.eos_token_id)


def split(examples: Sequence[Example], max_length: int, share: float, seed: int) -> Examples:
    """Drops what is too long, and holds out whole groups until they make `share` of the rest."""
    kept = [example for example in examples if example.length <= max_length]
    if not kept:
        raise InputError(
            f"train.max_length: every example is longer than {max_length:,} tokens, and the "
            f"shortest has {min(example.length for example in examples):,}. Raise it, as far "
            "as the model's window allows."
        )
    sizes = Counter(example.group for example in kept)
    if share and len(sizes) < 2:
        raise InputError(
            "train.validation: nothing can be held out, since all usable examples are of one "
            "scenario or prompt. Add data, or set train.validation.kind: none."
        )
    held, num_held = set(), 0
    for group in sorted(sizes, key=lambda group: digest(seed, group))[:-1]:
        if num_held >= share * len(kept) - 1e-9:
            break
        held.add(group)
        num_held += sizes[group]
    return Examples(
        [example for example in kept if example.group not in held],
        [example for example in kept if example.group in held],
        len(examples) - len(kept),
    )
