from itertools import pairwise

import numpy as np
import pytest
import safetensors.numpy
import torch
from msgspec.structs import replace
from numpy.testing import assert_allclose, assert_array_equal

from benchmarks.plain_surrogate import refit_plainly
from duologue.methods.also.surrogate import engine as engine_module
from duologue.methods.also.surrogate.engine import SurrogateEngine
from duologue.methods.also.surrogate.network import count_parameters, draw_weights
from duologue.methods.also.surrogate.requests import Network, Refit, Ridge, Ucb, UcbRefit
from duologue.methods.also.surrogate.ucb import draw_ucb_weights

SMALL = Network(width=12, max_epochs=8, learning_rate=0.01)
EXACT = replace(SMALL, precision="float64")
WARM = replace(SMALL, warm_start=True, max_epochs=3, batch_size=4)


@pytest.fixture(autouse=True)
def one_thread():
    num_threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(num_threads)


def ask(model, num_samples, seed=0, num_features=10, **fields):
    generator = np.random.default_rng([seed, num_samples])
    inputs_nf = generator.normal(size=(num_samples, num_features))
    queries_kf = generator.normal(size=(3 + seed % 3, num_features))
    return Refit(model, inputs_nf, generator.random(num_samples), queries_kf, seed, **fields)


def first(request, count):
    return replace(
        request, inputs_nf=request.inputs_nf[:count], rewards_n=request.rewards_n[:count]
    )


def alone(request, **options):
    return SurrogateEngine(**options).refit([request])[0]


def assert_close(fitted, plain, tolerance=1e-9):
    assert_allclose(fitted.predictions_k, plain.predictions_k, rtol=0, atol=tolerance)
    assert fitted.epochs == plain.epochs
    assert fitted.loss == pytest.approx(plain.loss, abs=tolerance)


def assert_same(fitted, other):
    assert_array_equal(fitted.predictions_k, other.predictions_k)
    assert (fitted.epochs, fitted.loss) == (other.epochs, other.loss)


@pytest.mark.parametrize(
    ("network", "count"),
    [
        (Network(depth=0), 24_577),
        (Network(depth=1), 4_212_737),
        (Network(), 4_476_417),
        (Network(width=100, layer_norm=False), 829_501),
    ],
)
def test_parameter_counts(network, count):
    assert count_parameters(network, 8192) == count


def test_fresh_weights_are_xavier_uniform_with_zero_biases_and_unit_gains():
    weights = draw_weights(Network(width=100), 200, seed=0)
    weight_oi, bound = weights["linear0.weight"], (6 / 300) ** 0.5
    assert_allclose([weight_oi.min(), weight_oi.max()], [-bound, bound], rtol=1e-3)
    assert not weights["linear0.bias"].any()
    assert not weights["norm0.bias"].any()
    assert (weights["norm0.weight"] == 1).all()


@pytest.mark.parametrize("layer_norm", [True, False])
@pytest.mark.parametrize("depth", [0, 1, 2, 3])
def test_a_ragged_batch_equals_the_plain_loop(depth, layer_norm):
    network = replace(EXACT, depth=depth, layer_norm=layer_norm)
    requests = [ask(network, size, seed) for seed, size in enumerate([3, 17, 0, 8, 1, 9])]
    plain = [refit_plainly(request) for request in requests]
    assert any(fit.num_clipped_steps for fit in plain)
    singles = [replace(each, model=replace(network, precision="float32")) for each in requests]
    results = SurrogateEngine().refit(requests + singles)
    for index, expected in enumerate(plain):
        assert_close(results[index], expected)
        assert_close(results[len(plain) + index], expected, tolerance=1e-3)
    assert_close(alone(requests[1]), plain[1])


def test_each_agent_is_clipped_and_stopped_by_itself():
    network = replace(EXACT, depth=1, max_epochs=70, learning_rate=0.03, layer_norm=False)
    requests = [ask(network, size, seed) for seed, size in enumerate([1, 2, 9, 2, 4])]
    requests[0] = replace(requests[0], inputs_nf=np.zeros((1, 10)), rewards_n=np.array([0.01]))
    requests[3] = replace(requests[3], rewards_n=requests[3].rewards_n * 1000)
    plain = [refit_plainly(request) for request in requests]
    assert (plain[0].num_clipped_steps, plain[3].num_clipped_steps) == (0, 70)
    assert plain[3].epochs == 70
    assert len({fit.epochs for fit in plain}) >= 3
    for request, fitted, expected in zip(
        requests, SurrogateEngine().refit(requests), plain, strict=True
    ):
        assert_close(fitted, expected, tolerance=1e-7)
        assert_same(fitted, alone(request))


