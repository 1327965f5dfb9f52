"""Judges the same episode with and without `scoring: expected`, on `local` and on real vLLM.

A model this small writes only a few characters as a reason, so the schema forces the mean length in
SOTOPIA's published episodes. Each score is also computed from the logits of one plain forward pass.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from string import ascii_uppercase
from typing import Any, NamedTuple
from unittest.mock import patch

import polars as pl
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import duologue
from benchmarks.cpu_vllm import ONE_LOGICAL_GPU
from benchmarks.harness import ROOT
from benchmarks.rows import Row
from duologue.core.model import ChatRequest, Sampling, Schema
from duologue.jobs.running.preflight import check_models
from duologue.judging.dimensions import ABBREVIATIONS, SOTOPIA_EVAL
from duologue.judging.judge import ScoreEpisode
from duologue.prompts import Prompts
from duologue.show.replay import calls_of_episode
from duologue.store.folder import Folder
from duologue.store.manifest import read_manifest
from duologue.store.snapshot import Snapshot
from duologue.store.task_table import read_tasks
from duologue.threads import run_async

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NUM_TURNS = 4
TOLERANCE = 0.001
BACKENDS: dict[str, dict[str, Any]] = {
    "local": {"device": "cpu"},
    "vllm": {"engine_kwargs": {"enforce_eager": True, "max_model_len": 4096, "dtype": "float32"}},
}
_GOAL = {"prompt": "rollout", "dimensions": ["goal"]}
# Each has a twin with `scoring: expected`.
JUDGES: dict[str, dict[str, Any]] = {"seven": {}, "one": _GOAL}
# The mean length of a reason in SOTOPIA's published episodes. Left to itself, a model this small
# writes a few characters in place of one.
REASON_CHARS = 206


class Tokens(NamedTuple):
    """Of one reply: of letters, with reasons of `REASON_CHARS`, and with the model's own."""

    expected: float
    reasoned: float
    unaided: float
    unaided_chars: float


class Measured(NamedTuple):
    """Errors are the largest distance, in points, from the expectation that the logits give."""

    tokens: dict[str, Tokens]
    num_scores: int
    error: float
    error_of_written_letter: float


def on_both_back_ends() -> Iterator[Row]:
    for backend, python in (("local", sys.executable), ("vllm", f"{ROOT}/.venv-vllm/bin/python")):
        with tempfile.TemporaryDirectory() as scratch:
            command = [python, "-m", "benchmarks.expected_scores", backend, scratch]
            subprocess.run(command, cwd=ROOT, env=os.environ | ONE_LOGICAL_GPU, check=True)
            found = Measured(*json.loads(Path(scratch, "measured.json").read_text()))
        yield from rows_of(backend, found)


def rows_of(backend: str, found: Measured) -> Iterator[Row]:
    for name, (expected, reasoned, unaided, chars) in found.tokens.items():
        yield Row(
            f"Tokens of expected scores on {name} of the dimensions, on {backend}",
            "",
            f"{expected:.0f}: {expected / reasoned:.1%} of {reasoned:.0f} with reasons of "
            f"{REASON_CHARS} characters; {expected / unaided:.0%} of {unaided:.0f} with the "
            f"model's own, of {chars:.0f}",
            "At most 10%, at the usual length",
            10 * expected <= reasoned,
        )
    yield Row(
        f"Largest error of {found.num_scores} expected scores against the logits, on {backend}",
        "",
        f"{found.error:.1e} points; of the written letter, {found.error_of_written_letter:.1f}",
        f"Under {TOLERANCE}",
        found.error < TOLERANCE,
    )


