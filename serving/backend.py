"""What a back end offers, and the faults after which a request is worth sending again."""

from typing import Protocol

from duologue.core.model import ChatReply, ChatRequest
from duologue.errors import ModelError


class PassingFault(ModelError):
    """The same request may well succeed later."""

    def __init__(self, reason: str, detail: str, retry_after_s: float | None = None) -> None:
        super().__init__(reason, detail)
        self.retry_after_s = retry_after_s


class Backend(Protocol):
    """Picklable until first used, so that the driver can check it and hand it to the actors."""

    async def complete(self, request: ChatRequest) -> ChatReply:
        """One attempt. Raises `ModelError`."""
        ...

    async def close(self) -> None: ...
