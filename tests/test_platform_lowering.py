"""Lower the library's programs for TPU and GPU in float32, and inspect the StableHLO. Nothing is compiled."""

import inspect
import re

import equinox as eqx
import jax
import jax.extend
import jax.numpy as jnp
import jaxtyping
import numpy as np
import optax
import pytest

import levyjax as lj
from levyjax import estimators, laws, parallel, samplers
from levyjax.denoisers.learned import updates
from levyjax.denoisers.learned.weights import build_abstract_denoiser
from levyjax.evaluate import noise_level
from levyjax.mcmc import rounds
from levyjax.metrics.coverage import compute_log_posterior
from levyjax.operators import base
from levyjax.operators.linearity import probe_linearity
from levyjax.operators.structure import MAX_DENSE_LENGTH
from levyjax.priors.levy import sensitivity
from levyjax.priors.levy.kernels import selection
from levyjax.priors.levy.tempering import rounds as tempered_rounds

# The TPU compiler expands these custom calls, and cuSOLVER provides them on a GPU.
CUSTOM_CALLS = {
    "tpu": {"Eigh", "Qr", "ProductOfElementaryHouseholderReflectors"},
    "cuda": {"cusolver_potrf_ffi", "cusolver_geqrf_ffi", "cusolver_orgqr_ffi", "cusolver_gesvdj_ffi"},
}
ANY_PLATFORM = {"mhlo.topk", "AllocateBuffer"}
SHORT_LENGTH, LONG_LENGTH, BATCH_SIZE = 8, MAX_DENSE_LENGTH + 8, 2
NETWORK_CHANNELS = (4, 4)

as_accelerator = jax.make_user_context(False)  # Separates these traces from other tests' in the `jit` cache.


@pytest.fixture(autouse=True)
def accelerator_backend(monkeypatch):
    monkeypatch.setattr(parallel.devices, "is_on_cpu", lambda: False)
    with as_accelerator(True):
        yield


@pytest.fixture(autouse=True, scope="module")
def fast_tracing():
    """Disable source locations, and the annotation checks that the other tests cover."""
    limit, was_disabled = jax.config.jax_traceback_in_locations_limit, jaxtyping.config.jaxtyping_disable
    jax.config.update("jax_traceback_in_locations_limit", 0)
    jaxtyping.config.update("jaxtyping_disable", True)
    yield
    jaxtyping.config.update("jaxtyping_disable", was_disabled)
    jax.config.update("jax_traceback_in_locations_limit", limit)


def flatten_function(function, *arguments):
    """Return a jitted function of the array leaves of `arguments`, and those leaves, which may be abstract."""
    arrays, static = eqx.partition(arguments, lambda leaf: eqx.is_array(leaf) or type(leaf) is jax.ShapeDtypeStruct)
    leaves, structure = jax.tree.flatten(arrays)

    def call_with_leaves(*leaves):
        results = function(*eqx.combine(jax.tree.unflatten(structure, leaves), static))
        return jax.tree.leaves(eqx.filter(results, eqx.is_array))

    return jax.jit(call_with_leaves), leaves


def find_faults(function, *arguments):
    """Return the unsupported dtypes, custom calls, callbacks and reduced-precision products in `function`."""
    jitted, leaves = flatten_function(function, *arguments)
    traced = jitted.trace(*leaves)
    names, found = collect_primitives(traced.jaxpr.jaxpr), set()
    if any(re.search("callback|debug_print", name) for name in names):
        return {"host callback"}  # It cannot be lowered for another platform.
    # JAX emits the right custom calls for each platform. Only an `ffi_call` can target the wrong platform.
    for platforms in [("tpu",), ("cuda",)] if "ffi_call" in names else [("tpu", "cuda")]:
        text = traced.lower(lowering_platforms=platforms).as_text()
        supported = set.union(*map(CUSTOM_CALLS.get, platforms))
        found |= set(re.findall(r"[<x](f64|bf16|f16)>", text))
        found |= set(re.findall(r"custom_call @([\w.]+)", text)) - supported - ANY_PLATFORM
        products = re.findall(r"stablehlo\.(dot_general|dot|convolution)\b(.*)", text)
        found |= {f"low-precision {name}" for name, settings in products if settings.count("HIGHEST") != 2}
    return found


def collect_primitives(jaxpr):
    names, seen, pending = set(), set(), {jaxpr}
    while pending:
        seen |= pending
        names |= {equation.primitive.name for pending_jaxpr in pending for equation in pending_jaxpr.eqns}
        pending = {inner for pending_jaxpr in pending for inner in jax.extend.core.subjaxprs(pending_jaxpr)} - seen
    return names


def describe_array(*shape):
    return jax.ShapeDtypeStruct(shape, jnp.float32)