def measure(backend: str, out: Path) -> Measured:
    config = {
        "out": str(out),
        "engine": "inline" if backend == "local" else "ray",
        "tasks": {"source": "bundled", "limit": 1},
        "models": {"smol": {"backend": backend, "model": MODEL} | BACKENDS[backend]},
        "policies": {"plain": {"model": "smol", "max_chars": 120}},
        "judge": [
            {"model": "smol", "name": f"{name}-{scoring}", "scoring": scoring, **keys}
            for name, keys in JUDGES.items()
            for scoring in ("reasoned", "expected")
        ],
        "max_turns": NUM_TURNS,
        "action_types": ["speak"],
    }
    reasoned: dict[str, float] = {}

    async def check_and_reason(backends: Any, job: Any, samples: Any, prompts: Prompts) -> Any:
        """The preflight check is where a job's driver holds its back ends."""
        asked = {one.judge.name: one for one in samples if isinstance(one, ScoreEpisode)}
        for name in JUDGES if backends else ():
            request = _with_usual_reasons(asked[f"{name}-reasoned"], prompts)
            reply = await backends["smol"].complete(request)
            if reply.finish_reason != "stop":
                raise RuntimeError(f"The reasoning did not end: {reply}")
            reasoned[name] = reply.completion_tokens
        return await check_models(backends, job, samples, prompts)

    with patch("duologue.jobs.running.models.check_models", check_and_reason):
        run = duologue.run(config)
    chars = dict(
        run.scores.group_by("judge").agg(pl.col("reasoning").str.len_chars().mean()).rows()
    )
    if len(chars) != 2 * len(JUDGES):
        raise SystemExit(f"A judge gave no scores:\n{run.calls['place', 'status', 'error']}")

    def tokens(judge: str) -> float:
        calls = run.calls.filter(pl.col("place").str.starts_with(f"{judge}/"), status="ok")
        return fmean(calls["completion_tokens"])

    used = {
        name: Tokens(
            tokens(f"{name}-expected"),
            reasoned[name],
            tokens(f"{name}-reasoned"),
            chars[f"{name}-reasoned"],
        )
        for name in JUDGES
    }
    errors = list(errors_against_logits(out, MODEL))
    return Measured(
        used,
        len(errors),
        max(error for error, _ in errors),
        max(error for _, error in errors),
    )


def _with_usual_reasons(question: ScoreEpisode, prompts: Prompts) -> ChatRequest:
    """At temperature 1, since greedy decoding would fill the length with short, repeated tokens."""
    length = f'"minLength":{REASON_CHARS},"maxLength":{REASON_CHARS}'
    schema = Schema(
        "verdict", re.sub(r'"minLength":1,"maxLength":\d+', length, question.schema.text)
    )
    sampling = Sampling(1.0, None, question.sampling.max_tokens)
    return ChatRequest(question.prompt(prompts), schema, "", sampling, 0, "reasons")


@torch.no_grad()
def errors_against_logits(out: Path, name: str) -> Iterator[tuple[float, float]]:
    """How far each stored score, and each written letter's score, is from a direct computation.

    That is one forward pass over the prompt and the reply, with no grammar, batch or cache.
    """
    tokenizer: Any = AutoTokenizer.from_pretrained(name)
    model = AutoModelForCausalLM.from_pretrained(name, dtype="float32")
    letter_ids = tokenizer.convert_tokens_to_ids(list(ascii_uppercase[:11]))
    by_key = {short.lower(): SOTOPIA_EVAL[long] for long, short in ABBREVIATIONS.items()}
    folder, run = Folder(str(out)), duologue.open_run(out)
    stored, tasks = (Snapshot(folder), read_manifest(folder).fingerprint), read_tasks(folder)
    for row in run.episodes.to_dicts():
        for call, prompt, place in run_async(calls_of_episode(*stored, row, tasks[row["task_id"]])):
            if not (call.probabilities and call.reply):
                continue
            chat = [{"role": "user", "content": prompt}]
            ids = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
            reply = tokenizer(call.reply, add_special_tokens=False)
            both = torch.tensor([ids + reply.input_ids])
            logits_tv = model(input_ids=both, logits_to_keep=len(reply.input_ids) + 1).logits[0]
            judge, *seat, _, _ = place.split("/")
            for found in re.finditer(r'"(\w+)":"([A-K])"', call.reply):
                dimension = by_key[found[1]]
                chances = logits_tv[reply.char_to_token(found.start(2)), letter_ids].softmax(0)
                direct = dimension.low + float(chances @ torch.arange(11.0))
                score = run.scores.filter(
                    episode_id=row["episode_id"],
                    judge=judge,
                    seat=int(*seat)
                    if seat
                    else call.reply.count("participant", 0, found.end()) - 1,
                    dimension=dimension.name,
                )["score"].item()
                written = dimension.low + ascii_uppercase.index(found[2])
                yield abs(score - direct), abs(written - direct)


if __name__ == "__main__":
    measured = measure(sys.argv[1], Path(sys.argv[2], "run"))
    Path(sys.argv[2], "measured.json").write_text(json.dumps(measured))
