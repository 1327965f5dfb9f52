"""`duologue export` and `job: export` turn stored runs into a training file, with no new call."""

import tempfile
from collections.abc import Iterator
from functools import cached_property, partial
from typing import Any

from msgspec import structs

from duologue import registry
from duologue.config.export import ExportConfig
from duologue.core.reasoning import holds_reasoning
from duologue.core.services import Services
from duologue.core.tasks import MODEL_WRITTEN
from duologue.core.units import Unit
from duologue.data import card
from duologue.data.export import Row, llama_factory_entry, schema_of, write_rows
from duologue.data.held_out import evaluation_scenarios
from duologue.data.sorted_rows import SortedRows
from duologue.errors import InputError
from duologue.kinds.base import JobKind
from duologue.kinds.examples import Collected, FilterCounts
from duologue.logs import log, muted
from duologue.store.dataset import (
    DEFAULT_NAMES,
    SUFFIX,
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
)
from duologue.store.run import read_consistently
from duologue.store.snapshot import Snapshot
from duologue.store.task_table import read_tasks
from duologue.terminal import Printable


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
        self._earlier = read_dataset_manifest(self.stored.folder, self._name)
        self._parts = []
        for path in self.settings.source:
            if earlier := self.awaited(path):
                if not (part := earlier.examples_to_come(self.settings)):
                    raise InputError(f"export.source: {path} will hold nothing to export.")
                self._parts.append(part)

    @cached_property
    def needs_wrap_up(self) -> bool:
        """An export that a later stage has begun with is only compared with what it would be."""
        if not (self.is_in_use and self._earlier):
            return True
        with tempfile.TemporaryDirectory() as scratch, muted():
            return self._write(Folder(scratch)).sha256 != self._earlier.sha256

    def streams(self, snapshot: Snapshot) -> list[Iterator[Unit]]:
        return []

    def before_writing(self, manifest: Manifest) -> None:
        """Refuses a source that gives no example, before the folder is made."""
        if self.needs_wrap_up and not self.awaits:
            for path in self.settings.source:
                read_consistently(Folder(path), partial(_collected, self.settings, FilterCounts()))

    def wrap_up(self, services: Services | None) -> None:
        self._write(self.stored.folder)

    def _write(self, folder: Folder) -> DatasetManifest:
        """A file keeps its columns, since a training run may have its checksum."""
        has_sources = not self._earlier or self._earlier.has_sources
        return export(self.settings, folder, self._name, has_sources=has_sources)

    @cached_property
    def _size(self) -> tuple[Style, int]:
        parts = list(self._parts)
        if stored := tuple(path for path in self.settings.source if not self.awaited(path)):
            made, _ = _collect(self.settings.model_copy(update={"source": stored}))
            parts.append((made.style, made.num_rows))
        return parts[0][0], sum(count for _, count in parts)

    def examples_to_come(self, wanted: ExportConfig | None) -> tuple[Style, int] | None:
        return None if wanted else self._size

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


def export(
    settings: ExportConfig, folder: Folder, name: str, *, has_sources: bool = True
) -> DatasetManifest:
    """Writes the file, with its manifest and its data card beside it."""
    made, rows = _collect(settings)
    sha256 = write_rows(folder, name, schema_of(made.format, has_sources=has_sources), rows)
    entry = llama_factory_entry(name, made.format)
    made = structs.replace(made, sha256=sha256, llama_factory=entry, has_sources=has_sources)
    folder.write_json(name + SUFFIX, made)
    folder.write(name + card.SUFFIX, card.data_card(made).encode())
    for source in (one for one in made.sources if one.get("judge")):
        log.info(f"{source['run']}: scores are {source['dimension']}, by {source['judge']}.")
    for step in made.filters:
        log.info(f"{step.unit.capitalize()}, {step.name}: {step.after:,} of {step.before:,}")
    if count := made.num_evaluation_scenarios:
        log.warning(f"these examples are from {count:,} of SOTOPIA's evaluation scenarios.")
    log.info(
        f"Wrote {made.num_rows:,} {made.style.variant} examples to "
        f"{join_path(folder.label, name)}, and a manifest and a data card beside it."
    )
    return made


