"""The models that a decision may use, besides language models."""

from typing import Any, NamedTuple, Protocol

from duologue.core.embedder import Embedder


class Fitter(Protocol):
    """The reward surrogate. Its requests and results are those of the method that provides it."""

    async def refit(self, request: Any) -> Any: ...


class Services(NamedTuple):
    """The embedder, and the reward surrogate if the job started one."""

    embedder: Embedder
    surrogate: Fitter | None = None

    @property
    def fitter(self) -> Fitter:
        assert self.surrogate, "this job started no surrogate"
        return self.surrogate

    async def close(self) -> None:
        """Closes the embedder's connections, if it has any. They belong to the running loop."""
        if close := getattr(self.embedder, "close", None):
            await close()
