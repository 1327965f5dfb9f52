"""Separates a model's private reasoning from its answer, whatever marks the model uses."""

import re

from duologue.errors import BadReply

_WORD = r"(?:think(?:ing)?|thoughts?|reason(?:ing)?|reflection|analysis|scratchpad|monologue)"
_TAG = rf"(?:[a-z]{{1,16}}[:_-])?{_WORD}(?:[_-][a-z]{{1,16}})?"
# Each pair is what opens reasoning, and what closes it.
_MARKS = (
    (rf"(?i:<\s?{_TAG}(?:\s[^<>]{{0,100}})?>)", rf"(?i:<\s?/\s?{_TAG}\s?>)"),
    (rf"<\|{_WORD}\|>", rf"<\|/{_WORD}\|>"),
    (r'<details type="reasoning"', r"</details>"),
    # Granite and Apriel.
    (r"\AHere is my thought process:", r"(?<=\n)Here is my response:"),
    (r"\AHere are my reasoning steps:", r"\[BEGIN FINAL RESPONSE\]"),
    # Harmony (gpt-oss), and the same from a server that leaves out special tokens.
    (
        r"(?:<\|start\|>assistant)?<\|channel\|>(?!final)",
        r"<\|channel\|>final(?: ?<\|constrain\|>\w{1,16})?\s?<\|message\|>",
    ),
    (r"\Aanalysis(?=[A-Z])", r"assistantfinal"),
    # Gemma 4, the same without special tokens, and MedGemma.
    (r"<\|channel>|\Athought\n|<unused94>", r"<channel\|>|<unused95>"),
    # Mistral, Kimi, Cohere, OpenThinker and Apertus.
    (r"(?i:\[think\])|◁think▷", r"(?i:\[/think\])|◁/think▷"),
    (r"<\|START_THINKING\|>", r"<\|END_THINKING\|>"),
    (r"<\|begin_of_thought\|>|<\|inner_prefix\|>", r"<\|end_of_thought\|>|<\|inner_suffix\|>"),
)
_OPENING, _CLOSING = ("|".join(marks) for marks in zip(*_MARKS, strict=True))
_MARK = re.compile(rf"(?P<closing>{_CLOSING})|{_OPENING}|(?i:```{_WORD}\n)")
# Every mark holds one of these. Looking for them is far quicker than the search above.
_HINTS = ("<", "[", "◁", "assistantfinal", "Here is my ", "Here are my ", "```")
_FENCED = re.compile(rf"```{_WORD}\n", re.I)
# What some of the same models put around the answer.
_ANSWER_TAGS = re.compile(
    r"</?(?:answer|response)>|<\|(?:return|end|(?:begin|end)_of_solution|(?:START|END)_RESPONSE)\|>"
    r"|\[END FINAL RESPONSE\]"
)


def _marks(text: str) -> list[re.Match[str]]:
    if any(map(text.__contains__, _HINTS)) or text.startswith(("analysis", "thought")):
        return list(_MARK.finditer(text))
    return []


def holds_reasoning(text: str) -> bool:
    return bool(_marks(text))


def without_reasoning(text: str) -> str:
    """The text less everything from its first mark to its last. Raises `BadReply` if none is left.

    Some chat templates open the reasoning themselves, so that only its end is in the reply.
    """
    if fence := _FENCED.match(text):
        text = "<think>" + text[fence.end() :].replace("```", "</think>", 1)
    if not (marks := _marks(text)):
        return text
    before = "" if marks[0]["closing"] else text[: marks[0].start()]
    answer = _ANSWER_TAGS.sub("", before + text[marks[-1].end() :]).strip()
    if not (marks[-1]["closing"] and answer):
        raise BadReply("only_thinking", "The reply held reasoning but no answer.")
    return answer
