"""Describes policies and judges as run.json records them."""

from collections.abc import Collection, Iterable
from typing import Any

from duologue.agents.policy import Policy
from duologue.config.schema import Config
from duologue.core.roles import Role
from duologue.hashing import digest
from duologue.judging.judge import Judge
from duologue.judging.judging import Scorer
from duologue.judging.plugged import PluggedJudge
from duologue.judging.rules import RULES, RuleJudge
from duologue.prompts import Prompts
from duologue.store.manifest import Player, for_record

Described = Policy | Scorer | Role


def describe(
    players: Iterable[Described], config: Config, prompts: Prompts, folders: Collection[str] = ("",)
) -> dict[str, Player]:
    return {
        player.name: Player(
            settings=for_record(_without_source(player)),
            model=for_record(_model(player, config) | _helpers(player, config)),
            prompts={
                name: digest(text)
                for name, text in prompts.used_by(player.templates, folders).items()
            },
        )
        for player in players
    }


def describe_rules(rules: RuleJudge, prompts: Prompts) -> Player:
    """What `describe` gives for it, without a config."""
    hashes = {name: digest(text) for name, text in prompts.used_by(()).items()}
    return Player(for_record(rules.for_record()), {"model": RULES}, hashes)


def _model(player: Described, config: Config) -> dict[str, Any]:
    """A class that plays or judges alone stands where a reader looks for its model."""
    if player.model:
        return config.models[player.model].fingerprint()
    if isinstance(player, RuleJudge):
        return {"model": RULES}
    plugin = player.plugin if isinstance(player, PluggedJudge | Policy) else None
    return {"model": plugin.path if plugin else None}


def _helpers(player: Described, config: Config) -> dict[str, Any]:
    """What the other models that decide a policy's play, or a metric, are."""
    roles = player.helpers if isinstance(player, Policy) else {}
    helpers = {
        role: config.models[one.model].fingerprint() for role, one in roles.items() if one.model
    }
    if getattr(player, "uses_embedder", False):
        helpers["embedder"] = config.embedder.fingerprint()
    return helpers


def _without_source(player: Described) -> Described:
    """A run folder holds a plug-in's hash, and never code."""
    return player.for_record() if isinstance(player, Policy | Judge) else player
