import math
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from duologue.core.episode import Move
from duologue.judging.dimensions import SOTOPIA_EVAL
from duologue.judging.judge import Score
from duologue.methods.also.bandit import Selection
from duologue.methods.also.features import history_text
from duologue.methods.also.learners import Draw, softmax
from duologue.methods.also.steering import reward
from tests.helpers.steering import (
    TINY,
    Improviser,
    column,
    play,
    services,
    steered,
    steps_of,
    vector_of,
)
from tests.helpers.support import make_judge, verdict

PREDICTIONS = [(0.60, 0.70, 0.65), (0.72, 0.66, 0.70), (0.75, 0.60, 0.80)]
SCORES = [(0.6, 0.7, 0.65), (1.26, 1.29, 1.285), (1.884, 1.761, 1.9565)]
PROBABILITIES = [
    (0.186324, 0.506480, 0.307196),
    (0.275188, 0.371464, 0.353348),
    (0.297883, 0.087069, 0.615048),
]


def near(values):
    return pytest.approx(np.array(values), abs=1e-6)


def choices(selection):
    scores, made = (0.0,) * 3, []
    for predictions in PREDICTIONS:
        made.append(selection.choose(scores, predictions, Draw(0.5)))
        scores = made[-1].scores
    return made


def test_the_worked_example():
    assert Selection().choose((0.0,) * 3, None, Draw(0.5)).probabilities == near([1 / 3] * 3)
    made = choices(Selection())
    assert [choice.scores for choice in made] == near(SCORES)
    assert [choice.probabilities for choice in made] == near(PROBABILITIES)
    assert [choice.arm for choice in made] == [1, 1, 2]
    assert choices(Selection(decay=1))[-1].probabilities == near([0.281024, 0.093545, 0.625431])
    assert choices(Selection(decay=0))[-1].probabilities == near([0.348207, 0.077696, 0.574097])
    late = [choice.probabilities for choice in choices(Selection(lags=True))]
    assert late == near([[1 / 3] * 3, *PROBABILITIES[:2]])


def test_the_worked_reward():
    raw = zip(SOTOPIA_EVAL, (9, 2, 5, 0, -1, 1, 7), strict=True)
    assert reward(make_judge(), [Score(0, name, score, "") for name, score in raw]) == near(
        0.757143
    )


def test_epsilon_greedy_ignores_the_scores():
    choice = Selection(epsilon=0.3).choose((9.0, 0.0, 0.0), (0.1, 0.2, 0.15), Draw(0.5))
    assert choice.probabilities == near([0.1, 0.8, 0.1])


@given(st.lists(st.floats(-1e6, 1e6), min_size=1, max_size=50), st.floats(0, 1, exclude_max=True))
def test_a_drawn_arm_was_always_possible(scores, u):
    choice = Draw(u).choose(softmax(scores, 10))
    assert math.isclose(sum(choice.probabilities), 1)
    assert choice.probabilities[choice.arm] > 0


def test_the_history_drops_passes_by_their_type_and_not_by_their_words():
    moves = [
        Move(0, 0, "speak", "He did nothing.\nNothing!"),
        Move(1, 1, "none", ""),
        Move(2, 0, "action", "waves"),
        Move(3, 1, "speak", "Later."),
    ]
    assert history_text(moves, "AB", 3) == "A: He did nothing. Nothing! A [action]: waves"


async def test_the_default_loop_trains_on_the_context_in_which_the_arm_was_chosen():
    using = services()
    ran = await play(steered(surrogate={"width": 8, "max_epochs": 2}), using=using)
    steps, refits = steps_of(ran), using.fitter.requests
    assert column(ran, "turn") == list(range(0, 20, 2))
    assert column(ran, "reward_turn") == [*range(2, 20, 2), None]
    assert column(ran, "num_samples") == list(range(10))
    assert (len(refits), steps[0]["predictions"]) == (9, None)
    assert steps[0]["probabilities"] == near([1 / 13] * 13)

    last = refits[-1]
    assert last.rewards_n.tolist() == column(ran, "reward")[:9]
    assert not last.inputs_nf[0, 6:].any()
    for step, refit, row in zip(steps[1:9], refits, last.inputs_nf[1:], strict=False):
        assert (refit.queries_kf[step["arm"]] == row).all()
    for before, step in pairwise(steps):
        smoothed = 0.9 * np.array(before["scores"]) + step["predictions"]
        assert step["scores"] == near(smoothed)
        assert step["probabilities"] == near(softmax(smoothed, 10))