def list_concrete_subclasses(module, base):
    members = (member for _, member in inspect.getmembers(module, inspect.isclass))
    return {member for member in members if issubclass(member, base) and not inspect.isabstract(member)}


def compute_in_float64(x):
    with jax.enable_x64(True):
        return jnp.sin(x.astype(jnp.float64)).astype(x.dtype)


def compute_in_complex128(x):
    with jax.enable_x64(True):
        return jnp.fft.fft(x.astype(jnp.complex128)).astype(jnp.complex64)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (compute_in_float64, {"f64"}),
        (compute_in_complex128, {"f64"}),
        (lambda x: x.astype(jnp.bfloat16), {"bf16"}),
        (lambda x: x.sum().astype(jnp.float16), {"f16"}),
        (lambda x: jax.lax.fori_loop(0, 3, lambda _, x: x * (x @ x), x), {"low-precision dot_general"}),
        (lambda x: jnp.matmul(x, x, precision="high"), {"low-precision dot_general"}),
        (lambda x: jnp.matmul(x, x, precision=("highest", "default")), {"low-precision dot_general"}),
        (lambda x: jnp.convolve(x, x), {"low-precision convolution"}),
        (lambda x: jax.ffi.ffi_call("lapack_spotrf_ffi", describe_array(3))(x), {"lapack_spotrf_ffi"}),
        (lambda x: jax.ffi.ffi_call("cusolver_potrf_ffi", describe_array(3))(x), {"cusolver_potrf_ffi"}),
        (lambda x: jax.pure_callback(np.sin, describe_array(3), x), {"host callback"}),
        (lambda x: jax.lax.map(lambda entry: jax.debug.print("{}", entry), x), {"host callback"}),
        (lambda x: eqx.error_if(x, x.sum() < 0, "negative"), {"host callback"}),
        (lambda x: jnp.convolve(x, x, precision="highest") * jnp.matmul(x, x, precision="highest"), set()),
    ],
)
def test_find_faults_detects_injected_fault(function, expected):
    assert find_faults(function, describe_array(3)) == expected


class CustomOperator(lj.Operator):
    """Uses JAX's default matrix product precision."""

    matrix: jax.Array
    length: int = SHORT_LENGTH
    rows: int = 3

    def __call__(self, x):
        return self.matrix @ jnp.convolve(x, self.matrix[0, :3], "same")


class CustomAdjointOperator(CustomOperator):
    def adjoint(self, y):
        return jnp.correlate(y @ self.matrix, self.matrix[0, :3], "same")

    def as_matrix(self, dtype=float):
        return jax.vmap(self.adjoint)(jnp.eye(3)) @ jnp.eye(SHORT_LENGTH)


class Shrinkage(lj.Denoiser):
    length: int

    def __call__(self, key, noisy, sigma):
        return noisy / (1 + sigma**2)


LAWS = {
    "gauss": lj.Gauss,
    "laplace": lj.Laplace,
    "sparse": lj.BernoulliLaplace,
    "student": lj.StudentT,
    "mixture": lambda: lj.GaussianMixture([0.5, 0.5], [-1, 1], [1, 2]),
}
OPERATORS = {
    "identity": lj.Identity,
    "mask": lambda length: lj.Mask([0, 2, 5], length),
    "matrix": lambda length: lj.Matrix(np.ones((3, length), np.float32)),
    "blur": lambda length: lj.Convolution([0.2, 0.5, 0.3], length),
    "fourier": lambda length: lj.PartialFourier([0, 1], length),
    "composition": lambda length: lj.Mask([0, 2, 5], length) @ lj.Convolution([0.5, 0.5], length, causal=True),
    "custom": lambda length: CustomOperator(np.ones((3, length), np.float32), length),
    "custom_adjoint": lambda length: CustomAdjointOperator(np.ones((3, length), np.float32), length),
}


def build_prior(increment, initial=None, length=SHORT_LENGTH):
    return lj.LevyProcess(LAWS[increment](), length, initial and LAWS[initial]())


def build_problem(operator, length=SHORT_LENGTH, increment="gauss", noise="gauss", initial=None):
    return lj.Problem(build_prior(increment, initial, length), OPERATORS[operator](length), LAWS[noise]())


def describe_measurements(problem):
    return describe_array(BATCH_SIZE, problem.operator.rows)


