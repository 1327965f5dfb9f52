"""Steered episodes in this process: a scripted language model, and the real surrogate."""

import json
import random
import zlib

import numpy as np

from benchmarks.in_process import LocalFitter
from benchmarks.mock_endpoint import fill
from duologue.core.model import ChatReply, Delivery
from duologue.core.services import Services
from tests.helpers.support import make_play, make_policy, run_here

TINY = {"kind": "compact", "width": 8, "projection": 4, "max_epochs": 3}


class Improviser:
    """Fills in any schema. `scripts` maps a schema's name to a function that may answer instead.

    A list stands for several replies to one request.
    """

    def __init__(self, **scripts):
        self.scripts = scripts
        self.requests = []

    async def deliver(self, request):
        self.requests.append(request)
        reply = self.scripts.get(request.schema.name, lambda request: None)(request)
        if not request.schema.text and not isinstance(reply, Delivery):
            return Delivery(ChatReply(reply or f"THOUGHT_{request.seed}"))
        if reply is None:
            schema = json.loads(request.schema.text)
            reply = fill(schema, schema, random.Random(f"{request.prompt}{request.seed}"), 0)
        if isinstance(reply, Delivery):
            return reply
        first, *others = reply if isinstance(reply, list) else [reply]
        return Delivery(
            ChatReply(json.dumps(first), others=tuple(ChatReply(json.dumps(one)) for one in others))
        )

    def prompts(self, schema):
        return [request.prompt for request in self.requests if request.schema.name == schema]


def vector_of(text):
    return np.random.default_rng(zlib.crc32(text.encode())).normal(size=6).astype(np.float32)


class HashEmbedder:
    def __init__(self):
        self.texts = []

    async def embed(self, texts):
        self.texts += texts
        return np.stack([vector_of(text) for text in texts])


class WatchedFitter(LocalFitter):
    def __init__(self, saved=None):
        super().__init__(saved)
        self.requests = []

    async def refit(self, request):
        self.requests.append(request)
        return await super().refit(request)


def services(saved=None):
    return Services(HashEmbedder(), WatchedFitter(saved))


def steered(kind="also", **keys):
    defaults = {"surrogate": TINY} if kind == "also" and "transfer" not in keys else {}
    controller = {"kind": kind, "evaluator": "m"} | defaults | keys
    return make_policy("steered", controller=controller)


async def play(first, second=None, model=None, using=None, recorded=(), **keys):
    unit = make_play(policies=(first, second or make_policy()), **keys)
    return await run_here(unit, model or Improviser(), recorded, services=using or services())


def steps_of(ran, seat=0):
    return [step for step in ran.result.rows().get("steps", []) if step["seat"] == seat]


def column(ran, name, seat=0):
    return [step.get(name) for step in steps_of(ran, seat)]


def shared_samples(run):
    """As the decisions of a run hold them."""
    rows = run["decisions"].select("place", "value").rows()
    steps = (json.loads(value) for place, value in rows if place.endswith("/shared/decision"))
    return [step["sample"] for step in steps if step["sample"]]
