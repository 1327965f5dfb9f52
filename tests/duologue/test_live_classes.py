"""Configs that hold classes as objects."""

import itertools
import json
import pickle
import subprocess
import sys
import threading
from dataclasses import dataclass
from functools import cache

import pytest

import duologue
from duologue.config.loading import load
from duologue.errors import InputError
from duologue.live_classes import source_of, with_names_for_classes
from tests.helpers.faults import results
from tests.helpers.steering import column, play
from tests.helpers.support import endpoint_config, invoke, make_policy

SCRIPT = """
import json, sys
import duologue

WORDS = ["Hello", "there."]
log = []

def greeting():
    return " ".join(WORDS)

class Mine:
    async def act(self, turn):
        log.append(turn.number)
        turn.note(text=await turn.ask(greeting()))
        return {"action_type": "speak", "argument": greeting()}

if __name__ == "__main__":
    duologue.run(json.loads(sys.argv[1]), {"policies.plain.agent": Mine})
"""


def of_main(text, tmp_path=None):
    """The class of a notebook's cell, or with `tmp_path`, of a script."""
    file = tmp_path / f"script{len(list(tmp_path.iterdir()))}.py" if tmp_path else "<cell>"
    if tmp_path:
        file.write_text(text)
    names = {"__name__": "__main__"}
    exec(compile(text.partition("if __name__")[0], file, "exec"), names)
    return names["Mine"]


def saying(words):
    class Speaker:
        async def act(self, turn):
            drafts = await turn.sample(2)
            turn.note(score=await turn.score(await turn.simulate(drafts[0])))
            return {"action_type": "speak", "argument": words.text}

    return Speaker


@dataclass
class Words:
    text: str


def job_and_parts():
    """Classes of a function, so that no other process could import them."""

    class Third:
        async def choose(self, turn):
            return 3

    class Talkative:
        async def score(self, episode):
            return [{"goal": len(episode.moves)}] * 2

    @dataclass
    class Unit:
        task: duologue.Task
        policies: list

        async def run(self, context):
            await context.play(self.task, self.policies)

    class Once(duologue.JobKind):
        def units(self):
            return [Unit(task, list(self.policies.values())) for task in self.tasks]

    judge = {"kind": Talkative, "dimensions": ["goal"]}
    policies = {
        "a": {"model": "agent", "agent": saying(Words("A."))},
        "b": {"model": "agent", "agent": saying(Words("B."))},
    }
    policies["a"]["controller"] = {"kind": Third, "evaluator": judge}
    return {"job": Once, "policies": policies, "judge": judge, "tasks": {"limit": 1}}


def test_every_part_can_be_a_class_of_a_function(server, tmp_path):
    run = duologue.run(endpoint_config(server.url, tmp_path, engine="inline", **job_and_parts()))
    assert [move["argument"] for move in run.episodes["turns"][0]] == ["A.", "B."] * 2
    assert run.steps.select("arm", "reward").rows() == [(3, 0.2), (3, None)]
    assert run.scores["score"].to_list() == [4, 4]
    shown = invoke("show", tmp_path, run.episodes["episode_id"][0], "--prompts").stdout
    assert all(prompt in shown for prompt in server.prompts("agent"))


@pytest.mark.usefixtures("ray_cluster")
def test_they_give_the_same_rows_on_ray(server, tmp_path):
    for engine in ("inline", "ray"):
        config = endpoint_config(server.url, tmp_path / engine, engine=engine, **job_and_parts())
        run = duologue.run(config, {"policies.b.agent": of_main(SCRIPT)})
    assert run.episodes["turns"][0][1]["argument"] == "Hello there."
    assert results(tmp_path / "ray") == results(tmp_path / "inline")


def test_a_scripts_class_resumes_in_another_process_until_it_is_edited(server, tmp_path):
    config = endpoint_config(server.url, tmp_path / "run", engine="inline", judge=None, max_turns=1)
    (script := tmp_path / "script.py").write_text(SCRIPT)
    subprocess.run([sys.executable, script, json.dumps(config)], check=True)
    mine = of_main(f"# A comment.\n{SCRIPT}", tmp_path)
    for limit in (4, 5):  # By the second time, its `log` has grown.
        run = duologue.run(config, {"policies.plain.agent": mine, "tasks.limit": limit})
    assert len(server.prompts("agent")) == run.calls.height == 5
    with pytest.raises(InputError, match=r"policies\.plain\.plugin\.source: was"):
        duologue.run(config, {"policies.plain.agent": of_main(SCRIPT.replace("there", "you"))})
    with pytest.raises(InputError, match=r"a class of another process\. Give the class again"):
        duologue.run(config, {"policies.plain.agent": "__main__:Mine@0"})


@pytest.mark.parametrize("has_file", [True, False])
@pytest.mark.parametrize(
    ("old", "new", "is_an_edit"),
    [
        ('"speak"', '"action"', True),
        ("turn.number", "turn.seat", True),
        ('" ".join', '"-".join', True),
        ('"there."', '"you."', True),
        ("class Mine:", "class Mine:\n    TONES = {'a': ['dry']}", True),
        ("log = []", "log = []\nnumber = 3\ndef unused(): ...", False),
    ],
)
def test_an_edit_is_a_change_to_what_the_class_uses(old, new, is_an_edit, has_file, tmp_path):
    texts = (SCRIPT, SCRIPT.replace(old, new))
    before, after = (source_of(of_main(text, tmp_path if has_file else None)) for text in texts)
    assert (before != after) == is_an_edit


