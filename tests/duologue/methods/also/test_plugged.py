import pytest

from duologue.errors import InputError
from tests.helpers.local_jobs import run_locally
from tests.helpers.steering import Improviser, column, play, steered
from tests.helpers.support import make_policy


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def write(body, **keys):
        head = "import os, random\nclass Mine:\n    async def choose(self, turn):\n"
        (tmp_path / "mine.py").write_text(f"{head}        {body}\n")
        return {"kind": "mine:Mine", "strategies": "small"} | keys

    return write


def talker(**scripts):
    return Improviser(action=lambda request: {"action_type": "speak", "argument": "Hi."}, **scripts)


async def play_with(controller, model=None, **keys):
    return await play(
        make_policy("steered", controller=controller), None, model or talker(), **keys
    )


async def test_even_probabilities_draw_the_arms_that_the_random_controller_does(write):
    own = await play_with(write("return [1 / 7] * 7"))
    built_in = await play(steered("random", strategies="small"), None, talker())
    assert column(own, "arm") == column(built_in, "arm")
    assert len(set(column(own, "arm"))) > 1
    assert set(column(own, "reward")) == {None}


async def test_the_seed_differs_by_turn_and_repeat_and_is_the_same_again(write):
    controller = write("return random.Random(turn.seed).randrange(7)")
    first, again, other = [column(await play_with(controller, repeat=n), "arm") for n in (0, 0, 1)]
    assert first == again != other
    assert len(set(first)) > 1


async def test_it_sees_only_its_seats_view_and_no_reward_for_a_failed_evaluation(write):
    model = talker(verdict=lambda request: {} if "Turn #3" not in request.prompt else None)
    body = "assert turn.number < 4, (turn.steps, turn.view); return 3"
    ran = await play_with(write(body, evaluator="m"), model)
    seen, reward = ran.result.error, column(ran, "reward")[1]
    assert f"Step(turn=0, arm=3, reward=None), Step(turn=2, arm=3, reward={reward:f}"[:-5] in seen
    assert ("SECRET_A" in seen, "SECRET_B" in seen, "GOAL_B" in seen) == (True, False, False)


async def test_a_resume_keeps_the_choices_of_a_class_that_is_not_repeatable(write):
    controller, model = write("return os.urandom(1)[0] % 7", evaluator="m"), talker()
    first = await play_with(controller)
    again = await play_with(controller, model, recorded=[*first.calls, *first.decisions])
    assert (column(again, "arm"), model.requests) == (column(first, "arm"), [])


async def test_a_mended_class_chooses_afresh(write):
    first = await play_with(write("return 1 if turn.number < 2 else 1 / 0"), max_turns=4)
    assert first.result.error.startswith("mine:Mine, line 4: ZeroDivisionError")
    recorded = [*first.calls, *first.decisions]
    again = await play_with(write("return 2"), recorded=recorded, max_turns=4)
    assert column(again, "arm") == [2, 2]


@pytest.mark.parametrize(
    "value", ["__import__('numpy').int64(2)", "__import__('numpy').eye(7, dtype='float32')[2]"]
)
async def test_numpy_values_are_read(write, value):
    assert column(await play_with(write(f"return {value}"), max_turns=2), "arm") == [2]


@pytest.mark.parametrize(
    "value",
    [
        *("7", "-1", "True", "1.0", "None", "'none'", "[1]", "[1] * 7", "[0] * 7", "['1'] * 7"),
        *("[float('nan')] * 7", "[-0.5, 0.5, 1, 0, 0, 0, 0]", "__import__('sys').exit()"),
    ],
)
async def test_what_is_no_arm_fails_the_episode(write, value):
    ran = await play_with(write(f"return {value}"))
    assert (ran.result.reason, ran.episode["turns"], column(ran, "arm")) == ("plugin_error", [], [])


@pytest.mark.parametrize(
    ("body", "keys", "message"),
    [
        ("return 0", {"kind": "mine.Mine"}, "controller.kind: Should be an import path"),
        ("return 0", {"kind": "mien:Mine"}, "p.controller.kind: no module 'mien'"),
        ("return 0", {"options": {"c": 1}}, "p.controller.kind: .*takes no arguments"),
        ("return 0", {"c": 1}, "controller: Unknown key 'c'"),
        ("pass\n    async def choose(self): pass", {}, r"needs .*choose\(self, turn\)"),
        ("return len(turn.steps)", {}, r"(?s)returned 7\. .* from 0 to 6.*before any work"),
        ("return round(sum(one.reward for one in turn.steps))", {}, "line 4: TypeError"),
    ],
)
def test_a_mistake_is_found_before_any_work(write, tmp_path, body, keys, message):
    policies = {"p": {"model": "m", "controller": write(body, **keys)}}
    with pytest.raises(InputError, match=message):
        run_locally("run", policies=policies, tasks={"limit": 1})
    assert not (tmp_path / "run").exists()
