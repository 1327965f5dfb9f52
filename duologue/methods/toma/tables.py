"""The columns of a lookahead run's tables."""

import pyarrow as pa

from duologue.store.tables import MOVES, PRIVACY_AND_WORDS

_TEXT, _INT, _FLOAT = pa.string(), pa.int64(), pa.float64()
_ROLLOUT = pa.struct(
    {
        "turns": MOVES,
        "target_score": _INT,
        "partner_score": _INT,
        "target_reasoning": _TEXT,
        "partner_reasoning": _TEXT,
    }
)

TOMA_TABLES = {
    #: One row for each point from which a lookahead or a search branched. One whose fresh opening
    #: failed is only in `units`.
    "contexts": pa.schema(
        {
            #: In a lookahead, this is also the `unit_id`.
            "context_id": _TEXT,
            "task_id": _TEXT,
            "scenario_id": _TEXT,
            #: The episode that it came from. Null for a fresh opening.
            "episode_id": _TEXT,
            #: The seat that acts next.
            "target_seat": _INT,
            #: `ok`, or `failed` if no candidate could be kept.
            "status": _TEXT,
            #: The moves so far, as in `episodes`.
            "turns": MOVES,
            "unit_id": _TEXT,
            #: The policy that searched.
            "policy": _TEXT,
            #: In a search, the controller's advice for this turn, as JSON.
            "guidance": _TEXT,
            #: As in `episodes.turns`.
            "observation": _TEXT,
            #: As in `episodes`.
            "seed": _INT,
        }
    ),
    #: One row for each action that was drawn at a context.
    "candidates": pa.schema(
        {
            #: Its context.
            "context_id": _TEXT,
            #: The mental state's number, or in a search the sample's, from 0.
            "state": _INT,
            #: The action's number for that state, from 0.
            "utterance": _INT,
            #: Its text. Null if the call failed.
            "mental_state": _TEXT,
            #: Null if the call failed.
            "action_type": _TEXT,
            #: The action's text.
            "argument": _TEXT,
            #: The score under the run's `goal`. Null if any score is missing.
            "score": _FLOAT,
            #: The acting seat's mean over the rollouts.
            "target_score": _FLOAT,
            #: The partner's mean. Null in a search.
            "partner_score": _FLOAT,
            #: Whether it was kept under the run's threshold and caps. In a search, whether it was
            #: played.
            "kept": pa.bool_(),
            "error": _TEXT,
            #: For each simulation: its `turns`, `target_score`, `partner_score`, `target_reasoning`
            #: and `partner_reasoning`.
            "rollouts": pa.list_(_ROLLOUT),
            "unit_id": _TEXT,
            "episode_id": _TEXT,
            "turn": _INT,
            "seat": _INT,
            #: Whether the search could read what its seat may not see.
            "oracle": pa.bool_(),
            **PRIVACY_AND_WORDS,
            #: Whether it was dropped before it had all its rollouts.
            "pruned": pa.bool_(),
        }
    ),
}
