"""run.json: what a run means, what was planned, and what produced it."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec
from msgspec import Struct, structs

from duologue.agents.play import Play
from duologue.errors import InputError
from duologue.hashing import digest
from duologue.judging.judging import judging_kind
from duologue.store.folder import Folder
from duologue.store.retired import Retired
from duologue.store.stopping import Stopping

FILE = "run.json"
FORMAT_VERSION = 1
ORACLE_MARK = " (oracle)"
SECRET_KEY = re.compile(
    r"(^|[_-])(key|apikey|secret|password|authorization)$|^(hf_|auth_|access_|api_)?token$", re.I
)

# Most values are of these types, and a grid records hundreds of configs.
_SCALARS = frozenset({str, int, float, bool, type(None)})


class Counts(Struct, frozen=True):
    """Of one kind of unit. Always: planned = ok + failed + pending."""

    planned: int
    ok: int
    failed: int
    pending: int


class Player(Struct, frozen=True):
    """A policy or a judge: its settings, what its model is, and its templates' hashes by name."""

    settings: dict[str, Any]
    model: dict[str, Any]
    prompts: dict[str, str]

    @property
    def is_imported(self) -> bool:
        """Then its settings are not Duologue's, and it cannot be asked anything."""
        return not self.prompts and not self.metric

    @property
    def is_scripted(self) -> bool:
        """Whether it is a class or a game's rules, with no language model of its own."""
        return not (self.is_imported or self.settings.get("model"))

    @property
    def is_oracle(self) -> bool:
        """Whether its search read what its seat may not see. Its scores are an upper bound."""
        return bool((self.settings.get("search") or {}).get("oracle"))

    def marked(self, name: str) -> str:
        """Its name as every table shows it."""
        return name + ORACLE_MARK * self.is_oracle

    @property
    def metric(self) -> str | None:
        """Which metric it is, if it is listed among the judges but gives no `scores`."""
        return self.settings.get("metric")


class Fingerprint(Struct, frozen=True):
    """All that decides a run's results. A later job may add policies and judges, and no more."""

    seed: int
    env: dict[str, Any] = msgspec.field(name="rules")
    has_tested_seats: bool
    policies: dict[str, Player]
    judges: dict[str, Player]
    # Which job fills the folder, and, where that is not `episodes`, its own settings.
    job: str = "episodes"
    method: dict[str, Any] = {}

    @property
    def game(self) -> str | None:
        """The name or the import path of its game, if it has one."""
        return self.env["game"]["path"] if "game" in self.env else None

    @property
    def marked_names(self) -> dict[str, str]:
        """Each policy's name as tables show it."""
        return {name: one.marked(name) for name, one in self.policies.items()}


class Job(Struct):
    """One command that worked on the folder."""

    started: str
    config: dict[str, Any]
    served_models: dict[str, str]
    versions: dict[str, str]
    ended: str | None = None


class Training(Struct, frozen=True):
    """Where an adapter came from. Two of one `recipe` differ only in their training seed.

    `selected_by` names the models whose scores filtered its data or chose its checkpoint.
    """

    recipe: str
    seed: int
    selected_by: tuple[str, ...] = ()


class Manifest(Struct, kw_only=True):
    """The contents of run.json."""

    format_version: int = FORMAT_VERSION
    """The version of the folder's format, which is 1."""
    config: dict[str, Any]
    """The latest job's resolved config. Values under names such as `api_key` are masked."""
    counts: dict[str, Counts]
    """For each kind of unit: `planned`, `ok`, `failed` and `pending`, as of the start or the end of
    the latest job.
    """
    fingerprint: Fingerprint = msgspec.field(name="meaning")
    """What a resume must match: the job and its method's settings, the seed, the rules, and each
    policy and judge with its model and the hashes of its templates and class.
    """
    planned_seats: dict[str, dict[str, int]] = {}
    """How many counted seats the folder will hold, by policy and then partner."""
    adapters: dict[str, Training] = {}
    """By an adapter's id: its `recipe` (equal for adapters that differ only in their seed), its
    training `seed`, and `selected_by`, the models whose scores chose its data or checkpoint.
    """
    credit: str | None = None
    """The attribution that the tasks or imported episodes need."""
    warnings: list[str] = []
    """What a reader of the results should know, such as that they are not held out."""
    jobs: list[Job] = []
    """Each job's times, config, served model names and package versions."""
    has_fractions: bool = False
    """Whether scores are floats in every table. They are with a fractional dimension, `scoring:
    expected`, or a lookahead of groups.
    """
    stopping: Stopping | None = None
    """With early stopping: its `rule`, the latest result of its `comparisons`, and the `skipped`
    episodes, which are in no `planned` count.
    """
    retired: Retired = Retired()
    """The retired `policies`, their `unplayed_seats`, which are in no `planned` count, and by kind
    how many stored `units` their episodes have and how many of those `failed`.
    """

    def unfinished(self, counts: Mapping[str, Counts]) -> list[str]:
        """The kinds of unit that a job would still work on."""
        judges = self.fingerprint.judges
        final = {judging_kind(name) for name, one in judges.items() if one.is_imported}
        return [
            kind
            for kind, n in counts.items()
            if n.pending or (n.failed > self.retired.failed.get(kind, 0) and kind not in final)
        ]

    def plan_seats(self, counts: Mapping[tuple[str, str], int]) -> None:
        """Raises `planned_seats`. A smaller job does not make an unfinished run complete."""
        for (policy, partner), count in counts.items():
            partners = self.planned_seats.setdefault(policy, {})
            partners[partner] = max(partners.get(partner, 0), count)

    def plan_episodes(self, total: int) -> None:
        """Sets how many plays are planned, and with them the judgings that Duologue makes."""
        judges = (name for name, one in self.fingerprint.judges.items() if not one.is_imported)
        retired = self.retired.units
        planned = {
            kind: total - retired.get(Play.kind, 0) + retired.get(kind, 0)
            for kind in (Play.kind, *map(judging_kind, judges))
        }
        self.counts = self.counts | {
            kind: Counts(count, was.ok, was.failed, count - was.ok - was.failed)
            for kind, count in planned.items()
            if (was := self.counts.get(kind))
        }

    def inherit(self, earlier: "Manifest") -> None:
        """From the folder's earlier jobs, or from the run whose episodes are copied into it."""
        self.adapters |= earlier.adapters
        self.has_fractions |= earlier.has_fractions
        if self.stopping and earlier.stopping:  # The source's plan may have shrunk since a copy.
            self.planned_seats = {}
            self.plan_episodes(earlier.counts[Play.kind].planned)
        self.stopping, self.retired = earlier.stopping, earlier.retired
        for policy, partners in earlier.planned_seats.items():
            self.plan_seats({(policy, partner): n for partner, n in partners.items()})


