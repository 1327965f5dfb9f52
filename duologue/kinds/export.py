"""`duologue export` and `job: export` turn stored runs into a training file, with no new call."""

import tempfile
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from msgspec import structs

from duologue import registry
from duologue.config.export import ExportConfig
from duologue.core.reasoning import holds_reasoning
from duologue.core.services import Services
from duologue.core.tasks import MODEL_WRITTEN
from duologue.core.units import Unit
from duologue.data.export import as_row, llama_factory_entry, write_manifest, write_rows
from duologue.data.held_out import evaluation_scenarios
from duologue.errors import InputError
from duologue.hashing import digest
from duologue.kinds.base import JobKind
from duologue.kinds.examples import Collected, Example, FilterCounts
from duologue.logs import log, muted
from duologue.prompts import Prompts
from duologue.store.dataset import (
    DEFAULT_NAMES,
    DatasetManifest,
    ScenarioKey,
    Style,
    read_dataset_manifest,
)
from duologue.store.folder import Folder, join_path
from duologue.store.manifest import (
    Manifest,
    differences,
    for_record,
    read_manifest,
    stored_templates,
)
from duologue.store.run import read_consistently
from duologue.store.snapshot import Snapshot
from duologue.store.task_table import read_tasks
from duologue.terminal import Printable


class Dataset(NamedTuple):
    """Training examples that are ready to be written. The manifest still lacks their hash."""

    rows: Iterator[dict[str, Any]]
    manifest: DatasetManifest


class ExportJob(JobKind):
    """Turns stored runs into a training file, with no new call."""

    name = "export"
    Settings = ExportConfig
    needs_models = reads_policies = has_episodes = False
    transcript_table = None

    def prepare(self) -> None:
        self._name = f"data.{self.settings.file_type}"
        self.tasks, self.sample_tasks, self.credit, self.groups, self.planned = (
            (),
            None,
            None,
            (),
            {},
        )
        method = {"file_type": self.settings.file_type}
        self.fingerprint = structs.replace(self.describe(method=method), seed=0)
        self._parts = []
        for path in self.settings.source:
            if earlier := self.awaited(path):
                if not (part := earlier.examples_to_come(self.settings)):
                    raise InputError(f"export.source: {path} should be a lookahead or a corpus.")
                self._parts.append(part)

    @cached_property
    def needs_wrap_up(self) -> bool:
        """An export that a later stage has begun with is only compared with what it would be."""
        earlier = self.is_in_use and read_dataset_manifest(self.stored.folder, self._name)
        if not earlier:
            return True
        with tempfile.TemporaryDirectory() as scratch, muted():
            again = write_dataset(collect(self.settings), Folder(scratch), self._name)
        return again.sha256 != earlier.sha256

    def streams(self, snapshot: Snapshot) -> list[Iterator[Unit]]:
        return []

    def before_writing(self, manifest: Manifest) -> None:
        self._dataset = collect(self.settings) if self.needs_wrap_up else None

    def wrap_up(self, services: Services | None) -> None:
        dataset, self._dataset = self._dataset, None
        assert dataset
        write_dataset(dataset, self.stored.folder, self._name)

    @cached_property
    def _size(self) -> tuple[Style, int]:
        parts = list(self._parts)
        if stored := tuple(path for path in self.settings.source if not self.awaited(path)):
            made = collect(self.settings.model_copy(update={"source": stored})).manifest
            parts.append((made.style, made.num_rows))
        return parts[0][0], sum(count for _, count in parts)

    def examples_to_come(self, wanted: ExportConfig | None) -> tuple[Style, int] | None:
        return self._size if wanted is None and self.settings.format == "sft" else None

    def plan_notes(self) -> list[str]:
        return [f"Writes {'at most ' * bool(self._parts)}{self._size[1]:,} examples."]

    @classmethod
    def status(cls, snapshot: Snapshot, manifest: Manifest) -> Iterator[Printable]:
        for name, what in _exported(snapshot.folder):
            yield f"{name}: {what}\n"

    @classmethod
    def products(cls, folder: Folder) -> list[str]:
        return [f"exported {what} to {name}" for name, what in _exported(folder)]


def _exported(folder: Folder) -> Iterator[tuple[str, str]]:
    for name in DEFAULT_NAMES:
        if data := read_dataset_manifest(folder, name):
            yield name, f"{data.num_rows:,} {data.style.variant} {data.format} examples"


