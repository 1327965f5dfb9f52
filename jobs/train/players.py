"""Who plays and who scores within a training job: its conversations, and GRPO's rewards."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from msgspec import structs

from duologue.agents.play import Play
from duologue.agents.policy import Policy
from duologue.config.common import given
from duologue.config.policies import PolicyConfig
from duologue.config.rewards import RewardConfig
from duologue.config.schema import Config
from duologue.config.training import ConversationValidation
from duologue.core.tasks import Task
from duologue.data.held_out import ScenarioSet, evaluation_scenarios, name_some
from duologue.envs.sotopia.environment import Sotopia
from duologue.errors import Failure, InputError
from duologue.hashing import digest
from duologue.kinds.players import describe
from duologue.plugin import Plugin, read_plugin, takes_arguments
from duologue.prompts import Prompts
from duologue.store.dataset import DatasetManifest, Style
from duologue.store.manifest import differences, for_record
from duologue.training.chats import TrainingData
from duologue.training.conversations import Conversations
from duologue.training.rewards import Reward, history_of
from duologue.training.rollouts import IN_TRAINING


def conversations_of(
    config: Config,
    tasks: Sequence[Task],
    trained_on: ScenarioSet,
    style: Style | None,
    prompts: Prompts,
) -> Conversations:
    """Without a partner, the model plays every seat, and only the first one thinks."""
    validation: ConversationValidation = config.settings.validation
    _refuse_overlap(tasks, evaluation_scenarios(), "SOTOPIA's evaluation scenarios")
    _refuse_overlap(tasks, trained_on, "the training data")
    keys = validation.model_dump(include={"temperature", "top_p", "max_tokens", "max_chars"})
    first = _in_training(config, style, prompts, _prompting(validation, style) | keys)
    other, env = structs.replace(first, name="second", thought=None), config.env
    if validation.partner:
        other = validation.partner.build("partner", config.models)
    if isinstance(env, Sotopia):
        env = structs.replace(env, order="round-robin", max_turns=validation.max_turns)
    elif "max_turns" in validation.model_fields_set:
        raise InputError("train.validation.max_turns: A game has the top-level one. Remove it.")
    plays = []
    for number, task in enumerate(tasks):
        tested = number % task.num_seats if validation.partner else None
        policies = tuple(first if n == (tested or 0) else other for n in range(task.num_seats))
        plays.append(Play(task, policies, tested, 0, config.seed, env))
    judge = validation.judge.build()
    return Conversations(plays, judge, validation.batch_size, validation.min_scored)


def _refuse_overlap(tasks: Sequence[Task], barred: ScenarioSet, origin: str) -> None:
    if seen := [one for one in dict.fromkeys(task.scenario for task in tasks) if one in barred]:
        raise InputError(
            f"train.validation.tasks: {len(seen):,} of its scenarios ({name_some(seen)}) are also "
            f"in {origin}. Choose others, with its source, split or scenarios."
        )


def _prompting(validation: ConversationValidation, style: Style | None) -> dict[str, Any]:
    prompt, thought = validation.prompt, validation.thought
    settings = thought.model_dump(exclude_unset=True) if thought else None
    if not style:
        return given(prompt=prompt, thought=settings)
    for key, value in given(prompt=prompt, thought=thought and thought.kind).items():
        if value != getattr(style, key):
            raise InputError(
                f"train.validation.{key}: the training data has {key}: "
                f"{getattr(style, key) or 'null'}. Give the same, or remove it."
            )
    return {"thought": (settings or {}) | {"kind": style.thought}} if style.thought else {}


def _in_training(
    config: Config, style: Style | None, prompts: Prompts, keys: dict[str, Any]
) -> Policy:
    """The model in training as a policy, prompted as in its data."""
    own = {key: getattr(style, key) for key in ("prompt", "view", "goal_tags") if style}
    settings = {"model": config.settings.model, "prompt": "toma"} | own | keys
    policy = PolicyConfig(**settings).build("first")
    for name, text in prompts.used_by(policy.templates, _folders(config)).items():
        if style and style.templates.get(name, digest(text)) != digest(text):
            raise InputError(
                f"prompts: the training data was written with another text of {name}. "
                "Name the folder of templates that it was made with."
            )
    return structs.replace(policy, sampling=structs.replace(policy.sampling, adapter=IN_TRAINING))


def _folders(config: Config) -> list[str]:
    return ["games/" if config.game else ""]


def conversations_fingerprint(
    setup: Conversations, config: Config, prompts: Prompts
) -> dict[str, Any]:
    play, folders = setup.plays[0], _folders(config)
    players = describe(play.policies, config, prompts, folders)
    return {
        "tasks": digest([one.task for one in setup.plays]),
        "judge": describe([setup.judge], config, prompts, folders)[setup.judge.name],
        "prompts": players["first"].prompts,
        "rules": play.env.for_record(),
        "max_tries": config.max_tries,
    } | given(partner=players.get("partner"))


def reward_of(config: Config, data: TrainingData, prompts: Prompts) -> Reward:
    train, manifest = config.settings, data.manifest
    wanted: RewardConfig = train.reward
    _check_histories(wanted, data)
    if manifest:
        _check_environment(config, manifest)
    keys = {"temperature": train.temperature, "max_tokens": train.max_tokens}
    own = _in_training(config, manifest.style if manifest else None, prompts, keys)
    player, partner = (
        one.build(name, config.models) if one else own
        for name, one in (("player", wanted.player), ("partner", wanted.partner))
    )
    judge, lowest = (
        wanted.judge.build("train.reward.judge") if wanted.judge else None,
        wanted.lowest,
    )
    if lowest is None and judge and not wanted.function:
        lowest = sum(one.low for one in judge.dimensions) / len(judge.dimensions)
    function = _function(wanted.function, wanted.options) if wanted.function else None
    return Reward(
        config.env, judge, function, wanted.model, wanted.num_turns, player, partner, lowest
    )


def _check_histories(wanted: RewardConfig, data: TrainingData) -> None:
    has_histories = bool(data.manifest)
    for chat in data.chats:
        has_histories |= bool(history := history_of(chat))
        if not history and (wanted.judge or wanted.num_turns != 0):
            raise InputError(
                f"{chat.place}: has no history to play on from. Use `duologue export --format "
                "grpo`, or give train.reward only a function."
            )
    if has_histories and wanted.function and wanted.lowest is None:
        raise InputError(
            "train.reward.lowest: Missing. It is the reward of a reply that is no valid move, so "
            "give a number that your function never goes below."
        )


def _check_environment(config: Config, manifest: DatasetManifest) -> None:
    """A game's rules are in its prompts, and its histories are replayed through its code."""
    now = for_record(config.env.for_record())
    for source in manifest.sources:
        if "game" in now | (was := source.get("rules", {})):
            for change in differences(was, now, ""):
                raise InputError(
                    f"environment: {source['run']} was played in another one ({change}). Give this "
                    "job the same environment and max_turns."
                )


def _function(path: str, options: dict[str, Any]) -> Plugin:
    plugin = read_plugin(path, options, key := "train.reward.function")
    try:
        found = plugin.load()
    except Failure as failure:
        raise InputError(f"{key}: {failure.detail}") from None
    if isinstance(found, type) or not (
        callable(found) and takes_arguments(partial(found, **options), 1)
    ):
        raise InputError(
            f"{key}: {plugin.path} should be `def reward(rollout)`, or `async def`, with a keyword "
            "argument for each of the options."
        )
    return plugin


def reward_fingerprint(reward: Reward, config: Config, prompts: Prompts) -> dict[str, Any]:
    players: list[Any] = [reward.player, reward.partner, *filter(None, [reward.judge])]
    return {
        "function": reward.function and reward.function.for_record(),
        "model": reward.model and config.models[reward.model].fingerprint(),
        "players": describe(players, config, prompts, _folders(config)),
        "horizon": reward.horizon,
        "lowest": reward.lowest,
        "shuffle": config.settings.reward.shuffle,
        "rules": reward.env.for_record(),
        "max_tries": config.max_tries,
    }
