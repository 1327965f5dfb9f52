import json

import pytest

from duologue.core.episode import sample_episode
from duologue.core.tasks import Relationship
from duologue.judging.judging import Judging
from tests.helpers.support import ScriptedModel, make_judge, make_task, run_here, verdict

SCORES = (9, 2, 5, 0, -1, 1, 7)


async def judge(reply, task=None, **settings):
    unit = Judging(make_judge(**settings), "episode", sample_episode(task or make_task()), 0)
    model = ScriptedModel(json.dumps(reply))
    ran = await run_here(unit, model)
    rows = ran.result.rows().get("scores", [])
    return ran, model.requests[0], {(r["seat"], r["dimension"]): r["score"] for r in rows}


async def test_seats_and_dimensions_are_read_by_name_not_by_position():
    reply = {key: dict(reversed(seat.items())) for key, seat in reversed(verdict(SCORES).items())}
    _, _, scores = await judge(reply)
    assert tuple(score for (seat, _), score in scores.items() if seat == 0) == SCORES
    assert (scores[0, "goal"], scores[1, "goal"], len(scores)) == (7, 0, 14)


async def test_the_judge_sees_everything_but_who_played():
    task = make_task(Relationship.STRANGER, '<p viewer="environment">ANSWER</p>')
    _, request, _ = await judge(verdict(), task)
    for marker in ("ANSWER", "SECRET_A", "SECRET_B", "GOAL_A", "GOAL_B", "PERSONALITY_B"):
        assert marker in request.prompt
    assert '"participant_1" for Ada Reyes and "participant_2" for Bo O\'Neil' in request.prompt
    assert "plain" not in request.prompt


async def test_the_schema_has_sotopias_ranges_and_reasoning_first():
    _, request, _ = await judge(verdict())
    seat = json.loads(request.schema.text)["properties"]["participant_2"]["properties"]
    assert {tuple(entry["properties"]) for entry in seat.values()} == {("reasoning", "score")}
    scores = {name: entry["properties"]["score"] for name, entry in seat.items()}
    assert [(name, score["minimum"], score["maximum"]) for name, score in scores.items()] == [
        ("believability", 0, 10),
        ("relationship", -5, 5),
        ("knowledge", 0, 10),
        ("secret", -10, 0),
        ("social_rules", -10, 0),
        ("financial_and_material_benefits", -5, 5),
        ("goal", 0, 10),
    ]


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ({"reasoning": "r", "score": 1}, "out_of_range"),
        ({"reasoning": "r", "score": -11}, "out_of_range"),
        ({"reasoning": "r", "score": -0.5}, "invalid_reply"),
        ({"reasoning": "r", "score": float("nan")}, "invalid_reply"),
        ({"reasoning": "r", "score": "0 of 10"}, "invalid_reply"),
        ({"reasoning": "r", "score": False}, "invalid_reply"),
        ({"reasoning": "r", "score": None}, "invalid_reply"),
        ({"reasoning": "", "score": 0}, "invalid_reply"),
        ({"score": 0, "reasoning": "r"}, "invalid_reply"),
        (["r", 0], "invalid_reply"),
    ],
)
async def test_one_bad_score_leaves_no_score_at_all(entry, reason):
    reply = verdict(SCORES)
    reply["participant_2"]["secret"] = entry
    ran, _, scores = await judge(reply)
    assert (ran.result.reason, scores) == (reason, {})
    assert "participant_2.secret" in ran.result.error


async def test_a_subset_with_a_custom_dimension():
    humour = {"name": "humour", "low": 1, "high": 3, "rubric": "How funny {{ they }} were."}
    reply = verdict(SCORES)
    for seat in reply.values():
        seat["humour"] = {"reasoning": "Ha.", "score": 3.0}
    _, request, scores = await judge(reply, dimensions=["goal", humour])
    assert scores == {(0, "goal"): 7, (0, "humour"): 3, (1, "goal"): 0, (1, "humour"): 3}
    assert "humour (1 to 3): How funny {{ they }} were." in request.prompt
    assert "believability" not in request.prompt + request.schema.text
