"""Reads SOTOPIA-π's published `human_eval` folder: ratings, episodes and GPT-4's scores."""

import json
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from duologue.core.tasks import NUM_SEATS
from duologue.data.credit import PUBLISHED_CREDIT
from duologue.data.imported.episodes import ImportedEpisode
from duologue.data.imported.moves import stop_reason
from duologue.data.imported.record import EpisodeRecord
from duologue.data.imported.scenes import Scene, build_task
from duologue.data.imported.verdicts import read_verdict
from duologue.data.ratings.cells import Row, read_rows
from duologue.data.ratings.stored import PUBLIC, RaterQuestion, Rating
from duologue.data.ratings.transcripts import read_prompt, read_turns
from duologue.errors import InputError
from duologue.files import read_document
from duologue.hashing import digest
from duologue.judging.dimensions import SOTOPIA_EVAL
from duologue.validation import validate

CREDIT = (
    "The human ratings were given by the raters whom the authors of SOTOPIA-π recruited on "
    f"Prolific, and were published by those authors. {PUBLISHED_CREDIT}"
)
SUFFIX = "_final.csv"
EPISODE_FILES = "GPT3.5-*/*.json"
JUDGE_SCORES = "complete_gpt_score.json"
# Everyone's partner, as the episodes and as the ratings' files call it.
_PARTNER_MODEL, _PARTNER = "gpt-3.5-turbo", "gpt3.5"


class Published(NamedTuple):
    """The episodes and ratings of the `human_eval` folder."""

    episodes: list[ImportedEpisode]
    ratings: list[Rating]
    warnings: list[str]


class _Log(NamedTuple):
    where: str
    fields: dict[str, Any]
    scene: Scene
    turns: str


def holds_ratings(path: Path) -> bool:
    return any(path.glob(f"*{SUFFIX}")) and any(path.glob(EPISODE_FILES))


def read_published(folder: Path) -> Published:
    """A tested policy is named after its file of ratings, since `models` does not tell which."""
    if not holds_ratings(folder):
        raise InputError(
            f"{folder}: should be SOTOPIA-π's human_eval folder, with files such as gpt4{SUFFIX} "
            f"and the episodes in {EPISODE_FILES}."
        )
    paths = {path.stem: path for path in folder.glob(EPISODE_FILES)}
    logs: dict[str, _Log] = {}
    policies: dict[str, str] = {}
    ratings, reworded = [], set()
    for path in sorted(folder.glob(f"[!.]*{SUFFIX}")):
        policy = path.name.removesuffix(SUFFIX)
        for row in read_rows(path, "pk"):
            if (id := row.text("pk")) not in paths:
                raise InputError(
                    f"{row.where}, column pk: no folder GPT3.5-* has '{id[:40]}.json'. "
                    "Add the episode, or remove the row."
                )
            if policies.setdefault(id, policy) != policy:
                raise InputError(
                    f"{row.where}, column pk: {policies[id]}{SUFFIX} rates this episode too. "
                    "Keep its ratings in one file."
                )
            logs[id] = logs.get(id) or _read_log(paths[id])
            ratings += _ratings(row, id.lower(), f"{policy}-row-{row.number}")
            if _scenario_shown(row) not in (None, logs[id].scene.scenario):
                reworded.add(id)
    if not ratings:
        raise InputError(f"{folder}: its files *{SUFFIX} hold no rating. Copy them again.")
    rewards, owners = read_judge_scores(folder), _scenario_of_each_id(logs)
    episodes = [
        _episode(id, log, policies[id], rewards.get(id), owners) for id, log in logs.items()
    ]
    warning = (
        f"For {len(reworded)} of the episodes, the ratings record another text of the scenario "
        "than the episode does. Judges read the episode's."
    )
    return Published(episodes, ratings, [warning] if reworded else [])


def read_judge_scores(folder: Path) -> dict[str, list[Any]]:
    """Each seat's scores by episode. The file is optional."""
    path = folder / JUDGE_SCORES
    scores = read_document(path) if path.exists() else {}
    if not isinstance(scores, dict) or not all(isinstance(one, dict) for one in scores.values()):
        raise InputError(f"{path}: should map each episode's id to agent1's and agent2's scores.")
    seats = [f"agent{seat + 1}" for seat in range(NUM_SEATS)]
    return {id: [entry.get(seat) for seat in seats] for id, entry in scores.items()}


def _read_log(path: Path) -> _Log:
    fields = read_document(path)
    if not isinstance(fields, dict) or not isinstance(fields.get("rewards_prompt"), str):
        raise InputError(f"{path}: rewards_prompt: Missing. It holds the transcript.")
    return _Log(
        str(path), fields, *read_prompt(fields["rewards_prompt"], f"{path}: rewards_prompt")
    )


def _ratings(row: Row, episode_id: str, rater: str) -> list[Rating]:
    """The files do not say who gave a row, so each row has a rater of its own."""
    ratings = []
    for seat in range(NUM_SEATS):
        for name, one in SOTOPIA_EVAL.items():
            if (score := row.score(f"{name}_{seat + 1}", *one.whole_range)) is not None:
                asked = RaterQuestion(episode_id, seat, name, *one.whole_range)
                note = row.text(f"{name}_reasoning_{seat + 1}")
                ratings.append(Rating(asked, rater, PUBLIC, score, note=note))
    return ratings


def _scenario_shown(row: Row) -> str | None:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        return str(json.loads(row.text("data"))["scenario"]).strip()
    return None


def _scenario_of_each_id(logs: dict[str, _Log]) -> dict[str, str]:
    """A few episodes show another scenario than their `environment`. The commonest keeps the id."""
    texts = defaultdict[str, Counter[str]](Counter)
    for log in logs.values():
        texts[str(log.fields.get("environment"))][log.scene.scenario] += 1
    return {id: counts.most_common(1)[0][0] for id, counts in texts.items()}


def _episode(
    id: str, log: _Log, policy: str, rewards: list[Any] | None, owners: dict[str, str]
) -> ImportedEpisode:
    where, scene, environment = log.where, log.scene, log.fields.get("environment")
    is_own = environment and owners[str(environment)] == scene.scenario
    fields = {
        "environment": environment if is_own else digest(scene.scenario),
        "models": log.fields.get("models"),
        "rewards": rewards,
        "social_interactions": "",
    }
    record = validate(EpisodeRecord, fields, where)
    if len(record.models) != 1 + NUM_SEATS or _PARTNER_MODEL not in record.models[1:]:
        raise InputError(
            f"{where}: models: should be the judge and two seats, one {_PARTNER_MODEL}."
        )
    judge, *models = record.models
    episode = read_turns(log.turns, build_task(scene, record, where), f"{where}: rewards_prompt")
    seats = tuple(_PARTNER if model == _PARTNER_MODEL else policy for model in models)
    verdict = read_verdict(record, scene.names, f"{JUDGE_SCORES}: {id}")
    return ImportedEpisode(id.lower(), episode, stop_reason(record, episode), seats, judge, verdict)
