"""Finds an episode's task among known profiles, which say more than the episode itself."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from duologue.core.tasks import Character, Scenario, Task, in_family_order
from duologue.data.catalog import Catalog, make_task
from duologue.data.imported.record import EpisodeRecord
from duologue.envs.sotopia.markup import mend_goal_tags


class Profiles:
    """An index of a catalog that matches logged episodes to tasks, by id or by text."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._by_words = {_words([one.text, *one.goals]): one for one in catalog.scenarios.values()}
        self._by_name: dict[str, list[Character]] = {}
        for character in catalog.characters.values():
            self._by_name.setdefault(character.name, []).append(character)
        self._listed = {(task.scenario, task.characters): task for task in catalog.tasks.values()}

    def task_of(self, record: EpisodeRecord, names: Sequence[str]) -> Task | None:
        """Only if nothing in the record contradicts it."""
        scenario = self._scenario(record, names)
        cast = tuple(filter(None, (self._character(record, name) for name in names)))
        if scenario is None or len(cast) < len(names):
            return None
        task = self._listed.get((scenario, cast)) or make_task(scenario, cast)
        # The episode was played under the log's names, which may put the family name last.
        played = (
            replace(one, name=" ".join(n.split())) for one, n in zip(cast, names, strict=True)
        )
        return replace(task, characters=tuple(played))

    def _scenario(self, record: EpisodeRecord, names: Sequence[str]) -> Scenario | None:
        by_id = self._catalog.scenarios.get(record.environment_id or "")
        if not record.scenario:
            return by_id
        words = _words([record.scenario, *(record.social_goals.get(name, "") for name in names)])
        if by_id and _words([by_id.text, *by_id.goals]) == words:
            return by_id
        return self._by_words.get(words)

    def _character(self, record: EpisodeRecord, name: str) -> Character | None:
        background = _words([record.agents_background.get(name, "")])[0]
        spellings = dict.fromkeys([" ".join(name.split()), in_family_order(name)])
        for character in (one for key in spellings for one in self._by_name.get(key, ())):
            told = _words([character.public_info, character.personality, character.secret])
            fits = any(told) and all(text in background for text in told)
            if fits or character.id in record.agent_ids:
                return character
        return None


def _words(texts: Iterable[str]) -> tuple[str, ...]:
    return tuple(" ".join(mend_goal_tags(text).split()) for text in texts)
