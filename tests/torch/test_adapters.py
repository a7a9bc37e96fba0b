"""The modules that cross between JAX and PyTorch, against closed forms."""

import copy

import jax
import numpy as np
import pytest
import torch

import levyjax as lj
import levyjax.torch as ljt
from tests.torch.gaussian_problem import LENGTH, MATRIX, build_denoiser, build_problem, compute_gain

VALUES, WEIGHTS = np.random.default_rng(0).normal(size=(2, 3, LENGTH))
VALUE_MAP = ljt.ValueMap(scale=0.25, offset=0.5)


def assert_close(actual, expected, atol=1e-4):
    np.testing.assert_allclose(actual.detach().double().reshape(np.shape(expected)), expected, atol=atol)


def as_tensor(values, shape=(3, 1, 1, LENGTH), dtype=torch.float32):
    return torch.tensor(values, dtype=dtype).reshape(shape)


@pytest.fixture
def model():
    return ljt.Denoiser(build_denoiser())


@pytest.mark.parametrize("shape", [(3, LENGTH), (3, 1, LENGTH), (3, 1, 2, 4)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16])
def test_denoiser_preserves_shape_and_dtype(model, shape, dtype):
    mean = model(as_tensor(VALUES, shape, dtype), 2.0, class_labels=None)
    assert (mean.shape, mean.dtype) == (shape, dtype)
    assert_close(mean, VALUES @ compute_gain(2.0), atol=2e-3 if dtype == torch.float16 else 1e-4)


@pytest.mark.parametrize("shape", [(3,), (3, 1, 1, 1)])
def test_denoiser_applies_each_sigma_and_returns_input_at_zero(model, shape):
    noisy, gains = as_tensor(VALUES).requires_grad_(), np.stack([compute_gain(sigma) for sigma in (2.0, 0.0, 0.5)])
    mean = model(noisy, torch.tensor([2.0, 0.0, 0.5]).reshape(shape))
    assert_close(mean, np.einsum("bij,bj->bi", gains, VALUES))
    assert_close(torch.autograd.grad(mean, noisy, as_tensor(WEIGHTS))[0], np.einsum("bij,bj->bi", gains, WEIGHTS))
    assert torch.equal(model(noisy, 0), noisy)


def test_denoiser_maps_values_and_sigma_together():
    mean = ljt.Denoiser(build_denoiser(), VALUE_MAP)(as_tensor(0.5 + 0.25 * VALUES), 0.25 * 2.0)
    assert_close(mean, 0.5 + 0.25 * VALUES @ compute_gain(2.0))


def test_denoiser_supports_torch_func_and_counts_repeated_products(model):
    noisy, gain = as_tensor(VALUES), compute_gain(2.0)
    _, pullback = torch.func.vjp(lambda noisy: copy.deepcopy(model)(noisy, 2.0), noisy)
    for weights in (WEIGHTS, VALUES):
        assert_close(pullback(as_tensor(weights))[0], weights @ gain)
    assert model.call_count == 2 * len(noisy)
    assert_close(torch.func.jvp(lambda noisy: model(noisy, 2.0), (noisy,), (as_tensor(WEIGHTS),))[1], WEIGHTS @ gain)
    assert_close(torch.func.jacrev(lambda row: model(row, 2.0))(noisy[0, 0, 0]), gain)


def test_denoiser_counts_and_reports_each_row_under_vmap(model):
    calls = []
    model.on_call = lambda noisy, sigmas: calls.append((len(noisy), sigmas.tolist()))
    assert_close(torch.vmap(lambda row: model(row, 2.0))(as_tensor(VALUES)), VALUES @ compute_gain(2.0))
    assert (model.call_count, calls) == (3, [(3, [2.0] * 3)])
    torch.func.jacrev(lambda row: model(row, 2.0))(torch.ones(LENGTH))
    assert model.call_count == 3 + LENGTH


def test_denoiser_raises_on_second_derivative(model):
    noisy = as_tensor(VALUES).requires_grad_()
    (gradient,) = torch.autograd.grad(model(noisy, 2.0).square().sum(), noisy, create_graph=True)
    with pytest.raises(RuntimeError, match="one derivative"):
        gradient.sum().backward()


def test_stochastic_denoiser_gets_a_key_for_each_row_and_call_and_reuses_it_in_backward():
    class RandomGain(lj.Denoiser):
        length = LENGTH

        def __call__(self, key, noisy, sigma):
            return jax.random.uniform(key) * noisy

    model, noisy = ljt.Denoiser(RandomGain()), torch.ones(3, LENGTH, requires_grad=True)
    first, second = model(noisy, 1.0), model(noisy, 1.0)
    assert len(torch.cat([first, second]).unique()) == 6
    assert torch.equal(torch.autograd.grad(first.sum(), noisy)[0], first)
    rows = as_tensor(VALUES)
    assert len((torch.vmap(lambda row: model(row, 1.0))(rows) / rows)[..., 0].round(decimals=4).unique()) == 3


