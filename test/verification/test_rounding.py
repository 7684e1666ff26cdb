"""Floating-point rounding never causes a false proof."""

from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import robonav_adv as ra
from robonav_adv.models.operators import Relu
from robonav_adv.verification import compute_certified_radius
from robonav_adv.verification.crown import (
    build_relaxation,
    compute_rounding_error,
    create_infinite_bounds,
)
from robonav_adv.verification.input_domain import InputBox
from robonav_adv.verification.network import AffineLayer, ReluNetwork, to_relu_network
from robonav_adv.verification.verifier import Specification, verify_specifications

from support.networks import SEED_STRATEGY, create_affine_layer, create_dense_model


def verify_frame(model, readings, epsilon):
    frames = np.array([readings], np.float32)
    specification = Specification(model, frames, model.predict_classes(frames), np.arange(1))
    [(_, group)] = verify_specifications(
        [specification], [ra.Threat(epsilon=epsilon)], timeout=5, worker_count=1
    )
    return group.verdict, group.reason


def test_verdict_is_broken_when_only_float32_flips_decision():
    # In exact arithmetic, score a is the reading, at least 0.98. In float32 it is 0 below 1 m.
    model = create_dense_model(
        create_affine_layer([[1]], [2**24]), Relu(), create_affine_layer([[1, 0]], [-(2**24), 0.5])
    )
    assert verify_frame(model, [1.1], 0.12)[0] == "broken"
    assert compute_certified_radius(model, [[1.1]], ra.Threat(epsilon=0))[0] < 0.1


def test_verdict_is_unknown_when_only_exact_arithmetic_flips_decision():
    # In float32, score a is always 2. In exact arithmetic it is the reading, as low as 1.3.
    model = create_dense_model(
        create_affine_layer([[1]], [2**24]), Relu(), create_affine_layer([[1, 0]], [-(2**24), 1.4])
    )
    assert verify_frame(model, [1.5], 0.2) == ("unknown", "rounding")


def test_intermediate_bounds_contain_float32_result():
    # The sum lies within 2²⁴ + 1.1 ± 0.12, and is rounded to 2²⁴ or to 2²⁴ + 2.
    model = create_dense_model(
        create_affine_layer([[1]], [2**24]), Relu(), create_affine_layer([[1, 0]], [0, 0])
    )
    region = ra.Threat(epsilon=0.12).build_region(np.array([[1.1]], np.float32))
    network = to_relu_network(model, region)
    lower, upper = create_infinite_bounds(network, 1)
    build_relaxation(network, InputBox.from_region(region, network), (lower, upper))
    assert lower.item() <= 2**24 and upper.item() >= 2**24 + 2


def test_verdict_is_unknown_for_tie_on_region_boundary():
    model = create_dense_model(create_affine_layer([[1, 0]], [0, 1]))
    assert verify_frame(model, [1.25], 0.2499) == ("proved", "bounds")
    assert verify_frame(model, [1.25], 0.25) == ("unknown", "rounding")
    assert verify_frame(model, [1.25], 0.2501) == ("broken", "attack")


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_verdict_is_not_proved_when_network_may_overflow():
    huge = create_affine_layer([[3e38, 3e38]], [0, 0])
    model = create_dense_model(huge, Relu(), create_affine_layer([[0, 1e-38], [0, -1e-38]], [1, 0]))
    assert verify_frame(model, [1.0], 0.2)[0] != "proved"
    assert compute_certified_radius(model, [[1.0]], ra.Threat(epsilon=0))[0] == 0


@given(seed=SEED_STRATEGY, term_count=st.integers(1, 200), sigma=st.sampled_from([0.01, 1, 6]))
def test_rounding_bound_covers_any_float32_summation_order(seed, term_count, sigma):
    rng = np.random.default_rng(seed)
    inputs, weights = rng.lognormal(0, sigma, (2, term_count)).astype(np.float32)
    weights *= rng.choice([-1, 1, 1, 0], term_count).astype(np.float32)
    bias = np.float32(rng.normal())
    layer = AffineLayer(weights[:, None].astype(float), np.array([bias], float), np.zeros(1, bool))
    error_bound = compute_rounding_error(layer, *[inputs[None].astype(float)] * 2)[0, 0]
    pairs = zip(inputs.tolist(), weights.tolist(), strict=True)
    exact = sum(Fraction(x) * Fraction(w) for x, w in pairs) + Fraction(float(bias))
    products = np.append(inputs * weights, bias)
    orders = [products, np.sort(products), np.sort(products)[::-1], rng.permutation(products)]
    for total in [inputs @ weights + bias, *(np.cumsum(order)[-1] for order in orders)]:
        assert abs(Fraction(float(total)) - exact) <= error_bound


def test_rounding_bound_covers_sum_that_absorbs_all_small_terms():
    inputs = np.array([[1, *[2.0**-24] * 99]])
    layer = AffineLayer(np.ones((100, 1)), np.zeros(1), np.zeros(1, bool))
    assert np.cumsum(inputs.astype(np.float32))[-1] == 1
    assert 99 * 2.0**-24 <= compute_rounding_error(layer, inputs, inputs)[0, 0] <= 102 * 2.0**-24


@given(reading=st.integers(1, 4000), epsilon=st.integers(1, 1000))
def test_input_box_contains_decimal_and_float32_regions(reading, epsilon):
    region = ra.Threat(epsilon=epsilon / 1000).build_region(
        np.array([[reading / 1000]], np.float32)
    )
    box = InputBox.from_region(region, ReluNetwork((), ()))
    lower, upper = box.lower.item(), box.upper.item()
    assert lower <= min(Fraction(max(reading - epsilon, 0), 1000), region.lower.item())
    assert upper >= max(Fraction(reading + epsilon, 1000), region.upper.item())
    assert upper - lower < 2 * epsilon / 1000 + 1e-5
