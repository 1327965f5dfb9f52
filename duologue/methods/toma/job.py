"""`job: lookahead` looks ahead from many contexts, and stores every candidate."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice, product

from msgspec import structs

from duologue.agents.policy import Policy
from duologue.config.export import ExportConfig
from duologue.config.policies import PlayerConfig, ThoughtConfig
from duologue.config.schema import Config
from duologue.core.cases import Case
from duologue.core.episode import Episode
from duologue.core.tasks import NUM_SEATS, Task
from duologue.core.units import Unit
from duologue.data.held_out import evaluation_scenarios
from duologue.errors import InputError
from duologue.judging.judge import Judge, rollout_judge
from duologue.judging.rules import RuleJudge
from duologue.kinds.base import MAX_CANDIDATES, ONE_TASK, JobKind
from duologue.kinds.examples import style_of
from duologue.kinds.groups import UnitGroup
from duologue.kinds.samples import SampleTasks, go_on, spread, stored_samples
from duologue.methods.toma.config import LookaheadConfig
from duologue.methods.toma.contexts import Context, fresh_contexts
from duologue.methods.toma.export import check_options, collect_examples
from duologue.methods.toma.filtering import FilterRule, check_threshold, default_threshold
from duologue.methods.toma.lookahead import Lookahead
from duologue.methods.toma.show import list_contexts, show_context
from duologue.methods.toma.sources import (
    choose_contexts,
    excluded_scenarios,
    fresh_source,
    most_contexts,
    stored_source,
)
from duologue.methods.toma.stored import candidate_counts
from duologue.methods.toma.tables import TOMA_TABLES
from duologue.store.dataset import Style
from duologue.store.folder import Folder
from duologue.store.manifest import Manifest, for_record
from duologue.store.snapshot import Snapshot
from duologue.terminal import Printable, make_table


class LookaheadJob(JobKind):
    """Looks ahead from many contexts, and stores every candidate."""

    name = "lookahead"
    Settings = LookaheadConfig
    tables = TOMA_TABLES
    transcript_table = "contexts"
    reads_policies = has_episodes = is_evaluation = False

    @classmethod
    def check_config(cls, config: Config) -> None:
        super().check_config(config)
        if (
            not (config.settings.judge or config.game)
            and config.judge
            and not config.judge[0].model
        ):
            raise ValueError("lookahead.judge: Missing, and judge has no model to lend. Name one.")

    @classmethod
    def adapter_users(cls, config: Config) -> dict[str, tuple[PlayerConfig, Policy]]:
        settings = config.settings
        (target, partner), own = settings.players(), settings.partner
        users = {"lookahead.target": (settings.target, target)} if settings.target.adapter else {}
        if own and own.adapter:
            # Nobody thinks in a rollout, so the partner's thought is no mismatch.
            record = own.adapter.adapter.record
            if kind := record and record.style and record.style.thought:
                thought = ThoughtConfig.model_validate({"kind": kind}).build()
                partner = structs.replace(partner, thought=thought)
            users["lookahead.partner"] = (own, partner)
        return users

    def prepare(self) -> None:
        config, settings = self.config, self.settings
        (target, partner), search = settings.players(), settings.search
        judge, game = _judge(config, settings) if search.keep else None, config.game
        if judge and search.keep:
            check_threshold(settings.threshold, judge, "lookahead.threshold")
            options = {"threshold": default_threshold(judge)} | settings.filter_options
            search = structs.replace(search, keep=FilterRule(**options))
        action_types = config.env.action_types
        self._unit = lambda one: Lookahead(
            one, target, partner, judge, search, action_types, config.seed, game
        )
        self._contexts, total = self._choose_contexts()
        left, planned = self.count_left(self.name, (one.id for one in self._contexts()), total)
        self.groups = [UnitGroup(self.name, total, left, self._examples)]
        self.planned = {self.name: planned}
        if others := planned - total:
            self.messages.append(
                f"{self.stored.folder.label} also holds {others:,} other contexts, which an export "
                "includes."
            )
        if settings.source and config.tasks.limit:
            self.messages.append(
                "tasks.limit does nothing to stored contexts. Their number is lookahead.contexts."
            )
        self.warnings += _evaluation_warning(self.tasks)
        self.fingerprint = self.describe(
            [target, partner] if search.keep or not settings.source else [target],
            [judge] if judge else [],
            env=game or {"action_types": action_types},
            method=for_record(search) | {"context_turns": settings.context_turns},
        )

    def _choose_contexts(self) -> tuple[Callable[[], Iterator[Context]], int]:
        """A way to list them, and their number. Sets the job's tasks."""
        settings, seed = self.settings, self.config.seed
        self._coming_episodes = None
        if earlier := self.awaited(settings.source or self.config.tasks.source):
            excluded_scenarios(self)  # So that a mistake there costs no earlier stage's work.
            stand_in = self.choose_tasks(ONE_TASK if settings.source else self.config.tasks)
            self.tasks, self.sample_tasks, self.credit = stand_in.distinct, stand_in.samples, None
            if settings.source:
                if not (episodes := earlier.episodes_to_come):
                    raise InputError(f"lookahead.source: {settings.source} will hold no episode.")
                self._coming_episodes, self.sample_tasks = episodes, episodes.tasks
            total = most_contexts(settings, self.sample_tasks.num_scenarios, self._coming_episodes)
            return lambda: fresh_contexts(self.tasks, seed, settings.context_turns, total), total
        source = (
            stored_source(settings, seed, self.config.game)
            if settings.source
            else fresh_source(self)
        )
        chosen = choose_contexts(source, self)
        tasks: dict[str, Task] = {}
        for context in chosen.contexts():
            tasks[context.task.id] = context.task
            if len(tasks) == chosen.max_tasks:
                break
        self.tasks, self.credit = list(tasks.values()), source.credit
        self.sample_tasks = SampleTasks.of(self.tasks)
        self.messages += chosen.notes
        return chosen.contexts, chosen.total

    def _examples(self, tasks: Sequence[Task], case: Case | None) -> list[Unit]:
        """An opening of each length, or for a bound the longest."""
        longest, target = self.settings.context_turns, self.settings.target
        lengths = [longest] if case and case.is_bound else range(1, longest + 1)
        chars = (case or Case.EXPECTED).text_chars(target.max_tokens, target.max_chars)
        if case and case.is_bound and self.settings.source:
            source = self._coming_episodes or stored_samples(Folder(self.settings.source))
            chars = (
                max((len(one.argument) for one in source.longest.moves), default=0) if source else 0
            )

        def context(task: Task, length: int) -> Context:
            is_stored = self.settings.source and not task.is_game
            moves = go_on(Episode(task), length, chars).moves if is_stored else ()
            return Context("", task, length, length % task.num_seats, moves)

        if self.config.game and self.settings.source and not self._coming_episodes:
            # A game's moves cannot be made up, so the real contexts stand for themselves.
            real = sorted(islice(self._contexts(), MAX_CANDIDATES), key=lambda one: one.num_turns)
            return [
                self._unit(one) for one in (real[-1:] if case and case.is_bound else spread(real))
            ]

        pairs = product(tasks, lengths if case else lengths[:2])
        # Only a game's calls depend on chance. With one seed, a grid's replicates share dry runs.
        seed = self.config.seed if self.config.game else 0
        return [structs.replace(self._unit(context(*one)), run_seed=seed) for one in pairs]

    @property
    def has_fractions(self) -> bool:
        """In a group, the partner's score is the mean of the other seats'."""
        return super().has_fractions or any(task.num_seats > NUM_SEATS for task in self.tasks)

    def streams(self, snapshot: Snapshot) -> list[Iterator[Unit]]:
        return [(self._unit(one) for one in self._contexts() if one.id not in self.stored.done)]

    def examples_to_come(self, wanted: ExportConfig | None) -> tuple[Style, int] | None:
        if not wanted:
            return None
        check_options(wanted, self.config.out)
        search, thought = self.settings.search, self.settings.thought
        variant = wanted.variant or ("joint" if thought else "utterance")
        has_states, has_actions = (
            bool(thought) and variant != "utterance",
            variant != "mental-state",
        )
        each = has_states + has_actions
        if wanted.format == "sft" and search.keep:
            each = search.states * (has_states + has_actions * search.utterances)
        target, kind = self.fingerprint.policies["target"], thought.kind if has_states else None
        return style_of(target, self.fingerprint, variant, kind), self.groups[0].total * each

    def explain_changes(self, changes: list[str]) -> tuple[list[str], str]:
        changes = [re.sub(r"^method\.keep\.", "lookahead.", line) for line in changes]
        if not all(line.startswith("lookahead.") for line in changes):
            return super().explain_changes(changes)
        options = (line.partition(":")[0].removeprefix("lookahead.") for line in changes)
        flags = " ".join(f"--{option.replace('_', '-')} VALUE" for option in options)
        return changes, (
            "This needs no new run, since every candidate is stored with its scores. Undo the "
            f"change, and choose when you export: duologue export {self.stored.folder.label} "
            f"{flags} --out FILE. In a pipeline, set the same key under export."
        )

    @classmethod
    def status(cls, snapshot: Snapshot, manifest: Manifest) -> Iterator[Printable]:
        if snapshot.done:
            threshold = (manifest.fingerprint.method["keep"] or {}).get("threshold")
            figures = candidate_counts(snapshot.scan("candidates"), threshold)
            headers = ["Candidates", "Scored", "At the threshold", "Kept", "Mean score"]
            yield make_table([*headers, "Of the kept"], figures.rows(), 0)

    list_items = staticmethod(list_contexts)
    show_item = staticmethod(show_context)
    training_examples = staticmethod(collect_examples)


def _evaluation_warning(tasks: Iterable[Task]) -> list[str]:
    used = sum(one in evaluation_scenarios() for one in {task.scenario for task in tasks})
    return [f"these contexts are from {used:,} of SOTOPIA's evaluation scenarios."] * bool(used)


def _judge(config: Config, settings: LookaheadConfig) -> Judge:
    if settings.judge:
        return settings.judge.build("lookahead.judge")
    if config.game:
        return RuleJudge.of(config.game, as_reward=True)
    model = config.judge[0].model if config.judge else (settings.partner or settings.target).model
    return rollout_judge(model)
