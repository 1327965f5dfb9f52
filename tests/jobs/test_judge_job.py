import shutil

import polars as pl
import pytest

import duologue
from duologue.errors import InputError
from duologue.store.manifest import Counts
from tests.helpers.support import endpoint_config


def judge_job(server, out, **keys):
    models = {"other": {"backend": "openai", "model": "other", "base_url": server.url}}
    return {"job": "judge", "out": out, "models": models, "judge": {"model": "other"}, **keys}


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_new_judge_adds_scores_and_replays_nothing(played, server):
    before = duologue.open_run(played.out)
    episodes, scores = before.episodes, before.scores
    run = duologue.run(judge_job(server, played.out))
    assert {body["model"] for body in server.bodies} == {"other"}
    assert run.episodes.equals(episodes)
    assert run.scores.filter(judge="judge").equals(scores)
    assert run.scores.filter(judge="other").height == 42
    assert run.counts["judge:other"] == Counts(3, 3, 0, 0)
    first_judge_saw = {prompt.partition("\n\nYour reply must")[0] for prompt in played.sent}
    assert set(server.prompts("other")) <= first_judge_saw

    server.bodies.clear()
    assert duologue.run(judge_job(server, played.out)).scores.height == 84
    assert server.bodies == []


def test_with_a_source_the_scores_go_to_a_folder_of_their_own(played, server, tmp_path):
    before = files(played.out)
    run = duologue.run(judge_job(server, tmp_path / "again", source=played.out))
    assert files(played.out) == before
    source = duologue.open_run(played.out)
    assert run.episodes.equals(source.episodes)
    assert run.tasks.equals(source.tasks)
    assert run.counts == {"play": Counts(3, 3, 0, 0), "judge:other": Counts(3, 3, 0, 0)}


def test_a_judges_name_cannot_be_reused_for_another_model(played, server):
    config = endpoint_config(server.url, played.out, job="judge")
    with pytest.raises(InputError, match=r'judges.judge.model.model: was "judge", is now "new"'):
        duologue.run(config, ["models.judge.model=new"])


def test_there_must_be_a_run_to_judge(server, tmp_path):
    with pytest.raises(InputError, match="not a run folder"):
        duologue.run(judge_job(server, tmp_path / "nothing"))
    assert not (tmp_path / "nothing").exists()


def test_a_folder_of_one_sources_scores_refuses_another_source(played, server, tmp_path):
    twin = shutil.copytree(played.out, tmp_path / "twin")
    (part,) = (twin / "episodes").iterdir()
    pl.read_parquet(part).with_columns(pl.col("turns").list.reverse()).write_parquet(part)
    with pytest.raises(InputError, match="holds episodes that are not those of"):
        duologue.run(judge_job(server, twin, source=played.out))