def collect(settings: ExportConfig) -> Dataset:
    tally = FilterCounts()
    sources: list[dict[str, Any]] = []
    credits: dict[str | None, None] = {}
    examples: dict[str, tuple[ScenarioKey, Example]] = {}
    for path in settings.source:
        source = Folder(path)
        manifest = read_manifest(source)
        gathered = _gather(source, manifest, settings, tally)
        if not sources:
            style, prompts = (gathered.style, Prompts(stored_templates(source, gathered.player)))
        elif changes := list(differences(for_record(style), for_record(gathered.style), "")):
            raise InputError(
                f"{path}: its prompts are not those of {settings.source[0]} ({changes[0]}). Export "
                "the two apart."
            )
        # An earlier release knew fewer marks of reasoning, and stored such replies as usable.
        clean = [pair for pair in gathered.examples if not holds_reasoning(pair[1].reply)]
        if len(clean) < len(gathered.examples):
            gathered.examples = tally.count_kept(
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
            "nothing was written. Lower --min-margin, or look ahead with more candidates."
        )

    if settings.fraction < 1:
        examples = _share_of_scenarios(examples, settings.fraction, tally)
    # In the order of their hashes: shuffled, and the same however the run's parts lie.
    shuffled = [examples[key] for key in sorted(examples)]
    places = {
        scenario: place for place, scenario in enumerate(dict.fromkeys(key for key, _ in shuffled))
    }
    num_evaluation = sum(scenario in evaluation_scenarios() for scenario in places)
    rows = (as_row(one.question.prompt(prompts), one.reply, one.rejected) for _, one in shuffled)
    described = DatasetManifest(
        format=settings.format,
        sha256="",
        num_rows=len(shuffled),
        style=style,
        sources=sources,
        settings=settings.model_dump(
            mode="json",
            exclude={"source", "file_type"} | (set() if settings.policy else {"policy"}),
        ),
        filters=tally.filters(),
        num_evaluation_scenarios=num_evaluation,
        credit=" ".join(filter(None, credits)) or None,
        llama_factory={},
        scenarios=list(places),
        row_scenarios=[places[scenario] for scenario, _ in shuffled],
    )
    return Dataset(rows, described)


def write_dataset(dataset: Dataset, folder: Folder, name: str) -> DatasetManifest:
    rows, made = dataset
    sha256, entry = (
        write_rows(folder, name, made.format, rows),
        llama_factory_entry(name, made.format),
    )
    write_manifest(folder, name, made := structs.replace(made, sha256=sha256, llama_factory=entry))
    for step in made.filters:
        log.info(f"{step.unit.capitalize()}, {step.name}: {step.after:,} of {step.before:,}")
    if count := made.num_evaluation_scenarios:
        log.warning(f"these examples are from {count:,} of SOTOPIA's evaluation scenarios.")
    log.info(
        f"Wrote {made.num_rows:,} {made.style.variant} examples to "
        f"{join_path(folder.label, name)}, and a manifest beside it."
    )
    return made


def _share_of_scenarios(
    examples: dict[str, tuple[ScenarioKey, Example]], fraction: float, tally: FilterCounts
) -> dict[str, tuple[ScenarioKey, Example]]:
    """A larger share holds a smaller one's scenarios."""
    hashes = sorted({scenario.text_hash for scenario, _ in examples.values()})
    chosen = set(
        tally.count_kept(
            "in the fraction", "scenarios", hashes, hashes[: max(1, round(fraction * len(hashes)))]
        )
    )
    kept = {key: pair for key, pair in examples.items() if pair[0].text_hash in chosen}
    tally.add("in the fraction", "examples", len(examples), len(kept))
    return kept


def _gather(
    source: Folder, manifest: Manifest, settings: ExportConfig, tally: FilterCounts
) -> Collected:
    before = dict(tally.counts)

    def read(snapshot: Snapshot) -> Collected:
        tally.counts = dict(before)
        return registry.kind_of(manifest).training_examples(snapshot, manifest, settings, tally)

    if settings.policy and not registry.kind_of(manifest).reads_policies:
        raise InputError(
            f"{source.label}: is a run of job: {manifest.fingerprint.job}, where --policy does "
            "nothing. Remove it."
        )
    return read_consistently(source, read)


def _describe(source: Folder, manifest: Manifest, gathered: Collected) -> dict[str, Any]:
    fingerprint, judge = manifest.fingerprint, gathered.player.model.get("search_judge")
    return {
        "run": source.label,
        "seed": fingerprint.seed,
        "models": {
            one.marked(name): one.model["model"]
            for name, one in (fingerprint.policies | fingerprint.judges).items()
        }
        | ({"search_judge": judge["model"]} if judge else {}),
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
