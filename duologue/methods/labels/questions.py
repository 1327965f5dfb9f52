"""What the labeller is asked. Each question's answer is rows of its table."""

import re
from collections.abc import Mapping
from typing import Any, ClassVar

from msgspec import Struct

from duologue.core.episode import Episode
from duologue.core.forms import Form, OneOf, Rows, Whole, Words, filled_in, schema_of
from duologue.core.model import Sampling, Schema
from duologue.core.roles import Role
from duologue.core.tasks import Task
from duologue.core.transcript import quote, transcript
from duologue.envs.sotopia.views import judge_view
from duologue.methods.labels.files import MAX_DESCRIPTION_CHARS, MAX_LABEL_CHARS, SCENARIO_TYPES
from duologue.prompts import Prompts

STATE_DIMENSIONS = ("belief", "desire", "intention", "emotion", "knowledge", "other")
MAX_LABELS_OF_AN_OUTCOME = 3
Row = dict[str, Any]

_SENTENCE_END = re.compile(
    r"(?<!\bMr)(?<!\bMs)(?<!\bDr)(?<!\bSt)(?<!\bvs)(?<!\bMrs)(?<!\bProf)(?<!\be\.g)(?<!\bi\.e)"
    r"[.!?\u2026][\"')\]\u201d\u2019]*(?=\s+[^\sa-z])|[\u3002\uff01\uff1f]+|\n"
)


def sentences(text: str) -> tuple[str, ...]:
    """A sentence ends at a line's end, or at a stop that no lower-case letter follows."""
    ends = [found.end() for found in _SENTENCE_END.finditer(text)]
    pieces = (text[start:end].strip() for start, end in zip([0, *ends], [*ends, None], strict=True))
    return tuple(piece for piece in pieces if any(map(str.isalpha, piece))) or (text.strip(),)


class LabelQuestion(Struct, frozen=True):
    """The base of the labeller's questions. The reply becomes rows of `table`."""

    role: ClassVar[str] = "labeller"
    table: ClassVar[str]

    labeller: Role

    @classmethod
    def template(cls) -> str:
        return f"labels/{cls.table}.j2"

    @property
    def model(self) -> str:
        return self.labeller.model

    @property
    def sampling(self) -> Sampling:
        return self.labeller.sampling

    @property
    def schema(self) -> Schema:
        return Schema.of(self.table, schema_of(self.form()))

    def prompt(self, prompts: Prompts) -> str:
        return prompts.render(self.template(), **self.variables())

    def parse(self, reply: Any) -> list[Row]:
        return self.rows(filled_in(self.form(), reply))

    def form(self) -> Form:
        raise NotImplementedError

    def variables(self) -> Mapping[str, Any]:
        raise NotImplementedError

    def rows(self, fields: Row) -> list[Row]:
        return [fields]


class TypeScenario(LabelQuestion, frozen=True):
    """Asks which of the four types a scenario is."""

    table: ClassVar[str] = "scenario_types"

    task: Task

    def form(self) -> Form:
        return {"reasoning": Words(self.labeller.max_chars), "scenario_type": OneOf(SCENARIO_TYPES)}

    def variables(self) -> Mapping[str, Any]:
        return {"view": judge_view(self.task)}


class LabelSentences(LabelQuestion, frozen=True):
    """Asks for the dimension and belief order of each sentence of a mental state."""

    table: ClassVar[str] = "sentences"

    speaker: str
    partner: str
    texts: tuple[str, ...]

    def form(self) -> Form:
        one = {"dimension": OneOf(STATE_DIMENSIONS), "order": Whole(0, 2)}
        return {f"sentence_{number + 1}": one for number in range(len(self.texts))}

    def variables(self) -> Mapping[str, Any]:
        quoted = [quote(text) for text in self.texts]
        return {"speaker": self.speaker, "partner": self.partner, "sentences": quoted}

    def rows(self, fields: Row) -> list[Row]:
        pairs = zip(self.texts, fields.values(), strict=True)
        return [{"sentence": text} | labels for text, labels in pairs]


class Explain(LabelQuestion, frozen=True):
    """Asks why a seat succeeded or failed. Policy names and thoughts are hidden, for fairness."""

    table: ClassVar[str] = "explanations"

    episode: Episode
    seat: int
    outcome: str

    def form(self) -> Form:
        return {"explanation": Words(self.labeller.max_chars)}

    def variables(self) -> Mapping[str, Any]:
        view = judge_view(self.episode.task)
        moves = (move for move in self.episode.moves if move.action_type != "none")
        return {
            "view": view,
            "history": transcript(moves, self.episode.task.names),
            "name": view.participants[self.seat].name,
            "outcome": self.outcome,
        }


class Classify(Explain, frozen=True):
    """Asks which of the merged reasons explain a seat's outcome."""

    table: ClassVar[str] = "reasons"

    labels: tuple[tuple[str, str], ...]

    def form(self) -> Form:
        label = OneOf(tuple(name for name, _ in self.labels))
        reasoning = Words(self.labeller.max_chars)
        return {"reasoning": reasoning, "labels": Rows(label, MAX_LABELS_OF_AN_OUTCOME)}

    def variables(self) -> Mapping[str, Any]:
        labels = [(quote(name), text and quote(text)) for name, text in self.labels]
        return {**super().variables(), "labels": labels, "most": MAX_LABELS_OF_AN_OUTCOME}

    def rows(self, fields: Row) -> list[Row]:
        return [fields | {"labels": list(dict.fromkeys(fields["labels"]))}]


class Merge(LabelQuestion, frozen=True):
    """Asks for explanations to be merged into at most `most` labelled reasons."""

    table: ClassVar[str] = "reason_labels"

    outcome: str
    explanations: tuple[str, ...]
    most: int

    def form(self) -> Form:
        label = {"label": Words(MAX_LABEL_CHARS), "description": Words(self.labeller.max_chars)}
        return {"labels": Rows(label, self.most)}

    def variables(self) -> Mapping[str, Any]:
        quoted = [quote(text) for text in self.explanations]
        return {"outcome": self.outcome, "explanations": quoted, "most": self.most}

    def rows(self, fields: Row) -> list[Row]:
        """As their file will give them back, even from a server that ignores `maxLength`."""
        distinct: dict[str, Row] = {}
        for one in fields["labels"]:
            label = _tidy(one["label"], MAX_LABEL_CHARS)
            row = {"label": label, "description": _tidy(one["description"], MAX_DESCRIPTION_CHARS)}
            distinct.setdefault(label.casefold(), row)
        return list(distinct.values())


def _tidy(text: str, max_chars: int) -> str:
    return " ".join(text.split())[:max_chars].rstrip()


TEMPLATES = tuple(
    kind.template() for kind in (TypeScenario, LabelSentences, Explain, Merge, Classify)
)
