"""What a seat may read, worked out from a task's raw text without the product's own rules."""

import re


def _flat(text):
    return " ".join(text.split()).lower()


def _pieces(text):
    return [_flat(piece) for piece in re.split(r"</?\w+[^<>]*>|\n", text) if piece.strip()]


def _visible_and_hidden(task, seat):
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
    return list(map(_flat, visible)), list(map(_flat, hidden))


def leaks_in(prompts, task, seat):
    """The texts in these prompts that the seat may not read."""
    visible, hidden = _visible_and_hidden(task, seat)
    # The two seats may share words, as when both have the same goal: so count them.
    allowed = " ".join([*visible, str(task.characters[seat].age)])
    texts = map(_flat, prompts)
    return {one for text in texts for one in hidden if text.count(one) > allowed.count(one)}


def assert_nothing_leaks(prompt, task, seat):
    """Also asserts that what the seat should see is there, so an empty prompt does not pass."""
    text = _flat(prompt)
    for piece in _visible_and_hidden(task, seat)[0]:
        assert piece in text, f"{task.id}, seat {seat} lacks: {piece}"
    assert not leaks_in([prompt], task, seat), f"{task.id}, seat {seat}"
    assert not re.search(r"viewer=|</?(extra_info|\w+_hint)>", text)
