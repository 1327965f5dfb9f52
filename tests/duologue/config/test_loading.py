import re
from pathlib import Path

import pytest

from duologue.config import loading
from duologue.config.loading import load_config, preset_names
from duologue.config.pipeline import Pipeline
from duologue.errors import InputError

BASE = """\
out: runs/x
models:
  a: {backend: openai, model: m, base_url: "http://127.0.0.1:1/v1"}
  b: {backend: vllm, model: m}
policies:
  one: {model: a}
  two: {model: b}
judge: {model: a}
"""


@pytest.fixture
def load(tmp_path):
    def load(*overrides, text=BASE):
        path = tmp_path / "job.yaml"
        path.write_text(text)
        return load_config(path, overrides)

    return load


@pytest.mark.parametrize("name", preset_names())
def test_every_preset_loads(name):
    config = loading.load(name, ["policies.plain.model=small"] * (name == "laptop"))
    if isinstance(config, Pipeline):
        assert [stage.config.out for stage in config.stages.values()] == [
            f"{config.out}/{one}" for one in config.stages
        ]
    elif config.job != "episodes":
        assert getattr(config, config.job)
    elif name == "also/transfer-test":
        with pytest.raises(InputError, match="job: surrogate saves one"):
            config.paired_policies()
    else:
        assert config.paired_policies()


def test_a_config_extends_a_file_beside_it_or_a_preset(load, tmp_path):
    (tmp_path / "base.yaml").write_text("extends: mock\ntasks: {limit: 3}\nseed: 4\n")
    config = load(text="extends: base.yaml\ntasks: {split: hard}\nmodels: {judge: {model: x}}\n")
    assert (config.seed, config.tasks.limit, config.tasks.split) == (4, 3, "hard")
    assert [model.backend for model in config.models.values()] == ["openai", "local"]
    for text, message in (
        ("extends: job.yaml", "circle"),
        ("extends: moc", "Did you mean 'mock'"),
        ("extends: mock\nmodels: {judge: {timeout_s: 5}}", "repeat all of its keys"),
    ):
        with pytest.raises(InputError, match=message):
            load(text=text)


def test_overrides_then_references(load):
    config = load("seed=7", "out=runs/seed-${seed}", "judge.temperature=1e-2", "tasks.limit=5")
    assert (config.out, config.judge[0].temperature, config.tasks.limit) == ("runs/seed-7", 0.01, 5)
    assert load("judge=null").judges() == ()
    dotted = BASE.replace(" b:", " b-4.1:").replace("model: b}", "model: b-4.1}")
    assert load("models.b-4.1.replicas=2", text=dotted).models["b-4.1"].replicas == 2
    assert load("judge=[{model: a}]", "judge.0.name=x").judges()[0].name == "x"
    assert load("out=007").out == "007"


@pytest.mark.parametrize(
    ("pairings", "expected"),
    [
        ("self", ["one one", "two two"]),
        ("all", ["one one", "one two", "two one", "two two"]),
        ("[[two, one]]", ["two one"]),
    ],
)
def test_pairings(load, pairings, expected):
    paired = load(f"pairings={pairings}").paired_policies()
    assert [" ".join(policy.name for policy in pair) for pair in paired] == expected


