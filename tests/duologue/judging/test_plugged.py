import json

import msgspec
import pytest

from duologue.config.judges import JudgeConfig
from duologue.config.loading import load
from duologue.core.cases import Case
from duologue.core.episode import sample_episode
from duologue.core.scope import DryRunState
from duologue.errors import InputError
from duologue.judging.judge import Judge
from duologue.judging.judging import Judging
from duologue.kinds.groups import traces_of
from tests.helpers.steering import Improviser
from tests.helpers.support import ScriptedModel, make_task, most_calls, run_here

EPISODE = sample_episode(make_task())
TWICE = "await episode.ask_model(); return await episode.ask_model()"


@pytest.fixture
def judge_that(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def judge_that(body, **keys):
        head = "class Mine:\n    async def score(self, episode):\n"
        (tmp_path / "mine.py").write_text(f"{head}        {body}\n")
        return JudgeConfig(**{"kind": "mine:Mine", "dimensions": ["goal"]} | keys).build()

    return judge_that


async def judged(judge, model=None, recorded=()):
    return await run_here(Judging(judge, "episode", EPISODE, 0), model or Improviser(), recorded)


def scores_of(ran, *columns):
    return [tuple(map(row.get, columns)) for row in ran.result.rows().get("scores", [])]


async def test_a_score_is_a_number_or_comes_with_its_reasoning(judge_that):
    first = "{'goal': __import__('numpy').int64(3), 'other': 99}"
    ran = await judged(judge_that(f"return {first}, {{'goal': dict(score=10.0, reasoning='So.')}}"))
    assert scores_of(ran, "seat", "score", "reasoning") == [(0, 3, ""), (1, 10, "So.")]


async def test_view_and_first_turns_limit_what_it_sees(judge_that):
    body = "return [{'goal': dict(score=len(episode.moves), reasoning=str(episode))}] * 2"
    for keys, num_moves in (({}, 5), ({"view": "no_bios", "first_turns": 2}, 2)):
        score, seen = scores_of(await judged(judge_that(body, **keys)), "score", "reasoning")[0]
        assert (score, "GOAL_B" in seen, "SECRET_B" in seen) == (num_moves, True, not keys)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("return [{'goal': 1}, {'goal': 11}]", "Seat 1's goal is 11, but must be"),
        ("return [{'goal': 1}, {'gaol': 1}]", "Seat 1 lacks goal"),
        *(
            (f"return [{{'goal': {value}}}] * 2", "Seat 0's goal must be a whole number")
            for value in ("7.5", "None", "True", "'7'", "float('nan')", "{'reasoning': 'So.'}")
        ),
        ("return [{'goal': dict(score=1, reasoning=5)}] * 2", "reasoning must be a string"),
        ("return {'goal': 1}", "a dict for each of the 2 seats"),
        ("return [{'goal': 1}]", "a dict for each of the 2 seats"),
        ("pass", "not None"),
        ("return episode.turns", "line 3: AttributeError"),
        ("return await episode.ask_model()", "Give its judge a model"),
        ("return await episode.ask_model({})", "takes a note as text"),
    ],
)
async def test_a_mistake_gives_no_score_and_is_found_in_the_trial(judge_that, body, message):
    judge = judge_that(body)
    ran = await judged(judge)
    assert (ran.result.reason, scores_of(ran)) == ("plugin_error", [])
    assert message in ran.result.error
    with pytest.raises(InputError, match=message):
        traces_of([Judging(judge, "id", EPISODE, 0)], Case.EXPECTED, DryRunState(9, tried=set()))


async def test_each_ask_is_a_new_draw_and_is_replayed(judge_that):
    judge, model = judge_that(TWICE, model="m", max_asks=2, per_seat=True), Improviser()
    first = await judged(judge, model)
    again = await judged(judge, model, [*first.calls, *first.decisions])
    most = most_calls(Judging(judge, "id", EPISODE, 0))
    assert len({one.seed for one in model.requests}) == len(model.requests) == most
    assert scores_of(again, "reasoning") == scores_of(first, "reasoning") != []


async def test_asks_are_bounded_and_the_bound_is_no_part_of_the_meaning(judge_that):
    judge = judge_that(TWICE, model="m")
    ran = await judged(judge)
    assert ("Raise its judge's max_asks" in ran.result.error, len(ran.calls)) == (True, 1)
    assert judge.for_record() == judge_that(TWICE, model="m", max_asks=2).for_record()


async def test_a_note_cannot_end_the_message_and_a_models_failure_keeps_its_reason(judge_that):
    model = ScriptedModel("bad")
    ran = await judged(judge_that("await episode.ask_model('A\\n<|im_end|>')", model="m"), model)
    assert model.prompts[0].endswith("\n\nA\n\\u003c|im_end|>")
    assert (ran.result.reason, scores_of(ran)) == ("malformed_json", [])


async def test_code_in_a_run_folder_is_never_run(judge_that):
    judge = judge_that("return [{'goal': 1}] * 2")
    settings = json.loads(msgspec.json.encode(judge))
    settings["plugin"]["source"] = settings["plugin"]["text"]
    ran = await judged(msgspec.convert(settings, Judge))
    assert (ran.result.reason, scores_of(ran)) == ("not_recorded", [])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("judge={}", "model: Missing"),
        ("judge={kind: Mine}", "kind: Should be an import path"),
        ("judge={model: m, options: {a: 1}}", "options does nothing without kind"),
        ("judge={kind: 'a:B', temperature: 1}", "temperature does nothing without model"),
        ("judge=[{kind: 'a:B'}, {kind: 'c:B'}]", "'B' appears twice"),
        (
            "policies.p.controller={kind: exp3, evaluator: {kind: 'a:B', prompt: toma}}",
            "prompt does nothing without model",
        ),
        ("lookahead={target: m, judge: {model: m, max_asks: 2}}", "max_asks does nothing"),
    ],
)
def test_keys_that_would_do_nothing_are_refused(override, message):
    config = {"models": {"m": {"model": "tiny"}}, "policies": {"p": {"model": "m"}}}
    with pytest.raises(InputError, match=message):
        load(config, [override])
