import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from duologue.errors import InputError
from duologue.methods.also.config import EvaluatorConfig
from duologue.methods.labels import files
from duologue.methods.labels.config import LabelConfig
from duologue.methods.labels.questions import Merge, sentences
from duologue.methods.labels.units import Labelling
from duologue.store.folder import Folder
from duologue.validation import validate
from tests.helpers.steering import Improviser
from tests.helpers.support import run_here

LABELLER = LabelConfig(model="m").role("labeller")
TEXT = st.text(st.characters(exclude_categories=["Cs"]), min_size=1).filter(str.strip)


@pytest.mark.parametrize(
    "parts",
    [
        ("Mr. Li owes $2.50, e.g. for tea... and so on.", 'He said "no."', "Why?", "I wonder"),
        ("我想要。", "他不想！"),  # noqa: RUF001
        ("...",),
    ],
)
def test_sentences(parts):
    assert sentences(" ".join(parts)) == parts


@given(TEXT)
def test_splitting_loses_no_letter(text):
    assert [*filter(str.isalpha, "".join(sentences(text)))] == [*filter(str.isalpha, text)]


@settings(max_examples=25)
@given(st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=3))
def test_whatever_a_model_writes_comes_back_from_its_file(tmp_path_factory, pairs):
    folder = Folder(tmp_path_factory.mktemp("labels"))
    reply = {"labels": [{"label": label * 50, "description": text} for label, text in pairs]}
    rows = Merge(LABELLER, "success", (), 25).parse(reply)
    labels = {row["label"]: row["description"] for row in rows}
    files.write_reasons_if_absent(folder, "success", labels)
    assert files.read_reasons(folder, "success") == labels
    files.add_types(folder, types := dict.fromkeys(dict(pairs), "conflict"), dict(pairs))
    assert files.read_types(folder) == types


@pytest.mark.parametrize("own", ["007: conflict  # mine", "{007: conflict}", "  007: conflict\r\n"])
def test_new_types_join_the_users_own(tmp_path, own):
    (path := tmp_path / files.TYPES_FILE).write_text(own)
    files.add_types(Folder(tmp_path), {"007": "cooperation", "b": "persuasion"}, {})
    assert files.read_types(Folder(tmp_path)) == {"007": "conflict", "b": "persuasion"}
    assert ("# mine" in path.read_text()) == ("# mine" in own)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (files.TYPES_FILE, "a: negociation", "a: Unknown type .* Did you mean 'negotiation'"),
        (files.TYPES_FILE, "- a", "a line 'ID: TYPE'"),
        ("success_reasons.yaml", "# none", "has 0 labels"),
        ("success_reasons.yaml", "Kind:\nkind:", "'kind': Appears twice"),
        ("success_reasons.yaml", "Kind: [a]", "should be text"),
    ],
)
def test_a_bad_edit_names_the_file_and_the_entry(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}: .*{message}"):
        files.read_types(Folder(tmp_path)) or files.read_reasons(Folder(tmp_path), "success")


async def test_many_explanations_are_merged_in_rounds_that_leave_none_out():
    def most_labels(request):
        return {"labels": [{"label": f"L{n}", "description": "D"} for n in range(25)]}

    texts, model = tuple(f"why {n}" for n in range(450)), Improviser(reason_labels=most_labels)
    ran = await run_here(Labelling({}, Merge(LABELLER, "success", texts, 25), 0), model)
    assert len(ran.result.rows()["reason_labels"]) == 25
    assert len(model.requests) == 5 + 2 + 1
    assert all(f'"{text}"' in "".join(model.prompts("reason_labels")) for text in texts)


def test_an_evaluator_cannot_stop_reading_early():
    with pytest.raises(InputError, match="first_turns: an evaluator reads all"):
        validate(EvaluatorConfig, {"model": "m", "first_turns": 2}, "config")
