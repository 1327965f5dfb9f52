"""`job: lookahead` looks ahead from many contexts, and stores every candidate."""

from collections.abc import Iterable
from typing import Any

from msgspec import structs

from duologue.config.judges import RolloutJudgeConfig
from duologue.config.lookahead import LookaheadConfig
from duologue.config.policies import ThoughtConfig
from duologue.config.schema import Config
from duologue.data.held_out import evaluation_scenarios
from duologue.engine.questions import Question
from duologue.jobs.lookahead.contexts import choose_contexts, fresh_source, stored_source
from duologue.jobs.running.adapters import check_adapters
from duologue.jobs.running.meaning import describe, templates_of
from duologue.jobs.running.plan import Cohort, Plan, varied_episodes
from duologue.methods.toma.contexts import Context
from duologue.methods.toma.lookahead import Lookahead
from duologue.prompts import Prompts
from duologue.store.manifest import Meaning, for_record
from duologue.store.snapshot import Snapshot
from duologue.world.episode import Episode, sample_episode
from duologue.world.tasks import Task


def plan_lookahead(config: Config, prompts: Prompts, stored: Snapshot) -> Plan:
    settings = config.lookahead
    assert settings
    target, partner = settings.players()
    search, action_types = settings.search, config.rules.action_types
    judge = _judge(config, settings).build() if search.keep else None
    source = (
        stored_source(settings, config.seed) if settings.source else fresh_source(config, settings)
    )
    contexts, num_own, max_tasks, notes = choose_contexts(source, settings, config.seed, stored)

    def unit(context: Context) -> Lookahead:
        return Lookahead(context, target, partner, judge, search, action_types, config.seed)

    tasks: dict[str, Task] = {}
    known = set(stored.ids(kind=Lookahead.kind))
    num_new = num_todo = num_own
    for context in contexts():
        tasks[context.task.id] = context.task
        num_new -= context.id in known
        num_todo -= context.id in stored.done
        if len(tasks) == max_tasks and num_own - num_new == len(known):
            break  # All the others are new, and listing millions of them takes minutes.

    if others := len(known) + num_new - num_own:
        notes.append(
            f"{stored.folder.label} also holds {others:,} other contexts, which an export includes."
        )
    if settings.source and config.tasks.limit:
        notes.append(
            "tasks.limit does nothing to stored contexts. Their number is lookahead.contexts."
        )
    first = next(contexts())
    players = [target, partner] if search.keep or first.is_fresh else [target]
    judges = [judge] if judge else []
    users = {
        f"lookahead.{one.name}": (getattr(settings, one.name) or settings.target, one)
        for one in players
    }
    # Nobody thinks in a rollout, so the partner's thought is no mismatch.
    if settings.partner and settings.partner.adapter and "lookahead.partner" in users:
        record = settings.partner.adapter.adapter.record
        if record and record.style and record.style.thought:
            as_trained = ThoughtConfig.model_validate({"kind": record.style.thought}).build()
            users["lookahead.partner"] = (
                settings.partner,
                structs.replace(partner, thought=as_trained),
            )
    if not settings.partner:
        users.pop("lookahead.partner", None)
    adapters = check_adapters(config, users, prompts, ())
    opening_calls = settings.context_turns if first.is_fresh else 0
    return Plan(
        meaning=Meaning(
            job="lookahead",
            seed=config.seed,
            rules={"action_types": list(action_types)},
            has_tested_seats=False,
            method=for_record(search) | {"context_turns": settings.context_turns},
            policies=describe(players, config, prompts),
            judges=describe(judges, config, prompts),
        ),
        templates=templates_of([*players, *judges], prompts),
        tasks=list(tasks.values()),
        credit=source.credit,
        planned={Lookahead.kind: len(known) + num_new},
        todo={Lookahead.kind: num_todo},
        max_calls={Lookahead.kind: opening_calls + search.max_calls(thinks=bool(target.thought))},
        samples=_questions(unit(first), sample_episode(first.task)),
        rehearsals=(
            question
            for episode in varied_episodes(tasks.values())
            for seat in (0, 1)
            for question in _questions(
                unit(structs.replace(first, task=episode.task, target_seat=seat)), episode
            )
        ),
        streams=lambda _: [(unit(one) for one in contexts() if one.id not in stored.done)],
        adapters=adapters.by_model,
        cohorts=[Cohort([unit(first)], num_own, num_todo)],
        notes=[*source.notes, *notes],
        warnings=adapters.warnings + _evaluation_warning(tasks.values()),
    )


def _evaluation_warning(tasks: Iterable[Task]) -> list[str]:
    used = sum(one in evaluation_scenarios() for one in {task.scenario for task in tasks})
    return [f"these contexts are from {used:,} of SOTOPIA's evaluation scenarios."] * bool(used)


def _judge(config: Config, settings: LookaheadConfig) -> RolloutJudgeConfig:
    model = config.judge[0].model if config.judge else (settings.partner or settings.target).model
    return settings.judge or RolloutJudgeConfig(model=model)


def _questions(unit: Lookahead, episode: Episode) -> list[Question[Any]]:
    """One of each sort that the unit asks."""
    questions = unit.thinker().rehearsals(episode)
    if unit.judge or unit.context.is_fresh:
        questions += [agent.question(episode) for agent in unit.agents()]
    return [*questions, unit.judge.question(episode)] if unit.judge else questions
