import itertools
import math

import numpy as np
import pytest

from duologue.methods.also.strategies import load_pool
from tests.helpers.steering import Improviser, column, play, steered, steps_of
from tests.helpers.support import verdict

POOL = load_pool("default", "")


def rewarding(*goals, **scripts):
    """The evaluator gives seat 0 these goal scores in turn, which are its rewards times ten."""
    scores = itertools.cycle(goals)
    return Improviser(verdict=lambda _: verdict((0,) * 6 + (next(scores),)), **scripts)


def rival(kind, **keys):
    return steered(kind, evaluator={"model": "m", "dimensions": ["goal"]}, **keys)


async def test_exp3_takes_its_rate_from_the_episodes_steps():
    ran = await play(rival("exp3", strategies="released-6"), model=rewarding(8), max_turns=60)
    first, second, *_ = steps_of(ran)
    gamma = math.sqrt(6 * math.log(6) / ((math.e - 1) * 30))
    weight = math.exp(gamma / 6 * 0.8 * 6)
    expected = (1 - gamma) * weight / (weight + 5) + gamma / 6
    assert second["probabilities"][first["arm"]] == pytest.approx(expected)


async def test_instinct_plays_the_highest_bound_and_its_bonus_shrinks_with_use():
    steps = steps_of(await play(rival("instinct", nu=2), model=rewarding(5)))
    assert all(step["arm"] == np.argmax(step["scores"]) for step in steps)
    first, second = (np.subtract(step["scores"], step["predictions"]) for step in steps[:2])
    assert 0 < second[steps[0]["arm"]] < 0.7 * first[steps[0]["arm"]]


async def test_opro_scores_its_population_and_then_what_it_wrote():
    texts = iter(["One.", "Two.", "One.", POOL[1].text, "Three."])
    model = rewarding(6, 9, 2, 5, 7, 10, 0, 0, strategy=lambda _: {"text": next(texts, "Four.")})
    ran = await play(rival("opro", optimiser="m"), model=model)
    assert column(ran, "text")[:9] == [
        *(arm.text for arm in POOL[:5]),
        "One.",
        "Two.",
        "Three.",
        "Four.",
    ]
    first, second = model.prompts("strategy")[0], model.prompts("strategy")[5]
    assert [line for line in first.splitlines() if line.startswith("Score")] == [
        f"Score: 0.{n}0" for n in (5, 6, 7, 9)
    ]
    assert ("A scene" in first, POOL[2].text in first) == (False, False)
    assert "Text: One.\nScore: 1.00" in second
    assert "Two." not in second
    assert column(ran, "num_written")[4:7] == [0, 3, 0]


async def test_opro_cycles_through_its_best_when_nothing_new_is_written():
    model = rewarding(6, 9, 2, 5, 7, strategy=lambda _: {})
    ran = await play(rival("opro", optimiser="m", samples=1), model=model)
    assert column(ran, "strategy")[5:] == [POOL[arm].name for arm in (1, 4, 0, 3, 2)]
    assert column(ran, "num_written") == [0] * 10


@pytest.mark.parametrize(
    ("child", "is_accepted"), [("A child of twenty chars.", True), ("Short.", False)]
)
async def test_evoprompt_replaces_its_weakest_member_but_never_the_bare_persona(child, is_accepted):
    model = rewarding(0, 9, 1, 8, 2, strategy=lambda _: {"crossed": "x", "text": child})
    ran = await play(rival("evoprompt", optimiser="m"), model=model)
    steps, fitness = steps_of(ran), [0.5] * 5
    for step in steps[:5]:
        fitness[step["arm"]] = step["reward"]
    assert steps[4]["probabilities"] == [0.2] * 5
    assert column(ran, "arm")[5:] == [0, 1, 2, 3, 4]
    (prompt,) = model.prompts("strategy")
    parents = [arm for arm in range(5) if f": {POOL[arm].text or '(no instruction)'}" in prompt]
    texts = [arm.text for arm in POOL[:5]]
    if is_accepted:
        weakest = min(range(4, 0, -1), key=fitness.__getitem__)
        texts[weakest], fitness[weakest] = child, sum(fitness[arm] for arm in parents) / 2
    assert len(parents) == 2
    assert sorted(column(ran, "text")[5:]) == sorted(texts)
    assert steps[5]["scores"] == [fitness[0], *sorted(fitness[1:], reverse=True)]


@pytest.mark.parametrize(
    ("kind", "keys", "calls"),
    [
        ("evoprompt", {}, 3),
        ("evoprompt", {"children": 5}, 15),
        ("promptbreeder", {}, 6),
        ("opro", {}, 15),
    ],
)
async def test_the_released_loop_has_three_generations(kind, keys, calls):
    model = Improviser()
    await play(rival(kind, optimiser="m", loop="released", **keys), model=model)
    assert len(model.prompts("strategy")) == calls


async def test_promptbreeder_rewrites_the_loser_of_each_pair():
    model = rewarding(1, 2, 3, 4, 5)
    ran = await play(rival("promptbreeder", optimiser="m", population=2), model=model)
    steps, fitness = steps_of(ran), [1.0, 1.0]
    for step in steps[:5]:
        fitness[step["arm"]] = step["reward"]
    loser = np.argmin(fitness)
    assert steps[5]["scores"] == [0 if arm == loser else fitness[arm] for arm in (0, 1)]
    assert [step["strategy"].startswith("written") for step in steps[5:7]] == [
        loser == 0,
        loser == 1,
    ]


async def test_a_rewritten_whole_persona_takes_the_place_of_the_bio():
    model = Improviser(strategy=lambda _: {"text": "Somebody else entirely."})
    await play(rival("opro", optimiser="m", placement="whole_persona"), model=model, max_turns=12)
    own = model.prompts("action")[::2]
    assert own[0].count("SECRET_A") == 1
    assert ("SECRET_A" in own[5], "Description: Somebody else entirely." in own[5]) == (False, True)
