from itertools import product

import pytest

from duologue.core.views import Participant, View
from duologue.errors import Failure, InputError
from duologue.prompts import Prompts
from tests.helpers.support import ScriptedModel, make_play, make_policy, run_here


def folder_with(tmp_path, **templates):
    for name, text in templates.items():
        path = tmp_path / (name.replace("__", "/") + ".j2")
        path.parent.mkdir(exist_ok=True)
        path.write_text(text)
    return Prompts.load(str(tmp_path))


async def test_a_folder_replaces_templates_and_adds_styles(tmp_path):
    prompts = folder_with(tmp_path, scene="MY SCENE", agents__terse="Be {{ name }}. {{ view }}")
    model = ScriptedModel()
    play = make_play(policies=(make_policy(), make_policy(prompt="terse")), max_turns=2)
    await run_here(play, model, prompts=prompts)
    assert "MY SCENE" in model.prompts[0]
    assert model.prompts[1].startswith("Be Bo O'Neil.")
    assert "SECRET_B" in model.prompts[1]
    assert "SECRET_A" not in model.prompts[1]
    assert "GOAL_A" not in model.prompts[1]


def test_included_templates_count_as_used():
    used = Prompts.load().used_by(["agents/sotopia.j2"])
    assert set(used) == {"agents/sotopia.j2", "scene.j2", "transcript.j2", "retry.j2", "schema.j2"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("line\n{% if %}", r"scene.j2, line 2"),
        ('{% include "sceen.j2" %}', r"no template 'sceen.j2'. Did you mean 'scene.j2'"),
        ("{% include name %}", "fixed name"),
    ],
)
def test_a_broken_template_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        folder_with(tmp_path, scene=text).used_by(["agents/sotopia.j2"])


@pytest.mark.parametrize("text", ["{{ nmae }}", "{{ name.__class__.__mro__ }}"])
def test_unknown_variables_and_python_internals_are_errors(tmp_path, text):
    with pytest.raises(Failure, match=r"scene.j2: .* It is given name"):
        folder_with(tmp_path, scene=text).render("scene.j2", name="Ada")


def test_a_scene_follows_every_part_of_its_view_however_often_it_is_rendered():
    prompts = Prompts.load()
    bios = [{"age": "1", "secret": "S"}, {"secret": "S", "age": "1"}, {"age": "1"}]
    views = [
        View("A park", (Participant("Al", bio, goal, note), Participant("Bo", {}, None)))
        for bio, goal, note in product(bios, ("Win", None), ("", "Be kind"))
    ]
    fresh = [Prompts.load().render("scene.j2", view=view) for view in views]
    assert len(set(fresh)) == len(views)
    assert [prompts.render("scene.j2", view=view) for view in views * 2] == fresh * 2


def test_a_user_s_scene_is_rendered_every_time(tmp_path):
    prompts = folder_with(tmp_path, scene="{{ view.scenario }} {{ range(1000) | random }}")
    assert len({prompts.render("scene.j2", view=View("A park", ())) for _ in range(9)}) > 1