# (operator, length, increment, noise, initial). Covers each move of each sweep, and each law as increment and noise.
KERNELS = [
    ("identity", SHORT_LENGTH, "laplace", "gauss", None),
    ("mask", SHORT_LENGTH, "sparse", "student", "mixture"),
    ("blur", SHORT_LENGTH, "gauss", "gauss", None),
    ("fourier", SHORT_LENGTH, "student", "laplace", None),
    ("matrix", SHORT_LENGTH, "mixture", "gauss", "mixture"),
    ("composition", SHORT_LENGTH, "sparse", "mixture", "laplace"),
    ("blur", LONG_LENGTH, "laplace", "gauss", None),
    ("blur", LONG_LENGTH, "sparse", "laplace", None),
    ("composition", LONG_LENGTH, "student", "gauss", None),
]


def test_cases_cover_every_law_operator_and_sweep():
    assert {type(build()) for build in LAWS.values()} == list_concrete_subclasses(laws, lj.Law)
    assert {type(build(SHORT_LENGTH)) for build in OPERATORS.values()} >= list_concrete_subclasses(base, lj.Operator)
    assert {case[2] for case in KERNELS} == LAWS.keys() == {case[3] for case in KERNELS} | {"sparse"}
    sweeps = [selection.select_kernel(build_problem(*case)).sweep for case in KERNELS]
    parts = {
        part for sweep in sweeps if hasattr(sweep, "func") for part in (sweep.func, *sweep.keywords["inner_sweeps"])
    }
    assert {*sweeps, *parts} >= list_concrete_subclasses(selection, selection.Sweep)


@pytest.mark.parametrize("case", KERNELS, ids=lambda case: "-".join(map(str, case)))
def test_chain_round_lowers_without_faults(key, case):
    def run_program(key, problem, y, count):
        def run_chain(key, number, y):
            chain = rounds.Chain(key, number, y, None)
            plan = rounds.RoundPlan(problem, count, count, count, 2)
            return rounds.run_round(plan, chain._replace(state=rounds.init_chain(problem, chain)))

        return jax.vmap(run_chain)(jax.random.split(key, BATCH_SIZE), jnp.arange(BATCH_SIZE), y)

    problem = build_problem(*case)
    assert not find_faults(run_program, key, problem, describe_measurements(problem), np.int32(2))


@pytest.mark.parametrize("operator", ["mask", "blur"])
def test_tempered_round_needs_only_float64_on_an_accelerator(key, float64, operator):
    def run_program(key, problem, y, count):
        chain = rounds.Chain(key, count, y, None)
        chain = chain._replace(state=tempered_rounds.init_chain(problem, chain))
        return tempered_rounds.run_round(rounds.RoundPlan(problem, count, count, count, 2), chain)

    problem = build_problem(operator, increment="sparse", noise="student")
    assert find_faults(run_program, key, problem, np.zeros(problem.operator.rows), np.int64(2)) == {"f64"}


def test_gibbs_kernel_with_custom_operator_lowers_without_faults(key):
    def run_program(key, problem, y):
        def step_chain(key, y):
            kernel = lj.gibbs.kernel(problem, y)
            return kernel.step(key, kernel.init(jnp.zeros(SHORT_LENGTH), key))

        return jax.vmap(step_chain)(jax.random.split(key, BATCH_SIZE), y)

    problem = build_problem("custom", increment="laplace")
    assert not find_faults(run_program, key, problem, describe_measurements(problem))


@pytest.mark.parametrize(("name", "law"), list(zip(OPERATORS, [*LAWS, "gauss", "gauss", "gauss"], strict=True)))
def test_simulation_and_operator_probes_lower_without_faults(key, name, law):
    def run_program(key, problem):
        operator, (x, y) = problem.operator, problem.simulate(key, (BATCH_SIZE,))
        matrices = operator.as_matrix(), operator.adjoint(y[0]), probe_linearity(operator, operator.length)
        return matrices, compute_log_posterior(problem, x[:, None], y), sensitivity.probe_operator(problem.operator)

    assert not find_faults(run_program, key, build_problem(name, increment=law))


def test_noise_level_lowers_without_faults():
    assert not find_faults(noise_level, build_problem("custom"), 20)


def apply_denoiser_methods(key, denoiser, noisy, sigma):
    def apply_denoiser(key, noisy):
        mean, jvp = jax.linearize(lambda noisy: denoiser(key, noisy, sigma), noisy)
        return mean, jvp(mean), jax.linear_transpose(jvp, noisy)(mean), denoiser.draw(key, noisy, sigma, schedule)

    schedule = lj.Schedule(3)
    return jax.vmap(apply_denoiser)(jax.random.split(key, BATCH_SIZE), noisy)


@pytest.mark.parametrize("names", [("gauss", "gauss"), ("sparse", "mixture")], ids="-".join)
def test_exact_oracle_lowers_without_faults(key, names):
    def run_program(key, prior, noisy, sigma):
        return apply_denoiser_methods(key, lj.ExactOracle(prior), noisy, sigma)

    assert not find_faults(
        run_program, key, build_prior(*names), describe_array(BATCH_SIZE, SHORT_LENGTH), describe_array()
    )


