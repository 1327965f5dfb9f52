import asyncio


class BestOfN:
    """Draws `n` actions, imagines the partner's answer to each, and plays the best."""

    def __init__(self, n=4):
        self.n = n

    async def act(self, turn):
        async def worth(action):
            return await turn.score(await turn.simulate(action))

        actions = await turn.sample(self.n)
        scores = await asyncio.gather(*map(worth, actions))
        turn.note(scores=scores)
        return actions[scores.index(max(scores))]
