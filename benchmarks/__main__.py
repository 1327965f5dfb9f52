"""`make bench`: prints each figure of docs/benchmarks.md, and fails if it misses its target."""

import argparse
import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

from benchmarks.admission import admission
from benchmarks.bare_http import overhead
from benchmarks.bounded_memory import bounded_memory
from benchmarks.cpu_vllm import measure_vllm
from benchmarks.endpoint_jobs import Measured, run_duologue, run_inspect, run_peer, run_sweep
from benchmarks.full_rate import full_rate
from benchmarks.harness import first_release
from benchmarks.learning import learning
from benchmarks.live_folder import live_folder
from benchmarks.local_cache import measure_local_cache
from benchmarks.lookahead_jobs import LATENCY_S, play_source, run_lookahead, run_serially
from benchmarks.pilot import measure_check
from benchmarks.planning import planning
from benchmarks.planted_pruning import pruning
from benchmarks.rows import Row
from benchmarks.scale import scale
from benchmarks.serve_path import measure_serve_path
from benchmarks.start_up import measure_start_up
from benchmarks.steered_jobs import measure_steered
from benchmarks.stopping import stopping

GB = 10**9
PEER_BATCHES = (50, 100, 250)
CONCURRENCY = 900


@cache
def _steady_run(repeats: int) -> Measured:
    return run_duologue(450, repeats=repeats, concurrency=CONCURRENCY, max_concurrency=CONCURRENCY)


def speed() -> Iterator[Row]:
    """A peer is tried at several numbers of episodes in flight, and its best counts."""
    ours = _steady_run(20).episodes_per_s
    for name, run, target in (("`sotopia`", run_peer, 5), ("Inspect AI", run_inspect, None)):
        peer = {batch: run(batch, batch).episodes_per_s for batch in PEER_BATCHES}
        ratio = ours / max(peer.values())
        yield Row(
            f"20-turn judged episodes a second, 200 ms mock, beside {name}",
            ", ".join(f"{rate:.1f} with {batch} in flight" for batch, rate in peer.items()),
            f"{ours:.1f}, or {ratio:.1f}x",
            *((f"{target}x", ratio >= target) if target else ("", None)),
        )
    limits = {"concurrency": CONCURRENCY, "max_concurrency": CONCURRENCY}
    yield _beside_first_release(
        "episodes",
        lambda: run_duologue(450, repeats=8, measure_memory=False, **limits).episodes_per_s,
    )


def _beside_first_release(units: str, rate: Callable[[], float]) -> Row:
    """In the order now, then, then, now, so that a drift in the machine's speed cancels out."""
    now = rate()
    with first_release():
        then = (rate() + rate()) / 2
    now = (now + rate()) / 2
    return Row(
        f"The same {units} a second, beside the first release",
        f"{then:.1f} for the first release",
        f"{now:.1f}, or {now / then:.1%}",
        "95%",
        now >= 0.95 * then,
    )


def endpoint() -> Iterator[Row]:
    mock = ("--slots", 64, "--prefix-cache")
    peer, ours = run_peer(450, 225, *mock), run_duologue(450, *mock)
    yield Row(
        "Share of time that a 64-slot endpoint is busy, 450 episodes",
        f"{peer.mock['busy']:.1%}",
        f"{ours.mock['busy']:.1%}",
        "95%",
        ours.mock["busy"] >= 0.95,
    )
    held = ours.cached_share("agent")
    # The peer's driver has one task, so after its first episode every prompt is a repeat.
    peer = run_peer(1, 1, "--prefix-cache")
    yield Row(
        "Share of agent prompt text that a prefix cache already holds",
        f"{peer.cached_share('peer'):.1%}",
        f"{held:.1%}",
        "80%",
        held >= 0.8,
    )
    read = ours.mock["prompt_chars:agent"] * (1 - held)
    yield Row(
        "Text read, over each seat's last prompt", "", f"{read / ours.last_prompt_chars:.2f}x"
    )


