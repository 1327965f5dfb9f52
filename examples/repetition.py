import re


class Repetition:
    """Takes off a point for each tenth of a seat's phrases that it had used before."""

    def __init__(self, words=3):
        self.words = words

    async def score(self, episode):
        seats = range(len(episode.view.participants))
        return [self.of_seat(episode.moves, seat) for seat in seats]

    def of_seat(self, moves, seat):
        phrases = []
        for move in moves:
            if move.seat == seat and move.action_type == "speak":
                said = re.findall(r"[\w']+", move.argument.lower())
                starts = range(len(said) - self.words + 1)
                phrases += [tuple(said[start : start + self.words]) for start in starts]
        repeated = len(phrases) - len(set(phrases))
        score = -round(10 * repeated / max(len(phrases), 1))
        reasoning = f"{repeated} of {len(phrases)} phrases had been used before."
        return {"repetition": {"score": score, "reasoning": reasoning}}
