"""A sweep of 20 long names, which is larger than the report's sample: its page, and `browse`."""

import random
import re
import subprocess
import sys
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import polars as pl
import pytest

from duologue.analysis.charts import wrapped
from duologue.errors import InputError
from tests.helpers.reported import report_of
from tests.helpers.scored import PLAY_FAILS, policies, write_scored
from tests.helpers.support import invoke

pytestmark = pytest.mark.xdist_group("chromium")
# They differ only in their middles.
NAMES = [f"Qwen2.5-7B-Instruct-with-ToMA-{n:02}-and-a-very-long-ending-to-it" for n in range(20)]
NUM_EPISODES, SAMPLE = 20 * 20 * 2, 60


def goal(play, seat):
    rng = random.Random(f"{play.id}/{seat}")
    return rng.choice([0, 1, 2, 8, 9, 10]) if rng.random() < 0.05 else rng.randint(4, 6)


def is_rare(play):
    return [one.name for one in play.policies] == NAMES[:2]


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    return write_scored(
        tmp_path_factory.mktemp("large") / "sweep",
        goal,
        lambda play: PLAY_FAILS if play.id.startswith("00") else None,
        lambda play: "A Rare word." if is_rare(play) else "Hi.",
        tasks={"limit": 2},
        policies=policies(*NAMES),
        pairings="all",
    )


@pytest.fixture(scope="module")
def report(sweep):
    return report_of(sweep, "--transcripts", SAMPLE)


@pytest.fixture(scope="module")
def goals(sweep):
    """Each seat's policy and goal score, from the Parquet files."""
    episodes, scores = (pl.read_parquet(sweep / name) for name in ("episodes", "scores"))
    policy = pl.when(seat=0).then("policy_0").otherwise("policy_1")
    seats = scores.filter(dimension="goal").join(episodes, on="episode_id")
    return seats.select("episode_id", "score", policy=policy)


@pytest.fixture(scope="module")
def served(sweep):
    command = [sys.executable, "-m", "duologue", "browse", str(sweep), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield re.search(r"http://127.0.0.1:\d+/", server.stdout.readline())[0]
        finally:
            server.terminate()


def first_scores(page):
    return [float(one) for one in page.locator("#list .score").first.text_content().split(" / ")]


def test_the_sample_holds_each_policys_true_extremes(sweep, report, goals, browser):
    assert len(report.data["items"]) == SAMPLE
    (page := browser.new_page()).goto((sweep / "report.html").as_uri())
    for name in NAMES[::6]:
        own = goals.filter(policy=name)["score"]
        page.select_option("[name=policy]", name)
        page.select_option("[name=order]", "1")
        assert min(first_scores(page)) == own.min()
        page.select_option("[name=order]", "-1")
        assert max(first_scores(page)) == own.max()
    assert "holds each policy's lowest and highest goal" in page.text_content("#matches")


def test_a_sample_that_is_too_small_for_the_extremes_does_not_claim_them(sweep, tmp_path):
    invoke("report", sweep, "--transcripts", 5, "--out", out := tmp_path / "small.html")
    assert '"extremes":[]' in out.read_text()


def test_every_policy_has_a_label_of_its_own_in_the_charts(report):
    for chart, names in (("pairing-heat-map", NAMES), ("forest", NAMES[1:])):
        text = "".join(re.findall(r">([^<>]*)</text>", report.file(f"{chart}.svg")))
        assert [name for name in names if name not in text] == []
    assert wrapped("a" * 100 + "1" + "a" * 100) != wrapped("a" * 100 + "2" + "a" * 100)
    assert "SEC secret" in report.html


def test_the_page_is_dark_on_request_and_fits_a_phone(sweep, report, browser):
    def brightness(selector, property):
        script = f"node => getComputedStyle(node).{property}"
        return (
            sum(map(int, re.findall(r"\d+", page.locator(selector).first.evaluate(script))[:3])) / 3
        )

    page = browser.new_page(viewport={"width": 390, "height": 800}, color_scheme="dark")
    page.goto((sweep / "report.html").as_uri())
    for selector in ("html", "th", "nav", ".warning", "#filters select"):
        assert brightness(selector, "backgroundColor") < 60 < 180 < brightness(selector, "color")
    page.select_option("#beside", index=1)
    page.evaluate("document.querySelectorAll('details').forEach(one => one.open = true)")
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    assert page.locator("#reader").evaluate("node => node.scrollWidth <= node.clientWidth")
    page.emulate_media(color_scheme="light")
    assert brightness("html", "color") < 60 < 180 < brightness("html", "backgroundColor")


@pytest.mark.slow
def test_browse_searches_every_episode(served, goals, browser):
    page, faults = browser.new_page(), []
    page.on("console", lambda message: faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(error.message))

    def expect(text):
        page.wait_for_selector(f"#matches:has-text('{text}')")

    page.goto(f"{served}#transcripts")
    expect(f"{NUM_EPISODES} of {NUM_EPISODES} match. These are 1 to 50.")
    page.click("#matches button:text('Next')")
    expect("These are 51 to 100.")
    page.fill("[name=words]", "rare WORD")
    expect(f"2 of {NUM_EPISODES} match.")
    page.select_option("#beside", index=1)
    page.wait_for_selector(".side-by-side")
    page.reload()
    page.wait_for_selector(".side-by-side")
    assert page.locator(".words").first.text_content() == "A Rare word."

    own = goals.filter(pl.col("score") <= 4, policy=NAMES[3])
    page.goto(f"{served}#transcripts?policy={NAMES[3]}&high=4&order=1")
    expect(f"{own['episode_id'].n_unique()} of {NUM_EPISODES} match.")
    assert min(first_scores(page)) == own["score"].min()
    assert faults == []


@pytest.mark.slow
def test_browse_answers_only_its_own_address_and_names_a_bad_query(served, sweep):
    for request, status, text in (
        (Request(served, headers={"Host": "other.example"}), 403, "127.0.0.1"),
        (f"{served}transcripts?low=few", 400, "low"),
    ):
        with pytest.raises(HTTPError) as refused:
            urlopen(request)
        with refused.value as reply:
            assert (reply.code, text in reply.read().decode()) == (status, True)
    with pytest.raises(InputError, match="--port: Cannot listen"):
        invoke("browse", sweep, "--port", served.rstrip("/").rpartition(":")[2])


@pytest.mark.parametrize("end", ["lowest", "highest"])
def test_show_sorts_by_a_policys_own_score(sweep, goals, end):
    printed = invoke("show", sweep, "--policy", NAMES[5], "--sort", end, "--limit", 200).stdout
    shown = re.findall(r"^ ?([0-9a-f]{20}) .* (\S+) *$", printed, re.M)
    score = pl.col("score").min() if end == "lowest" else pl.col("score").max()
    own = dict(goals.filter(policy=NAMES[5]).group_by("episode_id").agg(score).rows())
    assert [own[id] for id, _ in shown[: len(own)]] == sorted(
        own.values(), reverse=end == "highest"
    )
    assert all(float(text) == own[id] for id, text in shown[: len(own)])
    assert "goal by j" in printed
    with pytest.raises(InputError, match="does not score 'wit'"):
        invoke("show", sweep, "--sort", end, "--dimension", "wit")
