"""Runs a unit against a stand-in model, to learn what it would ask without asking it.

The checks before a job, the bound on its calls and the estimate of its tokens all come from here,
so no method has to describe its calls a second time.
"""

import json
import math
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from itertools import count
from operator import getitem
from typing import Any, NamedTuple

from duologue.core.cases import TEXT_CHARS, THOUGHT_CHARS, Case, filler
from duologue.core.decisions import Decide, Decided, Decision
from duologue.core.logprobs import with_equal_probabilities
from duologue.core.questions import Answer, Ask, Call, Question
from duologue.core.scope import DryRunState, Ledger, Scope
from duologue.core.units import Unit
from duologue.errors import BadReply, Failure

# Episodes are cut here. `duologue plan` extrapolates beyond it.
TURN_LIMIT = 120
# A unit that asks more is taken to be in a loop that the stand-in's replies never end.
MAX_CALLS = 100_000

Edit = Callable[[Ask, Any], Any]


class DryRunPath(NamedTuple):
    """One way through a unit. `edit` changes the stand-in's replies, to take a chosen branch.

    A unit whose calls depend on the replies lists its paths in a method `dry_run_paths(case)`.
    The expected case is their mean, and a bound is the most that any of them asks.
    """

    unit: Unit
    edit: Edit | None = None


class Asked(NamedTuple):
    """A question of a dry run, and the length of one made-up reply to it."""

    question: Question[Any]
    reply_chars: int
    role: str = "agent"


@dataclass
class Trace:
    """What a unit did in a dry run. `services` are those that its decisions need."""

    unit: Unit
    asked: list[Asked] = field(default_factory=list)
    services: set[str] = field(default_factory=set)
    rows: Mapping[str, Sequence[Mapping[str, Any]]] = field(default_factory=dict)
    follow_ups: "list[Trace]" = field(default_factory=list)

    def with_follow_ups(self) -> "list[Trace]":
        return [self, *(one for after in self.follow_ups for one in after.with_follow_ups())]


def paths_of(unit: Unit, case: Case) -> Sequence[DryRunPath]:
    own = getattr(unit, "dry_run_paths", None)
    return own(case) if own else [DryRunPath(unit)]


async def dry_run(
    path: DryRunPath, case: Case, state: DryRunState, *, is_varied: bool = False
) -> Trace:
    """Of a unit and its follow-ups. With `is_varied`, replies take each of their options in turn.

    Otherwise they take the first, so that every episode runs to its limit.
    """
    unit, trace, num_asked = path.unit, Trace(path.unit), Counter[str]()

    async def respond(ask: Ask) -> Answer:
        question = ask.question
        if len(trace.asked) >= MAX_CALLS:
            raise Failure(
                "plugin_error",
                f"job: a unit made over {MAX_CALLS:,} calls. Give each loop a limit, also one that "
                "waits for a certain reply.",
            )
        reply = _made_up_reply(ask, case, num_asked[question.role] * is_varied)
        reply = path.edit(ask, reply) if path.edit else reply
        num_asked[question.role] += 1
        trace.asked.append(
            Asked(question, len(json.dumps(reply) if question.schema.text else reply), ask.role)
        )
        if question.sampling.top_logprobs:
            reply = with_equal_probabilities(reply, question.schema)
        with suppress(BadReply):  # A user's schema may hold a rule that the stand-in cannot follow.
            reply = question.parse(reply)
        if n := question.sampling.n:
            # At worst, a server gives one reply where several were asked for.
            reply = [reply] * (1 if case.is_bound else n)
        names: dict[str, Any] = {"unit_id": unit.id, "place": ask.place, "role": ask.role}
        return Answer(Call(**names, model=question.model, request_hash="", status="ok"), reply)

    async def solve(request: Decide) -> Decided:
        trace.services.update(request.problem.services)
        return Decided(Decision(unit.id, request.place, "", ""), request.problem.stand_in())

    ledger = Ledger(unit.id, unit.seed, respond, solve, max_tries=1, dry_run=state)
    outcome = await unit.run(Scope(ledger))
    if outcome.failure:
        raise outcome.failure
    trace.rows = outcome.rows
    trace.follow_ups = [await dry_run(DryRunPath(one), case, state) for one in outcome.follow_ups]
    return trace


def _made_up_reply(ask: Ask, case: Case, option: int) -> Any:
    """The texts of one reply differ. At worst, a model writes the same texts in every reply."""
    schema, max_tokens = ask.question.schema, ask.question.sampling.max_tokens
    numbers = count(0 if case.is_bound else ask.seed)

    def text(max_chars: int | None, usual: int = TEXT_CHARS) -> str:
        return filler(case.text_chars(max_tokens, max_chars, usual), f"{next(numbers) % 9973} ")

    def value(rules: Mapping[str, Any], option: int) -> Any:
        if "$ref" in rules:
            return value(reduce(getitem, rules["$ref"].split("/")[1:], root), option)
        if options := rules.get("enum") or ("const" in rules and [rules["const"]]):
            return options[option % len(options)]
        if alternatives := rules.get("anyOf") or rules.get("oneOf") or rules.get("allOf"):
            return value(alternatives[0], option)
        kind = rules.get("type")
        match next(one for one in [*kind, ""] if one != "null") if isinstance(kind, list) else kind:
            case "array" if "prefixItems" in rules:
                return [value(one, option) for one in rules["prefixItems"]]
            case "object":
                fields = rules.get("properties", {})
                made = {key: value(one, option) for key, one in fields.items()}
                # A move is public, which makes every later prompt its longest.
                return made | ({"to": []} if {"action_type", "to"} <= made.keys() else {})
            case "array":
                least = rules.get("minItems", 1)
                most = rules.get("maxItems", least)
                length = most if case.is_bound else (least + most) // 2
                return [value(rules.get("items", {}), option + n) for n in range(length)]
            case "integer" | "number" as number:
                low = rules.get("minimum", rules.get("exclusiveMinimum"))
                high = rules.get("maximum", rules.get("exclusiveMaximum"))
                low = low if low is not None else -1 if high is None else high - 2
                middle = low + 1 if high is None else (low + high) / 2
                return math.ceil(middle) if number == "integer" else middle
            case "boolean":
                return bool(option % 2)
        return text(rules.get("maxLength"))

    if not schema.text:
        return text(schema.max_chars, THOUGHT_CHARS)
    root = _parsed(schema.text)
    return value(root, option)


_parsed = lru_cache(json.loads)
