"""The closed forms of NAC's head for a Box, against numerical integration."""

import numpy as np
import pytest
import torch as th
from gymnasium import spaces

from sb3_naf import NAC
from sb3_naf.networks.heads import GaussianHead
from sb3_naf.settings import NETWORKS
from tests.toys import VECTOR, Case

ALPHA, VALUE = 0.7, -1.3
# mu, the logarithm of L's diagonal, and L below it.
ONE, TWO = ([0.2], [1.6], []), ([0.2, -0.1], [1.9, 2.1], [5.0])
SHAPES = pytest.mark.parametrize("shape", [ONE, TWO], ids=["1-D", "2-D"])


def gaussian(shape, n_rows):
    parts = (th.tensor(part, dtype=th.float64).expand(n_rows, -1) for part in ([VALUE], *shape))
    dim = len(shape[0])
    return GaussianHead(*parts, th.tril_indices(dim, dim, -1), temperature=th.tensor(ALPHA, dtype=th.float64))


def on_a_grid(shape):
    """The head at each point of a grid, the points, and exp(Q / alpha) times the volume of a cell."""
    axis, step = np.linspace(-2, 2, 161, retstep=True)
    points = th.tensor(np.stack(np.meshgrid(*[axis] * len(shape[0])), -1)).flatten(0, -2)
    head = gaussian(shape, len(points))
    return head, points, (head.q_value(points) / ALPHA).exp()[:, 0] * step ** points.shape[1]


@SHAPES
def test_the_soft_value_the_density_and_the_entropy(shape):
    head, points, mass = on_a_grid(shape)
    assert ALPHA * mass.sum().log().item() == pytest.approx(VALUE, abs=1e-8)
    cell = 0.025 ** points.shape[1]
    chances = mass / mass.sum()
    assert (head.log_prob(points).exp() * cell).sum().item() == pytest.approx(1, abs=1e-8)
    th.testing.assert_close(head.log_prob(points)[:, 0].exp(), chances / cell)
    assert head.entropy()[0].item() == pytest.approx(-th.xlogy(chances, chances / cell).sum().item(), abs=1e-8)
    th.testing.assert_close(head.best_action()[0], points[mass.argmax()])


@SHAPES
@pytest.mark.parametrize("std", [1.0, 0.5])
def test_samples_have_the_moments_of_exp_q(shape, std):
    _, points, mass = on_a_grid(shape)
    covariance = np.atleast_2d(np.cov(points.T, aweights=mass, ddof=0))
    if shape is TWO:
        assert covariance[0, 1] / np.sqrt(covariance.diagonal().prod()) < -0.5
    th.manual_seed(0)
    samples = gaussian(shape, 40_000).sample(std).numpy()
    np.testing.assert_allclose(samples.mean(0), shape[0], atol=0.004)
    np.testing.assert_allclose(np.atleast_2d(np.cov(samples.T)), std**2 * covariance, rtol=0.04)


def test_a_mean_outside_the_box_still_explores_inside_it():
    th.manual_seed(0)
    samples = gaussian(([5.0], [1.6], []), 2000).sample(1.0)
    assert samples.max() == 1 and (samples < 1).double().mean().item() == pytest.approx(0.5, abs=0.05)


@pytest.mark.parametrize("dim", [1, 3])
def test_wild_weights_leave_the_deviations_within_their_bounds(dim):
    network = Case(NAC, spaces.Box(-1, 1, (dim,))).model(device="cpu").q_net
    network.advantage_net.weights[-1].data.normal_(0, 100)
    with th.no_grad():
        head = network(th.randn(500, *VECTOR.shape))
    covariance = th.linalg.inv(head.precision().double())
    # The variance of each axis given the later ones.
    deviations = th.stack([th.linalg.inv(covariance[:, i:, i:])[:, 0, 0].rsqrt() for i in range(dim)])
    np.testing.assert_allclose(deviations.amin(1), NETWORKS.least_deviation, rtol=1e-3)
    np.testing.assert_allclose(deviations.amax(1), NETWORKS.most_deviation, rtol=1e-3)
    assert head.log_prob(th.ones(500, dim)).isfinite().all() and (head.sample(1.0).abs() <= 1).all()
