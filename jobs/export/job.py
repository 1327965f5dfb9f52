"""`duologue export` and `job: export` turn stored runs into a training file, with no new call."""

import tempfile
from collections.abc import Callable
from functools import partial
from typing import Any

from duologue.config.lookahead import ExportConfig
from duologue.config.schema import Config
from duologue.data.dataset import DatasetManifest, ScenarioKey, read_dataset_manifest
from duologue.data.export import as_row, llama_factory_entry, write_manifest, write_rows
from duologue.data.held_out import evaluation_scenarios
from duologue.data.written import MODEL_WRITTEN
from duologue.engine.reasoning import holds_reasoning
from duologue.errors import InputError
from duologue.hashing import digest
from duologue.jobs.running import bookkeeping
from duologue.jobs.running.checks import Say
from duologue.methods.examples import Example, Harvest, Tally
from duologue.methods.omega import harvest as omega
from duologue.methods.toma import harvest as toma
from duologue.prompts import Prompts
from duologue.store.folder import Folder, join_path
from duologue.store.manifest import (
    Manifest,
    Meaning,
    differences,
    for_record,
    read_manifest,
    stored_templates,
)
from duologue.store.run import read_consistently
from duologue.store.snapshot import Snapshot
from duologue.store.task_table import read_tasks

HARVESTS = {"lookahead": toma.harvest, "corpus": omega.harvest}


def run_export(config: Config, stored: Snapshot, say: Say, *, is_in_use: bool) -> None:
    settings, folder = config.export, stored.folder
    assert settings
    name = f"data.{settings.file_type}"
    if is_in_use and (earlier := read_dataset_manifest(folder, name)):
        with tempfile.TemporaryDirectory() as scratch:
            export(settings, Folder(scratch), name, lambda _: None)
            again = read_dataset_manifest(Folder(scratch), name)
        if not again or again.sha256 != earlier.sha256:
            raise bookkeeping.refuse_more_work(folder)
        say(f"Nothing to do: {folder.label} already holds this export.")
        return
    meaning = Meaning(0, {}, False, {}, {}, job="export", method={"file_type": settings.file_type})
    manifest = bookkeeping.open_books(config, meaning, {}, stored)
    export(
        settings,
        folder,
        name,
        say,
        partial(bookkeeping.begin_job, folder, manifest, {}, say),
    )
    bookkeeping.finish(folder, manifest)


def export(
    settings: ExportConfig,
    folder: Folder,
    name: str,
    say: Say,
    before_writing: Callable[[], None] = lambda: None,
) -> None:
    tally = Tally()
    sources: list[dict[str, Any]] = []
    credits: dict[str | None, None] = {}
    examples: dict[str, tuple[ScenarioKey, Example]] = {}
    for path in settings.source:
        source = Folder(path)
        manifest = read_manifest(source)
        gathered = _gather(source, manifest, settings, tally)
        if not sources:
            style, prompts = (
                gathered.style,
                Prompts(stored_templates(source, gathered.player)),
            )
        elif changes := list(differences(for_record(style), for_record(gathered.style), "")):
            raise InputError(
                f"{path}: its prompts are not those of {settings.source[0]} ({changes[0]}). Export "
                "the two apart."
            )
        # An earlier release knew fewer marks of reasoning, and stored such replies as usable.
        clean = [pair for pair in gathered.examples if not holds_reasoning(pair[1].reply)]
        if len(clean) < len(gathered.examples):
            gathered.examples = tally.sift(
                "free of reasoning", "examples", gathered.examples, clean
            )
        for scenario, one in gathered.examples:
            asked = one.question
            examples[
                digest(asked.agent.view, asked.moves, asked.thought, one.reply, one.rejected)
            ] = scenario, one
        tally.add("distinct", "examples", len(gathered.examples), 0)
        sources.append(_describe(source, manifest, gathered))
        credits[manifest.credit] = None
    tally.add("distinct", "examples", 0, len(examples))
    if not examples:
        raise InputError(
            f"{settings.source[0]}: no context has two replies whose scores differ by enough, so "
            "nothing was written. Lower --min-margin, or look ahead with more states or utterances."
        )

    if settings.fraction < 1:
        examples = _share_of_scenarios(examples, settings.fraction, tally)
    # In the order of their hashes: shuffled, and the same however the run's parts lie.
    shuffled = [examples[key] for key in sorted(examples)]
    places = {
        scenario: place for place, scenario in enumerate(dict.fromkeys(key for key, _ in shuffled))
    }
    num_evaluation = sum(scenario in evaluation_scenarios() for scenario in places)
    before_writing()
    rows = (as_row(one.question.prompt(prompts), one.reply, one.rejected) for _, one in shuffled)
    write_manifest(
        folder,
        name,
        DatasetManifest(
            format=settings.format,
            sha256=write_rows(folder, name, settings.format, rows),
            num_rows=len(shuffled),
            style=style,
            sources=sources,
            settings=settings.model_dump(mode="json", exclude={"source", "file_type"}),
            filters=tally.filters(),
            num_evaluation_scenarios=num_evaluation,
            credit=" ".join(filter(None, credits)) or None,
            llama_factory=llama_factory_entry(name, settings.format),
            scenarios=list(places),
            row_scenarios=[places[scenario] for scenario, _ in shuffled],
        ),
    )
    for step in tally.filters():
        say(f"{step.unit.capitalize()}, {step.name}: {step.after:,} of {step.before:,}")
    if num_evaluation:
        say(
            f"Warning: these examples are from {num_evaluation:,} of SOTOPIA's evaluation "
            "scenarios."
        )
    say(
        f"Wrote {len(shuffled):,} {style.variant} examples to {join_path(folder.label, name)}, and "
        "a manifest beside it."
    )


def _share_of_scenarios(
    examples: dict[str, tuple[ScenarioKey, Example]], fraction: float, tally: Tally
) -> dict[str, tuple[ScenarioKey, Example]]:
    """A larger share holds a smaller one's scenarios."""
    hashes = sorted({scenario.text_hash for scenario, _ in examples.values()})
    chosen = set(
        tally.sift(
            "in the fraction", "scenarios", hashes, hashes[: max(1, round(fraction * len(hashes)))]
        )
    )
    kept = {key: pair for key, pair in examples.items() if pair[0].text_hash in chosen}
    tally.add("in the fraction", "examples", len(examples), len(kept))
    return kept


def _gather(source: Folder, manifest: Manifest, settings: ExportConfig, tally: Tally) -> Harvest:
    if (job := manifest.meaning.job) not in HARVESTS:
        raise InputError(
            f"{source.label}: is a run of job: {manifest.meaning.job}. Training examples come from "
            "job: lookahead and job: corpus."
        )
    before = dict(tally.counts)

    def read(snapshot: Snapshot) -> Harvest:
        tally.counts = dict(before)
        return HARVESTS[job](
            snapshot, manifest.meaning, manifest.counts[job].planned, settings, tally
        )

    return read_consistently(source, read)


def _describe(source: Folder, manifest: Manifest, gathered: Harvest) -> dict[str, Any]:
    meaning = manifest.meaning
    return {
        "run": source.label,
        "seed": meaning.seed,
        "models": {
            name: one.model["model"] for name, one in (meaning.policies | meaning.judges).items()
        },
        "method": gathered.method,
        "num_model_written_scenarios": len(
            {
                task.scenario.id
                for task in read_tasks(source).values()
                if task.scenario.source.startswith(MODEL_WRITTEN)
            }
        ),
        "num_examples": len(gathered.examples),
    }