@pytest.mark.parametrize(
    ("body", "edited"),
    [
        ("width = 2; depth = 3", "depth = 2; width = 3"),
        ("shape = [[1, 2], [3]]", "shape = [[1], [2, 3]]"),
        ("size = cached_property(lambda _: 1)", "size = cached_property(lambda _: 2)"),
        ("say = partial(print, 'a')", "say = partial(print, 'b')"),
    ],
)
def test_an_edit_of_any_attribute_counts(body, edited):
    head = "from functools import *\nclass Mine:\n    "
    assert source_of(of_main(head + body)) != source_of(of_main(head + edited))


def test_a_global_that_the_class_assigns_to_is_its_state():
    mine = of_main("N = 0\nclass Mine:\n    def act(self):\n        global N\n        N += 1")
    before = source_of(mine)
    mine().act()
    assert source_of(mine) == before


def test_the_values_and_decorated_functions_around_a_class_count_as_its_text():
    def make(word):
        @cache
        def say():
            return word

        class Mine:
            def act(self):
                return say()

        return Mine

    assert source_of(make("a")) == source_of(make("a")) != source_of(make("b"))


@pytest.mark.parametrize("value", [saying(None)(), saying])
def test_an_instance_or_a_function_is_refused(value):
    with pytest.raises(InputError, match=r"policies\.p\.agent: Should be a class, not an instance"):
        load({"policies": {"p": {"agent": value}}})


def test_a_class_that_cannot_be_pickled_says_what_to_do():
    policy = make_policy(agent=with_names_for_classes(saying(threading.Lock())))
    with pytest.raises(InputError, match=r"cannot be sent to Ray's workers .* engine: inline"):
        pickle.dumps(policy)


def test_a_grids_policies_are_named_for_their_classes(server, tmp_path):
    mine = of_main(SCRIPT)
    grid = {"policies.plain.agent": [mine, type("Yours", (mine,), {"__module__": "__main__"})]}
    keys = {"engine": "inline", "grid": grid, "judge": None, "max_turns": 1, "tasks": {"limit": 1}}
    run = duologue.run(endpoint_config(server.url, tmp_path, **keys))
    assert sorted(name.rpartition("_")[2] for name in run.episodes["policy_0"]) == ["Mine", "Yours"]


class Stern:
    """Gives one point less than its model does."""

    async def score(self, episode):
        verdict = await episode.ask_model("Be stern.")
        return [{"goal": max(0, own["goal"]["score"] - 1)} for own in verdict]


def test_an_evaluator_class_gives_the_rewards_and_its_prompts_are_shown(server, tmp_path):
    evaluator = {"kind": Stern, "model": "judge", "dimensions": ["goal"]}
    policies = {"p": {"model": "agent", "controller": {"kind": "exp3", "evaluator": evaluator}}}
    keys = {"engine": "inline", "policies": policies, "judge": None, "tasks": {"limit": 1}}
    run = duologue.run(endpoint_config(server.url, tmp_path, **keys))
    replies = map(json.loads, run.calls.filter(role="evaluator")["reply"])
    given = [one[f"participant_{seat + 1}"]["goal"]["score"] for seat, one in enumerate(replies)]
    rewards = run.steps.filter(step=0).sort("seat")["reward"].to_list()
    assert rewards == [max(0, score - 1) / 10 for score in given] != [0, 0]
    shown = invoke("show", tmp_path, run.episodes["episode_id"][0], "--prompts").stdout
    assert all(prompt in shown for prompt in server.prompts("agent") + server.prompts("judge"))


async def test_a_resume_keeps_the_scores_of_an_evaluator_that_is_not_repeatable():
    class Rising:
        async def score(self, episode):
            return [{"goal": next(scores)}] * 2

    scores, evaluator = itertools.count(), {"kind": Rising, "dimensions": ["goal"]}
    policy = make_policy(
        controller=with_names_for_classes({"kind": "exp3", "evaluator": evaluator})
    )
    first = await play(policy, max_turns=6)
    again = await play(policy, max_turns=6, recorded=[*first.calls, *first.decisions])
    assert column(again, "reward") == column(first, "reward") == [0, 0.1, None]


class Length:
    async def score(self, episode):
        return [{"goal": len(episode.moves[-1].argument) % 11}] * 2


@pytest.mark.parametrize("judge", [Length, {"kind": Stern, "model": "judge"}])
def test_a_lookaheads_judge_can_be_a_class(judge, server, tmp_path):
    lookahead = {"target": "agent", "judge": judge, "contexts": 1, "horizon": 1, "utterances": 1}
    keys = {"engine": "inline", "job": "lookahead", "lookahead": lookahead, "judge": None}
    run = duologue.run(endpoint_config(server.url, tmp_path, **keys))
    rollouts = run.candidates["rollouts"].explode().to_list()
    assert len(rollouts) == 2
    if judge is Length:
        assert all(
            one["target_score"] == len(one["turns"][-1]["argument"]) % 11 for one in rollouts
        )
    else:
        assert [one.endswith("Be stern.") for one in server.prompts("judge")] == [True] * 4
    shown = invoke("show", tmp_path, run.contexts["context_id"][0], "--prompts").stdout
    assert all(prompt in shown for prompt in server.prompts("agent") + server.prompts("judge"))