def read_manifest(folder: Folder) -> Manifest:
    try:
        data = folder.read(FILE)
    except (FileNotFoundError, NotADirectoryError):
        if folder.exists("pipeline.json"):
            stages = ", ".join(name for name in folder.names() if "." not in name)
            raise InputError(
                f"{folder.label}: holds a pipeline. Name a stage's folder: {stages}."
            ) from None
        has_job = folder.exists(".status.json")
        hint = " `duologue status` says if a job is starting there, or did not start." * has_job
        raise InputError(
            f"{folder.label}: not a run folder, since it has no {FILE}.{hint}"
        ) from None
    except OSError as error:
        raise InputError(f"{folder.label}/{FILE}: cannot be read: {error}") from None
    try:
        fields = json.loads(data)
        version = fields.get("format_version") if isinstance(fields, dict) else None
        if isinstance(version, int) and version > FORMAT_VERSION:
            raise InputError(
                f"{folder.label}: has format version {version}, and this Duologue reads up to "
                f"{FORMAT_VERSION}. Upgrade Duologue."
            )
        return msgspec.convert(fields, Manifest)
    except InputError:
        raise
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise InputError(
            f"{folder.label}/{FILE} is damaged ({error}). Restore it from a copy."
        ) from None


def write_manifest(folder: Folder, manifest: Manifest) -> None:
    folder.write(FILE, _as_json(manifest))


def update_manifest(folder: Folder, manifest: Manifest) -> None:
    """As `write_manifest`, while the writer of the tables is at work."""
    folder.replace(FILE, _as_json(manifest))


def _as_json(manifest: Manifest) -> bytes:
    return msgspec.json.format(msgspec.json.encode(manifest)) + b"\n"


def store_templates(folder: Folder, sources: Mapping[str, str]) -> None:
    for source in sources.values():
        if not folder.exists(name := _template_file(digest(source))):
            folder.write(name, source.encode())


def stored_templates(folder: Folder, player: Player) -> dict[str, str]:
    try:
        return {name: folder.read(_template_file(h)).decode() for name, h in player.prompts.items()}
    except (OSError, ValueError) as error:
        raise InputError(f"{folder.label}: a stored template cannot be read: {error}") from None


def _template_file(source_hash: str) -> str:
    if not source_hash.isalnum():
        raise ValueError(f"{source_hash!r} is not a hash")
    return f"prompts/{source_hash}.j2"


class _Settings(dict[str, Any]):
    """A record's keys and values. `at_default` names those that have their default value."""

    at_default: frozenset[str] = frozenset()

    def __or__(self, other: Any) -> "_Settings":  # type: ignore[override]
        return _settings({**self, **other}, self.at_default)


def _settings(values: Mapping[str, Any], at_default: Iterable[str]) -> _Settings:
    settings = _Settings(values)
    settings.at_default = frozenset(at_default)
    return settings


def for_record(value: Any) -> Any:
    """`value` as run.json will hold it: plain JSON, with whatever is named like a key masked."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, Struct):
        config, fields = value.__struct_config__, structs.asdict(value)
        fields = dict(zip(value.__struct_encode_fields__, fields.values(), strict=True))
        tag = {config.tag_field: config.tag} if config.tag_field else {}
        defaults = zip(reversed(fields), reversed(value.__struct_defaults__), strict=False)
        value = _settings(tag | fields, (name for name, one in defaults if fields[name] == one))
    if isinstance(value, dict):
        masked = {
            str(key): "***"
            if isinstance(item, str) and SECRET_KEY.search(str(key))
            else for_record(item)
            for key, item in value.items()
            if item is not msgspec.UNSET
        }
        return _settings(masked, value.at_default) if isinstance(value, _Settings) else masked
    if isinstance(value, list | tuple):
        return [for_record(item) for item in value]
    return msgspec.to_builtins(value)


def differences(stored: Any, current: Any, path: str) -> Iterator[str]:
    """A line for each value that differs between two plain JSON values.

    A setting that is newer than `stored` makes no difference while it has its default value.
    """
    if isinstance(stored, dict) and isinstance(current, dict):
        at_default = current.at_default if isinstance(current, _Settings) else ()
        for key in dict.fromkeys([*stored, *(one for one in current if one not in at_default)]):
            yield from differences(stored.get(key), current.get(key), f"{path}.{key}".lstrip("."))
    elif isinstance(stored, list) and isinstance(current, list) and len(stored) == len(current):
        for index, pair in enumerate(zip(stored, current, strict=True)):
            yield from differences(*pair, f"{path}.{index}")
    elif stored != current:
        was, now = (json.dumps(value, ensure_ascii=False)[:200] for value in (stored, current))
        yield f"{path}: was {was}, is now {now}"
