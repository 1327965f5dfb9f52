"""A run's folder, local or in an object store, in which files appear whole or not at all."""

import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import msgspec
import pyarrow as pa
from pyarrow import fs

from duologue.errors import InputError, RunError

# How the name of a file begins until it is whole. The first release had a folder of this name.
STAGING = ".staging"
MAX_READS = 4


def split_path(path: str) -> tuple["Folder", str]:
    """The folder that holds a file, here or in an object store, and the file's name."""
    address, mark, query = path.partition("?") if "://" in path else (path, "", "")
    parent, slash, name = address.rpartition("/")
    return Folder((parent or slash or ".") + mark + query), name


def parent_of(folder: "Folder") -> tuple["Folder", str]:
    """The folder above this one, and this one's name in it."""
    address, mark, query = folder.label.partition("?")
    return split_path(folder.root if folder.is_local else address.rstrip("/") + mark + query)


def join_path(folder: str, name: str) -> str:
    address, mark, query = folder.partition("?") if "://" in folder else (folder, "", "")
    return f"{address.rstrip('/')}/{name}{mark}{query}"


class Changes(NamedTuple):
    """Files to write, in order, and then files to delete. Making them twice does no harm."""

    files: Mapping[str, bytes]
    obsolete: Sequence[str] = ()


class Folder:
    """A local directory or an object store's prefix, with atomic writes."""

    def __init__(self, location: str | os.PathLike[str], *, must_exist: bool = False) -> None:
        """With `must_exist`, a write fails if the folder has been moved, and does not remake it."""
        self._must_exist = must_exist
        self.label = os.fspath(location)
        self.is_local = "://" not in self.label or self.label.startswith("file://")
        if self.is_local:
            self.root = os.path.abspath(os.path.expanduser(self.label.removeprefix("file://")))
            self._fs = fs.LocalFileSystem()
        elif "@" in self.label and self.label.startswith(("s3:", "gs:")):
            raise InputError("out: an address must hold no key. Set it in the environment.")
        else:
            try:
                self._fs, root = fs.FileSystem.from_uri(self.label)
            except (pa.ArrowException, OSError) as error:
                raise InputError(f"{self.label}: not a usable address: {error}") from None
            self.root = root.rstrip("/")

    @property
    def address(self) -> str:
        """Names this folder from any working directory."""
        return self.root if self.is_local else self.label

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def exists(self, name: str) -> bool:
        return self._fs.get_file_info(self.path(name)).type != fs.FileType.NotFound

    def names(self, directory: str = "") -> list[str]:
        selector = fs.FileSelector(self.path(directory).rstrip("/"), allow_not_found=True)
        names = (info.base_name for info in self._fs.get_file_info(selector))
        return sorted(name for name in names if not name.startswith("."))

    def open(self, name: str) -> pa.NativeFile:
        return self._fs.open_input_file(self.path(name))

    def read(self, name: str) -> bytes:
        with self.open(name) as file:
            return file.read()

    def write(self, name: str, data: bytes) -> None:
        with self.create(name) as file:
            file.write(data)

    def apply(self, changes: Changes) -> None:
        for name, data in changes.files.items():
            self.write(name, data)
        for name in changes.obsolete:
            self.delete(name)

    def write_json(self, name: str, value: object) -> None:
        self.write(name, msgspec.json.format(msgspec.json.encode(value)) + b"\n")

    def replace(self, name: str, data: bytes) -> None:
        """Writes a file without `STAGING`, which the writer of the tables may clear at any time."""
        with self.create(name, staged=f".{name}.new") as file:
            file.write(data)

    def read_replaced(self, name: str) -> bytes:
        """An object store gives a file's size and its bytes apart, so a write can come between."""
        data = None
        for _ in range(0 if self.is_local else MAX_READS):
            try:
                data, before = self.read(name), data
            except FileNotFoundError:
                raise
            except OSError:
                continue
            if data == before:
                return data
        return self.read(name)

    @contextmanager
    def create(self, name: str, staged: str | None = None) -> Iterator[pa.NativeFile]:
        """A file that is written elsewhere, and takes its name once it is whole."""
        staged = staged or f"{STAGING}-{uuid4().hex}"
        try:
            with self._staged(name, staged) if self.is_local else self._uploaded(name) as file:
                yield file
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else str(error)
            raise RunError(f"Could not write {name} in {self.label}: {cause}.") from None

    @contextmanager
    def _staged(self, name: str, staged: str) -> Iterator[pa.NativeFile]:
        path, staged = self.path(name), self.path(staged)
        try:
            if not os.path.isdir(parent := os.path.dirname(path)):
                Path(parent).mkdir(parents=not self._must_exist, exist_ok=True)
            with pa.OSFile(staged, "wb") as file:
                yield file
                os.fsync(file.fileno())
            os.replace(staged, path)
        except BaseException:
            with suppress(OSError):
                os.unlink(staged)
            raise

    @contextmanager
    def _uploaded(self, name: str) -> Iterator[pa.NativeFile]:
        """Closing a stream to an object store publishes it, even after an error."""
        with tempfile.NamedTemporaryFile(prefix="duologue-upload-") as staged:
            with pa.OSFile(staged.name, "wb") as file:
                yield file
            fs.copy_files(staged.name, self.path(name), destination_filesystem=self._fs)

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._fs.delete_file(self.path(name))

    def delete_staged(self) -> None:
        """Deletes the files that a killed process had not finished writing."""
        if self.is_local:
            self.delete_directory(STAGING)
            for path in Path(self.root).glob(f"{STAGING}-*"):
                path.unlink(missing_ok=True)

    def delete_directory(self, name: str) -> None:
        if self.exists(name):
            self._fs.delete_dir(self.path(name))
