"""Finds the config key that set a question's `max_tokens`, so that a message can name it."""

from collections.abc import Mapping
from typing import Any

from duologue.config.schema import Config
from duologue.engine.questions import Question
from duologue.judging.sif import IsRelevant
from duologue.methods.policy import AtTurn

# The section that each role of these jobs takes its sampling from. A config may leave it out.
_SECTIONS = {
    "lookahead": {"thought": "lookahead.thought", "judge": "lookahead.judge"},
    "corpus": {
        **dict.fromkeys(("agent", "think", "speak"), "corpus.expert"),
        "rater": "corpus.rater",
        "restyler": "corpus.restyler",
    },
    "scenarios": {"writer": "scenarios.writer"},
    "label": {"labeller": "label"},
    "train": {"judge": "train.validation.judge"},
}


def max_tokens_keys(config: Config, question: Question[Any]) -> list[str]:
    """There are several keys if several judges or controllers would send the same request."""
    return [f"{section}.max_tokens" for section in _sections(config, question)]


def _sections(config: Config, question: Question[Any]) -> list[str]:
    if section := _SECTIONS.get(config.job, {}).get(question.role):
        return [section]
    if isinstance(question, AtTurn):
        name = question.agent.policy.name
        if config.job == "lookahead" and config.lookahead:
            return [f"lookahead.{name if config.lookahead.partner else 'target'}"]
        return [f"policies.{name}.thought" if question.role == "thought" else f"policies.{name}"]
    if isinstance(question, IsRelevant):
        return ["metrics.sif"]
    if question.role == "rater":
        return ["metrics.goal_curve"]
    return [
        key
        for key, section in _judges_or_helpers(config, question.role).items()
        if section.model == question.model
        and section.max_tokens in (question.sampling.max_tokens, None)
    ]


def _judges_or_helpers(config: Config, role: str) -> Mapping[str, Any]:
    if role == "judge":
        is_list = len(config.judge) > 1
        return {f"judge.{n}" if is_list else "judge": one for n, one in enumerate(config.judge)}
    return {
        f"policies.{name}.controller.{key}": helper
        for name, policy in config.policies.items()
        for key, helper in (policy.controller.users.items() if policy.controller else ())
        if (key == "evaluator") == (role == "evaluator")
    }