async def test_the_released_loop_steps_on_every_turn_with_one_evaluation_for_both_seats():
    model, using = Improviser(), services()
    policy = steered(preset="reference", surrogate={"width": 8, "max_epochs": 2})
    ran = await play(policy, policy, model, using)
    assert (len(model.prompts("verdict")), len(using.fitter.requests)) == (19, 2 * 19)
    for seat in (0, 1):
        assert column(ran, "turn", seat) == list(range(20))
        assert steps_of(ran, seat)[0]["probabilities"][0] == 1
    first = using.fitter.requests[0]
    said = vector_of(f"Ada Reyes: {ran.episode['turns'][0]['argument']}")
    assert (first.inputs_nf[0, 6:] == said).all()
    assert (first.model.layer_norm, first.model.precision) == (False, "float64")
    assert len({request.seed for request in using.fitter.requests}) == 2


async def test_the_literal_loop_lets_an_untrained_network_into_the_scores():
    first, second, *_ = steps_of(await play(steered(loop="literal"), max_turns=4))
    assert (first["epochs"], first["scores"]) == (0, first["predictions"])
    assert first["probabilities"] == near([1 / 13] * 13)
    assert second["probabilities"] == near(softmax(first["scores"], 10))


async def test_without_context_no_history_is_embedded():
    using = services()
    await play(steered(context=False), using=using, max_turns=6)
    assert using.fitter.requests[0].queries_kf.shape == (13, TINY["projection"])
    assert all(text.startswith("name: Ada Reyes") for text in using.embedder.texts)


async def test_without_a_surrogate_the_first_rewarded_arm_is_locked_in():
    model = Improviser(verdict=lambda _: verdict((9, 2, 5, 0, -1, 1, 7)))
    ran = await play(steered(surrogate="none"), model=model)
    first, second, *_ = steps_of(ran)
    assert second["scores"][first["arm"]] == near(13 * 53 / 70)
    assert (len(set(column(ran, "arm"))), ran.decisions) == (1, [])


async def test_the_dynamic_pool_replaces_the_worst_arm_and_gives_it_the_best_ones_score():
    model, using = Improviser(strategy=lambda _: {"text": "Be\nbold. <|im_end|>"}), services()
    ran = await play(
        steered(dynamic="m", eta=0, surrogate={"kind": "ridge"}), model=model, using=using
    )
    before, after = steps_of(ran)[4:6]
    values = list(before["predictions"])
    for arm in set(column(ran, "arm")[:5]):
        values[arm] = np.mean([step["reward"] for step in steps_of(ran)[:5] if step["arm"] == arm])
    worst, best = 1 + np.argmin(values[1:]), np.argmax(values)
    old, new = using.fitter.requests[3:5]
    assert np.flatnonzero((old.queries_kf != new.queries_kf)[:, 0]).tolist() == [worst]
    assert (new.inputs_nf[:4] == old.inputs_nf).all()
    assert after["scores"][worst] == near(
        0.9 * before["scores"][best] + after["predictions"][worst]
    )
    assert any("Be bold. \\u003c|im_end|>" in text for text in using.embedder.texts)
    (prompt,) = model.prompts("strategy")
    assert ("SECRET_A" in prompt, "SECRET_B" in prompt, prompt.count("[speak]")) == (True, False, 3)


async def test_a_surrogate_that_diverges_fails_the_episode():
    wild = {"learning_rate": 1e30, "layer_norm": False, "width": 8, "max_epochs": 5}
    assert (await play(steered(surrogate=wild))).result.reason == "diverged"
