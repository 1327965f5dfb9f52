"""The three cases that a job is counted in, and the made-up texts of each."""

from enum import Enum

from duologue.core.usage import CHARS_PER_TOKEN, FEWEST_CHARS_PER_TOKEN

# In 14 of SOTOPIA's published episodes, an utterance has 222 and a judge's reason about 206.
TEXT_CHARS = 220
# The built-in template asks for five to eight sentences.
THOUGHT_CHARS = 700
# No context window holds a transcript of longer texts, and making one would fill the memory.
LONGEST_TEXT_CHARS = 100_000
_SENTENCE = "This stands for a sentence that a model has yet to write, of about the usual length. "


class Case(Enum):
    """What is assumed of the replies. docs/how-to/planning.md defines each case."""

    EXPECTED = "expected"
    MOST = "most"
    RETRIED = "retried"

    @property
    def is_bound(self) -> bool:
        return self is not Case.EXPECTED

    def tokens(self, chars: float) -> float:
        return chars / (FEWEST_CHARS_PER_TOKEN if self.is_bound else CHARS_PER_TOKEN)

    def text_chars(self, max_tokens: int, max_chars: int | None, usual: int = TEXT_CHARS) -> int:
        longest = min(CHARS_PER_TOKEN * max_tokens, max_chars or LONGEST_TEXT_CHARS)
        return min(longest, LONGEST_TEXT_CHARS if self.is_bound else usual)


def filler(chars: int, start: str = "") -> str:
    """Made-up prose of exactly this length."""
    text = start + _SENTENCE * (chars // len(_SENTENCE) + 1)
    return text[:chars].rstrip().ljust(chars, ".")