@pytest.mark.parametrize("batch_size", [1, 3, 20])
def test_other_minibatch_sizes_equal_the_plain_loop(batch_size):
    network = replace(EXACT, batch_size=batch_size, max_epochs=2)
    requests = [ask(network, size) for size in (2, 11, 23)]
    for request, fitted in zip(requests, SurrogateEngine().refit(requests), strict=True):
        assert_close(fitted, refit_plainly(request))


def test_results_depend_on_neither_batch_mates_nor_memory():
    models = [
        SMALL,
        EXACT,
        Ridge(),
        replace(SMALL, width=64),
        replace(SMALL, width=7, batch_size=3),
    ]
    requests = [
        ask(model, size, seed, num_features)
        for seed, (size, num_features) in enumerate([(5, 10), (0, 10), (12, 10), (2, 33), (1, 10)])
        for model in models
    ]
    together = SurrogateEngine().refit(requests)
    for memory_bytes in (1, 50_000):
        apart = SurrogateEngine(memory_bytes=memory_bytes).refit(requests[::-1])[::-1]
        for fitted, other in zip(together, apart, strict=True):
            assert_same(fitted, other)
    assert SurrogateEngine().refit([]) == SurrogateEngine().refit_ucb([]) == []


def test_the_seed_decides_the_fit():
    request = ask(SMALL, 4)
    assert alone(request).loss != alone(replace(request, seed=1)).loss


@pytest.mark.parametrize("model", [SMALL, Ridge()])
def test_an_agent_that_diverges_spoils_no_other(model):
    sound, broken = ask(model, 3), ask(model, 9)
    broken.inputs_nf[0, 0] = np.inf
    diverged, fitted = SurrogateEngine().refit([broken, sound])
    assert not np.isfinite(diverged.predictions_k).any()
    assert_same(fitted, alone(sound))


def test_a_warm_start_goes_on_from_the_refit_before():
    request = ask(replace(WARM, precision="float64"), 6)
    plain = refit_plainly(first(request, 1))
    for count in range(2, 7):
        plain = refit_plainly(first(request, count), plain.weights)
    assert_close(alone(request), plain)


def test_the_cache_saves_refits_and_changes_no_result(monkeypatch):
    sizes, train = [], engine_module.train

    def counting(network, training_sets, device):
        sizes.extend(len(training_set.rewards_n) for training_set in training_sets)
        return train(network, training_sets, device)

    monkeypatch.setattr(engine_module, "train", counting)
    request, engine = ask(WARM, 6, wants_weights=True), SurrogateEngine()
    steps = [first(request, count) for count in (0, 1, 2, 5, 6)]
    cached = []
    for step in steps:
        cached += engine.refit([step])
        cached[-1].weights["linear0.weight"][:] = 0
    assert sizes == [1, 2, 3, 4, 5, 6]
    for fitted, other in zip(cached, SurrogateEngine(memory_bytes=1).refit(steps), strict=True):
        assert_same(fitted, other)
    others = [replace(request, rewards_n=request.rewards_n[::-1]), replace(request, seed=1)]
    for other, fitted in zip(others, engine.refit(others), strict=True):
        assert_same(fitted, alone(other))


@pytest.mark.parametrize("model", [SMALL, EXACT, Ridge()])
def test_saved_weights_predict_as_they_did(model):
    request = ask(model, 20, wants_weights=True)
    fitted = alone(request)
    saved = {"p1": safetensors.numpy.load(safetensors.numpy.save(fitted.weights))}
    frozen = alone(replace(first(request, 0), start="p1", seed=9), saved=saved)
    assert_array_equal(frozen.predictions_k, fitted.predictions_k)
    assert (frozen.epochs, frozen.loss) == (0, None)
    with pytest.raises(ValueError, match="'p1' do not fit"):
        alone(ask(model, 1, num_features=11, start="p1"), saved=saved)


def test_fine_tuning_starts_from_saved_weights_and_leaves_them_alone():
    weights = alone(ask(EXACT, 12, wants_weights=True)).weights
    tuned, fresh = ask(EXACT, 4, seed=1, start="p1"), ask(EXACT, 4, seed=2)
    warm = ask(replace(EXACT, warm_start=True), 2, start="p1")
    results = SurrogateEngine(saved={"p1": weights}).refit([tuned, fresh, warm])
    assert_close(results[0], refit_plainly(tuned, weights))
    assert_close(results[1], refit_plainly(fresh))
    assert_close(results[2], refit_plainly(warm, refit_plainly(first(warm, 1), weights).weights))


