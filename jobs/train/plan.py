"""What a `job: train` will do, and all that can be checked of it without Ray."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from duologue.config.common import given
from duologue.config.models import EndpointModel
from duologue.config.schema import Config
from duologue.config.training import (
    GRPO_KEYS,
    VLLM_KEYS,
    ConversationValidation,
    GridPoint,
    NoValidation,
    TrainConfig,
)
from duologue.core.tasks import Task
from duologue.data.held_out import ScenarioSet
from duologue.errors import InputError
from duologue.hashing import digest
from duologue.jobs.train.players import (
    conversations_fingerprint,
    conversations_of,
    reward_fingerprint,
    reward_of,
)
from duologue.kinds.base import JobKind
from duologue.prompts import Prompts
from duologue.store.adapter import Adapter, AdapterRecord
from duologue.store.dataset import DatasetManifest
from duologue.store.manifest import Fingerprint, for_record
from duologue.training.chats import Chat, TrainingData
from duologue.training.conversations import Conversations
from duologue.training.rewards import Reward
from duologue.training.trial import Base, Trial

# What says where things are or how fast they go, and what a trial's own name holds.
_NOT_IN_FINGERPRINT = {"data", "model", "device", "gpu_fraction", "gradient_checkpointing", "grid"}
_NOT_IN_FINGERPRINT |= {"adapter", "reward", *VLLM_KEYS}
# A lookahead's judge, and a corpus's.
_FILTERING_ROLES = ("rollout", "rater", "search_judge")


class TrainingPlan(NamedTuple):
    """The trials of a job, their data, and what will be recorded of them."""

    trials: list[Trial]
    chats: list[Chat]
    conversations: Conversations | None
    reward: Reward | None
    prompts: Prompts
    fingerprint: Fingerprint
    record: AdapterRecord
    credit: str | None
    warnings: list[str]


def plan_training(job: JobKind, data: TrainingData, tasks: Sequence[Task]) -> TrainingPlan:
    """Plans the trials. `tasks` are those of a validation by conversation."""
    config, train, prompts = job.config, job.settings, job.prompts
    base, manifest, conversations, reward = base_of(config, train), data.manifest, None, None
    if config.engine == "inline" and train.reward:
        train = train.model_copy(update={"use_vllm": False})
    start, points = _starting_adapter(train, base)
    earlier = start.record if start else None
    style = manifest.style if manifest else earlier.style if earlier else None
    scenarios = [*(earlier.scenarios if earlier else ()), *(manifest.scenarios if manifest else ())]
    method = _method(train, base, data, points[0]) | given(adapter=start and start.id)
    selected_by = [*(earlier.selected_by if earlier else ()), *_filters_of(manifest)]
    if train.reward:
        reward = reward_of(config, data, prompts)
        method["reward"] = for_record(reward_fingerprint(reward, config, prompts))
        selected_by += _models(config, *reward.scoring_models)
    recipe = digest(method, sorted(points))
    if isinstance(train.validation, ConversationValidation):
        conversations = conversations_of(config, tasks, ScenarioSet(scenarios), style, prompts)
        method["validation"] |= conversations_fingerprint(conversations, config, prompts)
        # Not the tasks themselves, which the seed may have drawn.
        recipe = digest(recipe, for_record(method["validation"] | {"tasks": None}))
        selected_by += _models(config, conversations.judge.model)
    num_held = manifest.num_evaluation_scenarios if manifest else 0
    return TrainingPlan(
        trials=[
            Trial(one, train, base, config.seed, start.files if start else {}) for one in points
        ],
        chats=data.chats,
        conversations=conversations,
        reward=reward,
        prompts=prompts,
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
            style=style,
            scenarios=list(dict.fromkeys(scenarios)),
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


def _starting_adapter(train: TrainConfig, base: Base) -> tuple[Adapter | None, list[GridPoint]]:
    """With the points to train. An adapter that is trained further keeps its rank and alpha."""
    if not train.adapter:
        return None, train.points()
    try:
        adapter, path = train.adapter.adapter, train.adapter.path
    except InputError as error:
        raise InputError(f"train.adapter: {error}") from None
    if adapter.base_model not in (None, base.name) and not train.adapter.allow_mismatch:
        raise InputError(
            f"train.adapter: {path} was trained on {adapter.base_model}, not {base.name}. Use the "
            "same model, or set adapter.allow_mismatch: true."
        )
    for key, value in {"rank": adapter.rank, "alpha": adapter.alpha}.items():
        is_other = key in train.model_fields_set and getattr(train, key) != value
        if adapter.files and is_other:
            raise InputError(f"train.{key}: {path} has {value}, which it keeps. Remove it.")
    points = (one._replace(rank=adapter.rank, alpha=adapter.alpha) for one in train.points())
    return adapter, list(dict.fromkeys(points))


def _method(train: TrainConfig, base: Base, data: TrainingData, first: GridPoint) -> dict[str, Any]:
    """Without validation no trial could be chosen over another, so the folder takes only one."""
    # Keys that SFT's first release did not have would change a stored adapter's recipe.
    unused = {"sft": ("method", "beta", *GRPO_KEYS), "dpo": GRPO_KEYS, "grpo": ()}[train.method]
    method = train.model_dump(mode="json", exclude={*_NOT_IN_FINGERPRINT, *first._fields, *unused})
    method["validation"].pop("partner", None)
    for key in ("kind", "options", "max_asks"):
        method["validation"].get("judge", {}).pop(key, None)
    if isinstance(train.validation, NoValidation):
        method |= first._asdict()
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
    return [model for model in (*models, *(one.get("selected_by") for one in sources)) if model]


def _models(config: Config, *names: str) -> list[str]:
    return [config.models[name].model for name in names if name]
