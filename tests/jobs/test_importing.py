import io
import json
import re

import polars as pl
import pyarrow.parquet as pq
import pytest
from rich.console import Console

from duologue import open_run
from duologue.analysis.study import Study
from duologue.config.loading import load_config
from duologue.data.catalog import read_catalog
from duologue.data.held_out import evaluation_scenarios, text_hash
from duologue.data.imported.episodes import EpisodeSource
from duologue.envs.sotopia.views import seat_view
from duologue.errors import InputError, RunError
from duologue.jobs import importing
from duologue.jobs.running.cell import Cell
from duologue.jobs.status.summary import print_status
from duologue.logs import copied_to
from duologue.report.transcripts import read_transcripts
from duologue.show.transcript import show_episode
from duologue.store.folder import Folder
from duologue.store.lock import locked
from duologue.store.task_table import read_tasks
from tests.helpers.sotopia_shapes import NAMES, full, log, short, write_lines
from tests.helpers.support import invoke


@pytest.fixture
def out(tmp_path):
    return tmp_path / "run"


@pytest.fixture
def bring(tmp_path, out):
    def bring(*rows, source=None, tasks=None):
        said = []
        source = source or write_lines(tmp_path / "rows.jsonl", rows)
        with copied_to(said.append):
            importing.import_episodes(str(source), str(out), tasks and str(tasks))
        return "\n".join(said)

    return bring


def printed(command, *arguments):
    console = Console(file=io.StringIO(), width=200)
    command(*arguments, console)
    return console.file.getvalue()


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_an_import_is_an_ordinary_run(bring, out):
    assert bring(full(), full(episode_id="EP2")) == "Episodes imported: 2."
    run = open_run(out)
    assert run.episodes.select("episode_id", "policy_0", "policy_1", "repeat").rows() == [
        ("ep1", "org/small", "large", 0),
        ("ep2", "org/small", "large", 1),
    ]
    assert (run.tasks.height, pl.read_parquet(out / "scores").height) == (1, 28)
    assert "CC BY-SA" in run.info["credit"]
    assert "run: complete" in printed(print_status, str(out))
    assert "Judge imported-gpt-4 on Ada Reyes" in printed(show_episode, str(out), "EP1", None)
    config = load_config("mock", ["job=judge", f"out={out}"])
    plan = Cell(config)
    assert list(plan.todo.values()) == [2]


def test_importing_again_adds_only_what_is_new(bring, out):
    bring(full())
    before = files(out)
    assert bring(full(), short(), log()) == "Episodes imported: 0. Already there: 3."
    assert files(out) == before
    other = short(social_interactions='Ada Reyes said: "Hi."')
    assert "imported: 1. Given a new id" in bring(other)
    assert "Already there: 1" in bring(other)
    assert {kind: (n.planned, n.ok) for kind, n in open_run(out).counts.items()} == {
        "play": (2, 2),
        "judge:imported-gpt-4": (1, 1),
        "judge:imported-unknown": (1, 1),
    }


def test_failed_missing_and_partial_scores_are_kept_apart(bring, out):
    goal_only = short(episode_id="EP3", rewards=None, scores=dict.fromkeys(NAMES, 4))
    bring(log(rewards=[0.0, 0.0]), log(pk="EP2", rewards=[]), goal_only)
    run = open_run(out)
    assert run.scores.select("episode_id", "dimension", "score").rows() == [("ep3", "goal", 4)] * 2
    assert run.counts["play"].ok == 3
    assert "1 judge:imported-gpt-4 failed with no_scores" in printed(print_status, str(out))


def test_a_bad_record_leaves_the_folder_as_it_was(bring, out):
    with pytest.raises(InputError, match="line 2"):
        bring(full(), {"episode_id": "EP2"})
    assert not out.exists()
    bring(full())
    before = files(out)
    with pytest.raises(InputError, match="line 2"):
        bring(full(episode_id="EP2"), {})
    assert files(out) == before


def test_an_interrupted_import_looks_unfinished_until_it_is_repeated(bring, out, monkeypatch):
    def full_disk(*_):
        raise RunError("No space left.")

    with monkeypatch.context() as patch, pytest.raises(RunError):  # noqa: PT012
        patch.setattr(importing, "write_part", full_disk)
        bring(full())
    assert "incomplete" in printed(print_status, str(out))
    bring(full())
    assert "run: complete" in printed(print_status, str(out))


def test_what_is_refused(bring, out, tmp_path):
    with pytest.raises(InputError, match="There is no"):
        bring(source=tmp_path / "absent")
    with pytest.raises(InputError, match="holds no episodes"):
        bring()
    with pytest.raises(InputError, match="--tasks: there is no"):
        bring(full(), tasks="absent")
    bring(full())
    with locked(Folder(out)), pytest.raises(InputError, match=r"in use|another job"):
        bring(full())
    played = json.loads((out / "run.json").read_text())
    played["meaning"]["method"] = {}
    (out / "run.json").write_text(json.dumps(played))
    with pytest.raises(InputError, match="Duologue itself played"):
        bring(full())
    (out / "run.json").unlink()
    with pytest.raises(InputError, match="not a run folder"):
        bring(full())