@pytest.mark.parametrize("names", [("gauss", "gauss"), ("laplace", "student")], ids="-".join)
def test_exact_log_density_lowers_without_faults(names):
    def run_program(prior, noisy, sigma):
        return lj.ExactOracle(prior).log_density(noisy, sigma)

    assert not find_faults(run_program, build_prior(*names), describe_array(BATCH_SIZE, SHORT_LENGTH), describe_array())


def test_gibbs_oracle_lowers_without_faults(key):
    def run_program(key, prior, noisy, sigma):
        return apply_denoiser_methods(key, lj.GibbsOracle(prior), noisy, sigma)

    assert not find_faults(
        run_program, key, build_prior("student"), describe_array(BATCH_SIZE, SHORT_LENGTH), describe_array()
    )


def test_learned_denoiser_lowers_without_faults(key):
    assert not find_faults(
        apply_denoiser_methods,
        key,
        build_abstract_denoiser(SHORT_LENGTH, NETWORK_CHANNELS),
        describe_array(BATCH_SIZE, SHORT_LENGTH),
        describe_array(),
    )


def test_training_step_lowers_without_faults(key, monkeypatch):
    """Only the optimizer's matrix products may have reduced precision."""

    def build_full_precision_muon(*arguments, muon=optax.contrib.muon, **options):
        optimizer = muon(*arguments, **options)
        return optimizer._replace(update=jax.default_matmul_precision("highest")(optimizer.update))

    monkeypatch.setattr(optax.contrib, "muon", build_full_precision_muon)
    state = eqx.filter_eval_shape(
        updates.create_train_state, build_abstract_denoiser(SHORT_LENGTH, NETWORK_CHANNELS), 4
    )
    assert not find_faults(
        updates.run_train_steps, key, build_prior("laplace"), state, np.arange(3, dtype=np.int32), describe_array()
    )


def run_sampler(key, sampler, problem, y):
    return lj.sample(key, sampler, Shrinkage(problem.prior.length), problem, y, 1, schedule=lj.Schedule(3))


@pytest.mark.parametrize(
    "sampler_class",
    sorted(list_concrete_subclasses(samplers, lj.Sampler), key=str),
    ids=lambda sampler_class: sampler_class.__name__,
)
@pytest.mark.parametrize(
    ("operator", "length"), [("fourier", SHORT_LENGTH), ("mask", LONG_LENGTH)], ids=["short", "long"]
)
def test_sampler_lowers_without_faults(key, sampler_class, operator, length):
    problem = build_problem(operator, length)
    assert not find_faults(run_sampler, key, sampler_class(), problem, describe_measurements(problem))


def test_samplers_package_exports_every_sampler():
    def collect_subclasses(sampler_class):
        return {
            subclass for child in sampler_class.__subclasses__() for subclass in (child, *collect_subclasses(child))
        }

    built_in = {
        sampler_class
        for sampler_class in collect_subclasses(lj.Sampler)
        if sampler_class.__module__.startswith("levyjax.samplers.") and not inspect.isabstract(sampler_class)
    }
    assert built_in == list_concrete_subclasses(samplers, lj.Sampler)
    assert len(built_in) >= 13


@pytest.mark.parametrize(
    ("build", "case"),
    [
        (lambda: samplers.DAPS(products=2), ("blur", LONG_LENGTH, "gauss", "laplace")),
        (samplers.Conditional, ("blur", LONG_LENGTH)),
    ],
    ids=["large factorization", "matrix-free"],
)
def test_sampler_with_large_operator_lowers_without_faults(key, build, case):
    problem = build_problem(*case)
    assert not find_faults(run_sampler, key, build(), problem, describe_measurements(problem))


def test_sample_prior_and_score_lower_without_faults(key):
    def run_program(key, denoiser, schedule):
        return lj.score(key, denoiser, lj.sample_prior(key, denoiser, (BATCH_SIZE,), schedule=schedule), 0.5)

    assert not find_faults(run_program, key, Shrinkage(SHORT_LENGTH), lj.Schedule(3))


# Each estimator with one solver. `Log` is initialized with the solution of `L1`.
@pytest.mark.parametrize(
    ("name", "operator", "length"),
    [("Log", "mask", SHORT_LENGTH), ("L1", "matrix", SHORT_LENGTH), ("L2", "blur", LONG_LENGTH)],
)
def test_estimator_lowers_without_faults(name, operator, length):
    problem = build_problem(operator, length)
    assert not find_faults(lj.estimate, getattr(estimators, name)(), problem, describe_measurements(problem))
