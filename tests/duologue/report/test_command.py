import shlex
import shutil
from pathlib import Path

import pytest

import duologue
from benchmarks.synthetic_run import write_synthetic_run
from duologue.core.model import ChatReply, Delivery
from duologue.errors import InputError
from duologue.report import build
from duologue.store.compaction import compact
from duologue.store.folder import Folder
from duologue.store.lock import locked
from duologue.store.pipeline import write_stages
from tests.helpers.reported import MODEL, Page, filled, play_into, report_of
from tests.helpers.steering import Improviser
from tests.helpers.support import invoke

FORMAT_1 = Path(__file__).parents[2] / "fixtures/format-1/episodes"
PRICE = {"prompt": 2, "cached": 1, "completion": 10}


class Metered(Improviser):
    """An action takes 2 seconds and a thought 3. Each call reads 100 tokens, 40 of them cached."""

    async def deliver(self, request):
        text = (await super().deliver(request)).reply.content
        reply = ChatReply(text, prompt_tokens=100, cached_tokens=40, completion_tokens=10)
        return Delivery(reply, latency_s=3 if request.schema.name == "thought" else 2)


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(FORMAT_1, tmp_path / "run")


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_tokens_cost_and_latency_are_those_of_the_calls(tmp_path):
    policies = {"plain": {"model": "m"}, "thinker": {"model": "m", "thought": "mental_state"}}
    keys = {"policies": policies, "pairings": [["plain", "thinker"]], "max_turns": 2}
    page = report_of(play_into(tmp_path, Metered(), models={"m": MODEL | {"price": PRICE}}, **keys))
    tokens = {row["Role"]: (row["Calls"], row["Prompt tokens"]) for row in page.rows("tokens")}
    assert tokens == {"agent": ("4", "400"), "thought": ("2", "200"), "judge": ("2", "200")}
    assert float(page.rows("cost")[0]["Cost"]) == pytest.approx(8 * (60 * 2 + 40 + 10 * 10) / 1e6)
    turns = [(row["Policy"], row["Turns"], row["Median"]) for row in page.rows("latency")]
    assert turns == [("plain", "2", "2.0"), ("thinker", "2", "5.0")]


def test_a_step_on_the_partners_turn_is_shown_and_is_no_turn_of_its_own(tmp_path):
    controller = {"kind": "exp3", "evaluator": "m", "loop": "released"}
    policies = {"plain": {"model": "m"}, "steered": {"model": "m", "controller": controller}}
    keys = {"policies": policies, "pairings": [["steered", "plain"]], "max_turns": 4}
    run = play_into(tmp_path / "my run", Metered(), action_types=["speak"], **keys)
    page = report_of(run)
    turns = [(row["Turns"], row["Calls"], row["Mean seconds"]) for row in page.rows("latency")]
    assert turns == [("4", "1.0", "2.0"), ("4", "2.5", "5.0")]
    item = page.data["items"][0]
    name = page.data["tasks"][item["task"]]["participants"][0]["name"]
    assert [[one["label"] for one in move["asides"]] for move in item["turns"][:2]] == [
        ["Strategy", "Reward"],
        [f"Strategy of {name}, waiting", f"Reward of {name}, waiting"],
    ]
    shown = invoke(*shlex.split(item["command"])[1:]).stdout
    assert (shown.count("Strategy:"), shown.count(f"Strategy of {name}, waiting:")) == (2, 2)


def test_a_later_price_applies_only_to_the_same_model(tmp_path):
    def judge(name, **keys):
        models, judge = {"m": MODEL | keys}, {"model": "m", "name": name}
        policies = {name: {"model": "m"}}
        play_into(tmp_path, Metered(), models=models, policies=policies, judge=judge, max_turns=1)

    judge("first", price=PRICE)
    judge("first", price={"prompt": 1, "completion": 0})
    assert float(report_of(tmp_path).rows("cost")[0]["Cost"]) == pytest.approx(400 / 1e6)
    judge("second", model="other", price=PRICE)
    html = report_of(tmp_path).html
    assert "gave the name m to several models" in html
    assert "cost.csv" not in html


def test_a_cost_without_a_price_or_token_counts_is_unknown(run, tmp_path):
    unpriced = report_of(run)
    assert "cost.csv" not in unpriced.html
    assert "The cost of mock is unknown" in unpriced.html
    models = {"m": MODEL | {"price": PRICE}}
    uncounted = report_of(play_into(tmp_path / "b", models=models, max_turns=1))
    assert [row["Cost"] for row in uncounted.rows("cost")] == [""]
    assert {row["Prompt tokens"] for row in uncounted.rows("tokens")} == {""}
    assert "The total is unknown" in uncounted.html


def test_a_large_run_embeds_a_stated_sample_and_counts_everything(tmp_path):
    num_episodes = write_synthetic_run(tmp_path, repeats=1, num_scenarios=3)
    page = report_of(tmp_path, "--transcripts", 40)
    assert f"This file holds 40 of {num_episodes} transcripts." in page.html
    assert {one["status"] for one in page.data["items"]} == {"scored", "failed", "judging failed"}
    stored = duologue.open_run(tmp_path)
    failed = dict(stored.units.filter(status="failed")["kind"].value_counts().rows())
    assert {row["Units"]: int(row["Count"]) for row in page.rows("failures")} == failed
    scores, episodes = stored.scores, stored.episodes
    for item in page.data["items"]:
        said = episodes.filter(episode_id=item["id"])["turns"].item().struct["argument"]
        assert [move["argument"] for move in item["turns"]] == said.to_list()
        given = scores.filter(episode_id=item["id"], seat=1).select(
            "dimension", "score", "reasoning"
        )
        assert item["verdicts"][0]["seats"][1][:-1] == list(map(list, given.rows()))


