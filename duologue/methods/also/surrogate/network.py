"""The surrogate network, for a stack of agents at once: its weights, outputs and gradients.

In names, a is the agents, r the rows of a minibatch, and i and o a layer's inputs and outputs.
"""

import math
from collections.abc import Mapping
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from duologue.methods.also.surrogate.requests import Network, Weights

MAX_GRADIENT_NORM = 1.0
# Torch's own values, in `clip_grad_norm_` and `LayerNorm`.
CLIP_EPSILON = 1e-6
NORM_EPSILON = 1e-5

Tensors = Mapping[str, Tensor]


def parameter_shapes(network: Network, num_features: int) -> dict[str, tuple[int, ...]]:
    """Names and shapes are those of a `state_dict`, so saved weights load into plain torch."""
    shapes: dict[str, tuple[int, ...]] = {}
    sizes = [num_features, *[network.width] * network.depth, 1]
    for index, (num_inputs, num_outputs) in enumerate(pairwise(sizes)):
        if network.layer_norm:
            shapes[f"norm{index}.weight"] = shapes[f"norm{index}.bias"] = (num_inputs,)
        shapes[f"linear{index}.weight"] = (num_outputs, num_inputs)
        shapes[f"linear{index}.bias"] = (num_outputs,)
    return shapes


def count_parameters(network: Network, num_features: int) -> int:
    return sum(map(math.prod, parameter_shapes(network, num_features).values()))


def draw_weights(network: Network, num_features: int, seed: int) -> Weights:
    """Xavier-uniform. Drawn on the host in float32, so every device and precision starts alike."""
    generator = np.random.default_rng(seed)
    weights: Weights = {}
    for name, shape in parameter_shapes(network, num_features).items():
        if len(shape) == 2:
            weight_oi = generator.random(shape, dtype=np.float32)
            weight_oi -= 0.5
            weight_oi *= 2 * math.sqrt(6 / sum(shape))
            weights[name] = weight_oi
        else:
            weights[name] = np.full(shape, name.endswith("weight"), dtype=np.float32)
    return weights


class _Normalised(NamedTuple):
    before_ari: Tensor
    after_ari: Tensor
    mean_ar1: Tensor
    inverse_deviation_ar1: Tensor


class _Activations(NamedTuple):
    """What one layer's backward pass needs. The inputs and outputs are the linear map's."""

    norm: _Normalised | None
    inputs_ari: Tensor
    outputs_aro: Tensor


class ForwardPass:
    """One forward pass of each agent's network over its own rows. Weights lead with the agent."""

    def __init__(self, network: Network, weights: Tensors, inputs_ari: Tensor) -> None:
        self._weights = weights
        self._layers: list[_Activations] = []
        for index in range(network.depth + 1):
            if index > 0:
                inputs_ari = torch.nn.functional.gelu(self._layers[-1].outputs_aro)
            norm = None
            if network.layer_norm:
                norm = _Normalised(
                    inputs_ari,
                    *torch.native_layer_norm(
                        inputs_ari, inputs_ari.shape[-1:], None, None, NORM_EPSILON
                    ),
                )
                inputs_ari = norm.after_ari * weights[f"norm{index}.weight"].unsqueeze(1)
                inputs_ari += weights[f"norm{index}.bias"].unsqueeze(1)
            outputs_aro = _multiply(inputs_ari, weights[f"linear{index}.weight"].mT)
            outputs_aro += weights[f"linear{index}.bias"].unsqueeze(1)
            self._layers.append(_Activations(norm, inputs_ari, outputs_aro))
        self.predictions_ar = self._layers[-1].outputs_aro.squeeze(2)

    def write_clipped_gradients(self, slopes_ar: Tensor, gradients: Tensors) -> None:
        """Backpropagate the loss's slopes in the predictions, and clip each agent's gradient.

        By hand, because a matrix's gradient is the product of two thin factors. Their Gram matrices
        give its norm, so it is written once, already clipped, into memory that every step reuses.
        """
        slopes_aro = slopes_ar.unsqueeze(2)
        vectors: dict[str, Tensor] = {}
        factors: dict[str, tuple[Tensor, Tensor]] = {}
        for index, (norm, inputs_ari, _) in reversed(list(enumerate(self._layers))):
            factors[f"linear{index}.weight"] = slopes_aro, inputs_ari
            vectors[f"linear{index}.bias"] = slopes_aro.sum(1)
            if index == 0 and norm is None:
                break
            slopes_ari = _multiply(slopes_aro, self._weights[f"linear{index}.weight"])
            if norm is not None:
                vectors[f"norm{index}.weight"] = (slopes_ari * norm.after_ari).sum(1)
                vectors[f"norm{index}.bias"] = slopes_ari.sum(1)
            if index > 0:
                if norm is not None:
                    slopes_ari *= self._weights[f"norm{index}.weight"].unsqueeze(1)
                    slopes_ari = _through_norm(slopes_ari, norm)
                below_aro = self._layers[index - 1].outputs_aro
                slopes_aro = torch.ops.aten.gelu_backward.default(slopes_ari, below_aro)

        squares = [vector.square() for vector in vectors.values()]
        squares += [(_gram(left) * _gram(right)).flatten(1) for left, right in factors.values()]
        norms_a1 = torch.cat(squares, dim=1).sum(1, keepdim=True).clamp_(min=0).sqrt_()
        scales_a1 = (MAX_GRADIENT_NORM / (norms_a1 + CLIP_EPSILON)).clamp_(max=1)
        for name, vector in vectors.items():
            torch.mul(vector, scales_a1, out=gradients[name])
        for name, (slopes_aro, inputs_ari) in factors.items():
            _multiply((slopes_aro * scales_a1.unsqueeze(2)).mT, inputs_ari, out=gradients[name])


def _multiply(left: Tensor, right: Tensor, out: Tensor | None = None) -> Tensor:
    """`bmm`, except with a vector: BLAS rounds those products differently in a batch of one."""
    if right.shape[1] == 1:
        return torch.mul(left, right, out=out)
    if right.shape[2] == 1:
        return torch.sum(left * right.mT, dim=2, keepdim=True, out=out)
    if left.shape[1] == 1:
        return torch.sum(left.mT * right, dim=1, keepdim=True, out=out)
    return torch.bmm(left, right, out=out)


def _gram(rows_ari: Tensor) -> Tensor:
    return _multiply(rows_ari, rows_ari.mT)


def _through_norm(slopes_ari: Tensor, norm: _Normalised) -> Tensor:
    return torch.ops.aten.native_layer_norm_backward.default(
        slopes_ari,
        norm.before_ari,
        slopes_ari.shape[-1:],
        norm.mean_ar1,
        norm.inverse_deviation_ar1,
        weight=None,
        bias=None,
        output_mask=[True, False, False],
    )[0]
