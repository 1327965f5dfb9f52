"""`duologue check` against a scripted server."""

import json

import pytest

import duologue
from duologue.errors import InputError
from tests.helpers.servers import completion, error, prompt_of, valid_reply
from tests.helpers.support import endpoint_config, inline_config, invoke, write_config
from tests.helpers.training import save_tiny_model


def checked(tmp_path, config, *options):
    return invoke("check", write_config(tmp_path / "job.json", config), *options)


@pytest.mark.usefixtures("ray_cluster")
def test_a_pilot_of_each_cell_and_pairing_projects_the_whole_grid(server, tmp_path):
    def script(body):
        """Each episode's first reply is malformed."""
        is_first = prompt_of(body).endswith("JSON.") and "turn #0." in prompt_of(body)
        return completion("Gladly!") if is_first else None

    server.script = script
    config = endpoint_config(server.url, tmp_path / "out", repeats=10, grid={"seed": [1, 2]})
    config["policies"]["other"] = {"model": "agent", "temperature": 0}
    config["models"]["agent"]["price"] = {"prompt": 1e6, "completion": 2e6}
    config["models"]["judge"]["price"] = {"prompt": 0, "completion": 1e6}
    done = checked(tmp_path, config, "--json", "--keep", tmp_path / "pilot")
    figures = json.loads(done.stdout)

    # 120 episodes of 5 calls and a judging, each call with 7 + 3 tokens.
    assert (figures["calls"], figures["tokens"]) == (720, 7200)
    assert figures["money"] == pytest.approx(600 * 13 + 120 * 3)
    assert figures["unusable_share"] == pytest.approx(1 / 6)
    assert (figures["pilot_units"], figures["pilot_failed"], figures["gpu_hours"]) == (24, 0, 0)
    assert 0 < figures["wall_s_range"][0] <= figures["wall_s"] <= figures["wall_s_range"][1]
    assert (done.exit_code, figures["ok"], figures["complete"]) == (0, True, True)
    assert len(server.prompts("agent")) == 12 * 5
    assert not (tmp_path / "out").exists()
    for cell in (tmp_path / "pilot").glob("episodes+*"):
        played = duologue.open_run(cell).episodes["policy_0"]
        assert sorted(played) == ["other"] * 3 + ["plain"] * 3
    for shown in ("One transcript", "Ended: max_turns", "malformed_json", "20.0%", "Whole job"):
        assert shown in done.stderr


def test_a_judge_is_tried_on_a_copy_and_its_failures_fail_the_check(played, server, tmp_path):
    def files():
        return {path: path.read_bytes() for path in played.out.rglob("*") if path.is_file()}

    server.script = lambda body: None if "check" in prompt_of(body)[:40] else completion("Fine.")
    judge = {"model": "judge", "name": "second"}
    config, before = inline_config(server.url, played.out, job="judge", judge=judge), files()
    done = checked(tmp_path, config)
    assert done.exit_code == 1
    assert "3 judge:second failed with malformed_json" in done.stdout
    assert "more than 5% of the units of judge failed" in done.stdout
    assert "models.judge.price" in done.stdout
    assert "\x1b[2J" not in done.stdout
    assert files() == before


def pipeline(server, tmp_path, **lookahead):
    config = inline_config(server.url, tmp_path / "out", max_turns=2)
    config["models"]["tiny"] = {"backend": "local", "model": str(tmp_path / "tiny")}
    search = {"target": "agent", "judge": "judge", "contexts": 40, "horizon": 1} | lookahead
    train = {"data": "${stages.data.out}", "model": "tiny", "rank": 2, "validation": "none"}
    config["stages"] = {
        "lookahead": {"lookahead": search, "tasks": {"limit": None}},
        "data": {"export": {"source": "${stages.lookahead.out}"}},
        "train": {"train": train | {"batch_size": 1, "gradient_accumulation": 1, "epochs": 2}},
    }
    save_tiny_model(tmp_path / "tiny")
    return config


def test_each_stage_is_piloted_on_what_the_one_before_left(server, tmp_path):
    config = pipeline(server, tmp_path, threshold=0)
    done = checked(tmp_path, config, "--json", "--keep", tmp_path / "pilot")
    figures = json.loads(done.stdout)
    assert [one["name"] for one in figures["stages"]] == ["lookahead", "data", "train"]
    assert figures["complete"]
    assert figures["wall_s"] == pytest.approx(sum(one["wall_s"] for one in figures["stages"]))
    assert duologue.open_run(tmp_path / "pilot/lookahead").contexts.height == 4
    assert duologue.open_run(tmp_path / "pilot/train")["trials"]["num_steps"].to_list() == [6]
    num_examples = len((tmp_path / "pilot/data/data.jsonl").read_text().splitlines())
    assert f"of about {2 * 10 * num_examples:,} steps" in figures["stages"][2]["notes"][0]


def test_a_stage_whose_input_the_pilot_did_not_leave_is_named(server, tmp_path):
    def script(body):
        is_rollout_judge = body["model"] == "judge" and "check" not in prompt_of(body)[:40]
        return error(400, "Too long.") if is_rollout_judge else valid_reply(body)

    server.script = script
    config = pipeline(server, tmp_path)
    adapter = "${stages.train.out}"
    config["models"]["tiny"] = config["models"]["tiny"] | {"device": "cpu"}
    config["stages"]["evaluate"] = {
        "tasks": {"limit": 1},
        "max_turns": 1,
        "policies": {"plain": None, "tuned": {"model": "tiny", "prompt": "toma", "max_chars": 5}},
    }
    config["stages"]["evaluate"]["policies"]["tuned"] |= {
        "adapter": {"path": adapter, "allow_mismatch": True}
    }
    figures = json.loads(checked(tmp_path, config, "--json").stdout)
    _, _, train, evaluate = figures["stages"]
    assert not train["complete"]
    assert not figures["complete"]
    assert "some of train was not measured" in " ".join(figures["warnings"])
    assert "without their adapters" in evaluate["notes"][0]
    assert evaluate["pilot_units"] == 2


def test_the_pilot_is_never_kept_in_out_or_among_other_files(server, tmp_path):
    config = endpoint_config(server.url, tmp_path / "out")
    with pytest.raises(InputError, match="is within out"):
        checked(tmp_path, config, "--keep", tmp_path / "out/pilot")
    with pytest.raises(InputError, match="holds other files"):
        checked(tmp_path, config, "--keep", tmp_path)
    assert not server.bodies
