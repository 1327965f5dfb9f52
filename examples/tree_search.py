import asyncio


class TreeSearch:
    """Tries `width` actions at each of its next `depth` turns, and follows the best line."""

    def __init__(self, width=2, depth=2):
        self.width, self.depth = width, depth

    async def act(self, turn):
        actions, values = await self.expand(turn, None, self.depth)
        turn.note(values=values)
        return actions[values.index(max(values))]

    async def expand(self, turn, node, depth):
        async def value(action):
            child = await turn.simulate(action, after=node)
            if depth == 1 or not child.is_own_turn:
                return await turn.score(child)
            _, below = await self.expand(turn, child, depth - 1)
            return max(below)

        actions = await turn.sample(self.width, after=node)
        return actions, await asyncio.gather(*map(value, actions))