def _collect(settings: ExportConfig) -> tuple[DatasetManifest, Iterator[Row]]:
    """The manifest, without the file's hash, and the rows in the order of their keys."""
    tally, sources, credits = FilterCounts(), list[dict[str, Any]](), dict[str | None, None]()
    spool = SortedRows(Row)
    for path in settings.source:
        manifest = read_manifest(folder := Folder(path))
        own, num_examples = _add_rows(folder, settings, tally, spool)
        if not sources:
            style = own.style
        for change in differences(for_record(style), for_record(own.style), ""):
            raise InputError(
                f"{path}: its prompts are not those of {settings.source[0]} ({change}). Export "
                "the two apart."
            )
        sources.append(_describe(folder, manifest, own) | {"num_examples": num_examples})
        credits[manifest.credit] = None
    known: dict[ScenarioKey, ScenarioKey] = {}
    scenarios = [known.setdefault(row.scenario, row.scenario) for row in spool.distinct()]
    tally.add("distinct", "examples", sum(one["num_examples"] for one in sources), len(scenarios))
    if not scenarios:
        problem = "no example passes the filters, so nothing was written. Loosen them"
        if settings.format == "dpo":
            problem = (
                "no prompt has two replies whose scores differ by enough, so nothing was written. "
                "Lower --min-margin, or draw more candidates, repeats or branches"
            )
        raise InputError(f"{settings.source[0]}: {problem}.")

    # A larger fraction holds a smaller one's scenarios.
    hashes = sorted({one.text_hash for one in known})
    chosen = set(hashes[: max(1, round(settings.fraction * len(hashes)))])
    kept = [one for one in scenarios if one.text_hash in chosen]
    if settings.fraction < 1:
        tally.add("in the fraction", "scenarios", len(hashes), len(chosen))
        tally.add("in the fraction", "examples", len(scenarios), len(kept))
    places = {scenario: place for place, scenario in enumerate(dict.fromkeys(kept))}
    described = DatasetManifest(
        format=settings.format,
        sha256="",
        num_rows=len(kept),
        style=style,
        sources=sources,
        settings=settings.model_dump(mode="json", exclude={"source", "file_type"}),
        filters=tally.filters(),
        num_evaluation_scenarios=sum(scenario in evaluation_scenarios() for scenario in places),
        credit=" ".join(filter(None, credits)) or None,
        llama_factory={},
        scenarios=list(places),
        row_scenarios=[places[scenario] for scenario in kept],
    )
    return described, (row for row in spool.distinct() if row.scenario.text_hash in chosen)


def _collected(settings: ExportConfig, tally: FilterCounts, snapshot: Snapshot) -> Collected:
    manifest = read_manifest(snapshot.folder)
    return registry.kind_of(manifest).training_examples(snapshot, manifest, settings, tally)


def _add_rows(
    source: Folder, settings: ExportConfig, tally: FilterCounts, spool: SortedRows[Row]
) -> tuple[Collected, int]:
    before = dict(tally.counts)

    def read(snapshot: Snapshot) -> tuple[Collected, int]:
        spool.rollback()
        tally.counts, num_unclean = dict(before), 0

        def is_clean(row: Row) -> bool:
            """An earlier release knew fewer marks of reasoning, and stored such replies."""
            nonlocal num_unclean
            num_unclean += (is_unclean := holds_reasoning(row.reply))
            return not is_unclean

        own = _collected(settings, tally, snapshot)
        count = spool.add(row.ranked() for row in own.rows if is_clean(row))
        if num_unclean:
            tally.add("free of reasoning", "examples", count + num_unclean, count)
        return own, count

    found = read_consistently(source, read)
    spool.commit()
    return found


def _describe(source: Folder, manifest: Manifest, own: Collected) -> dict[str, Any]:
    fingerprint, names = manifest.fingerprint, own.source.get("policies", ())
    players = fingerprint.policies | fingerprint.judges
    models = {one.marked(name): one.model["model"] for name, one in players.items()}
    for name in names:
        if players[name].is_oracle:
            log.warning(f"{players[name].marked(name)} chose by what its seat may not see.")
        if judge := players[name].model.get("search_judge"):
            models["search_judge"] = judge["model"]
    scenarios = {task.scenario for task in read_tasks(source).values()}
    written = {one.id for one in scenarios if one.source.startswith(MODEL_WRITTEN)}
    return {
        "run": source.label,
        "seed": fingerprint.seed,
        "models": models,
        "rules": fingerprint.env,
        **own.source,
        "num_model_written_scenarios": len(written),
    }
