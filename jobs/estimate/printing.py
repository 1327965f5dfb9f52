"""Prints the result of `duologue plan`."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from rich.console import Console

from duologue.config.models import EndpointModel, Price
from duologue.config.pipeline import stage_of
from duologue.config.schema import Config
from duologue.config.services import EndpointEmbedder
from duologue.core import cases
from duologue.core.cases import Case
from duologue.core.usage import CHARS_PER_TOKEN, FEWEST_CHARS_PER_TOKEN, Usage
from duologue.errors import InputError
from duologue.jobs.estimate.counting import CHECK, Count, Stage
from duologue.jobs.estimate.fitting import Finding
from duologue.jobs.estimate.grids import print_cells
from duologue.jobs.estimate.usage import Use
from duologue.serving.endpoint import Endpoint
from duologue.terminal import make_table, plain, print_table, printer

_ASSUMPTIONS = f"""\
Expected: every episode lasts max_turns, unless a game ends it, and no reply is rejected. A text \
has {cases.TEXT_CHARS} characters, a thought {cases.THOUGHT_CHARS}, and a token {CHARS_PER_TOKEN}.
Most: no reply is rejected, and all else is at its worst. Each reply takes its max_tokens, each \
text its max_chars, and a token has {FEWEST_CHARS_PER_TOKEN} characters.
Retried: as most, and every question takes all of its max_tries. No run stores more calls.
Cost leaves out any discount for cached prompts. A model that thinks first writes more than \
expected."""
# When more of a grid's cells than this run one after another, they are printed as one stage.
MAX_CELLS_APART = 4


def print_plan(stages: Sequence[Stage], console: Console, findings: Sequence[Finding]) -> None:
    echo = printer(console)
    is_begun = any(stage.left.units != stage.whole.units for stage in stages)
    for title, stage in _titled(stages):
        cells = f", in {len(stage.cells):,} cells" if len(stage.cells) > 1 else ""
        console.print(plain(f"{title}: {stage.name}{cells}", "bold"))
        _print_stage(stage, console)

    console.print(plain("The whole job", "bold"))
    _print_totals(((stage.config, stage.whole) for stage in stages), console)
    if is_begun:
        console.print(plain("What is left", "bold"))
        _print_totals(((stage.config, stage.left) for stage in stages), console)
    if len(stages) > 1:
        at_once = max(stage.gpus.at_once for stage in stages)
        fewest = max(stage.gpus.fewest for stage in stages)
        echo(f"GPUs, as the stages take turns: {_gpu_counts(at_once, fewest)}.\n")
    _print_memory(findings, stages, console)
    if any(stage.whole.use[Case.MOST] for stage in stages):
        echo(_ASSUMPTIONS)
    for warning in dict.fromkeys(warning for stage in stages for warning in _warnings(stage)):
        echo(f"Warning: {warning}")


def _titled(stages: Sequence[Stage]) -> Iterator[tuple[str, Stage]]:
    """Numbered as `run` numbers them."""
    number = 0
    for name, group in groupby(stages, key=lambda stage: stage_of(stage.name)):
        some, first = list(group), number + 1
        number += len(some)
        if len(some) > MAX_CELLS_APART:
            yield f"Stages {first} to {number} of {len(stages)}, in turn", _added_up(name, some)
        else:
            for own, stage in enumerate(some, start=first):
                yield f"Stage {own} of {len(stages)}" if len(stages) > 1 else "Job", stage


def _added_up(name: str, stages: Sequence[Stage]) -> Stage:
    """With the GPUs of the one that needs the most."""
    whole, left = Count(), Count()
    for stage in stages:
        for total, own in ((whole, stage.whole), (left, stage.left)):
            total.units.update(own.units)
            for case in Case:
                total.use[case].add(own.use[case])
    return replace(
        max(stages, key=lambda stage: stage.gpus.at_once),
        name=name,
        whole=whole,
        left=left,
        awaits=sorted({one for stage in stages for one in stage.awaits}),
        notes=list(dict.fromkeys(note for stage in stages for note in stage.notes)),
        cells=[cell for stage in stages for cell in stage.cells],
    )


def _print_memory(findings: Sequence[Finding], stages: Sequence[Stage], console: Console) -> None:
    if not findings:
        return
    echo = printer(console)
    console.print(plain("GPU memory", "bold"))
    for key, _, needs, verdict in dict.fromkeys(findings):
        echo(f"{key}: {needs}" + f"\n  {verdict}" * bool(verdict))
    if not any(stage.config.cluster.gpu_memory_gb for stage in stages):
        echo("Nothing was checked against a GPU. For that, set cluster.gpu_memory_gb, such as 80.")
    console.print()


def _print_stage(stage: Stage, console: Console) -> None:
    echo, whole, left, gpus = printer(console), stage.whole, stage.left, stage.gpus
    print_cells(stage.cells, console)
    if stage.awaits:
        echo(f"Counted from the most that {' and '.join(stage.awaits)} can leave.")
    if whole.units:
        counts = (
            f"{kind} {total:,}" + (f" ({left.units[kind]:,} left)" * (left.units != whole.units))
            for kind, total in whole.units.items()
        )
        echo(f"Units: {', '.join(counts)}")
    holders = f" ({'; '.join(gpus.holders)})" if gpus.holders else ""
    echo(f"GPUs: {_gpu_counts(gpus.at_once, gpus.fewest)}{holders}")
    if gpus.optional:
        echo(f"On the CPU unless a GPU is left: {', '.join(gpus.optional)}")
    for note in stage.notes:
        echo(note)
    console.print()

    rows = []
    for key in sorted(whole.use[Case.RETRIED], key=lambda key: (key[0], key[1] == CHECK, key[1])):
        expected, most, retried = (whole.use[case].get(key, Use()) for case in Case)
        calls = (round(use.calls) for use in (expected, most, retried))
        prompts = (_short(use.prompt_tokens) for use in (expected, most))
        completions = (_short(use.completion_tokens) for use in (expected, most))
        rows.append([*key, *calls, *prompts, *completions])
    if rows:
        headers = ["Model", "Role", "Calls\nexpected", "most", "retried"]
        headers += ["Prompt tokens\nexpected", "most", "Completion\nexpected", "most"]
        print_table(make_table(headers, rows, 2), console)


def _print_totals(counts: Iterable[tuple[Config, Count]], console: Console) -> None:
    totals: dict[tuple[str, Price | None], dict[Case, Use]] = {}
    for config, count in counts:
        for case, tally in count.use.items():
            for (model, _), use in tally.items():
                price = config.models[model].price if model in config.models else None
                totals.setdefault((model, price), dict.fromkeys(Case, Use()))[case] += use
    if not totals:
        printer(console)("No calls.\n")
        return

    rows = []
    for (model, price), uses in sorted(totals.items(), key=lambda item: item[0][0]):
        for case, use in uses.items():
            cost = _money(_cost(price, use)) if price else "unknown"
            rows.append([model if case is Case.EXPECTED else "", case.value, *_figures(use), cost])
    unpriced = sorted({model for model, price in totals if not price})
    for case in Case if len(totals) > 1 else ():
        costs = [_cost(price, uses[case]) for (_, price), uses in totals.items() if price]
        cost = " + ".join([_money(sum(costs))] * bool(costs) + ["unknown"] * bool(unpriced))
        use = sum((uses[case] for uses in totals.values()), Use())
        rows.append(["All" if case is Case.EXPECTED else "", case.value, *_figures(use), cost])
    headers = ["Model", "Case", "Calls", "Prompt tokens", "Completion tokens", "Cost"]
    print_table(make_table(headers, rows, 2), console)
    if unpriced:
        printer(console)(f"No price for {', '.join(unpriced)}. Give it as models.NAME.price.\n")


def _warnings(stage: Stage) -> Iterator[str]:
    config, expected = stage.config, stage.whole.use[Case.EXPECTED]
    for name in sorted({name for name, _ in stage.left.use[Case.MOST]}):
        try:
            if isinstance(model := config.models[name], EndpointModel):
                Endpoint(name, model)
        except InputError as error:
            yield f"{error} Running needs it."
    if stage.demand.embeds and isinstance(config.embedder, EndpointEmbedder):
        yield "the embedder is an endpoint, whose requests and cost are not counted."
    prices = ((config.models[name].price, use) for (name, _), use in expected.items())
    needed = {
        "tokens": sum(use.prompt_tokens + use.completion_tokens for use in expected.values()),
        "money": sum(_cost(price, use) for price, use in prices if price),
    }
    for key, amount in needed.items():
        if (limit := getattr(config.budget, key)) and limit < amount:
            yield f"budget.{key} covers about {limit / amount:.0%} of what {stage.name} should use."


def _gpu_counts(at_once: int, fewest: int) -> str:
    if at_once == fewest:
        return f"{at_once:,}" if at_once else "none"
    return f"{at_once:,} all at once, or as few as {fewest:,} by turns"


def _cost(price: Price, use: Use) -> float:
    return price.of(Usage(0, round(use.prompt_tokens), 0, round(use.completion_tokens)))


def _figures(use: Use) -> list[object]:
    return [round(use.calls), _short(use.prompt_tokens), _short(use.completion_tokens)]


def _money(amount: float) -> str:
    return f"{math.ceil(round(amount * 100, 6)) / 100:,.2f}"


def _short(tokens: float) -> str:
    """To three figures, since the rest would be false precision."""
    tokens = float(f"{tokens:.3g}")
    for size, letter in ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k")):
        if tokens >= size:
            return f"{tokens / size:,g}{letter}"
    return f"{tokens:.0f}"
