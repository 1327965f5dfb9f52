"""The report in headless Chromium."""

import csv
import json
from itertools import pairwise
from pathlib import Path

import pytest

from duologue.core.model import Delivery
from tests.helpers.reported import MODEL, filled, play_into, report_of
from tests.helpers.steering import Improviser

SPEECH = "=cmd() <script>window.ran = 1</script> <!-- <img src=x onerror='window.ran = 1'>"
NAME = "=cmd()</script><script>window.ran=1</script>"
SCENES = {"first": "A quay.", "second": "A shop."}

pytestmark = pytest.mark.xdist_group("chromium")


def act(request):
    is_thinker = "THOUGHT_" in request.prompt
    if is_thinker and SCENES["second"] in request.prompt:
        return Delivery(None, reason="refused", detail=SPEECH)
    return {"action_type": "speak", "argument": "I have thought." if is_thinker else SPEECH}


def judge(request):
    """Goal is 9 for whoever has thought, and otherwise 2."""
    verdict = filled(request)
    goal = {"reasoning": SPEECH, "score": 9 if "I have thought." in request.prompt else 2}
    verdict["participant_1"]["goal"] = goal
    verdict["participant_2"]["goal"] = goal | {"score": 5}
    return verdict


@pytest.fixture(scope="module")
def opened(tmp_path_factory, request):
    folder = tmp_path_factory.mktemp("page")
    tasks = {
        "scenarios": {
            id: {"scenario": text, "relationship": "friend", "agent_goals": ["GOAL_A", "GOAL_B"]}
            for id, text in SCENES.items()
        },
        "characters": {"a": {"first_name": NAME}, "b": {"first_name": "Bo"}},
        "tasks": [{"scenario": id, "characters": ["a", "b"]} for id in SCENES],
    }
    (folder / "tasks.json").write_text(json.dumps(tasks))
    shared = {
        "tasks": {"source": str(folder / "tasks.json")},
        "models": {"m": MODEL | {"model": NAME}},
    }
    episodes = play_into(
        folder / "=cmd()<script>",
        Improviser(action=act, verdict=judge),
        policies={
            "plain": {"model": "m"},
            "thinker": {"model": "m", "thought": "mental_state"},
            "steered": {"model": "m", "controller": {"kind": "exp3", "evaluator": "m"}},
        },
        pairings=[[name, "plain"] for name in ("plain", "thinker", "steered")],
        max_turns=4,
        **shared,
    )
    lookahead = {"target": "m", "contexts": 1}
    ahead = play_into(folder / "ahead", job="lookahead", lookahead=lookahead, **shared)
    report_of(episodes, ahead)
    address = (episodes / "report.html").as_uri()
    # Only now, since no other event loop can run beside Playwright's.
    page, faults = request.getfixturevalue("browser").new_page(), []
    page.set_default_timeout(20_000)
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error.message))
    page.on("request", lambda sent: sent.url == address or faults.append(sent.url))
    page.goto(address)
    return page, faults


@pytest.fixture
def page(opened):
    page, faults = opened
    page.click("#filters [type=reset]")
    page.wait_for_selector("#matches:text('7 of 7')")
    yield page
    assert faults == []
    assert page.evaluate("window.ran") is None


def listed(page, **filters):
    for name, value in filters.items():
        field = page.locator(f"#filters [name={name}]")
        (field.fill if name in ("low", "high", "words") else field.select_option)(value)
    return [text.split(",")[0] for text in page.locator("#list .quiet").all_text_contents()]


def test_filters_narrow_the_list(page):
    plain, thinker, steered = (f"{name} \u00d7 plain" for name in ("plain", "thinker", "steered"))
    assert len(listed(page)) == 7
    assert listed(page, policy="thinker") == [thinker] * 2
    assert listed(page, status="failed") == [thinker]
    assert SPEECH in page.locator("#reader .warning").text_content()
    assert listed(page, scenario="first") == []
    assert listed(page, policy="", status="scored") == [plain, steered, thinker]
    assert listed(page, order="-1")[0] == thinker
    assert listed(page, low="6") == [thinker]
    assert listed(page, policy="plain") == []  # The 9 is its partner's.
    assert (
        listed(page, policy="", scenario="", status="", low="", high="2", order="")
        == [plain, steered] * 2
    )
    assert listed(page, high="", words="HAVE THOUGHT") == [thinker]


