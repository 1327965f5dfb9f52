"""Checks that each adapter is used as it was trained, before any model is loaded."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from duologue.agents.policy import Policy
from duologue.config.models import EndpointModel
from duologue.config.policies import PlayerConfig
from duologue.config.schema import Config
from duologue.core.environment import Environment
from duologue.core.tasks import Task
from duologue.data.held_out import ScenarioSet, name_some
from duologue.envs.game_environment import GameEnvironment
from duologue.errors import InputError
from duologue.hashing import digest
from duologue.prompts import Prompts
from duologue.store.adapter import Adapter
from duologue.store.dataset import Style


class Adapters(NamedTuple):
    """The LoRA adapters that a job loads, and what to warn of them."""

    by_model: dict[str, list[Adapter]]
    warnings: list[str]


def check_adapters(
    config: Config,
    users: Mapping[str, tuple[PlayerConfig, Policy]],
    prompts: Prompts,
    tested_on: Sequence[Task],
) -> Adapters:
    """`users` holds each policy with its config, by that config's key."""
    by_model: dict[str, dict[str, Adapter]] = {}
    warnings = []
    for key, (player, policy) in users.items():
        assert player.adapter
        adapter, path, model = (
            player.adapter.adapter,
            player.adapter.path,
            config.models[policy.model],
        )
        if isinstance(model, EndpointModel):
            raise InputError(
                f"{key}.adapter: model {policy.model} is an endpoint, which cannot be given one. "
                "Use backend: vllm or local, or name the adapter as the endpoint's model."
            )
        by_model.setdefault(policy.model, {})[adapter.id] = adapter

        record, mismatches = adapter.record, []
        if adapter.base_model not in (None, model.model):
            mismatches.append(f"model {adapter.base_model}, not {model.model}")
        if record and record.revision != model.revision:
            mismatches.append(f"revision: {record.revision or 'null'}")
        if record and record.chat_template_kwargs != model.chat_template_kwargs:
            mismatches.append(f"chat_template_kwargs: {json.dumps(record.chat_template_kwargs)}")
        if record and record.style:
            mismatches += _unlike(record.style, policy, config.env, prompts)
        else:
            warnings.append(
                f"{path} does not record the prompts or scenarios that it was trained on."
            )
        if mismatches:
            verb = "was" if adapter.files else "will be"
            problem = f"{key}.adapter: {path} {verb} trained with {'; '.join(mismatches)}."
            if not player.adapter.allow_mismatch:
                raise InputError(f"{problem} Use the same, or set adapter.allow_mismatch: true.")
            warnings.append(problem)

        trained = ScenarioSet(record.scenarios if record else ())
        if seen := [
            one for one in dict.fromkeys(task.scenario for task in tested_on) if one in trained
        ]:
            warnings.append(
                f"the adapter of {key} was trained on {len(seen):,} of this job's scenarios "
                f"({name_some(seen)}), so its scores there are not held out."
            )
    return Adapters({name: list(own.values()) for name, own in by_model.items()}, warnings)


def _unlike(style: Style, policy: Policy, env: Environment, prompts: Prompts) -> Iterator[str]:
    is_game = isinstance(env, GameEnvironment)
    if is_game == bool(style.action_types):
        yield "SOTOPIA's prompts" if is_game else "a game's prompts"
        return
    folders = ["games/"] if is_game else ["", "groups/"]
    now = {
        "prompt": policy.prompt,
        "view": policy.view,
        "thought": policy.thought and policy.thought.kind,
    }
    for key, value in now.items():
        if value != getattr(style, key):
            yield f"{key}: {getattr(style, key) or 'null'}"
    for key, listed in (("goal_tags", policy.goal_tags), ("action_types", env.action_types)):
        if listed != getattr(style, key):
            yield f"{key}: [{', '.join(getattr(style, key))}]"
    for name, text in prompts.used_by(policy.templates, folders).items():
        if style.templates.get(name, digest(text)) != digest(text):
            yield f"another text of {name}"
