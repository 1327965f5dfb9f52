"""Trains many agents' networks in one batch, each exactly as it would be trained alone.

In names, a is the agents, n an agent's samples, f the features, e the epochs, m an epoch's
minibatches and r their rows.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from duologue.core.embedder import Floats
from duologue.methods.also.surrogate.adam import StackedAdam
from duologue.methods.also.surrogate.network import ForwardPass, Tensors
from duologue.methods.also.surrogate.requests import Network

FINAL_RATE_SHARE = 0.01
PLATEAU_LOSS_CHANGE = 1e-5
PATIENCE_EPOCHS = 10
# Minibatches are padded to a multiple of this, so that buffers of unlike sizes can share a batch
# and every agent's rows are aligned alike in memory, which the rounding in BLAS depends on.
ROW_MULTIPLE = 8


class TrainingSet(NamedTuple):
    """One agent's refit. It has at least one sample, and `seed` orders the samples."""

    start: Tensors
    inputs_nf: Floats
    rewards_n: Floats
    seed: int


class Trained(NamedTuple):
    """One agent's weights after a refit, with its epochs and last loss."""

    weights: Tensors
    epochs: int
    loss: float | None


def count_rows(network: Network, num_samples: int) -> int:
    """A minibatch's padded size. Padding changes rounding, so batch-mates have no say in it."""
    return math.ceil(min(network.batch_size, num_samples) / ROW_MULTIPLE) * ROW_MULTIPLE


def draw_orders(num_samples: int, num_epochs: int, seed: int) -> NDArray[np.int64]:
    """Each epoch's shuffle, from a stream apart from the one that draws the weights."""
    ordered_en = np.tile(np.arange(num_samples), (num_epochs, 1))
    return np.random.default_rng([seed, 1]).permuted(ordered_en, axis=1)


def train(
    network: Network, training_sets: Sequence[TrainingSet], device: torch.device
) -> list[Trained]:
    """The training sets agree in `count_rows`. An agent that stops early leaves the batch."""
    # With the longest buffers first, the agents that have a given minibatch are the first few.
    places = sorted(
        range(len(training_sets)), key=lambda place: -len(training_sets[place].rewards_n)
    )
    batch = _Batch(network, [training_sets[place] for place in places], device)
    results: dict[int, Trained] = {}
    epoch = 0
    while places:
        # Reading the counts waits for the device, so run on until an agent could next stop.
        next_stop = min(epoch + PATIENCE_EPOCHS - max(batch.plateau_epochs), network.max_epochs)
        batch.run(range(epoch, next_stop))
        epoch = next_stop
        going = []
        for agent, place in enumerate(places):
            if batch.plateau_epochs[agent] < PATIENCE_EPOCHS and epoch < network.max_epochs:
                going.append(agent)
            else:
                results[place] = Trained(batch.copy_weights(agent), epoch, batch.losses[agent])
        if 0 < len(going) < len(places):
            batch.keep(going)
        places = [places[agent] for agent in going]
    return [results[place] for place in range(len(training_sets))]


def _learning_rate(network: Network, epoch: int) -> float:
    cosine = (1 + math.cos(math.pi * epoch / network.max_epochs)) / 2
    return network.learning_rate * (FINAL_RATE_SHARE + (1 - FINAL_RATE_SHARE) * cosine)


