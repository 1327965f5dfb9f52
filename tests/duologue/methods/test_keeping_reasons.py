"""Why each of a lookahead context's candidates was kept or dropped."""

from duologue.methods.toma.filtering import Candidate, FilterRule, Rollout, why_kept_or_dropped

RULE = FilterRule(threshold=9, max_states=1, max_actions=1)


def candidate(state, utterance, score, **fields):
    rollouts = (Rollout((), score, score),)
    return Candidate(state, utterance, f"state {state}", "speak", "Hi.", rollouts, **fields)


def reasons(*candidates):
    kept = RULE.kept(candidates)
    return why_kept_or_dropped(candidates, [one in kept for one in candidates], RULE)


def test_the_threshold_the_caps_and_pruning():
    assert reasons(
        candidate(0, 0, 10),
        candidate(0, 1, 9),
        candidate(1, 0, 9),
        candidate(1, 1, 8.75),
        candidate(2, 0, 10, pruned=True),
        candidate(2, 1, None),
    ) == [
        "Kept: it reaches the threshold of 9.",
        "Dropped by a cap: it reaches the threshold of 9, but max_actions is 1.",
        "Dropped by a cap: it reaches the threshold of 9, but max_states is 1.",
        "Dropped: it is below the threshold of 9.",
        "Dropped: it was pruned before it had all of its rollouts.",
        "Dropped: it has no score.",
    ]


def test_the_fallback_a_failed_context_and_a_random_pair():
    low = [candidate(0, 0, 3), candidate(0, 1, 7)]
    below, best = reasons(*low)
    assert (below.startswith("Dropped: it is below"), "fallback" in best) == (True, True)
    assert all("context failed" in one for one in why_kept_or_dropped(low, [False, False], RULE))
    assert why_kept_or_dropped(low, [True, False], None)[0] == "Kept: one pair is chosen at random."
