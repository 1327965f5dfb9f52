"""Finds the config key that set a question's `max_tokens`, so that a message can name it."""

from typing import Any

from pydantic import BaseModel

from duologue.agents.seat_questions import AtTurn
from duologue.config.schema import Config
from duologue.core.questions import Question


def max_tokens_keys(config: Config, question: Question[Any]) -> list[str]:
    """There are several keys if several sections would send the same request."""

    def sets_it(key: str, section: BaseModel) -> bool:
        return (
            question.role in getattr(section, "ROLES", key.split(".")[-1:])
            and getattr(section, "model", question.model) == question.model
            and getattr(section, "max_tokens", 0) in (question.sampling.max_tokens, None)
        )

    keys = [key for key, section in config.sections() if sets_it(key, section)]
    # A role that the config leaves out has its defaults.
    if not keys and question.role in dict(config.settings or ()):
        keys = [f"{config.KIND.section_key()}.{question.role}"]
    if isinstance(question, AtTurn):
        name = question.agent.policy.name
        keys = [key for key in keys if f".{name}." in f"{key}."] or keys or [f"policies.{name}"]
    return [f"{key}.max_tokens" for key in keys]
