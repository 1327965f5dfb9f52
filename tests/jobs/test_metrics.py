"""A real scrape is in test_serve.py, which has a cluster with metrics on."""

import pickle

from hypothesis import given
from hypothesis import strategies as st

from duologue.actors.tally import Tally, tally_call
from duologue.core.questions import Call
from duologue.jobs.running.metrics import MAX_TAG_CHARS, tag


@given(st.text(max_size=150), st.text(max_size=3))
def test_tags_are_short_printable_and_distinct(text, before):
    assert len(tag(text)) <= MAX_TAG_CHARS
    assert tag(text).isascii()
    assert tag(text).isprintable()
    assert (tag(before + text) == tag(text)) == (not before)


def test_a_tag_keeps_a_folder_s_name_and_no_options():
    assert tag("runs/first+eta-10") == "runs/first+eta-10"
    assert tag("s3://b/run?endpoint_override=x").startswith("s3://b/run~")
    assert "/first~" in tag("long/" * 50 + "first")


def test_only_a_reply_that_arrived_counts_as_rejected():
    tallies, facts = {}, {"unit_id": "u", "place": "p", "role": "agent", "request_hash": ""}
    for cell, outcome in (
        (0, {"status": "ok", "prompt_tokens": 5}),
        (0, {"status": "malformed_json", "prompt_tokens": 6}),
        (1, {"status": "timeout", "answered": False}),
    ):
        tally_call(tallies, cell, Call(model="m", **facts, **outcome))
    wanted = {0: {"m": Tally(2, 11, rejected=1)}, 1: {"m": Tally(1)}}
    assert pickle.loads(pickle.dumps(tallies)) == wanted
