"""The bandit controller actor: it takes a bandit's state, and returns its next choice."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from duologue.actors.handles import ActorRef, get_actor
from duologue.core.decisions import Decide, Decided, decide
from duologue.core.services import Services
from duologue.prompts import Prompts
from duologue.serving.channel import ChannelServer
from duologue.serving.embedders import Cached
from duologue.serving.services import (
    FolderSurrogateClient,
    RunFolder,
    SurrogateClient,
)


class ControllerActor(ChannelServer):
    """Holds only a cache of embeddings, so a restart loses its open decisions and no bandit.

    `addresses` are the folders of the job's cells. A session has none, and no `writer`.
    """

    def __init__(
        self,
        prompts: Prompts,
        services: Services | None,
        writer: ActorRef | None = None,
        addresses: Sequence[str] = (),
    ) -> None:
        super().__init__(lambda work: self.decide(*work))
        self._prompts, self._uncached = prompts, services
        services = services and services._replace(embedder=Cached(services.embedder))
        read = partial(_read_decisions, writer and get_actor(writer))
        folders = [RunFolder(one, partial(read, cell)) for cell, one in enumerate(addresses)]
        self._services = [_for_folder(services, one) for one in folders or [RunFolder()]]

    async def decide(self, request: Decide, cell: int = 0) -> Decided:
        return await decide(request, self._prompts, self._services[cell])

    async def close(self) -> None:
        """For a controller whose process goes on."""
        if self._uncached:
            await self._uncached.close()


def _for_folder(services: Services | None, folder: RunFolder) -> Services | None:
    if services and isinstance(services.surrogate, SurrogateClient):
        return services._replace(surrogate=FolderSurrogateClient(services.surrogate, folder))
    return services


async def _read_decisions(writer: Any, cell: int, ending: str) -> list[str]:
    """Through the writer, since a local folder exists only on the driver's node."""
    return await writer.decisions.remote(cell, ending)
