"""What a `job: train` will do, and all that can be checked of it without Ray."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import structs

from duologue.agents.play import Play
from duologue.agents.policy import Policy
from duologue.config.common import given
from duologue.config.models import EndpointModel
from duologue.config.policies import PolicyConfig
from duologue.config.schema import Config
from duologue.config.training import ConversationValidation, GridPoint, NoValidation, TrainConfig
from duologue.core.tasks import Task
from duologue.data.held_out import ScenarioSet, evaluation_scenarios, name_some
from duologue.errors import InputError
from duologue.hashing import digest
from duologue.kinds.base import JobKind
from duologue.kinds.players import describe
from duologue.prompts import Prompts
from duologue.store.adapter import AdapterRecord
from duologue.store.dataset import DatasetManifest, Style
from duologue.store.manifest import Fingerprint, for_record
from duologue.training.chats import Chat, TrainingData
from duologue.training.conversations import Conversations
from duologue.training.trial import Base, Trial

# What says where things are or how fast they go, and what a trial's own name holds.
_NOT_IN_FINGERPRINT = {"data", "model", "device", "gpu_fraction", "gradient_checkpointing", "grid"}
# A lookahead's judge, and a corpus's.
_FILTERING_ROLES = ("rollout", "rater", "search_judge")


class TrainingPlan(NamedTuple):
    """The trials of a job, their data, and what will be recorded of them."""

    trials: list[Trial]
    chats: list[Chat]
    conversations: Conversations | None
    fingerprint: Fingerprint
    record: AdapterRecord
    credit: str | None
    warnings: list[str]


def plan_training(job: JobKind, data: TrainingData, tasks: Sequence[Task]) -> TrainingPlan:
    """Plans the trials. `tasks` are those of a validation by conversation."""
    config, train, prompts = job.config, job.settings, job.prompts
    base, manifest, conversations = base_of(config, train), data.manifest, None
    method = _method(train, base, data)
    recipe = digest(method, sorted(train.points()))
    selected_by = _filters_of(manifest)
    if isinstance(train.validation, ConversationValidation):
        conversations = _conversations(config, tasks, manifest, prompts)
        method["validation"] |= _conversations_fingerprint(conversations, config)
        # Not the tasks themselves, which the seed may have drawn.
        recipe = digest(recipe, for_record(method["validation"] | {"tasks": None}))
        selected_by.append(config.models[conversations.judge.model].model)
    num_held = manifest.num_evaluation_scenarios if manifest else 0
    return TrainingPlan(
        trials=[Trial(point, train, base, config.seed) for point in train.points()],
        chats=data.chats,
        conversations=conversations,
        fingerprint=Fingerprint(
            seed=config.seed,
            env={},
            has_tested_seats=False,
            policies={},
            judges={},
            job="train",
            method=for_record(method),
        ),
        record=AdapterRecord(
            base_model=base.name,
            revision=base.revision,
            chat_template_kwargs=dict(base.chat_template_kwargs),
            style=manifest.style if manifest else None,
            scenarios=manifest.scenarios if manifest else [],
            training={"seed": config.seed, "settings": for_record(method)},
            recipe=recipe,
            seed=config.seed,
            selected_by=tuple(dict.fromkeys(selected_by)),
        ),
        credit=manifest.credit if manifest else None,
        warnings=[f"this data is from {num_held:,} of SOTOPIA's evaluation scenarios."]
        * bool(num_held),
    )


def base_of(config: Config, train: TrainConfig) -> Base:
    model = config.models[train.model]
    if isinstance(model, EndpointModel):
        raise InputError(
            f"train.model: {train.model} is an endpoint, whose weights cannot be trained. "
            "Name a model with backend: local or vllm."
        )
    path = Path(model.model)
    location = str(path.absolute()) if path.exists() else model.model
    return Base(model.model, location, model.revision, model.chat_template_kwargs)


def steps_per_epoch(train: TrainConfig, num_examples: float) -> int:
    per_step = train.batch_size * train.workers * train.gradient_accumulation
    return math.ceil(num_examples / per_step)


def _method(train: TrainConfig, base: Base, data: TrainingData) -> dict[str, Any]:
    """Without validation no trial could be chosen over another, so the folder takes only one."""
    method = train.model_dump(mode="json", exclude={*_NOT_IN_FINGERPRINT, *GridPoint._fields})
    for unused in ("kind", "options", "max_asks"):  # They would change a stored adapter's recipe.
        method["validation"].get("judge", {}).pop(unused, None)
    if isinstance(train.validation, NoValidation):
        method |= train.points()[0]._asdict()
    manifest = data.manifest
    origin = manifest and digest(manifest.style, manifest.scenarios, manifest.row_scenarios)
    return method | {
        "data": {"sha256": data.sha256, "manifest": origin},
        "model": {
            "model": base.name,
            "revision": base.revision,
            "chat_template_kwargs": base.chat_template_kwargs,
        },
    }


def _filters_of(manifest: DatasetManifest | None) -> list[str]:
    """The models whose scores decided which examples were kept."""
    sources = manifest.sources if manifest else []
    models = (source.get("models", {}).get(role) for source in sources for role in _FILTERING_ROLES)
    return [model for model in models if model]


def _conversations(
    config: Config, tasks: Sequence[Task], manifest: DatasetManifest | None, prompts: Prompts
) -> Conversations:
    train, validation = config.settings, config.settings.validation
    _refuse_overlap(tasks, evaluation_scenarios(), "SOTOPIA's evaluation scenarios")
    _refuse_overlap(tasks, ScenarioSet(manifest.scenarios if manifest else ()), "the training data")
    first = _first_speaker(train.model, validation, manifest.style if manifest else None, prompts)
    policies = (first, structs.replace(first, name="second", thought=None))
    env = structs.replace(config.env, order="round-robin", max_turns=validation.max_turns)
    judge = validation.judge.build()
    plays = [Play(task, policies, None, 0, config.seed, env) for task in tasks]
    return Conversations(
        plays, judge, prompts, config.max_tries, validation.batch_size, validation.min_scored
    )


def _refuse_overlap(tasks: Sequence[Task], barred: ScenarioSet, origin: str) -> None:
    if seen := [one for one in dict.fromkeys(task.scenario for task in tasks) if one in barred]:
        raise InputError(
            f"train.validation.tasks: {len(seen):,} of its scenarios ({name_some(seen)}) are also "
            f"in {origin}. Choose others, with its source or scenarios."
        )


def _first_speaker(
    model: str, validation: ConversationValidation, style: Style | None, prompts: Prompts
) -> Policy:
    prompt, thought = validation.prompt, validation.thought
    settings = thought.model_dump(exclude_unset=True) if thought else None
    if style:
        for key, value in given(prompt=prompt, thought=thought and thought.kind).items():
            if value != getattr(style, key):
                raise InputError(
                    f"train.validation.{key}: the training data has {key}: "
                    f"{getattr(style, key) or 'null'}. Give the same, or remove it."
                )
        prompt = style.prompt
        settings = (settings or {}) | {"kind": style.thought} if style.thought else None
    policy = PolicyConfig(
        model=model,
        **given(
            prompt=prompt or "toma",
            view=style and style.view,
            goal_tags=style and style.goal_tags,
            thought=settings,
        ),
        **validation.model_dump(include={"temperature", "top_p", "max_tokens", "max_chars"}),
    ).build("first")
    for name, text in prompts.used_by(policy.templates).items():
        if style and style.templates.get(name, digest(text)) != digest(text):
            raise InputError(
                f"prompts: the training data was written with another text of {name}. "
                "Name the folder of templates that it was made with."
            )
    return policy


def _conversations_fingerprint(setup: Conversations, config: Config) -> dict[str, Any]:
    play = setup.plays[0]
    players = describe([play.policies[0]], config, setup.prompts)
    return {
        "tasks": digest([one.task for one in setup.plays]),
        "judge": describe([setup.judge], config, setup.prompts)[setup.judge.name],
        "prompts": players[play.policies[0].name].prompts,
        "rules": play.env,
        "max_tries": setup.max_tries,
    }
