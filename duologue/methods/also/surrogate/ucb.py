"""INSTINCT's diagonal NeuralUCB: a small ReLU network, and a bonus from its gradients.

Every input is one of a few arms, so training follows the arms' pre-activations and never forms the
first layer again. That is too little work to be worth a device, so this is numpy.

In names, a is the agents, k the arms, f the features, h the hidden units and s the earlier steps.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch

from duologue.core.embedder import Floats
from duologue.hashing import derive_seed
from duologue.methods.also.surrogate.requests import Ucb, UcbFitted, UcbRefit


class UcbWeights(NamedTuple):
    """The weights of a network with one hidden layer."""

    hidden_hf: Floats
    hidden_bias_h: Floats
    output_h: Floats
    output_bias_1: Floats


class _Problem(NamedTuple):
    """An agent's refit in terms of its arms alone. Training stacks these along a first axis."""

    preactivations_kh: Floats
    output_h: Floats
    output_bias_1: Floats
    # How far a step on one arm moves another's pre-activations: their inner product, and the bias.
    kernel_kk: Floats
    shares_k: Floats
    mean_rewards_k: Floats
    decay_1: Floats


def draw_ucb_weights(model: Ucb, num_features: int, seed: int) -> UcbWeights:
    """Torch's default for `Linear`. Alike at every refit, so earlier gradients still apply."""
    generator = np.random.default_rng(derive_seed(seed, "ucb"))
    hidden_bound, output_bound = num_features**-0.5, model.width**-0.5
    return UcbWeights(
        generator.uniform(-hidden_bound, hidden_bound, (model.width, num_features)),
        generator.uniform(-hidden_bound, hidden_bound, model.width),
        generator.uniform(-output_bound, output_bound, model.width),
        generator.uniform(-output_bound, output_bound, 1),
    )


@np.errstate(all="ignore")
def fit_ucb(model: Ucb, requests: Sequence[UcbRefit]) -> list[UcbFitted]:
    """The requests have equally many arms."""
    problems = [_pose(request) for request in requests]
    stack = _Problem(*map(np.stack, zip(*problems, strict=True)))
    last_predictions_ak = _train(model, stack)
    hidden_akh, predictions_ak = _forward(stack)
    slopes_akh = (hidden_akh > 0) * stack.output_h[:, None]
    results = []
    for agent, request in enumerate(requests):
        errors_n = last_predictions_ak[agent, list(request.played_n)] - request.rewards_n
        traces_kt = np.concatenate([slopes_akh[agent], hidden_akh[agent]], axis=1)
        loss = float(np.mean(errors_n**2)) if request.played_n else None
        uncertainties_k = _uncertainties(request, traces_kt)
        results.append(UcbFitted(predictions_ak[agent].copy(), uncertainties_k, traces_kt, loss))
    return results


def _pose(request: UcbRefit) -> _Problem:
    """Samples of one arm pull as their mean does. With no samples, nothing pulls or decays."""
    arms_kf = request.arms_kf.astype(np.float64)
    weights = draw_ucb_weights(request.model, arms_kf.shape[1], request.seed)
    played_n = np.array(request.played_n, dtype=np.int64)
    counts_k = np.bincount(played_n, minlength=len(arms_kf))
    totals_k = np.bincount(played_n, request.rewards_n, minlength=len(arms_kf))
    return _Problem(
        preactivations_kh=_multiply(arms_kf, weights.hidden_hf.T) + weights.hidden_bias_h,
        output_h=weights.output_h,
        output_bias_1=weights.output_bias_1,
        kernel_kk=_multiply(arms_kf, arms_kf.T) + 1,
        shares_k=counts_k / max(len(played_n), 1),
        mean_rewards_k=totals_k / counts_k.clip(min=1),
        decay_1=np.array([request.model.regularisation / len(played_n) if len(played_n) else 0]),
    )


def _forward(stack: _Problem) -> tuple[Floats, Floats]:
    hidden_akh = np.maximum(stack.preactivations_kh, 0)
    return hidden_akh, (hidden_akh @ stack.output_h[:, :, None])[:, :, 0] + stack.output_bias_1


def _train(model: Ucb, stack: _Problem) -> Floats:
    """Full-batch gradient descent, in place. Gives the predictions that the last epoch saw."""
    preactivations_akh, output_ah, output_bias_a1, kernel_akk, *_ = stack
    kept_a1 = 1 - model.learning_rate * stack.decay_1
    rates_ak = 2 * model.learning_rate * stack.shares_k
    predictions_ak = _forward(stack)[1]
    for _epoch in range(model.epochs):
        hidden_akh, predictions_ak = _forward(stack)
        steps_a1k = (rates_ak * (predictions_ak - stack.mean_rewards_k))[:, None]
        moves_akh = (kernel_akk * steps_a1k) @ (hidden_akh > 0).astype(np.float64)
        moves_akh *= output_ah[:, None]
        preactivations_akh *= kept_a1[:, None]
        preactivations_akh -= moves_akh
        output_ah *= kept_a1
        output_ah -= (steps_a1k @ hidden_akh)[:, 0]
        output_bias_a1 *= kept_a1
        output_bias_a1 -= steps_a1k.sum(2)
    return predictions_ak


def _uncertainties(request: UcbRefit, traces_kt: Floats) -> Floats:
    """A trace is the prediction's slope in each pre-activation, then each hidden unit's output.

    The trace is itself the gradient of the hidden bias and of the output weights. The first layer's
    is the slopes times the arm's embedding, and the output bias's is 1.
    """
    width, prior = request.model.width, request.model.regularisation
    arm_squares_kf = np.square(request.arms_kf, dtype=np.float64)
    squares_kt = traces_kt**2
    chosen_s = [arm for arm, _ in request.chosen]
    squares_st = np.square([trace for _, trace in request.chosen]).reshape(-1, 2 * width)
    seen_hf = prior + _multiply(squares_st[:, :width].T, arm_squares_kf[chosen_s])
    first_layer_k = (squares_kt[:, :width] * _multiply(arm_squares_kf, (1 / seen_hf).T)).sum(1)
    traced_k = squares_kt @ (1 / (prior + squares_st.sum(0)))
    return np.sqrt(prior * (first_layer_k + traced_k + 1 / (prior + len(chosen_s))))


def _multiply(left: Floats, right: Floats) -> Floats:
    """Torch keeps to its thread limit. Numpy's threads are ten times slower on busy cores."""
    return (torch.from_numpy(left) @ torch.from_numpy(right)).numpy()
