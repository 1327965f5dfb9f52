VERDICT = {
    "type": "object",
    "properties": {"flaw": {"type": "string", "maxLength": 400}, "rewrite": {"type": "boolean"}},
    "required": ["flaw", "rewrite"],
    "additionalProperties": False,
}


class SelfCritique:
    """Has a second model review each draft, and rewrites the drafts that it finds wanting."""

    def __init__(self, critic):
        self.critic = critic

    async def act(self, turn):
        draft = await turn.ask_model()
        if draft["action_type"] != "speak":
            return draft
        people, me = turn.view.participants, turn.view.participants[turn.seat]
        said = "".join(f"{people[move.seat].name}: {move.argument!r}\n" for move in turn.moves)
        scene = (
            f"{turn.view.scenario}\n{me.name}'s goal: {me.goal}\n\n{said}\n"
            f"{me.name} is about to say: {draft['argument']!r}\n"
        )
        question = "Name its main flaw, and say whether it needs a rewrite. Reply in JSON."
        verdict = await turn.ask(scene + question, model=self.critic, schema=VERDICT)
        turn.note(draft=draft["argument"], **verdict)
        if not verdict["rewrite"]:
            return draft
        request = f"Its flaw: {verdict['flaw']!r}\nRewrite it. Reply with the new words alone."
        return {"action_type": "speak", "argument": await turn.ask(scene + request, max_chars=2000)}
