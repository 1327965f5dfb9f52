"""The page of file formats, template variables and reasons for failure."""

from collections.abc import Iterator, Mapping

from docs.generate.sections import Sections
from docs.generate.source import paragraphs, table
from duologue import files, prompts, yaml_loader
from duologue.config import references
from duologue.core import model, questions, replies
from duologue.core.repairs import REPAIRS
from duologue.data import dumps, records
from duologue.data.catalog import FILE_STEMS
from duologue.data.split_file import SplitFile
from duologue.serving import faults, http_client, openai_errors

MB = 2**20
RECORDS: dict[str, type[records.Record]] = {
    "scenarios": records.ScenarioRecord,
    "characters": records.CharacterRecord,
    "relationships": records.RelationshipRecord,
    "tasks": records.TaskRecord,
}


def page() -> Iterator[str]:
    yield "# Files, templates and failures"
    for part in (_formats, _tasks, _templates, _failures):
        yield from part()


def _formats() -> Iterator[str]:
    yield "## Formats and limits"
    yield from paragraphs(files.ACCEPTED)
    limits = {
        "A YAML file or template": f"{files.MAX_TEXT_BYTES // MB} MB",
        "A JSON file": f"{files.MAX_JSON_BYTES // MB} MB",
        "Nesting": f"{files.MAX_DEPTH} levels",
        "YAML": f"{files.MAX_YAML_VALUES:,} values, and {yaml_loader.MAX_KEYS:,} keys in a mapping",
        "A config": f"{references.MAX_VALUES:,} keys and values",
        "A config's `${...}` references": f"{references.MAX_REFERENCES:,} look-ups and "
        f"{references.MAX_REFERRED_CHARS:,} characters",
        "The name of a model, policy, judge or dimension": "64 letters, digits and `_.+-`",
        "A text in a task": f"{records.MAX_FIELD_CHARS:,} characters",
        "An endpoint's response": f"{http_client.MAX_REPLY_BYTES // MB} MB",
        "A stored rejected reply": f"{questions.MAX_REJECTED_CHARS:,} characters",
        "A stored server error": f"{openai_errors.MAX_ERROR_CHARS:,} characters",
        "A call's token count": f"{model.MAX_TOKEN_COUNT:,}. A larger one is stored as unknown.",
    }
    yield table(("What", "Limit"), limits.items())


def _tasks() -> Iterator[str]:
    yield "## Task files"
    yield (
        "A task file is YAML or JSON with the sections below. Each is a list, or a mapping from id "
        "to record. SOTOPIA's field names are accepted too, and those that reach no prompt, such "
        "as `big_five`, are dropped. Without `tasks`, a scenario takes all the characters if "
        "their number fits. In a folder, each section is a `.jsonl` or `.json` file, named:"
    )
    yield "\n".join(
        f"- {', '.join(f'`{one}`' for one in own[::-1])}" for own in FILE_STEMS.values()
    )
    yield from paragraphs(dumps.__doc__)[1:]
    sections = Sections()
    for name, record in RECORDS.items():
        yield from sections.describe(f"`{name}`", f"file.{name}", (record,))
    yield from sections.describe("Split files", "split", (SplitFile,))


def _templates() -> Iterator[str]:
    yield "## Template variables"
    yield _listed(prompts.VARIABLES)
    yield (
        "`view` has `scenario` and `participants`, each with `name`, `bio`, `goal` and `note` (a "
        "strategy). It holds only what its reader may see. Each line of `history` has `turn`, "
        "`name`, `action_type` and `quoted`, which is the text as a JSON string with chat control "
        "tokens escaped."
    )
    yield (
        "Templates run in a sandbox. `scene.j2`, `situation.j2`, `transcript.j2` and `evidence.j2` "
        "are parts that others include. Those under `omega/` and `labels/` get the variables "
        "that their built-in text uses, and the expert's and the restyler's also get an agent's. "
        "A group's templates are looked for under `groups/` first, and a game's under "
        "`games/` and then `groups/`."
    )


def _failures() -> Iterator[str]:
    yield "## Reasons for failure"
    groups = {
        "A bad reply is asked for again, up to `max_tries`:": replies.REJECTIONS,
        f"A refused request is sent at most {faults.MAX_REFUSALS} times:": model.REFUSED_REASONS,
        f"A request fails after {faults.MAX_TRANSIENT_FAULTS} faults while the model works. The "
        f"waits double from {faults.FIRST_BACKOFF_S:g} to {faults.MAX_BACKOFF_S:g} seconds:": (
            model.PASSING_REASONS
        ),
        "These stop the job:": model.MODEL_DOWN_REASONS,
        "These come from your own code:": model.USER_CODE_REASONS,
    }
    for introduction, reasons in groups.items():
        yield introduction
        yield _listed(reasons)
    yield (
        "Other reasons are `no_scored_pair` (a lookahead or a search scored no candidate), "
        "`diverged` (a surrogate predicted no finite number), `no_scores` (an imported episode has "
        "none) and those of [training](tables.md#trials)."
    )
    yield "## Repairs"
    yield "`calls.reply` keeps the raw reply, and `calls.removed` lists its repairs:"
    yield _listed(REPAIRS)


def _listed(meanings: Mapping[str, str]) -> str:
    return "\n".join(f"- `{name}`: {meaning}" for name, meaning in meanings.items())
