import json

import msgspec
import pytest

from duologue.config.loading import load_config
from duologue.data.held_out import text_hash
from duologue.data.selection import select_tasks
from duologue.errors import InputError
from duologue.hashing import digest
from duologue.jobs.running.cell import Cell
from duologue.prompts import Prompts
from duologue.store.adapter import CONFIG, RECORD, WEIGHTS, AdapterRecord
from duologue.store.dataset import ScenarioKey, Style


@pytest.fixture
def plan(tmp_path):
    """Plans a job whose adapter was trained on the first bundled scenario, under another id."""
    policy = {
        "model": "m",
        "prompt": "toma",
        "thought": "mental_state",
        "adapter": {"path": tmp_path},
    }
    keys = {"out": tmp_path / "out", "models": {"m": {"model": "base"}}, "policies": {"p": policy}}
    (tmp_path / CONFIG).write_text(
        json.dumps({"peft_type": "LORA", "base_model_name_or_path": "base"})
    )
    (tmp_path / WEIGHTS).write_text("weights")
    first = select_tasks(load_config(keys).tasks, 0).assignments[0].task.scenario
    templates = {"agents/toma.j2": digest(Prompts.load().sources["agents/toma.j2"])}
    record = AdapterRecord(
        base_model="base",
        style=Style("joint", "toma", "no_bios", "mental_state", templates),
        scenarios=[ScenarioKey("renamed", text_hash(first))],
        training={},
    )
    (tmp_path / RECORD).write_bytes(msgspec.json.encode(record))

    def plan(*overrides):
        return Cell(load_config(keys, overrides))

    return plan


def test_both_calls_draw_with_the_adapter_and_a_training_scenario_draws_a_warning(plan, tmp_path):
    planned = plan()
    (adapter,) = planned.job.adapters.by_model["m"]
    assert [question.sampling.adapter for question in planned.survey.left.samples] == [
        adapter.id
    ] * 2
    assert planned.job.adapters.warnings == [
        "the adapter of policies.p was trained on 1 of this job's scenarios (weekend-picnic), "
        "so its scores there are not held out."
    ]
    assert plan("tasks.scenarios=[yard-sale-lamp]").job.adapters.warnings == []
    (tmp_path / WEIGHTS).write_text("other weights")
    assert plan().job.fingerprint != planned.job.fingerprint


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("models.m.model=other", "model base, not other"),
        ("policies.p.thought=null", "thought: mental_state"),
        ("policies.p.prompt=sotopia", "prompt: toma; view: no_bios"),
        ("policies.p.view=standard", "view: no_bios"),
        ("policies.p.goal_tags=[]", "goal_tags"),
        ("action_types=[speak]", "action_types"),
        ("models.m.chat_template_kwargs={enable_thinking: false}", "chat_template_kwargs"),
    ],
)
def test_another_use_than_in_training_is_refused_unless_allowed(plan, override, message):
    with pytest.raises(InputError, match=f"policies.p.adapter: .* was trained with {message}"):
        plan(override)
    assert (
        message in plan(override, "policies.p.adapter.allow_mismatch=true").job.adapters.warnings[0]
    )


def test_an_edited_template_an_endpoint_and_adapters_from_elsewhere(plan, tmp_path):
    (tmp_path / "prompts/agents").mkdir(parents=True)
    (tmp_path / "prompts/agents/toma.j2").write_text("{{ thought }}")
    with pytest.raises(InputError, match=r"another text of agents/toma\.j2"):
        plan(f"prompts={tmp_path}/prompts")
    with pytest.raises(InputError, match="is an endpoint"):
        plan("models.m.backend=openai")
    (tmp_path / RECORD).unlink()
    assert "does not record the prompts" in plan().job.adapters.warnings[0]
    (tmp_path / WEIGHTS).unlink()
    with pytest.raises(InputError, match=r"policies\.p\.adapter: .* holds no adapter_config"):
        plan()
