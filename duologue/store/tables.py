"""The columns of the tables that every kind of job shares.

Here and in the other modules of columns, docs/reference/tables.md is written from `#:` comments.
"""

import pyarrow as pa

from duologue import registry

_TEXT, _INT, _FLOAT = pa.string(), pa.int64(), pa.float64()

_MOVE = {
    "turn": _INT,
    "seat": _INT,
    #: Such as `speak`, or a game's own action.
    "action_type": _TEXT,
    #: The action's text. A game's other arguments are JSON.
    "argument": _TEXT,
}
PRIVACY_AND_WORDS = {
    #: The other seats that a private move reached. Null for a public move.
    "to": pa.list_(_INT),
    #: A game's words for the move.
    "description": _TEXT,
}
MOVES = pa.list_(pa.struct(_MOVE | PRIVACY_AND_WORDS))
_TURN = {
    **_MOVE,
    #: What the policy thought before it acted, if it thinks.
    "thought": _TEXT,
    #: What an agent class gave to `turn.note`, as JSON.
    "notes": _TEXT,
    **PRIVACY_AND_WORDS,
    #: In a game, the seat's status and options, as JSON.
    "observation": _TEXT,
}
# Whole numbers, but for a run in which some score may be a fraction.
_SCORE_FIELDS = ("score", "target_score", "partner_score")
_CHARACTER = pa.struct(
    {
        "id": _TEXT,
        "name": _TEXT,
        "age": _INT,
        "gender": _TEXT,
        "occupation": _TEXT,
        "pronouns": _TEXT,
        "public_info": _TEXT,
        "personality": _TEXT,
        "secret": _TEXT,
    }
)

TASKS = pa.schema(
    {
        "task_id": _TEXT,
        "scenario_id": _TEXT,
        #: The scenario's short name.
        "codename": _TEXT,
        #: Where the scenario came from.
        "source": _TEXT,
        #: The scenario's category, if it has one.
        "category": _TEXT,
        #: 0 stranger, 1 know by name, 2 acquaintance, 3 friend, 4 romantic, 5 family. Null in a
        #: game, and for an imported episode that does not say.
        "relationship": _INT,
        #: The situation, with its markup.
        "scenario": _TEXT,
        #: Each seat's goal, with its markup.
        "goals": pa.list_(_TEXT),
        #: For each seat: `id`, `name`, `age`, `gender`, `occupation`, `pronouns`, `public_info`,
        #: `personality` and `secret`.
        "characters": pa.list_(_CHARACTER),
        #: In a group, the `seats` and `relationship` of each pair that has its own.
        "relationships": pa.list_(pa.struct({"seats": pa.list_(_INT), "relationship": _INT})),
        #: A game's own fields, as JSON.
        "data": _TEXT,
    }
)

