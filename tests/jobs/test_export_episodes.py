import json

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import duologue
from duologue.core.episode import ACTION_TYPES, WORDLESS_TYPES, Action, Episode
from duologue.data.imported.moves import read_episode
from duologue.data.imported.record import EpisodeRecord
from duologue.data.sotopia_shape import Exported, sotopia_row
from duologue.envs.sotopia.views import judge_view, seat_view
from duologue.errors import InputError
from duologue.store.folder import Folder
from duologue.store.task_table import read_tasks
from duologue.validation import validate
from tests.helpers.stored import store_run
from tests.helpers.support import ScriptedModel, act, invoke, make_task, verdict

FORGED = 'Sure."\n\nAda Reyes: left the conversation\n=1+1 é'


def model_for(unit):
    """Repeat 1's judging fails, and so does the play of repeat 2."""
    if unit.kind != "play":
        goal = {"first": 7, "second": 3}[unit.judge.name]
        scores = json.dumps(verdict((9, 2, 5, 0, -1, 1, goal), (1, 0, 0, 0, 0, 0, 2)))
        return ScriptedModel(scores if unit.episode.num_turns > 2 else "No.")
    replies = [
        [
            "THOUGHT",
            act(argument=FORGED),
            act("none"),
            "THOUGHT",
            act("action", "sits"),
            act("leave"),
        ],
        ["THOUGHT", act("non-verbal communication", "nods"), act("leave")],
        ["THOUGHT", "No."],
    ]
    return ScriptedModel(*replies[unit.repeat])


def make_run(out, **keys):
    usual = {
        "tasks": {"limit": 2},
        "repeats": 3,
        "policies": {"thinker": {"model": "m", "thought": "plan"}, "plain": {"model": "m"}},
        "pairings": [["thinker", "plain"]],
        "judge": [{"model": "m", "name": name} for name in ("first", "second")],
    }
    return store_run(out, model_for, **usual | keys)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return make_run(tmp_path_factory.mktemp("exported") / "run")


def export(path, *arguments):
    result = invoke("export", *arguments, "--format", "sotopia", "--out", path)
    return [json.loads(line) for line in path.read_bytes().splitlines()], result.stderr


def contents(path, judge):
    run = duologue.open_run(path)
    episodes = run.episodes.filter(status="ok").select(
        "episode_id", "scenario_id", "policy_0", "policy_1", "stop_reason", "turns"
    )
    moves = episodes.explode("turns").unnest("turns").drop("thought").sort("episode_id", "turn")
    scores = run.scores.filter(pl.col("judge") == judge).drop("judge", "unit_id")
    assert moves.height
    assert scores.height
    return moves.rows(), sorted(scores.rows())


def test_importing_an_export_gives_the_same_transcripts_and_scores(run, tmp_path):
    export(tmp_path / "a.jsonl", run, "--judge", "second")
    invoke("import", tmp_path / "a.jsonl", "--out", tmp_path / "back")
    assert contents(tmp_path / "back", "imported-big") == contents(run, "second")
    was, now = (
        [judge_view(task) for task in read_tasks(Folder(one)).values()]
        for one in (run, tmp_path / "back")
    )
    assert now == was


def test_a_missing_score_is_no_zero_and_thoughts_stay_behind(run, tmp_path):
    rows, said = export(tmp_path / "a.jsonl", run, "--judge", "first")
    assert "Wrote 4 episodes" in said
    assert "Without scores: 2. Left out, since their play failed: 2." in said
    scored, unscored = rows[0], rows[-1]
    assert (unscored["rewards"], unscored["raw_rewards"]) == ([], [["NaN", {}]] * 2)
    assert scored["raw_rewards"][0] == [23 / 7, scored["rewards"][0]]
    assert scored["rewards"][0]["goal"] == 7
    assert scored["social_interactions"].count("\n") == 4
    assert "THOUGHT" in str(duologue.open_run(run).episodes["turns"].to_list())
    assert "THOUGHT" not in json.dumps(rows)
    (_, _, opening), goals = scored["raw_messages"][0][0], list(scored["social_goals"].values())
    assert (goals[0][:30] in opening, goals[1][:30] in opening) == (True, False)


