"""A LoRA adapter: peft's two files, and Duologue's record of how it was trained."""

from hashlib import sha256
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from duologue.errors import InputError
from duologue.hashing import digest
from duologue.store.dataset import ScenarioKey, Style
from duologue.store.folder import Folder

FORMAT_VERSION = 1
# Where `job: train` leaves its best adapter, in its run folder.
DIRECTORY = "adapter"
CONFIG, WEIGHTS, RECORD = "adapter_config.json", "adapter_model.safetensors", "duologue.json"


class AdapterRecord(Struct, frozen=True, kw_only=True):
    """The contents of duologue.json: how an adapter was trained.

    `style` is `None` if the training data had no manifest. `training` is for people to read.

    `recipe` is a hash of all that decided the weights but `seed`. `selected_by` names the models
    whose scores filtered the data or chose the checkpoint.
    """

    format_version: int = FORMAT_VERSION
    base_model: str
    revision: str | None = None
    chat_template_kwargs: dict[str, Any] = {}
    style: Style | None
    scenarios: list[ScenarioKey]
    training: dict[str, Any]
    recipe: str | None = None
    seed: int = 0
    selected_by: tuple[str, ...] = ()


class _PeftConfig(Struct):
    peft_type: str
    r: int = 8
    lora_alpha: float = 8
    rank_pattern: dict[str, int] | None = None
    base_model_name_or_path: str | None = None


class Adapter(NamedTuple):
    """A loaded LoRA adapter. `id` is a hash of `files`, which are all that a replica needs."""

    id: str
    files: dict[str, bytes]
    rank: int
    base_model: str | None
    record: AdapterRecord | None
    alpha: int = 8


def read_adapter(path: str) -> Adapter:
    """From an adapter's own folder, or the run folder of the job that trained it."""
    folder = Folder(path)
    prefix = "" if folder.exists(CONFIG) else f"{DIRECTORY}/"
    try:
        files = {name: folder.read(prefix + name) for name in (CONFIG, WEIGHTS)}
        peft = msgspec.json.decode(files[CONFIG], type=_PeftConfig)
        record = None
        if folder.exists(prefix + RECORD):
            record = msgspec.json.decode(folder.read(prefix + RECORD), type=AdapterRecord)
    except OSError:
        raise InputError(
            f"{path} holds no {CONFIG} and {WEIGHTS}. Name a finished job: train's folder, or a "
            "LoRA adapter's."
        ) from None
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{path}: an adapter's file is damaged ({error}). Restore it.") from None
    if peft.peft_type != "LORA":
        raise InputError(f"{path} is a {peft.peft_type} adapter. Only LoRA can be served.")
    if record and record.format_version > FORMAT_VERSION:
        raise InputError(f"{path} was trained by a later Duologue. Upgrade this one.")
    id = digest([sha256(data).hexdigest() for data in files.values()])
    rank = max([peft.r, *(peft.rank_pattern or {}).values()])
    base_model = record.base_model if record else peft.base_model_name_or_path
    return Adapter(id, files, rank, base_model, record, round(peft.lora_alpha))