def test_one_task_is_read_under_two_policies(page):
    listed(page, policy="thinker", scenario="first")
    assert page.locator(".goal p").all_text_contents() == ["GOAL_A", "GOAL_B"]
    page.select_option("#beside", label="steered \u00d7 plain, =cmd()<script>")
    left, right = page.locator("#reader article").all()
    assert left.bounding_box()["x"] + left.bounding_box()["width"] <= right.bounding_box()["x"]
    assert left.locator(".beside .label").all_text_contents() == ["Thought"] * 2
    assert right.locator(".beside .label").all_text_contents() == ["Strategy", "Reward", "Strategy"]


def test_a_context_shows_its_branches(page):
    listed(page, run="ahead")
    assert page.locator(".branch").count() == 4
    assert page.locator(".branch.kept").count() >= 1
    reasons = page.locator(".branch .why").all_text_contents()
    assert sum(one.startswith("Kept") for one in reasons) == page.locator(".branch.kept").count()
    assert all("threshold of 9" in one for one in reasons)
    page.locator(".rollout summary").first.click()
    assert page.locator(".rollout .move").first.is_visible()


def test_text_stays_text_in_the_page_and_in_csv(page):
    listed(page, policy="steered")
    assert page.locator(".words").all_text_contents() == [SPEECH] * 4
    assert page.locator(".said .name").first.text_content() == NAME
    assert SPEECH in page.locator(".reasoning dd").all_text_contents()
    assert NAME in page.locator("#block-policies td").all_text_contents()
    assert page.evaluate("document.scripts.length") == 2
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") != []
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    with page.expect_download() as download:
        page.click("#block-failures a[download$=csv]")
    (failure,) = csv.DictReader(Path(download.value.path()).read_text().splitlines())
    assert failure["Run"] == "'=cmd()<script>"
    assert failure["Example"].endswith(SPEECH)


def test_a_header_sorts_its_table(page):
    page.click("#block-units th:has-text('Planned')")
    page.click("#block-units th:has-text('Planned')")
    assert page.locator("#block-units td:nth-child(3)").all_text_contents() == ["1", "6", "6"]


def test_the_policy_lets_no_other_script_run(page, opened):
    with page.expect_console_message(lambda message: "Content Security Policy" in message.text):
        page.evaluate(
            "document.body.append(Object.assign(document.createElement('script'), "
            "{text: 'window.ran = 1'}))"
        )
    opened[1].pop()


def test_every_view_has_an_address_and_back_restores_the_one_before(page, browser):
    def view(one):
        shown = one.locator("#reader .title code").all_text_contents()
        return one.input_value("[name=policy]"), one.input_value("[name=words]"), listed(one), shown

    views = [view(page)]
    listed(page, policy="steered")
    views.append(view(page))
    page.locator("[name=words]").press_sequentially("cmd")
    views.append(view(page))
    page.locator("#list button").last.click()
    views.append(view(page))
    page.select_option("#beside", index=1)
    views.append(view(page))
    assert len(views[-1][-1]) == 2
    assert all(before != after for before, after in pairwise(views))

    other = browser.new_page()
    other.goto(page.evaluate("document.getElementById('link').href"))
    assert view(other) == views[-1]
    assert other.locator("#filters").bounding_box()["y"] < other.viewport_size["height"]
    other.goto(page.url.partition("#")[0] + "#transcripts?episode=gone")
    assert "no transcript gone" in other.locator("#reader").text_content()
    other.close()
    for earlier in reversed(views[:-1]):
        page.go_back()
        assert view(page) == earlier


def test_an_order_by_a_score_that_none_has_is_not_silent(page):
    listed(page, run="ahead", order="1")
    assert "None of them has a goal score by m" in page.locator("#matches").text_content()
    listed(page, run="")
    assert "without a goal score by m come last" in page.locator("#matches").text_content()