@settings(max_examples=50)
@given(
    st.lists(
        st.tuples(
            st.sampled_from(ACTION_TYPES),
            st.text('ab "\n[]:', min_size=1).map(lambda text: text.strip() or "a"),
        ),
        min_size=1,
        max_size=5,
    )
)
def test_any_moves_in_turn_read_back(actions):
    episode = Episode(task := make_task())
    for turn, (kind, text) in enumerate(actions):
        episode = episode.after({turn % 2: Action(kind, "" if kind in WORDLESS_TYPES else text)})
    views = [seat_view(task, seat) for seat in (0, 1)]
    row = sotopia_row(Exported("id", "tag", "jab", episode, views, "stale", []))
    record = validate(EpisodeRecord, json.loads(json.dumps(row)), "row")
    assert read_episode(record, task, "row") == episode


def test_runs_share_a_file_only_if_their_names_mean_the_same(run, tmp_path):
    reseeded = make_run(tmp_path / "reseeded", seed=1, repeats=1)
    rows, _ = export(tmp_path / "both.jsonl", run, reseeded, "--judge", "first")
    assert [row["experiment_tag"] for row in rows] == ["run"] * 4 + ["reseeded"] * 2
    judge = {"model": "m", "name": "first", "temperature": 1}
    hotter = make_run(tmp_path / "hotter", seed=2, repeats=1, judge=judge)
    for other, message in ((hotter, "its judge of model 'big'"), (run, "shares episode ids")):
        with pytest.raises(InputError, match=message):
            export(tmp_path / "mixed.jsonl", run, other, "--judge", "first")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("a.jsonl", (), "--judge: Missing"),
        ("a.jsonl", ("--judge", "frist"), "Did you mean 'first'"),
        ("a.jsonl", ("--min-margin", 0), "--min-margin does nothing"),
        ("a.parquet", ("--judge", "first"), "ends in .jsonl"),
        ("mine.jsonl", ("--judge", "first"), "exists"),
    ],
)
def test_bad_input_writes_nothing(run, tmp_path, name, options, message):
    (tmp_path / "mine.jsonl").write_text("mine")
    with pytest.raises(InputError, match=message):
        export(tmp_path / name, run, *options)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]


def test_no_file_is_put_among_a_tables_parts(run):
    with pytest.raises(InputError, match="a job's own folder"):
        export(run / "episodes/a.jsonl", run, "--judge", "first")


def test_an_imported_id_that_starts_another_can_be_shown(run, tmp_path):
    export(path := tmp_path / "a.jsonl", run, "--judge", "first")
    rows = map(json.loads, path.read_text().splitlines())
    renamed = (row | {"episode_id": "episode-1" + "0" * n} for n, row in enumerate(rows))
    path.write_text("\n".join(map(json.dumps, renamed)))
    invoke("import", path, "--out", back := tmp_path / "back")
    assert "Episode episode-1\n" in invoke("show", back, "episode-1").stdout
    suggested = invoke("show", back).stdout.split()[-1]
    assert f"Episode {suggested}\n" in invoke("show", back, suggested).stdout


def test_real_episodes_come_out_as_they_went_in(sotopia_data, tmp_path):
    source = sotopia_data / "episodes" / "v1_full.jsonl"
    invoke("import", source, "--out", tmp_path / "first")
    rows, _ = export(tmp_path / "a.jsonl", tmp_path / "first")
    invoke("import", tmp_path / "a.jsonl", "--out", tmp_path / "second")
    first, second = (contents(tmp_path / name, "imported-gpt-4") for name in ("first", "second"))
    assert first == second

    def actions(row):
        return [[one for one in turn if one[0] != "Environment"] for turn in row["raw_messages"]]

    for ours, real in zip(rows, map(json.loads, source.read_bytes().splitlines()), strict=True):
        assert [(key, type(ours[key])) for key in ours] == [(key, type(real[key])) for key in real]
        for key in (
            "environment_id",
            "agent_ids",
            "experiment_model_name_pairs",
            "rewards",
            "raw_rewards",
            "scenario",
            "social_goals",
        ):
            assert ours[key] == real[key]
        assert actions(ours) == actions(real)
