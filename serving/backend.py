"""The interface of a model back end, and the error after which a request is worth a retry."""

from typing import Protocol

from duologue.core.model import ChatReply, ChatRequest
from duologue.errors import ModelError


class TransientError(ModelError):
    """A fault after which the same request may well succeed."""

    def __init__(self, reason: str, detail: str, retry_after_s: float | None = None) -> None:
        super().__init__(reason, detail)
        self.retry_after_s = retry_after_s


class Backend(Protocol):
    """A client of one model. It pickles until first used, so the driver can send it to actors."""

    async def complete(self, request: ChatRequest) -> ChatReply:
        """One attempt. Raises `ModelError`."""
        ...

    async def close(self) -> None: ...
