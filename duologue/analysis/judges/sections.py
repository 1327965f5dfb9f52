"""What the report, and `duologue agreement`, show about the judges."""

from duologue.analysis.blocks import Note, Section
from duologue.analysis.judges.agreement import agreement_blocks
from duologue.analysis.judges.bias import bias_blocks
from duologue.analysis.judges.evidence import MAX_EPISODES, gather
from duologue.analysis.judges.people import People, audit_blocks, validity_blocks
from duologue.analysis.study import Study
from duologue.data.ratings.public import CREDIT
from duologue.data.ratings.stored import PUBLIC

AUDIT = "audit"


def sections(study: Study) -> list[Section]:
    evidence = gather(study.runs)
    if evidence is None or evidence.seats.is_empty():
        return []
    people = People(evidence)
    text = (
        f"These figures are from a random sample of {MAX_EPISODES:,} episodes "
        f"({evidence.sampled_share:.1%}), and any that people rated."
    )
    sample = [Note(text)] if evidence.sampled_share < 1 else []
    audit = [*audit_blocks(evidence, people), *validity_blocks(evidence)]
    if PUBLIC in evidence.ratings["source"]:
        audit.append(Note(CREDIT))
    agreement, bias = list(agreement_blocks(evidence)), list(bias_blocks(evidence, people))
    found = [
        Section("agreement", "Agreement between judges", agreement and [*sample, *agreement]),
        Section(AUDIT, "Judges against people", audit),
        Section("bias", "Judges' bias by length and seat", bias and [*sample, *bias]),
    ]
    return [section for section in found if section.blocks]
