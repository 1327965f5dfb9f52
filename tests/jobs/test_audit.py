import json

import numpy as np
import pytest

import duologue
from duologue.data.ratings.public import read_judge_scores
from duologue.errors import InputError
from duologue.jobs.importing import import_episodes
from tests.helpers.ratings import Found, read_csv, write_csv, write_public_ratings
from tests.helpers.servers import completion
from tests.helpers.support import endpoint_config, inline_config, invoke, verdict, write_config


@pytest.fixture
def ratings(tmp_path):
    return write_public_ratings(tmp_path / "human_eval")


def imported(folder, out):
    import_episodes(str(folder), str(out), None)
    return duologue.open_run(out)


def test_the_published_figures_are_reproduced(sotopia_data, tmp_path):
    run = imported(sotopia_data / "human_eval", tmp_path / "run")
    assert run.episodes.height == 126
    assert run.episodes["scenario_id"].n_unique() == 14 + 3
    found = Found(run.path)
    for policy, goal, overall in [
        ("gpt4", 5.2500, 2.0740),
        ("BC", 3.5536, 1.8418),
        ("SR", 3.3214, 1.5944),
        ("mistral-instruct", 2.8929, 1.0357),
        ("gpt3.5", 4.0833, 1.8690),
    ]:
        row = found.row("audit-means", Judge="People", Policy=policy, Partner="gpt3.5")
        assert (row["Seats"], round(row["GOAL"], 4), round(row["Overall"], 4)) == (
            28,
            goal,
            overall,
        )
    level = found.row("audit-difference", Dimension="GOAL")
    means = [round(level[whose], 4) for whose in ("People's mean", "Judge's mean")]
    assert (level["Seats"], means) == (56, [4.4464, 5.5714])
    assert round(found.row("audit-correlation", Dimension="GOAL")["r"], 4) == 0.7946


def test_the_published_judges_means_are_reproduced(sotopia_data):
    folder = sotopia_data / "human_eval"
    scores = read_judge_scores(folder)
    seats = json.loads((folder / "complete_pk_agent_pairs.json").read_text())
    everyone = [seat for pair in scores.values() for seat in pair]
    of_gpt_4 = [scores[id][seat == "agent2"] for id, _, seat in seats]
    for group, expected in ((everyone, [5.5214, 2.7526]), (of_gpt_4, [5.8929, 2.8020])):
        means = np.mean([(one["goal"], one["overall_score"]) for one in group], axis=0)
        assert means.round(4).tolist() == expected


def test_rated_episodes_keep_their_turns_seats_and_credit(ratings, tmp_path):
    run = imported(ratings, tmp_path / "run")
    episodes = run.episodes.sort("episode_id")
    assert episodes["policy_0"].to_list() == ["new", "gpt3.5", "new", "gpt3.5"]
    assert [id == "BUS" for id in episodes["scenario_id"]] == [True, False, True, False]
    moves = [[(one["seat"], one["action_type"]) for one in turns] for turns in episodes["turns"]]
    assert moves[:2] == [
        [(0, "speak"), (1, "leave")],
        [(0, "speak"), (1, "none"), (0, "action"), (1, "none")],
    ]
    assert episodes["turns"][1][0]["argument"].endswith('"Yes."\nTurn #9\nSo?')
    found = Found(run.path)
    assert found.row("audit-difference", Dimension="GOAL")["Difference"] == -0.25
    assert "raters whom the authors of SOTOPIA-π" in run.info["credit"]
    assert run.info["credit"] in found.notes


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"secret_2": 3}, "new_final.csv, row 3, column secret_2: '3' should be .* -10 to 0"),
        ({"pk": "01GONE"}, "new_final.csv, row 3, column pk: no folder .* '01GONE.json'"),
    ],
)
def test_a_bad_rating_is_named_and_nothing_is_written(ratings, tmp_path, change, message):
    rows = read_csv(ratings / "new_final.csv")
    rows[1] |= change
    write_csv(ratings / "new_final.csv", rows)
    with pytest.raises(InputError, match=message):
        imported(ratings, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_ratings_are_never_attached_to_another_transcript(ratings, tmp_path):
    imported(ratings, tmp_path / "run")
    log = ratings / "GPT3.5-New/01EPISODE0.json"
    log.write_text(log.read_text().replace("May I?", "Move."))
    with pytest.raises(InputError, match="other transcripts under the ids"):
        imported(ratings, tmp_path / "run")


def test_an_audit_without_a_judge_writes_nothing(ratings, tmp_path):
    config = endpoint_config("http://127.0.0.1:1/v1", "unused", judge=None)
    path = write_config(tmp_path / "config.json", config)
    with pytest.raises(InputError, match="judge: Missing"):
        invoke("audit", path, "--ratings", ratings, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_an_audit_judges_the_rated_episodes_and_resumes(server, ratings, tmp_path):
    reply = verdict((0, 0, 0, 0, 0, 0, 9), (0, 0, 0, 0, 0, 0, 1))
    server.script = lambda body: completion(json.dumps(reply))
    config = write_config(tmp_path / "config.json", inline_config(server.url, "unused"))
    arguments = ["audit", config, "--ratings", ratings, "--out", tmp_path / "1e3: ${x}"]
    result = invoke(*arguments, "judge.name=mine")
    assert result.exit_code == 0
    assert "Correlation with people" in result.stdout
    assert sum("He is broke" in prompt for prompt in server.prompts("judge")) >= 4
    assert server.prompts("agent") == []
    row = Found(arguments[-1]).row("audit-difference", Judge="mine", Dimension="GOAL")
    assert (row["Seats"], row["Judge's mean"], row["People's mean"]) == (8, 5, 1.75)

    server.bodies.clear()
    assert invoke(*arguments, "judge.name=mine").stdout == result.stdout
    assert server.bodies == []