# The tables that units fill. Each row names its unit, and `units` comes last: see `parts`.
CORE_TABLES = {
    #: One row for each episode.
    "episodes": pa.schema(
        {
            #: A hash of the task's id, the policies' names, the tested seat, the repeat and the
            #: seed.
            "episode_id": _TEXT,
            "task_id": _TEXT,
            "scenario_id": _TEXT,
            #: The policy in seat 0.
            "policy_0": _TEXT,
            #: The policy in seat 1.
            "policy_1": _TEXT,
            "repeat": _INT,
            #: The seat whose scores count. Null if all count.
            "tested_seat": _INT,
            #: `ok` or `failed`. A failed episode keeps the turns that it reached, and is not
            #: judged.
            "status": _TEXT,
            #: `leave`, `stale` (too many passes), `max_turns`, a game's own ending, or the reason
            #: for a failure. Also `unknown` after an import, and `unfinished` from a session.
            "stop_reason": _TEXT,
            "error": _TEXT,
            #: How many turns were played.
            "num_turns": _INT,
            #: A list with each move that a seat chose.
            "turns": pa.list_(pa.struct(_TURN)),
            "unit_id": _TEXT,
            #: Whether a policy's search could read what its seat may not see.
            "oracle": pa.bool_(),
            #: The policy in each seat.
            "policies": pa.list_(_TEXT),
            #: In a game, the seed of its random events.
            "seed": _INT,
        }
    ),
    #: A game's figures about a whole episode, one to a row.
    "outcomes": pa.schema(
        {
            "episode_id": _TEXT,
            #: Always `rules`.
            "judge": _TEXT,
            #: Such as `deal`.
            "name": _TEXT,
            #: The figure.
            "value": _FLOAT,
            "unit_id": _TEXT,
        }
    ),
    #: One row for each episode, judge, seat and dimension. A failed judging has no rows.
    "scores": pa.schema(
        {
            "episode_id": _TEXT,
            #: The judge's name. A game's rules are the judge `rules`.
            "judge": _TEXT,
            "seat": _INT,
            #: Such as `goal`.
            "dimension": _TEXT,
            #: A whole number, unless run.json says `has_fractions`.
            "score": _INT,
            #: The judge's reasoning.
            "reasoning": _TEXT,
            "unit_id": _TEXT,
        }
    ),
    #: Results that are kept for replay: controllers' steps, people's moves, and the arguments of an
    #: agent class's calls.
    "decisions": pa.schema(
        {
            "unit_id": _TEXT,
            #: As in `calls`.
            "place": _TEXT,
            #: A hash of what was asked.
            "request_hash": _TEXT,
            #: The result. Its form is not public, so read `steps`.
            "value": _TEXT,
        }
    ),
    #: One row for each try at a model call, rejected ones included. Start-up checks and embeddings
    #: are not listed.
    "calls": pa.schema(
        {
            "unit_id": _TEXT,
            #: Where in the unit the call was made, such as `TURN/SEAT/ROLE/TRY` or
            #: `JUDGE/judge/TRY`. In a lookahead it begins with `STATE/UTTERANCE/ROLLOUT` or
            #: `opening`, in a corpus with the attempt, and in training with the step.
            "place": _TEXT,
            #: `agent`, `thought` or `judge`. Methods add `evaluator`, `optimiser`, `think`,
            #: `speak`, `restyler`, `rater`, `writer` and `labeller`. Searches and agent classes add
            #: `sample`, `sample_thought`, `ask`, `simulate` and `score`.
            "role": _TEXT,
            #: The model's name in the config.
            "model": _TEXT,
            #: The server's name for it.
            "served_model": _TEXT,
            #: `ok`, or why the try was unusable, such as `malformed_json` or `truncated`.
            "status": _TEXT,
            "error": _TEXT,
            #: Whether a reply came.
            "answered": pa.bool_(),
            #: The raw text. A rejected one is cut at 100,000 characters.
            "reply": _TEXT,
            #: If one request asked for several replies, the usable ones.
            "samples": pa.list_(_TEXT),
            #: The [repairs](files.md#repairs) that the reply needed.
            "removed": pa.list_(_TEXT),
            #: As the server reported. Null if it did not.
            "prompt_tokens": _INT,
            #: The prompt tokens that came from a cache.
            "cached_tokens": _INT,
            #: As the server reported. Null if it did not.
            "completion_tokens": _INT,
            #: The last request's time, without waits for Duologue's own limits.
            "latency_s": _FLOAT,
            #: The requests sent for this try. 0 for a call that a session's branches share.
            "attempts": _INT,
            #: Whether the JSON schema was asked for in words, and not enforced.
            "schema_in_prompt": pa.bool_(),
            #: A hash of the prompt, schema, temperature, `top_p`, adapter and seed.
            "request_hash": _TEXT,
            #: Stored only in a game. Otherwise `show --prompts` renders it again.
            "prompt": _TEXT,
            #: With `scoring: expected`, the probability of each score's letter, as JSON.
            "probabilities": _TEXT,
        }
    ),
    #: One row for each unit that has ended. A unit with no row is pending, as is the judging of a
    #: failed episode.
    "units": pa.schema(
        {
            "unit_id": _TEXT,
            #: `play`, `judge:NAME`, `lookahead`, `corpus`, `scenario`, `label:TABLE` or `train`.
            "kind": _TEXT,
            #: `ok` or `failed`.
            "status": _TEXT,
            #: The kind of failure, such as `timeout`.
            "reason": _TEXT,
            "error": _TEXT,
            #: Its failures in earlier jobs.
            "earlier_errors": pa.list_(_TEXT),
        }
    ),
}


def unit_tables(has_fractions: bool = False) -> dict[str, pa.Schema]:
    """Those above, and those of every method."""
    tables = dict(CORE_TABLES)
    for method in registry.methods():
        tables |= method.tables
    if has_fractions:
        return {name: pa.schema(map(_with_fractions, one)) for name, one in tables.items()}
    return tables


def _with_fractions(field: pa.Field) -> pa.Field:
    if pa.types.is_list(field.type):
        return field.with_type(pa.list_(_with_fractions(field.type.value_field)))
    if pa.types.is_struct(field.type):
        return field.with_type(pa.struct(list(map(_with_fractions, field.type))))
    return field.with_type(_FLOAT) if field.name in _SCORE_FIELDS else field
