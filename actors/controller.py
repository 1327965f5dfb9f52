"""The bandit controller actor: it takes a bandit's state, and returns its next choice."""

from duologue.actors.channel import ChannelServer
from duologue.core.decisions import Decide, Decided, decide
from duologue.core.services import Services
from duologue.prompts import Prompts
from duologue.serving.embedders import Cached
from duologue.serving.services import EmbedderClient


class ControllerActor(ChannelServer):
    """Holds only a cache of embeddings, so a restart loses its open decisions and no bandit."""

    def __init__(self, prompts: Prompts, services: Services | None) -> None:
        super().__init__(self.decide)
        self._prompts, self._embedder = prompts, services and services.embedder
        self._services = services and services._replace(embedder=Cached(services.embedder))

    async def decide(self, request: Decide) -> Decided:
        return await decide(request, self._prompts, self._services)

    async def close(self) -> None:
        """For a controller whose process goes on."""
        if isinstance(self._embedder, EmbedderClient):
            await self._embedder.close()
