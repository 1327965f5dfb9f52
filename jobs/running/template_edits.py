"""Compares a job's templates with those that its run folder was filled with."""

from collections.abc import Collection, Mapping
from difflib import unified_diff

from msgspec.structs import replace

from duologue.hashing import digest
from duologue.prompts import Prompts
from duologue.store.folder import Folder
from duologue.store.manifest import Player, stored_templates

MAX_LINES_SHOWN = 12
MAX_LINE_CHARS = 300


class TemplateEdits:
    """Finds edited templates. `differences` describes, by name, each that changes the prompts."""

    def __init__(self, folder: Folder, prompts: Prompts) -> None:
        self.differences: dict[str, str] = {}
        self._folder, self._prompts = folder, prompts

    def with_stored_hashes(
        self, stored: Mapping[str, Player], current: Mapping[str, Player], binding: Collection[str]
    ) -> dict[str, Player]:
        """The current players. Those in `binding` keep the hashes that they were stored with."""
        return {
            name: self._compared(stored[name], now) if name in binding and name in stored else now
            for name, now in current.items()
        }

    def _compared(self, was: Player, now: Player) -> Player:
        sources = self._prompts.sources
        edited = {
            name: was.prompts[name]
            for name, hash in now.prompts.items()
            if was.prompts.get(name, hash) != hash == digest(sources.get(name))
        }
        for name, before in stored_templates(self._folder, replace(was, prompts=edited)).items():
            if not self._prompts.renders_like(name, before, now.prompts.keys() & sources):
                origin = self._prompts.origins.get(name, f"the built-in {name}")
                self.differences[name] = (
                    f"{origin} gives other prompts:{_diff(before, sources[name])}"
                )
        return replace(now, prompts=now.prompts | edited)


def _diff(before: str, after: str) -> str:
    _, _, *lines = unified_diff(before.split("\n"), after.split("\n"), n=0, lineterm="")
    shown = [line[:MAX_LINE_CHARS] for line in lines[:MAX_LINES_SHOWN]]
    return "".join(f"\n    {line}" for line in shown + ["..."] * (len(lines) > len(shown)))
