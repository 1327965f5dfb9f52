"""The manifest that lies beside an exported training file, and says where its rows came from."""

from typing import Any

import msgspec
from msgspec import Struct

from duologue.core.episode import ACTION_TYPES
from duologue.envs.sotopia.markup import GOAL_TAGS
from duologue.errors import InputError
from duologue.store.folder import Folder

FORMAT_VERSION = 1
SUFFIX = ".manifest.json"
# What `job: export` calls the file in its folder.
DEFAULT_NAMES = ("data.jsonl", "data.parquet")


class Style(Struct, frozen=True):
    """How a model's prompts looked in training. A policy that uses it should ask the same way.

    `templates` holds the hash of each template by name.
    """

    variant: str
    prompt: str
    view: str
    thought: str | None
    templates: dict[str, str]
    goal_tags: tuple[str, ...] = GOAL_TAGS
    action_types: tuple[str, ...] = ACTION_TYPES


class ScenarioKey(Struct, frozen=True):
    """Identifies a scenario. `text_hash` finds it under another id: see `held_out.text_hash`."""

    id: str
    text_hash: str


class Filter(Struct, frozen=True):
    """How many items an export had before and after one filter."""

    name: str
    unit: str
    before: int
    after: int


class DatasetManifest(Struct, frozen=True, kw_only=True):
    """An export's provenance. `row_scenarios` indexes `scenarios`, for splits by scenario."""

    format_version: int = FORMAT_VERSION
    format: str
    sha256: str
    num_rows: int
    style: Style
    sources: list[dict[str, Any]]
    settings: dict[str, Any]
    filters: list[Filter]
    num_evaluation_scenarios: int
    credit: str | None
    llama_factory: dict[str, Any]
    scenarios: list[ScenarioKey]
    row_scenarios: list[int]
    # Whether rows have their source's id and score, which those of the first release lack.
    has_sources: bool = False

    @classmethod
    def of_style(cls, style: Style, format: str) -> "DatasetManifest":
        """Stands for an export that has yet to be made, when a pipeline is planned."""
        return cls(
            format=format,
            sha256="",
            num_rows=0,
            style=style,
            sources=[],
            settings={},
            filters=[],
            num_evaluation_scenarios=0,
            credit=None,
            llama_factory={},
            scenarios=[],
            row_scenarios=[],
        )


def read_dataset_manifest(folder: Folder, name: str) -> DatasetManifest | None:
    """That of the file `name`, if it has one."""
    if not folder.exists(name + SUFFIX):
        return None
    try:
        manifest = msgspec.json.decode(folder.read(name + SUFFIX), type=DatasetManifest)
    except (OSError, msgspec.DecodeError, RecursionError) as error:
        raise InputError(
            f"{folder.label}/{name}{SUFFIX} is damaged ({error}). Export the data again."
        ) from None
    if manifest.format_version > FORMAT_VERSION:
        raise InputError(f"{folder.label}/{name} was exported by a later Duologue. Upgrade.")
    return manifest
