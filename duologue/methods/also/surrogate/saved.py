"""A surrogate in a safetensors file: each seat's weights, and what they were trained on."""

from hashlib import sha256
from typing import Any, NamedTuple

import msgspec
import numpy as np
import safetensors.numpy
from msgspec import Struct
from safetensors import SafetensorError

from duologue.errors import InputError
from duologue.hashing import digest
from duologue.methods.also.bandit import Surrogate
from duologue.methods.also.surrogate.requests import Weights
from duologue.store.dataset import ScenarioKey
from duologue.store.folder import split_path

FORMAT_VERSION = 1
_METADATA_KEY = "duologue"
_HEADER_LENGTH_BYTES = 8


class Training(Struct, frozen=True, kw_only=True):
    """What a saved surrogate was fitted on, and with which settings."""

    format_version: int = FORMAT_VERSION
    surrogate: Surrogate
    embedder: dict[str, Any]
    scenarios: list[ScenarioKey]
    num_samples: dict[int, int]
    samples_hash: str
    # Whether it is a shared surrogate, frozen. Unset, it leaves earlier files' hashes as they were.
    was_shared: bool | msgspec.UnsetType = msgspec.UNSET
    # The hashes of a shared surrogate's strategies.
    arms: list[str] | msgspec.UnsetType = msgspec.UNSET


class _Header(Struct):
    metadata: dict[str, str] = msgspec.field(name="__metadata__")


class _Metadata(Struct):
    training: Training
    weights_hash: str


class Saved(NamedTuple):
    """A surrogate read from its file, with each seat's weights."""

    hash: str
    training: Training
    weights: dict[int, Weights]


def encode(training: Training, weights: dict[int, Weights]) -> bytes:
    tensors = {
        f"{seat}/{name}": np.ascontiguousarray(array)
        for seat, arrays in weights.items()
        for name, array in arrays.items()
    }
    metadata = msgspec.json.encode(_Metadata(training, _hash(training, tensors)))
    return safetensors.numpy.save(tensors, {_METADATA_KEY: metadata.decode()})


def decode(data: bytes, origin: str) -> Saved:
    try:
        tensors = safetensors.numpy.load(data)
        length = int.from_bytes(data[:_HEADER_LENGTH_BYTES], "little")
        header = data[_HEADER_LENGTH_BYTES : _HEADER_LENGTH_BYTES + length]
        fields = msgspec.json.decode(
            msgspec.json.decode(header, type=_Header).metadata[_METADATA_KEY]
        )
        if fields["training"]["format_version"] > FORMAT_VERSION:
            raise InputError(f"{origin}: was saved by a later Duologue. Upgrade this one.")
        metadata = msgspec.convert(fields, _Metadata, str_keys=True)
    except (SafetensorError, msgspec.DecodeError, KeyError, TypeError, RecursionError):
        raise InputError(
            f"{origin}: is cut short, or is not a surrogate. Name a file that job: surrogate saved."
        ) from None
    if _hash(fields["training"], tensors) != metadata.weights_hash:
        raise InputError(f"{origin}: has changed since it was saved. Restore it from a copy.")
    weights: dict[int, Weights] = {seat: {} for seat in metadata.training.num_samples}
    for key, array in tensors.items():
        seat, _, name = key.partition("/")
        weights[int(seat)][name] = array
    return Saved(metadata.weights_hash, metadata.training, weights)


def _hash(training: object, tensors: Weights) -> str:
    parts = {
        name: (array.shape, sha256(array.tobytes()).hexdigest()) for name, array in tensors.items()
    }
    return digest(msgspec.to_builtins(training, str_keys=True), parts)


def read_saved(path: str) -> Saved:
    """From a file here, or in an object store."""
    folder, name = split_path(path)
    try:
        data = folder.read(name)
    except (OSError, ValueError):
        raise InputError(
            f"there is no file to read at {path}. job: surrogate saves one in RUN/surrogates."
        ) from None
    return decode(data, path)