@pytest.mark.parametrize("start", [None, "p1"])
@pytest.mark.parametrize(("num_samples", "penalty"), [(1, 0.1), (5, 0.1), (200, 3.0), (30, 0.0)])
def test_ridge_equals_a_primal_solve(num_samples, penalty, start):
    request = ask(Ridge(penalty), num_samples, start=start)
    prior = np.linspace(-1, 1, 11) * (start is not None)
    design = np.c_[request.inputs_nf, np.ones(num_samples)]
    normal = design.T @ design + np.diag([penalty] * 10 + [0])
    solution = prior + np.linalg.solve(normal, design.T @ (request.rewards_n - design @ prior))
    fitted = alone(request, saved={"p1": {"weight": prior[:10], "bias": prior[10:]}})
    assert_allclose(fitted.predictions_k, request.queries_kf @ solution[:10] + solution[10])
    assert fitted.loss == pytest.approx(np.mean((design @ solution - request.rewards_n) ** 2))
    assert fitted.epochs == 0


def test_ridge_predicts_zero_from_nothing():
    assert not alone(ask(Ridge(), 0)).predictions_k.any()


def plain_ucb(request):
    """Gives the predictions, each arm's whole gradient, and the last epoch's loss."""
    model, arms_kf = request.model, torch.tensor(request.arms_kf)
    module = torch.nn.Sequential(
        torch.nn.Linear(arms_kf.shape[1], model.width),
        torch.nn.ReLU(),
        torch.nn.Linear(model.width, 1),
    ).double()
    parameters, loss = list(module.parameters()), None
    initial = draw_ucb_weights(model, arms_kf.shape[1], request.seed)
    flat = np.concatenate([array.ravel() for array in initial])
    torch.nn.utils.vector_to_parameters(torch.tensor(flat), parameters)
    if played := list(request.played_n):
        decay = model.regularisation / len(played)
        optimiser = torch.optim.SGD(parameters, model.learning_rate, weight_decay=decay)
        for _ in range(model.epochs):
            optimiser.zero_grad()
            error = (module(arms_kf[played])[:, 0] - torch.tensor(request.rewards_n)).square()
            error.mean().backward()
            optimiser.step()
            loss = error.mean().item()
    gradients = [torch.autograd.grad(module(arm_f)[0], parameters) for arm_f in arms_kf]
    gradients_kp = torch.stack(list(map(torch.nn.utils.parameters_to_vector, gradients)))
    return module(arms_kf)[:, 0].detach().numpy(), gradients_kp.numpy(), loss


def play_ucb(arms, seed=0, num_arms=4):
    """Gives each step's request and result, with the arms played in this order."""
    generator = np.random.default_rng(seed)
    arms_kf = generator.normal(size=(num_arms, 10)) / 3
    request = UcbRefit(Ucb(width=16, epochs=30), arms_kf, (), np.zeros(0), (), seed)
    for arm in arms:
        (fitted,) = SurrogateEngine().refit_ucb([request])
        yield request, fitted
        request = replace(
            request,
            played_n=(*request.played_n, arm),
            rewards_n=np.append(request.rewards_n, generator.random()),
            chosen=(*request.chosen, (arm, tuple(fitted.traces_kt[arm]))),
        )


def test_ucb_equals_autograd_with_the_diagonal_kept_in_full():
    arms = [2, 0, 2, 3, 2, 1]
    seen_p = 0.1
    for arm, (request, fitted) in zip(arms, play_ucb(arms), strict=True):
        predictions_k, gradients_kp, loss = plain_ucb(request)
        assert_allclose(fitted.predictions_k, predictions_k, rtol=1e-10)
        uncertainties_k = np.sqrt((0.1 * gradients_kp**2 / seen_p).sum(1))
        assert_allclose(fitted.uncertainties_k, uncertainties_k, rtol=1e-10)
        assert fitted.loss == pytest.approx(loss)
        seen_p = seen_p + gradients_kp[arm] ** 2


def test_the_played_arms_bonus_shrinks_most():
    bonuses = [fitted.uncertainties_k for _, fitted in play_ucb([1] * 5)]
    assert all(after_k[1] < before_k[1] for before_k, after_k in pairwise(bonuses))
    assert (bonuses[-1] / bonuses[0]).argmin() == 1


def test_ucb_results_do_not_depend_on_batch_mates():
    steps = [*play_ucb([0, 1, 1]), *play_ucb([4, 2], seed=1, num_arms=5), *play_ucb([3, 3], seed=2)]
    broken = replace(steps[1][0], rewards_n=np.array([np.inf]))
    diverged, *together = SurrogateEngine().refit_ucb([broken, *(request for request, _ in steps)])
    assert not np.isfinite(diverged.predictions_k).any()
    for (_, fitted), other in zip(steps, together, strict=True):
        assert_array_equal(fitted.predictions_k, other.predictions_k)
        assert_array_equal(fitted.uncertainties_k, other.uncertainties_k)
        assert_array_equal(fitted.traces_kt, other.traces_kt)
