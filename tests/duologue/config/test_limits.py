"""Configs that would expand without bound are refused, and large ones are planned by arithmetic."""

import pytest

from duologue.config.loading import load
from duologue.errors import InputError
from tests.helpers.stored import store_run
from tests.helpers.support import ScriptedModel, invoke, write_config

MODELS = {"m": {"backend": "openai", "model": "big", "base_url": "http://127.0.0.1:1/v1"}}


@pytest.mark.parametrize(
    "tenfold",
    [
        lambda key: f"${{{key}}}" * 10,
        lambda key: [f"${{{key}}}"] * 10,
        lambda key: f"${{oc.select:{key}}}" * 10,
    ],
)
def test_nested_references_are_refused(tenfold, monkeypatch):
    monkeypatch.setattr("duologue.config.references.MAX_REFERENCES", 500)
    keys = {f"k{number}": tenfold(f"k{number + 1}") for number in range(12)} | {"k12": "x"}
    with pytest.raises(InputError, match=r"config: k\d+.*beyond the limit"):
        load(keys)


def test_few_references_to_a_long_text_and_circles_are_refused():
    with pytest.raises(InputError, match="1,000,000 characters"):
        load({"a": "x" * 400_000, "b": "${a}${a}${a}"})
    with pytest.raises(InputError, match="nested deeper"):
        load({"a": {"x": "${b}"}, "b": {"y": "${a}"}})


def test_the_largest_jobs_are_planned_without_listing_their_units(tmp_path):
    out = store_run(tmp_path / "run", lambda _: ScriptedModel(), tasks={"limit": 1}, max_turns=1)
    keys = {"models": MODELS, "out": str(out), "tasks": {"limit": 20}, "max_turns": 1}
    path = write_config(tmp_path / "job.json", keys)
    assert "19,999,999" in invoke("plan", path, "repeats=1000000").output
    looking = [f"out={tmp_path / 'new'}", "job=lookahead", "lookahead.target=m"]
    assert "100,000,000" in invoke("plan", path, *looking, "lookahead.contexts=100000000").output
    for override in ("repeats=1000001", "lookahead.contexts=100000001"):
        with pytest.raises(InputError, match=override.partition("=")[0]):
            invoke("plan", path, *looking, override)