@pytest.mark.parametrize(
    ("noisy", "sigma", "error", "message"),
    [
        (torch.zeros(LENGTH, 3), 1.0, ValueError, "trailing axes of noisy must have 8"),
        (torch.zeros(3, LENGTH, dtype=torch.int64), 1.0, TypeError, "floating-point"),
        (torch.zeros(3, LENGTH), torch.ones(2), ValueError, "sigma must have 1 entry, or 3"),
        (torch.zeros(3, LENGTH), -1.0, ValueError, "at least 0"),
        (torch.zeros(3, LENGTH), torch.ones((), requires_grad=True), ValueError, "sigma.detach"),
    ],
)
def test_denoiser_raises_on_invalid_input(model, noisy, sigma, error, message):
    with pytest.raises(error, match=message):
        model(noisy, sigma)


def test_epsilon_model_predicts_noise_on_published_schedule(model):
    timesteps, alphas = [0, 500, 999], np.cumprod(1 - np.linspace(1e-4, 0.02, 1000))
    output = ljt.EpsilonModel(model, learn_sigma=True)(as_tensor(VALUES), torch.tensor(timesteps))
    for noise, x_t, alpha in zip(output[:, 0], VALUES, alphas[timesteps], strict=True):
        sigma, noisy = np.sqrt(1 / alpha - 1), x_t / np.sqrt(alpha)
        assert_close(noise, (noisy - compute_gain(sigma) @ noisy) / sigma, atol=1e-3)
    assert output.shape == (3, 2, 1, LENGTH) and (output[:, 1] == -1).all()
    with pytest.raises(ValueError, match="between 0 and 999"):
        ljt.EpsilonModel(model)(as_tensor(VALUES), 1000)


def test_physics_matches_matrix_in_both_forms():
    pytest.importorskip("deepinv")
    y, gamma = WEIGHTS[:, :4], 3.0
    proximal = np.linalg.solve(gamma * MATRIX.T @ MATRIX + np.eye(LENGTH), (gamma * y @ MATRIX + VALUES).T).T
    for decomposable in (False, True):
        physics = ljt.build_physics(build_problem(), VALUE_MAP, decomposable=decomposable)
        assert_close(physics.A(as_tensor(VALUES)), VALUES @ MATRIX.T)
        assert_close(physics.A_adjoint(as_tensor(y, (3, 1, 1, 4))), y @ MATRIX)
        assert_close(physics.prox_l2(as_tensor(VALUES), as_tensor(y, (3, 1, 1, 4)), gamma), proximal)
        assert physics.noise_model.sigma == 0.25 * 0.5


class WalkNetwork(torch.nn.Module):
    """The denoiser of the walk in the units of `VALUE_MAP`, times a matrix that makes its Jacobian asymmetric."""

    def forward(self, noisy, sigma):
        gains = torch.tensor(np.stack([compute_gain(4 * float(level)) for level in sigma])).float()
        return 0.5 + (gains @ (noisy.flatten(1) - 0.5)[..., None]).roll(1, 1).reshape(noisy.shape)


def test_wrap_module_gives_mean_and_vjp_under_jit(key):
    denoiser = ljt.wrap_module(WalkNetwork(), (LENGTH,), value_map=VALUE_MAP)
    mean, pullback = jax.vjp(lambda noisy: lj.denoise(key, denoiser, noisy, 2.0), VALUES.astype(np.float32))
    jacobian = np.roll(compute_gain(2.0), 1, axis=0)
    np.testing.assert_allclose(mean, VALUES @ jacobian.T, atol=1e-4)
    np.testing.assert_allclose(pullback(WEIGHTS.astype(np.float32))[0], WEIGHTS @ jacobian, atol=1e-4)


@pytest.mark.parametrize(
    ("module", "message"),
    [(torch.nn.Sequential(torch.nn.Dropout()), "module.eval"), (lambda noisy, sigma: sigma, "must return a tensor")],
)
def test_wrap_module_raises_on_invalid_module(module, message):
    with pytest.raises(ValueError, match=message):
        ljt.wrap_module(module, (LENGTH,))


def test_value_map_fits_range_that_contains_the_prior():
    value_map = ljt.ValueMap.fit(build_problem().prior, (0, 1))
    walks = value_map.apply(np.random.default_rng(0).normal(size=(10**5, LENGTH)).cumsum(1))
    # The range excludes about 4 of 4,096 draws, so the excluded fraction has a gamma distribution with shape 5.
    assert 1e-4 < ((walks < 0) | (walks > 1)).any(1).mean() < 4e-3
    assert ljt.ValueMap.fit(build_problem().prior, (-1, 1), (0, 4)) == ljt.ValueMap(0.5, -1.0)
    with pytest.raises(ValueError, match="value_range must be two finite numbers"):
        ljt.ValueMap.fit(build_problem().prior, (1, 0))