def in_flight(count: int = 5000) -> Iterator[Row]:
    # Slow enough that every episode has a call open at the mock at one moment.
    mock = ("--latency-ms", count * 1.4, "--sigma", 0.1, "--max-seconds", 3600)
    ours = run_duologue(500, *mock, repeats=count // 500, concurrency=count, max_concurrency=count)
    seen = ours.mock["peak_in_flight"]
    yield Row(
        "Episodes in flight, and peak memory of all processes",
        "",
        f"{seen:,} in {ours.peak_bytes / GB:.2f} GB",
        "5,000 in 6 GB",
        seen >= 5000 and ours.peak_bytes < 6 * GB,
    )


def memory() -> Iterator[Row]:
    small, large = _steady_run(2), _steady_run(20)
    ratio = large.peak_bytes / small.peak_bytes
    yield Row(
        f"Peak memory at {large.num_episodes:,} episodes, over that at {small.num_episodes:,}",
        "",
        f"{ratio:.2f}x ({large.peak_bytes / GB:.2f} GB)",
        "1.25x",
        ratio <= 1.25,
    )


def serve() -> Iterator[Row]:
    figures = measure_serve_path()
    stay = figures.share_on_one_replica
    yield Row("Serve: an episode's calls on one replica", "", f"{stay:.1%}", "95%", stay >= 0.95)
    shares = ", ".join(f"{share:.1%}" for share in figures.replica_shares)
    yield Row("Serve: the three replicas' shares of calls", "", shares)
    parts = ", ".join(f"{kind} {ms:.2f}" for kind, ms in sorted(figures.cpu_ms.items()))
    cpu_ms = sum(figures.cpu_ms.values())
    yield Row("Serve: ms of CPU a call", "", f"{cpu_ms:.2f} ({parts})", "1.5", cpu_ms <= 1.5)


def vllm() -> Iterator[Row]:
    bare, ours = measure_vllm()
    ratio = ours.tokens_per_s / bare.tokens_per_s
    yield Row(
        f"Generated tokens a second from real vLLM on a CPU, {ours.num_requests} requests",
        f"{bare.tokens_per_s:.1f} for a bare client",
        f"{ours.tokens_per_s:.1f}, or {ratio:.1%}",
        "90%",
        ratio >= 0.9,
    )


def prefix_cache() -> Iterator[Row]:
    off, on = measure_local_cache()
    for measure, without, with_cache in (
        ("wall time", off.wall_s, on.wall_s),
        ("CPU time", off.cpu_s, on.cpu_s),
    ):
        yield Row(
            f"`local` back end: {measure} for multi-turn episodes",
            f"{without:.1f} s with no prefix cache",
            f"{with_cache:.1f} s, or {without / with_cache:.2f}x as fast",
        )
    yield Row(
        "Prompt tokens that came from the cache",
        f"{off.cached_tokens:,} of {off.prompt_tokens:,}",
        f"{on.cached_tokens:,} of {on.prompt_tokens:,}",
    )
    yield Row("Generated tokens", f"{off.completion_tokens:,}", f"{on.completion_tokens:,}")
    same = len(off.replies & on.replies)
    yield Row("Replies that are the same in both", "", f"{same} of {len(on.replies)}")


def check() -> Iterator[Row]:
    projected, check_s, job_s, job_tokens = measure_check()
    error = projected["wall_s"] / job_s - 1
    yield Row(
        "Wall time that `check` projects for 4,500 episodes, 64-slot mock",
        f"{job_s:.0f} s for the job",
        f"{projected['wall_s']:.0f} s, or {error:+.1%}",
        "within 25%",
        abs(error) <= 0.25,
    )
    yield Row(
        "Tokens that it projects",
        f"{job_tokens:,} for the job",
        f"{projected['tokens']:,}, or {projected['tokens'] / job_tokens - 1:+.1%}",
    )
    share = check_s / job_s
    yield Row("Its own time", "", f"{check_s:.0f} s, or {share:.1%}", "under 25%", share < 0.25)


def inline() -> Iterator[Row]:
    for has_class, name in ((False, "a plain policy"), (True, "an agent class")):
        seconds = measure_start_up(has_class=has_class)
        ours, ratio = seconds["inline"], seconds["ray"] / seconds["inline"]
        yield Row(
            f"Six judged episodes of {name} inline, from a new process, 1 ms mock",
            f"{seconds['ray']:.1f} s on Ray",
            f"{ours:.2f} s, or {ratio:.1f}x as fast",
            "under 3 s, and 5x",
            ours < 3 and ratio >= 5,
        )


def lookahead() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as source:
        with first_release():  # Both releases can read its folders.
            play_source(source, 10_000)
        serial, small = run_serially(source), run_lookahead(source, 1000)
        ratio = small.contexts_per_s / serial.contexts_per_s
        yield Row(
            "Lookahead contexts a second, 1,000 of them, 200 ms mock",
            f"{serial.contexts_per_s:.3f} one call at a time",
            f"{small.contexts_per_s:.1f}, or {ratio:.0f}x",
            "100x",
            ratio >= 100,
        )
        # Without spread, or each level would wait for the slowest of several calls.
        latencies = 1 / run_lookahead(source, 1, "--sigma", 0).contexts_per_s / LATENCY_S
        yield Row(
            "One context alone, in call latencies",
            "",
            f"{latencies:.1f}",
            "about 7",
            7 <= latencies < 8.5,
        )
        yield _beside_first_release("contexts", lambda: run_lookahead(source, 1000).contexts_per_s)
        large = run_lookahead(source, 10_000)
    ratio = large.peak_bytes / small.peak_bytes
    yield Row(
        "Peak memory at 10,000 contexts, over that at 1,000",
        "",
        f"{ratio:.2f}x ({large.peak_bytes / GB:.2f} GB)",
        "1.25x",
        ratio <= 1.25,
    )


def refits() -> Iterator[Row]:
    from benchmarks.refits import COMPACT, PAPER, measure_refits

    for speed in measure_refits():
        ratio = speed.batched_per_s / speed.plain_per_s
        target = {PAPER.name: 5, COMPACT.name: 20}.get(speed.size)
        yield Row(
            f"Surrogate refits a second, {speed.size}",
            f"{speed.plain_per_s:.3g} in a plain loop",
            f"{speed.batched_per_s:.3g}, or {ratio:.1f}x",
            *((f"{target}x", ratio >= target) if target else ("", None)),
        )


def steering() -> Iterator[Row]:
    measured = measure_steered()
    for placement, figures in measured.items():
        measure = f"ALSO: agent prompt text already cached, `placement: {placement}`"
        yield Row(measure, "", f"{figures.cached_share:.1%}")
    for service, sizes in measured["persona"].batch_sizes.items():
        mean = sum(size * count for size, count in sizes.items()) / sizes.total()
        yield Row(
            f"ALSO: requests in a batch of the {service}", "", f"mean {mean:.1f}, most {max(sizes)}"
        )


def diversity() -> Iterator[Row]:
    from benchmarks.diversity import measure_diversity, seats_of

    if not (data := os.environ.get("DUOLOGUE_SOTOPIA_DATA")):
        yield Row("S_div of real episodes", "", "not run: DUOLOGUE_SOTOPIA_DATA is not set")
        return
    seats = seats_of(sorted(Path(data, "episodes").iterdir()))
    for name, mean in measure_diversity(seats).items():
        yield Row(f"S_div of {len(seats)} real seats, with later turns {name}", "", f"{mean:z.3f}")


def sweep() -> Iterator[Row]:
    ours = run_sweep()
    yield Row(
        f"A sweep of {ours.num_episodes:,} judged episodes, 200 ms mock",
        "",
        f"{ours.mock['span_s']:.0f} s in {ours.peak_bytes / GB:.2f} GB",
    )


def report() -> Iterator[Row]:
    from benchmarks.large_report import measure_report

    measured = measure_report()
    yield Row(
        f"A report on {measured.num_episodes:,} episodes",
        "",
        f"{measured.seconds:.0f} s in {measured.peak_bytes / GB:.2f} GB",
        "60 s in 4 GB",
        measured.seconds < 60 and measured.peak_bytes < 4 * GB,
    )


def planted() -> Iterator[Row]:
    from benchmarks.planted import LONG, SHORT, measure_planted
    from benchmarks.planted_limits import informed_search, perfect_surrogate

    for variant, turns, reward, gain, error in measure_planted():
        figures = [
            f"{reward.mean:.3f} ± {reward.margin:.3f}",
            f"over random {gain.mean:+z.3f} ± {gain.margin:.3f}",
            *([f"prediction error {error:.2f}"] if error else []),
        ]
        yield Row(f"Planted reward at {turns} turns: {variant}", "", "; ".join(figures))
    for name, player in (
        ("perfect surrogate", perfect_surrogate),
        ("informed search", informed_search),
    ):
        for turns in (SHORT, LONG):
            yield Row(f"Planted reward at {turns} turns: {name}", "", f"{player(turns):.3f}")


def search() -> Iterator[Row]:
    from benchmarks.planted_search import measure_search

    for variant, worth, gain, step in measure_search():
        figures = [
            f"{worth.mean:.2f} ± {worth.margin:.2f}",
            f"over plain {gain.mean:+z.2f} ± {gain.margin:.2f}",
            *([f"over half the samples {step.mean:+z.2f} ± {step.margin:.2f}"] if step else []),
        ]
        yield Row(f"Planted worth of an action: {variant}", "", "; ".join(figures))


def expected_scores() -> Iterator[Row]:
    from benchmarks.expected_scores import on_both_back_ends

    return on_both_back_ends()


def shared_controller() -> Iterator[Row]:
    from benchmarks.planted_shared import in_two_worlds

    return in_two_worlds()


PARTS: dict[str, Callable[[], Iterator[Row]]] = {
    part.__name__: part
    for part in (
        speed,
        endpoint,
        in_flight,
        memory,
        serve,
        scale,
        full_rate,
        overhead,
        admission,
        live_folder,
        vllm,
        prefix_cache,
        check,
        planning,
        bounded_memory,
        inline,
        lookahead,
        refits,
        steering,
        diversity,
        sweep,
        report,
        planted,
        search,
        learning,
        pruning,
        stopping,
        expected_scores,
        shared_controller,
    )
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}")
    chosen = parser.parse_args().parts or list(PARTS)
    if unknown := set(chosen) - PARTS.keys():
        parser.error(f"no part named {unknown.pop()}")
    print("| Measure | Peer | Duologue | Must reach | Met |\n|---|---|---|---|---|", flush=True)
    num_missed = 0
    for name in chosen:
        for *cells, is_met in PARTS[name]():
            verdict = {None: "", True: "yes", False: "NO"}[is_met]
            print(f"| {' | '.join([*cells, verdict])} |", flush=True)
            num_missed += is_met is False
    return int(num_missed > 0)


if __name__ == "__main__":
    sys.exit(main())