def test_no_transcripts_means_no_dialogue_in_the_file(run):
    said = duologue.open_run(run).episodes["turns"][0][0]["argument"]
    assert said in report_of(run).html
    assert said not in report_of(run, "--transcripts", 0).html


def test_a_running_job_is_reported_and_left_as_it_was(tmp_path):
    play_into(tmp_path, finish=False, max_turns=2)
    with locked(Folder(tmp_path)):
        before = files_in(tmp_path)
        page = report_of(tmp_path)
        after = files_in(tmp_path)
    assert page.rows("runs")[0]["State"] == "running"
    assert after.pop(tmp_path / "report.html")
    assert after == before
    play_into(tmp_path, max_turns=2, repeats=2)
    assert report_of(tmp_path).rows("units")[0]["OK"] == "4"


@pytest.mark.parametrize("step", ["usage", "read_transcripts"])
def test_parts_that_are_compacted_away_meanwhile_are_read_again(tmp_path, monkeypatch, step):
    play_into(tmp_path, finish=False, max_turns=2)
    read = getattr(build, step)
    monkeypatch.setattr(build, step, lambda *given: compact(Folder(tmp_path)) or read(*given))
    page = report_of(tmp_path)
    assert [len(item["turns"]) for item in page.data["items"]] == [2, 2]
    assert sum(int(row["Calls"]) for row in page.rows("tokens")) == 6


def test_a_damaged_part_is_named(run):
    (part,) = (run / "calls").iterdir()
    part.write_bytes(part.read_bytes()[:100])
    with pytest.raises(InputError, match=f"calls/{part.name} is damaged"):
        invoke("report", run)


def test_a_pipeline_shows_what_each_stage_made(tmp_path):
    write_stages(Folder(tmp_path), ["corpus", "data", "unstarted"])
    rater = Improviser(
        rating=lambda request: (
            filled(request, high=1) | {"has_more": {"analysis": "Spent.", "score": 0}}
        )
    )
    corpus = {"expert": "m", "max_attempts": 1}
    play_into(
        tmp_path / "corpus", rater, job="corpus", corpus=corpus, judge=None, tasks={"limit": 1}
    )
    export = {
        "job": "export",
        "out": str(tmp_path / "data"),
        "export": {"source": str(tmp_path / "corpus")},
    }
    duologue.run(export)
    page = report_of(tmp_path)
    assert [row["Job"] for row in page.rows("runs")] == ["corpus", "export"]
    (attempt,) = page.data["items"]
    assert attempt["turns"][0]["asides"] == [{"label": "Strategy", "text": "native"}]
    assert attempt["closing"][0]["label"] == "Attempt 0"
    assert f"data exported {len(attempt['turns'])} " in page.html
    for place in ("unstarted", "unstarted/tables"):
        with pytest.raises(InputError, match="a job's own folder"):
            invoke("report", tmp_path, "--export", tmp_path / place)


def test_an_export_replaces_only_its_own_files(run, tmp_path):
    out = tmp_path / "paper"
    page = report_of(run, "--export", out)
    for name in ("units.csv", "units.md", "units.tex"):
        assert (out / name).read_text() == page.file(name)
        assert f"]({name})" in (out / "contents.md").read_text()
    (out / "units.csv").write_text("old")
    report_of(run, "--export", out)
    assert (out / "units.csv").read_text() == page.file("units.csv")
    (out / "contents.md").unlink()
    before = files_in(out)
    with pytest.raises(InputError, match="that no report wrote"):
        invoke("report", run, "--export", out)
    assert files_in(out) == before


@pytest.mark.parametrize(
    ("option", "name", "message"),
    [
        ("--out", "run.json", r"ends in \.html"),
        ("--out", "mine.html", "exists and is not a report"),
        ("--out", "scores/report.html", "a job's own folder"),
        ("--out", "run.json/report.html", "not a folder that can be written to"),
        ("--export", "scores", "a job's own folder"),
        ("--export", "scores/paper/", "a job's own folder"),
        ("--export", "mine.html", "not a folder that can be written to"),
    ],
)
def test_a_place_that_would_spoil_something_is_refused(run, option, name, message):
    (run / "mine.html").write_text("<p>Mine</p>")
    before = files_in(run)
    with pytest.raises(InputError, match=message):
        invoke("report", run, option, run / name)
    assert files_in(run) == before


def test_out_names_the_file(run, tmp_path):
    out = tmp_path / "new/folder/a.html"
    (tmp_path / "pipeline.json").write_text("Another program's")
    assert f"Wrote {out}, with 2 of 2 transcripts" in invoke("report", run, "--out", out).output
    assert len(Page(out.read_text()).data["items"]) == 2
    assert not (run / "report.html").exists()
