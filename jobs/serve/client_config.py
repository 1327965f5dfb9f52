"""Tells a later job how to use the served models: as lines of a config, and as overrides."""

import shlex
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import yaml

from duologue.config.models import HostedModel
from duologue.config.schema import Config
from duologue.errors import InputError
from duologue.jobs.serve.models import ServedModels, players_of

ID_CHARS = 8
# More than any embedder reads, so that only the embedder cuts a text, as it does in a job.
UNCUT_CHARS = 10**6
_CARRIED_OVER = {"requests_per_minute", "tokens_per_minute", "outage_s", "price"}


class ClientConfig(NamedTuple):
    """The settings for a later job. `connection` holds the keys that lead to the server."""

    served: ServedModels
    connection: Mapping[str, str]
    max_seats: Mapping[str, int]

    def sections(self) -> dict[str, Any]:
        models = {_name(name, id): self._entry(name, id) for name, id in self.served.variants}
        sections: dict[str, Any] = {"models": models} if models else {}
        if self.served.embeds:
            embedder = self.served.config.embedder
            limits = {"max_chars": UNCUT_CHARS, "timeout_s": embedder.timeout_s}
            sections["embedder"] = self._endpoint(embedder.model) | limits
        return sections

    def lines(self) -> str:
        sections = self.sections()
        lines = [
            f"  {_flow(name)}: {_flow(entry)}" for name, entry in sections.pop("models", {}).items()
        ]
        embedder = [f"{key}: {_flow(entry)}" for key, entry in sections.items()]
        return "\n".join([*(["models:"] if lines else []), *lines, *embedder])

    def overrides(self, reload: Callable[[list[str]], Sequence[Config]]) -> list[str] | None:
        """`None` if they would not do. Stages and grids can set the same keys again."""
        sections = self.sections()
        changes = {f"models.{name}": entry for name, entry in sections.pop("models", {}).items()}
        changes |= sections
        try:
            for job in self.served.jobs:
                changes |= _without_adapters(job)
            overrides = [f"{key}={_flow(value)}" for key, value in changes.items()]
            later = reload(overrides)
        except InputError:
            return None
        is_same = list(map(_model_names, later)) == list(map(_model_names, self.served.jobs))
        return overrides if is_same and not any(map(_still_loads, later)) else None

    def _entry(self, name: str, adapter: str | None) -> dict[str, Any]:
        model = self.served.config.models[name]
        limits = {
            "max_concurrency": model.concurrency_limit,
            "max_seats": self.max_seats[name],
            "timeout_s": model.timeout_s,
        }
        carried = model.model_dump(include=_CARRIED_OVER, exclude_defaults=True)
        return self._endpoint(self.served.id_of(name, adapter)) | limits | carried

    def _endpoint(self, id: str) -> dict[str, Any]:
        return {"backend": "openai", "model": id, **self.connection}


def for_a_shell(words: Sequence[str]) -> str:
    return " \\\n  ".join(map(shlex.quote, words))


def _name(model: str, adapter: str | None) -> str:
    return f"{model}-{adapter[:ID_CHARS]}" if adapter else model


def _model_names(job: Config) -> dict[str, str]:
    """The entry under `models` that each player needs, once its adapter is served."""
    return {
        key: _name(player.model, player.adapter.adapter.id if player.adapter else None)
        for key, player in players_of(job).items()
    }


def _without_adapters(job: Config) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    names = _model_names(job)
    for key, player in players_of(job).items():
        if player.adapter:
            written = key.partition("+")[0]  # A grid's variants come from one policy.
            changes |= {f"{written}.model": names[key], f"{written}.adapter": None}
    if changes:
        inherited = getattr(job.settings, "inherited_models", {}).items()
        changes |= {f"{job.KIND.section_key()}.{key}": model for key, model in inherited}
    return changes


def _still_loads(job: Config) -> bool:
    return (
        job.job == "train"
        or any(isinstance(model, HostedModel) for model in job.models.values())
        or any(player.adapter for player in players_of(job).values())
    )


def _flow(value: object) -> str:
    """On one line. In a list, a lone value gets no mark for the end of the document."""
    text = yaml.safe_dump([value], default_flow_style=True, sort_keys=False, width=2**31)
    return text.strip()[1:-1]
