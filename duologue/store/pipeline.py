"""pipeline.json, which lists the stages whose run folders lie beside it."""

import msgspec
from msgspec import Struct

from duologue.errors import InputError
from duologue.store.folder import Folder
from duologue.store.manifest import FORMAT_VERSION

FILE = "pipeline.json"


class _Index(Struct):
    format_version: int
    stages: list[str]


def read_stages(folder: Folder) -> list[str]:
    """The names of a pipeline's stages, or an empty list for any other folder."""
    try:
        if not folder.exists(FILE):
            return []
        return msgspec.json.decode(folder.read(FILE), type=_Index).stages
    except (OSError, msgspec.DecodeError) as error:
        raise InputError(
            f"{folder.label}/{FILE} is damaged ({error}). Restore it from a copy."
        ) from None


def stages_if_ours(folder: Folder) -> list[str]:
    """For a folder that the user did not name, where another program's file may have this name."""
    try:
        return read_stages(folder)
    except InputError:
        return []


def write_stages(folder: Folder, stages: list[str]) -> None:
    folder.write_json(FILE, _Index(FORMAT_VERSION, stages))
