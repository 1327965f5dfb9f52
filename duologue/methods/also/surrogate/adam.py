"""Adam over a stack of agents that differ in their weight decay and in the steps they have taken.

In names, a is the agents and p one parameter's numbers, flattened and padded.
"""

import math
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

import torch
from torch import Tensor

from duologue.methods.also.surrogate.network import Tensors

BETAS = (0.9, 0.999)
EPSILON = 1e-8
MAX_WEIGHT_DECAY = 0.01
# Each agent's numbers start on a cache line and fill whole SIMD registers. Otherwise its place in
# the stack would decide which of them a kernel's scalar remainder handles, and so the rounding.
ALIGNMENT_NUMBERS = 16


class _Buffers(NamedTuple):
    """One tensor for each parameter, in the order that the fused kernel takes."""

    weights: list[Tensor]
    gradients: list[Tensor]
    means: list[Tensor]
    squares: list[Tensor]


class _Group(NamedTuple):
    """Neighbours with equally many samples, and so one decay and one count of steps."""

    first: int
    num_samples: int
    buffers: _Buffers


class StackedAdam:
    """Adam for many agents' stacked weights. A step may cover only the first few agents."""

    def __init__(
        self, starts: Sequence[Tensors], nums_samples: Sequence[int], like: Tensor
    ) -> None:
        self._shapes = {name: weight.shape for name, weight in starts[0].items()}
        self._nums_samples = list(nums_samples)
        self._steps = {count: like.new_zeros((), dtype=torch.float32) for count in nums_samples}
        sizes = [
            math.ceil(shape.numel() / ALIGNMENT_NUMBERS) * ALIGNMENT_NUMBERS
            for shape in self._shapes.values()
        ]
        self._buffers = _Buffers(
            *([like.new_zeros(len(starts), size) for size in sizes] for _ in _Buffers._fields)
        )
        self._make_views()
        for name, stacked in self.weights.items():
            stacked.copy_(torch.stack([start[name] for start in starts]))

    def step(self, num_agents: int, learning_rate: float) -> None:
        """Calls the kernel behind `Adam(fused=True)`, whose wrapper costs more than small steps."""
        for first, num_samples, buffers in self._groups:
            if first >= num_agents:
                break
            steps = self._steps[num_samples].add_(1)
            torch._fused_adam_(
                buffers.weights,
                buffers.gradients,
                buffers.means,
                buffers.squares,
                [],
                [steps] * len(self._shapes),
                lr=learning_rate,
                beta1=BETAS[0],
                beta2=BETAS[1],
                weight_decay=MAX_WEIGHT_DECAY / num_samples,
                eps=EPSILON,
                amsgrad=False,
                maximize=False,
            )

    def keep(self, agents: list[int]) -> None:
        self._nums_samples = [self._nums_samples[agent] for agent in agents]
        agents_a = torch.tensor(agents, device=self._buffers.weights[0].device)
        for buffer in (self._buffers.weights, self._buffers.means, self._buffers.squares):
            buffer[:] = [stacked_ap.index_select(0, agents_a) for stacked_ap in buffer]
        gradients = self._buffers.gradients
        gradients[:] = [stacked_ap[: len(agents)] for stacked_ap in gradients]
        self._make_views()

    def _make_views(self) -> None:
        self.weights = self._shaped(self._buffers.weights)
        self.gradients = self._shaped(self._buffers.gradients)
        self._groups = []
        first = 0
        for num_samples, members in groupby(self._nums_samples):
            end = first + len(list(members))
            views = ([stacked_ap[first:end] for stacked_ap in buffer] for buffer in self._buffers)
            self._groups.append(_Group(first, num_samples, _Buffers(*views)))
            first = end

    def _shaped(self, buffer: list[Tensor]) -> Tensors:
        return {
            name: stacked_ap[:, : shape.numel()].unflatten(1, shape)
            for (name, shape), stacked_ap in zip(self._shapes.items(), buffer, strict=True)
        }