def figures(run, policy=None):
    scores = run.scores.join(run.episodes, on="episode_id")
    player = pl.when(seat=0).then("policy_0").otherwise("policy_1")
    scores = scores.filter(player == policy) if policy else scores
    goals = scores.filter(dimension="goal")["score"]
    return len(goals), round(goals.mean(), 4), round(scores["score"].mean(), 4)


def test_the_published_full_episodes(bring, out, sotopia_data):
    bring(source=sotopia_data / "episodes/v1_full.jsonl")
    run = open_run(out)
    assert figures(run) == (28, 8.7857, 3.6173)
    assert figures(run, "gpt-4") == (11, 8.1818, 3.5195)
    assert figures(run, "gpt-3.5-turbo") == (17, 9.1765, 3.6807)
    types = [move["action_type"] for turns in run.episodes["turns"] for move in turns]
    kinds = ("speak", "non-verbal communication", "action", "leave", "none")
    assert [types.count(kind) for kind in kinds] == [143, 10, 5, 9, 7]
    # Each episode ends with a list that has no action, and each other list has two.
    assert (len(types) + 14, len(types) + types.count("none")) == (188, 181)
    assert run.scores["reasoning"].str.len_chars().min() > 0


@pytest.mark.parametrize(
    ("name", "expected", "is_held_out"),
    [
        ("v1_short.jsonl", (40, 7.175, 2.7071), True),
        ("episode_log_example.json", (2, 6.0, 3.4286), False),
    ],
)
def test_the_other_published_episodes(bring, out, sotopia_data, name, expected, is_held_out):
    bring(source=sotopia_data / "episodes" / name)
    assert figures(open_run(out)) == expected
    tasks = read_tasks(Folder(out)).values()
    assert {task.scenario in evaluation_scenarios() for task in tasks} == {is_held_out}


def test_tasks_rebuilt_from_episodes_show_what_the_official_ones_do(sotopia_data, tmp_path):
    official = read_catalog(sotopia_data / "export")
    exported = sotopia_data / "episodes/v1_full.jsonl"
    rows = [json.loads(line) for line in exported.read_text().splitlines()]
    bare_logs = write_lines(
        tmp_path / "logs.jsonl", [{"messages": r["raw_messages"]} for r in rows]
    )
    real = [one.episode.task for one in EpisodeSource(exported, official)]
    for path in (exported, bare_logs):
        for task, rebuilt in zip(real, EpisodeSource(path, None), strict=True):
            assert text_hash(rebuilt.episode.task.scenario) == text_hash(task.scenario)
            for seat in (0, 1):
                assert seat_view(rebuilt.episode.task, seat) == seat_view(task, seat)
    by_text = EpisodeSource(sotopia_data / "episodes/v1_short.jsonl", official)
    assert all(task.id in official.tasks for task in real + [one.episode.task for one in by_text])


def test_a_log_of_strangers_has_no_background_lines(bring, out):
    record = log()
    for told in record["messages"][0][:2]:
        told[2] = re.sub(r".*'s background: .*\n", "", told[2])
    bring(record)
    (task,) = read_tasks(Folder(out)).values()
    assert (task.names, task.scenario.relationship) == (NAMES, 0)
    assert task.scenario.goals[0] == "Sit down. Your feet hurt."


@pytest.mark.parametrize("line", [{"_meta": {"rows": 1}}, {"exported_at": "May", "count": 1}])
def test_a_line_of_metadata_is_skipped_with_a_notice(bring, out, line):
    assert re.search(r"metadata.*line 1", bring(line, log()))
    assert open_run(out).episodes.height == 1


def test_an_error_names_the_field_as_the_file_spells_it(bring):
    with pytest.raises(InputError, match=r"line 1: agents\.1: Should be a valid string"):
        bring(log() | {"agents": ["a", {"pk": "b"}]})


def test_an_unknown_relationship_stays_unknown_under_the_same_ids(bring, out, tmp_path):
    assert "Their relationship is unknown" in bring(short())
    run = open_run(out)
    assert run.tasks["relationship"].to_list() == [None]
    (id,) = run.episodes["episode_id"]
    assert "relationship: unknown" in printed(show_episode, str(out), id, None)
    assert read_transcripts(Study.open([out]), 1)["tasks"][0]["relationship"] == "unknown"
    invoke("export", out, "--format", "sotopia", "--out", tmp_path / "again.jsonl")
    (again,) = EpisodeSource(tmp_path / "again.jsonl", None)
    assert not again.episode.task.is_relationship_known

    (part,) = (out / "tasks").iterdir()  # As an earlier release stored it.
    pq.write_table(run.tasks.with_columns(pl.col("relationship").fill_null(0)).to_arrow(), part)
    bring(short(episode_id="other", social_interactions=f"{NAMES[0]} left the conversation"))
    assert (run.episodes.height, run.tasks.height) == (2, 1)
