"""The bandit controller actor: it takes a bandit's state, and returns its next choice."""

from duologue.actors.channel import ChannelServer
from duologue.core.decisions import Decide, Decided, decide
from duologue.core.services import Services
from duologue.prompts import Prompts
from duologue.serving.embedders import Cached


class ControllerActor(ChannelServer):
    """Holds only a cache of embeddings, so a restart loses its open decisions and no bandit."""

    def __init__(self, prompts: Prompts, services: Services) -> None:
        super().__init__(self._decide)
        self._prompts = prompts
        self._services = services._replace(embedder=Cached(services.embedder))

    async def _decide(self, request: Decide) -> Decided:
        return await decide(request, self._prompts, self._services)
