"""Ridge regression in dual form, since an agent has far fewer samples than features."""

import numpy as np

from duologue.core.embedder import Floats
from duologue.methods.also.surrogate.requests import Fitted, Refit, Ridge, Weights


def ridge_shapes(num_features: int) -> dict[str, tuple[int, ...]]:
    return {"weight": (num_features,), "bias": (1,)}


@np.errstate(all="ignore")
def fit_ridge(model: Ridge, request: Refit, start: Weights | None) -> Fitted:
    """Minimises the sum of squared errors plus the penalty times the squared move from `start`."""
    if start is None:
        shapes = ridge_shapes(request.queries_kf.shape[1])
        start = {name: np.zeros(shape) for name, shape in shapes.items()}
    weight_f, bias_1 = start["weight"].astype(np.float64), start["bias"].astype(np.float64)
    loss = None
    if len(request.rewards_n):
        inputs_nf = request.inputs_nf.astype(np.float64)
        residuals_n = request.rewards_n - inputs_nf @ weight_f - bias_1
        # Centring takes the intercept out of the penalised problem.
        centred_nf = inputs_nf - inputs_nf.mean(0)
        targets_n = residuals_n - residuals_n.mean()
        if len(targets_n) <= len(weight_f):
            move_f = _solve(centred_nf @ centred_nf.T, targets_n, model.penalty) @ centred_nf
        else:  # A pooled fit can have far more samples than features.
            move_f = _solve(centred_nf.T @ centred_nf, targets_n @ centred_nf, model.penalty)
        residuals_n -= inputs_nf @ move_f
        weight_f += move_f
        bias_1 += residuals_n.mean()
        loss = float(residuals_n.var())
    weights: Weights = {"weight": weight_f, "bias": bias_1}
    predictions_k = request.queries_kf @ weight_f + bias_1
    return Fitted(predictions_k, 0, loss, weights if request.wants_weights else None)


def _solve(gram_nn: Floats, targets_n: Floats, penalty: float) -> Floats:
    """By the pseudo-inverse: a centred Gram matrix is singular, and the penalty may be 0."""
    if not np.isfinite(gram_nn).all():
        return np.full_like(targets_n, np.nan)
    return np.linalg.lstsq(gram_nn + penalty * np.eye(len(gram_nn)), targets_n)[0]
