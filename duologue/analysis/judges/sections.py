"""What the report, and `duologue agreement`, show about the judges."""

from duologue.analysis.blocks import Note, Section
from duologue.analysis.judges.agreement import agreement_blocks
from duologue.analysis.judges.bias import bias_blocks
from duologue.analysis.judges.data import MAX_EPISODES, read_judge_data
from duologue.analysis.judges.people import HumanRatings, audit_blocks, validity_blocks
from duologue.analysis.study import Study
from duologue.data.ratings.public import CREDIT
from duologue.data.ratings.stored import PUBLIC

AUDIT = "audit"


def sections(study: Study) -> list[Section]:
    data = read_judge_data(study.runs)
    if data is None or data.seats.is_empty():
        return []
    people = HumanRatings(data)
    text = (
        f"These figures are from a random sample of {MAX_EPISODES:,} episodes "
        f"({data.sampled_share:.1%}), and any that people rated."
    )
    sample = [Note(text)] if data.sampled_share < 1 else []
    audit = [*audit_blocks(data, people), *validity_blocks(data)]
    if PUBLIC in data.ratings["source"]:
        audit.append(Note(CREDIT))
    agreement, bias = list(agreement_blocks(data)), list(bias_blocks(data, people))
    found = [
        Section("agreement", "Agreement between judges", agreement and [*sample, *agreement]),
        Section(AUDIT, "Judges against people", audit),
        Section("bias", "Judges' bias by length and seat", bias and [*sample, *bias]),
    ]
    return [section for section in found if section.blocks]