class _Batch:
    """The agents still training. Their samples lie end to end, and minibatches pick from them."""

    def __init__(
        self, network: Network, training_sets: Sequence[TrainingSet], device: torch.device
    ) -> None:
        def place(array: NDArray) -> Tensor:
            return torch.from_numpy(array.astype(network.precision, copy=False)).to(device)

        self._network = network
        starts, inputs, rewards, seeds = zip(*training_sets, strict=True)
        self._sizes = [len(rewards_n) for rewards_n in rewards]
        self._inputs_nf = place(np.concatenate(inputs))
        self._rewards_n = place(np.concatenate(rewards))
        picks_emar, is_real_mar = self._lay_out(seeds)
        self._picks_emar = torch.from_numpy(picks_emar).to(device)
        self._is_real_mar = place(is_real_mar)
        self._slopes_per_error_mar = place(
            2 * is_real_mar / is_real_mar.sum(2, keepdims=True).clip(min=1)
        )
        self._sizes_a = place(np.array(self._sizes))
        self._losses_a = torch.full_like(self._sizes_a, torch.inf)
        self._plateau_epochs_a = torch.zeros_like(self._sizes_a)
        self._adam = StackedAdam(starts, self._sizes, self._sizes_a)
        self.losses = [math.inf] * len(training_sets)
        self.plateau_epochs = [0] * len(training_sets)

    def _lay_out(self, seeds: Sequence[int]) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """Padding repeats one of the agent's own samples, with no weight in the loss."""
        network, longest = self._network, self._sizes[0]
        minibatches_n, rows_n = np.divmod(np.arange(longest), network.batch_size)
        shape_mar = minibatches_n[-1] + 1, len(seeds), count_rows(network, longest)
        picks_emar = np.zeros((network.max_epochs, *shape_mar), dtype=np.int64)
        is_real_mar = np.zeros(shape_mar, dtype=np.bool_)
        for agent, (seed, size) in enumerate(zip(seeds, self._sizes, strict=True)):
            slots = minibatches_n[:size], agent, rows_n[:size]
            picks_emar[:, *slots] = draw_orders(size, network.max_epochs, seed)
            is_real_mar[slots] = True
        picks_emar += np.cumsum([0, *self._sizes[:-1]])[:, None]
        return picks_emar, is_real_mar

    def run(self, epochs: range) -> None:
        nums_agents = [
            sum(size > first for size in self._sizes)
            for first in range(0, self._sizes[0], self._network.batch_size)
        ]
        for epoch in epochs:
            losses_a = torch.zeros_like(self._losses_a)
            for minibatch, num_agents in enumerate(nums_agents):
                losses_a[:num_agents].add_(self._step(epoch, minibatch, num_agents))
            losses_a /= self._sizes_a
            is_flat_a = (losses_a - self._losses_a).abs_() <= PLATEAU_LOSS_CHANGE
            self._plateau_epochs_a.add_(1).mul_(is_flat_a)
            self._losses_a = losses_a
        self.losses, plateau_epochs = torch.stack([self._losses_a, self._plateau_epochs_a]).tolist()
        self.plateau_epochs = [int(count) for count in plateau_epochs]

    def _step(self, epoch: int, minibatch: int, num_agents: int) -> Tensor:
        """Gives each agent's sum of squared errors, from before the step."""
        weights, gradients = self._adam.weights, self._adam.gradients
        if num_agents < len(self._sizes):
            weights = {name: stacked[:num_agents] for name, stacked in weights.items()}
            gradients = {name: stacked[:num_agents] for name, stacked in gradients.items()}
        picks_ar = self._picks_emar[epoch, minibatch, :num_agents]
        forward = ForwardPass(self._network, weights, torch.embedding(self._inputs_nf, picks_ar))
        errors_ar = forward.predictions_ar - self._rewards_n.take(picks_ar)
        errors_ar *= self._is_real_mar[minibatch, :num_agents]
        slopes_ar = errors_ar * self._slopes_per_error_mar[minibatch, :num_agents]
        forward.write_clipped_gradients(slopes_ar, gradients)
        self._adam.step(num_agents, _learning_rate(self._network, epoch))
        return errors_ar.square_().sum(1)

    def copy_weights(self, agent: int) -> Tensors:
        return {name: stacked[agent].clone() for name, stacked in self._adam.weights.items()}

    def keep(self, agents: list[int]) -> None:
        agents_a = torch.tensor(agents, device=self._sizes_a.device)
        self._adam.keep(agents)
        self._sizes = [self._sizes[agent] for agent in agents]
        self.losses = [self.losses[agent] for agent in agents]
        self.plateau_epochs = [self.plateau_epochs[agent] for agent in agents]
        self._picks_emar = self._picks_emar.index_select(2, agents_a)
        self._is_real_mar = self._is_real_mar.index_select(1, agents_a)
        self._slopes_per_error_mar = self._slopes_per_error_mar.index_select(1, agents_a)
        self._sizes_a = self._sizes_a[agents_a]
        self._losses_a = self._losses_a[agents_a]
        self._plateau_epochs_a = self._plateau_epochs_a[agents_a]
