"""One agent's refit as an ordinary torch loop: the tests' reference and the benchmark's baseline.

It shares the initial weights and the order of the samples with the batched code, and nothing else.
"""

import math
from collections import OrderedDict
from typing import NamedTuple

import torch
from torch import nn

from duologue.core.embedder import Floats
from duologue.hashing import derive_seed
from duologue.methods.also.surrogate.network import draw_weights
from duologue.methods.also.surrogate.requests import Network, Refit, Weights
from duologue.methods.also.surrogate.training import draw_orders


class PlainFit(NamedTuple):
    predictions_k: Floats
    epochs: int
    loss: float | None
    weights: Weights
    num_clipped_steps: int


def build_module(network: Network, num_features: int) -> nn.Sequential:
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for index in range(network.depth + 1):
        num_inputs = network.width if index else num_features
        is_last = index == network.depth
        if network.layer_norm:
            layers[f"norm{index}"] = nn.LayerNorm(num_inputs)
        layers[f"linear{index}"] = nn.Linear(num_inputs, 1 if is_last else network.width)
        if not is_last:
            layers[f"gelu{index}"] = nn.GELU()
    return nn.Sequential(layers)


def refit_plainly(request: Refit, start: Weights | None = None) -> PlainFit:
    """Always in float64, as the paper's code is. A warm start is the caller's to pass in."""
    network = request.model
    assert isinstance(network, Network)
    num_samples, num_features = len(request.rewards_n), request.queries_kf.shape[1]
    seed = derive_seed(request.seed, num_samples)
    module = build_module(network, num_features).double()
    start = start or draw_weights(network, num_features, seed)
    module.load_state_dict({name: torch.tensor(array) for name, array in start.items()})
    losses, num_clipped_steps = _train(module, network, request, seed) if num_samples else ([], 0)
    with torch.no_grad():
        predictions_k = module(torch.tensor(request.queries_kf).double())[:, 0].numpy()
    weights = {name: weight.numpy() for name, weight in module.state_dict().items()}
    loss = losses[-1] if losses else None
    return PlainFit(predictions_k, len(losses), loss, weights, num_clipped_steps)


def _train(
    module: nn.Module, network: Network, request: Refit, seed: int
) -> tuple[list[float], int]:
    inputs_nf = torch.tensor(request.inputs_nf).double()
    rewards_n = torch.tensor(request.rewards_n).double()
    num_samples = len(rewards_n)
    optimiser = torch.optim.Adam(
        module.parameters(), network.learning_rate, weight_decay=min(0.01, 0.01 / num_samples)
    )
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(
        optimiser, network.max_epochs, eta_min=network.learning_rate / 100
    )
    losses: list[float] = []
    previous, num_calm_epochs, num_clipped_steps = math.inf, 0, 0
    for order_n in torch.from_numpy(draw_orders(num_samples, network.max_epochs, seed)):
        total = 0.0
        for picks in order_n.split(network.batch_size):
            optimiser.zero_grad()
            loss = nn.functional.mse_loss(module(inputs_nf[picks])[:, 0], rewards_n[picks])
            loss.backward()
            num_clipped_steps += nn.utils.clip_grad_norm_(module.parameters(), 1.0).item() > 1
            optimiser.step()
            total += loss.item() * len(picks)
        schedule.step()
        losses.append(total / num_samples)
        num_calm_epochs = num_calm_epochs + 1 if abs(losses[-1] - previous) <= 1e-5 else 0
        previous = losses[-1]
        if num_calm_epochs == 10:
            break
    return losses, num_clipped_steps