def test_one_model_needs_no_policy_and_each_run_gets_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = {"models": {"m": {"model": "some/model"}}}
    config = load_config(source)
    assert config.models["m"].backend == "local"
    assert config.paired_policies()[0][0].name == "m"
    Path(config.out).mkdir(parents=True)
    assert load_config(source).out != config.out


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("max_turn=3", "Unknown key 'max_turn'. Did you mean 'max_turns'?"),
        ("models.b.replcas=2", "models.b: Unknown key 'replcas'. Did you mean 'replicas'?"),
        ("models.a.replicas=2", "models.a: Unknown key 'replicas'"),
        ("models.b.replicas=0", "models.b.replicas: Should be greater than or equal to 1"),
        ("models.b={backend: vllm}", "models.b.model: Missing"),
        ("models.b.backend=vlm", "models.b: Unknown backend 'vlm'. Did you mean 'vllm'?"),
        ("models.a.base_url=localhost:8000", "models.a.base_url: Should be an address"),
        ("models.a.extra_body.temperature=1", "Duologue sets 'temperature' itself"),
        ("models.b.engine_kwargs.tensor_parallel_size=2", "Move 'tensor_parallel_size' out"),
        ("policies.one.model=c", "policies.one.model: 'c' is not a name under models"),
        ("policies.one.view=all", "policies.one.view: Should be 'standard'"),
        ("judge.model=c", "judge.model: 'c' is not a name under models"),
        ("judge.temprature=1", "judge: Unknown key 'temprature'"),
        ("judge.temperature=-1", "judge.temperature: Should be greater"),
        ("judge.dimensions=[gaol]", "judge.dimensions.0: Unknown dimension 'gaol'"),
        ("judge.dimensions=[goal, goal]", "appears twice"),
        ("judge.dimensions=[{name: fun, low: 0, high: 1}]", "needs a rubric"),
        ("judge=[{model: a}, {model: a}]", "its own name"),
        ("pairings=[[one, tow]]", "pairings: Unknown policy 'tow'. Did you mean 'two'?"),
        ("pairings=[one, two]", "pairings: Should be self, all, {against"),
        ("pairings=[[one, two], [one, two]]", "raise repeats"),
        ("max_turns=true", "max_turns: Give a number"),
        ("max_turns=2.5", "max_turns: Should be a valid integer"),
        ("tasks.split=hrad", "tasks.split: Should be 'all', 'train'"),
        ("tasks=bundled", "tasks: Should be a valid dictionary"),
        ("source=runs/y", "Did you mean tasks.source?"),
        ("out=1.10", "out: Should be text"),
        ("out.name=x", "'out' is a single value"),
        ("out=${nothing}", "to keep it as text"),
    ],
)
def test_a_mistake_is_named_with_its_file_and_fix(load, override, message):
    with pytest.raises(InputError, match=rf"job\.yaml.*{re.escape(message)}"):
        load(override)


@pytest.mark.parametrize(
    "override",
    [
        "models.a.api_key=sk-TOPSECRET",
        "models.a.api_key_env=sk-TOPSECRET",
        "models.a.api_key_env=gsk_abcdefghijklmnopTOPSECRET",
        "models.a.base_url=http://me:TOPSECRET@127.0.0.1/v1",
        "models.a.base_url=http://127.0.0.1/v1?key=TOPSECRET",
        "sk-TOPSECRET",
        "models.a.api_key=[sk-TOPSECRET",
        "seed=sk-TOPSECRET",
        "seed=!!int sk-TOPSECRET",
    ],
)
def test_a_pasted_key_is_refused_and_not_repeated(load, override):
    with pytest.raises(InputError) as refused:
        load(override)
    assert "TOPSECRET" not in str(refused.value)


ALIAS_BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 12)
)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BASE + "out: again\n", "line 9: .*the key 'out' appears twice"),
        ("", "should be a mapping"),
        ("a: " + "[" * 5000, "nested deeper than the limit of 32"),
        ("a: &a [*a]", "nested deeper"),
        (ALIAS_BOMB, "more than 1,000,000 values"),
        ("a: !!python/object/apply:os.getcwd []", "not valid YAML"),
        ("a: !!int", "not valid YAML"),
        ('a: "\\UFFFFFFFF"', "not valid YAML"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_file(load, text, message):
    with pytest.raises(InputError, match=rf"job\.yaml.*{message}"):
        load(text=text)


def test_a_models_key_is_refused_where_it_would_be_stored(monkeypatch):
    monkeypatch.setenv("MINE", key := "sk-0123456789abcdefghij")
    model = {"backend": "openai", "model": "m", "api_key_env": "MINE"}
    assert load_config({"models": {"m": model | {"extra_body": {"api_key": "${oc.env:MINE}"}}}})
    with pytest.raises(InputError, match="holds the key in MINE") as refusal:
        load_config({"models": {"m": model | {"extra_body": {"who": "${oc.env:MINE}"}}}})
    assert key not in str(refusal.value)
