"""What the workers of one trial do together. Each function also works for a single worker."""

from collections.abc import Sequence
from typing import TypeVar

import torch.distributed as dist

T = TypeVar("T")


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def own_share(items: Sequence[T]) -> Sequence[T]:
    return items[rank() :: dist.get_world_size()] if dist.is_initialized() else items


def from_all_workers(value: T) -> list[T]:
    if not dist.is_initialized():
        return [value]
    values = [value] * dist.get_world_size()
    dist.all_gather_object(values, value)
    return values
