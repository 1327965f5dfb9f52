"""What a seat may read, worked out from a task's raw text without the product's own rules."""

import re


def _flat(text):
    return " ".join(text.split()).lower()


def _pieces(text):
    return [_flat(piece) for piece in re.split(r"</?\w+[^<>]*>|\n", text) if piece.strip()]


def assert_nothing_leaks(prompt, task, seat):
    """Also asserts that what the seat should see is there, so an empty prompt does not pass."""
    scenario, own, partner = task.scenario, task.characters[seat], task.characters[1 - seat]
    for_others = rf'<p viewer="(?:environment|agent_{1 - seat})">(.*?)</p>'
    public = [str(partner.age), partner.occupation, partner.pronouns, partner.public_info]
    visible = [
        *_pieces(re.sub(for_others, "\n", scenario.text, flags=re.S)),
        *_pieces(scenario.goals[seat]),
        *[own.secret, own.personality, own.public_info, own.occupation, own.pronouns],
    ]
    hidden = [
        partner.secret,
        *re.findall(for_others, scenario.text, re.S),
        *(piece for piece in _pieces(scenario.goals[1 - seat]) if len(piece) > 3),
    ]
    (visible if scenario.relationship >= 2 else hidden).extend(public)
    (visible if scenario.relationship >= 3 else hidden).append(partner.personality)

    text = _flat(prompt)
    # The two seats may share words, as when both have the same goal: so count them.
    allowed = " ".join(map(_flat, [*visible, str(own.age)]))
    for piece in map(_flat, visible):
        assert piece in text, f"{task.id}, seat {seat} lacks: {piece}"
    for piece in map(_flat, hidden):
        assert text.count(piece) <= allowed.count(piece), f"{task.id}, seat {seat} sees: {piece}"
    assert not re.search(r"viewer=|</?(extra_info|\w+_hint)>", text)
