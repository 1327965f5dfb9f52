import shutil

import pytest

import duologue
from duologue.errors import InputError
from duologue.methods.labels.files import read_reasons, read_types
from duologue.store.folder import Folder
from duologue.store.manifest import Counts
from tests.helpers.labelled import THOUGHT, Analysed, label, labeller, play
from tests.helpers.support import inline_config, invoke


@pytest.fixture(scope="module")
def labelled(tmp_path_factory):
    run = play(tmp_path_factory.mktemp("labelled") / "run")
    label(run / "labels", model := labeller())
    return run, model


@pytest.fixture
def run(labelled, tmp_path):
    """Three scenarios, with `toma` and `base` in self-play, labelled into `labels`."""
    return shutil.copytree(labelled[0], tmp_path / "run")


def test_one_job_explains_merges_and_classifies(run, labelled):
    labels = duologue.open_run(run / "labels")
    sizes = {"scenario_types": 3, "sentences": 12, "explanations": 12, "reason_labels": 2}
    assert labels.counts == {
        f"label:{table}": Counts(size, size, 0, 0)
        for table, size in (sizes | {"reasons": 12}).items()
    }
    assert " ".join(labels["sentences"]["sentence"][:3]) == THOUGHT
    assert labels["reasons"]["labels"].to_list() == [["Listens"]] * 12
    assert list(read_reasons(Folder(run / "labels"), "failure")) == ["Listens", "Insists"]
    model = labelled[1]
    assert not any("toma" in one or "I want it" in one for one in model.prompts("reasons"))
    assert "complete" in invoke("status", run / "labels").output


def test_the_report_gives_the_shares_and_names_the_model(run):
    found = Analysed(run)
    assert found.rows("mental-states", "Policy", "Planned", "Labelled", "Failed", "Sentences") == [
        ("toma", 12, 12, 0, 36)
    ]
    shares = dict(found.rows("state-dimensions", "Dimension", "Share of sentences (%)"))
    assert (shares["emotion"], shares["intention"]) == (pytest.approx(100 / 3), 0)
    assert found.rows("belief-order", "Order 2", "Order 0 (%)", "Order 1 (%)") == [(12, 50, 50)]
    assert found.rows("success-reasons", "Label", "Policy", "Seats") == [("Listens", "toma", 6)]
    assert found.rows("failure-counts", "Policy", "Planned", "Labelled") == [("base", 6, 6)]
    assert found.rows("type-differences", "Policy", "Pairs", "Median", "Wins (%)") == [
        ("toma", 3, 4, 100)
    ]
    assert all("Model-labelled by tiny" in one.caption for one in found.blocks.values())
    assert "Listens" in found.drawn("success-reasons-chart")


def test_a_labelled_run_grows_and_only_what_is_new_is_labelled(run):
    play(run, tasks={"per_scenario": 1, "limit": 4})
    assert Analysed(run).rows("success-counts", "Planned", "Labelled") == [(8, 6)]
    label(run / "labels", model := labeller())
    asked = [request.schema.name for request in model.requests]
    assert sorted(asked) == sorted(
        ["scenario_types"] + ["sentences", "explanations", "reasons"] * 4
    )


def test_edited_files_are_kept_and_used(run):
    types, reasons = run / "labels/scenario_types.yaml", run / "labels/success_reasons.yaml"
    types.write_text(edited := types.read_text().replace('"conflict"', "Persuasion  # mine", 1))
    reasons.write_text("Charms: By $jokes$\nWaits:\n")
    stale = Analysed(run)
    assert stale.rows("scenario-types", "From the file", "Persuasion", "Conflict") == [(1, 1, 2)]
    assert "success-reasons" not in stale.blocks
    assert "success_reasons.yaml has changed" in stale.notes[0]

    label(run / "labels", model := labeller())
    assert len(model.requests) == len(model.prompts("reasons")) == 6
    assert types.read_text() == edited
    assert Analysed(run).rows("success-reasons", "Label", "Seats") == [("Charms", 6)]


def test_failures_are_counted_and_hold_back_the_merge_until_they_are_mended(run, tmp_path):
    def refuse_failures(request):
        return {} if "largely missed" in request.prompt else None

    shutil.rmtree(run / "labels")
    out = label(
        tmp_path / "out",
        labeller(explanations=refuse_failures, sentences=lambda _: {}),
        source=str(run),
    )
    assert duologue.open_run(out).counts["label:reasons"] == Counts(12, 6, 0, 6)
    assert not (out / "failure_reasons.yaml").exists()
    found = Analysed(run, out)
    assert found.rows("mental-states", "Planned", "Labelled", "Failed") == [(12, 0, 12)]
    assert "state-dimensions" not in found.blocks

    label(out, source=str(run))
    assert all(one.ok == one.planned for one in duologue.open_run(out).counts.values())


def test_labels_never_reach_another_run_with_the_same_episode_ids(run, tmp_path):
    found = Analysed(play(tmp_path / "twin"), run / "labels")
    assert "type-means" in found.blocks
    assert not {"mental-states", "success-counts"} & set(found.blocks)


def test_reused_files_are_not_asked_for_again(run, tmp_path):
    out = label(tmp_path / "out", model := labeller(), source=str(run), reuse=str(run / "labels"))
    assert {request.schema.name for request in model.requests} == {"sentences", "reasons"}
    assert read_types(Folder(out)) == read_types(Folder(run / "labels"))


@pytest.mark.parametrize(
    ("out", "keys", "message"),
    [
        ("run", {}, "Use out=.*run/labels"),
        ("new", {}, "label.source: Missing"),
        ("run/new", {"judge": "n"}, "no source has Goal scores by a judge 'n'"),
        ("run/new", {"reuse": "nowhere"}, "label.reuse: nowhere should be a folder"),
        ("run/new", {"analyses": "reasons", "success_from": 9, "failure_below": 1}, "Judge the"),
        ("run/labels", {"success_from": 8}, "success_from: was 7"),
    ],
)
def test_a_slip_is_refused_before_any_work(run, out, keys, message):
    with pytest.raises(InputError, match=message):
        label(run.parent / out, **keys)


def test_the_rounds_run_in_one_command(server, tmp_path):
    run = play(tmp_path / "run", tasks={"limit": 1})
    config = inline_config(server.url, run / "labels", job="label", label={"model": "judge"})
    labels = duologue.run(config)
    assert labels.counts["label:reasons"] == Counts(4, 4, 0, 0)
    assert len(read_types(Folder(run / "labels"))) == 1
