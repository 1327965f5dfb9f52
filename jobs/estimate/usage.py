"""Adds up the calls and tokens of a group's units, from dry runs of some of them."""

from collections.abc import Sequence
from dataclasses import dataclass

from duologue.core.cases import Case
from duologue.core.dry_run import TURN_LIMIT, Asked, Trace
from duologue.core.questions import MAX_QUOTED_CHARS, retry_note
from duologue.core.scope import DryRunState
from duologue.core.tasks import Task
from duologue.core.units import Unit
from duologue.jobs.estimate.shapes import shape_of
from duologue.kinds.base import JobKind
from duologue.kinds.groups import UnitGroup, prompt_of, traces_of
from duologue.memo import memoized

# What a chat template wraps a message in, with the system prompt that some add.
EXPECTED_WRAPPING_TOKENS, MOST_WRAPPING_TOKENS = 10, 50
_ERROR_CHARS = 400
# A reply of short keys and letters is mostly punctuation, so its tokens are shorter than prose's.
_CHARS_PER_TOKEN_OF_LETTERS = 2.8


@dataclass(frozen=True, slots=True)
class Use:
    """Calls and tokens. They are means or bounds, so they need not be whole."""

    calls: float = 0
    prompt_tokens: float = 0
    completion_tokens: float = 0

    def __add__(self, other: "Use") -> "Use":
        return Use(*(mine + theirs for mine, theirs in zip(self.parts, other.parts, strict=True)))

    def __mul__(self, times: float) -> "Use":
        return Use(*(part * times for part in self.parts))

    @property
    def parts(self) -> tuple[float, float, float]:
        return self.calls, self.prompt_tokens, self.completion_tokens


class Tally(dict[tuple[str, str], Use]):
    """Calls and tokens by model and role."""

    def add(self, other: "Tally", times: float = 1) -> "Tally":
        for key, use in other.items() if times else ():
            self[key] = self.get(key, Use()) + use * times
        return self

    def at_least(self, other: "Tally") -> "Tally":
        for key, use in other.items():
            self[key] = Use(*map(max, self.get(key, Use()).parts, use.parts))
        return self


def use_of_one(job: JobKind, group: UnitGroup, tasks: Sequence[Task], case: Case) -> Tally:
    """The use of a unit and its follow-ups: the mean of its examples or, for a bound, the most."""
    examples, config = group.examples(tasks, case), job.config
    shape, models = shape_of(examples, config.models)
    served = (
        one.response_format if one.backend == "openai" else None
        for one in map(config.models.__getitem__, models)
    )
    key = ("use", job.prompts, config.max_tries, case, shape, *served)
    counted_with, use = memoized(key, lambda: (models, _use_of(job, examples, case)))
    own = dict(zip(counted_with, models, strict=True))
    renamed = Tally({(own[model], role): one for (model, role), one in use.items()})
    return Tally().add(renamed, group.times)


def _use_of(job: JobKind, examples: Sequence[Unit], case: Case) -> Tally:
    def cut_at(turn_limit: int) -> tuple[Tally, int | None]:
        total, traces = (
            Tally(),
            traces_of(examples, case, state := DryRunState(turn_limit, case.is_bound)),
        )
        for tally in (_tally(job, trace, case) for trace in traces):
            total = total.at_least(tally) if case.is_bound else total.add(tally, 1 / len(traces))
        return total, state.cut_from

    longest, max_turns = cut_at(TURN_LIMIT)
    if max_turns:
        # Calls grow with the turns, and prompts with their square. A later stage that reads these
        # episodes is still counted as if they ended at TURN_LIMIT.
        step = TURN_LIMIT // 4
        shorter, shortest = (cut_at(TURN_LIMIT - n * step)[0] for n in (1, 2))
        ahead = (max_turns - TURN_LIMIT) / step
        for key, use in longest.items():
            before, earlier = shorter.get(key, Use()), shortest.get(key, Use())
            bend = use.prompt_tokens - 2 * before.prompt_tokens + earlier.prompt_tokens
            curve = Use(prompt_tokens=max(0, bend) * ahead * (ahead + 1) / 2)
            longest[key] = use * (1 + ahead) + before * -ahead + curve
    return longest


def _tally(job: JobKind, whole: Trace, case: Case) -> Tally:
    tally = Tally()
    for asked in (one for trace in whole.with_follow_ups() for one in trace.asked):
        key = asked.question.model, asked.role
        tally[key] = tally.get(key, Use()) + _use(job, asked, case)
    return tally


def _use(job: JobKind, asked: Asked, case: Case) -> Use:
    question, prompts = asked.question, job.prompts
    schema, sampling, model = question.schema, question.sampling, job.config.models[question.model]
    chars = len(prompt_of(question, prompts))
    if model.backend == "openai" and (case.is_bound or model.response_format == "never"):
        chars += len(prompts.schema_note(schema.text))
    prompt = case.tokens(chars) + (
        MOST_WRAPPING_TOKENS if case.is_bound else EXPECTED_WRAPPING_TOKENS
    )
    if case is Case.EXPECTED:
        return Use(1, prompt, (sampling.n or 1) * reply_tokens(asked, case))
    if case is Case.MOST:
        return Use(1, prompt, sampling.max_tokens)
    note = retry_note(prompts, "x" * MAX_QUOTED_CHARS, "x" * _ERROR_CHARS, schema)
    tries = job.config.max_tries
    completion = tries * (sampling.n or 1) * sampling.max_tokens
    return Use(tries, tries * prompt + (tries - 1) * case.tokens(len(note)), completion)


def reply_tokens(asked: Asked, case: Case) -> float:
    sampling, usual = asked.question.sampling, case.tokens(asked.reply_chars)
    if sampling.top_logprobs:
        usual = asked.reply_chars / _CHARS_PER_TOKEN_OF_LETTERS
    return sampling.max_tokens if case.is_bound else min(sampling.max_tokens, usual)
