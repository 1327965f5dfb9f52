"""Plays the same episodes on the `local` back end with its prefix cache off, and then on."""

import tempfile
import time
from typing import NamedTuple

import duologue

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
NUM_EPISODES, NUM_TURNS = 2, 8


class Played(NamedTuple):
    """One job. Its times include loading the model. A reply comes with its unit and its place."""

    wall_s: float
    cpu_s: float
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int
    replies: set[tuple[str, str, str | None]]


def measure_local_cache() -> tuple[Played, Played]:
    """Off, and on at its default size. A first job of one turn pays for the imports."""
    _play(1, 1, max_chars=1)
    return _play(NUM_EPISODES, NUM_TURNS, prefix_cache_gb=0), _play(NUM_EPISODES, NUM_TURNS)


def _play(num_episodes: int, num_turns: int, max_chars: int = 120, **model: float) -> Played:
    config = {
        "engine": "inline",
        "tasks": {"source": "bundled", "limit": num_episodes},
        "models": {"smol": {"backend": "local", "model": MODEL, "device": "cpu"} | model},
        "policies": {"plain": {"model": "smol", "max_chars": max_chars}},
        "max_turns": num_turns,
        # With no way to leave, every episode has all its turns.
        "action_types": ["speak"],
    }
    with tempfile.TemporaryDirectory() as out:
        wall_s, cpu_s = time.perf_counter(), time.process_time()
        run = duologue.run(config | {"out": out})
        wall_s, cpu_s = time.perf_counter() - wall_s, time.process_time() - cpu_s
        calls, ends = run.calls.filter(role="agent"), run.episodes.select("status", "num_turns")
    if ends.rows() != [("ok", num_turns)] * num_episodes:
        raise SystemExit(f"Not every episode was played to its end:\n{ends}")
    tokens = calls.select("prompt_tokens", "cached_tokens", "completion_tokens").sum()
    replies = set(calls.select("unit_id", "place", "reply").rows())
    return Played(wall_s, cpu_s, **tokens.row(0, named=True), replies=replies)
