import itertools

import numpy as np
import pytest
import torch as th

from sb3_naf.networks.heads import QuadraticHead, SoftmaxHead
from sb3_naf.settings import NETWORKS


def quadratic(dim, batch=5, spread=0.5):
    th.manual_seed(dim)
    index = th.tril_indices(dim, dim, -1)
    value, mean, log_diagonal, lower = (th.randn(batch, n).double() for n in (1, dim, dim, index.shape[1]))
    return QuadraticHead(value, 0.3 * mean, spread * log_diagonal, spread * lower, index)


@pytest.mark.parametrize("dim", [1, 2, 18])
def test_precision_is_a_positive_definite_matrix_product_and_q_its_quadratic_form(dim):
    head = quadratic(dim)
    actions = th.randn(5, dim).double()
    for row in range(5):
        factor = np.diag(np.exp(head.log_diagonal[row].numpy()))
        factor[np.tril_indices(dim, -1)] = head.lower[row]
        precision, offset = factor @ factor.T, (actions - head.mean)[row].numpy()
        np.testing.assert_allclose(head.precision()[row], precision, atol=1e-12)
        assert np.linalg.eigvalsh(precision).min() > 0
        assert head.q_value(actions)[row].item() == pytest.approx(
            head.value[row].item() - offset @ precision @ offset / 2
        )
    assert th.equal(head.q_value(head.mean), head.value)


def test_wild_outputs_give_finite_values_and_actions_in_the_box():
    wild = quadratic(18, batch=200, spread=1e3)
    head = QuadraticHead(
        *(x.float() for x in (wild.value, wild.mean * 50, wild.log_diagonal, wild.lower)), wild.lower_index
    )
    assert head.q_value(th.zeros(200, 18)).isfinite().all()
    assert (head.sample(0.3).abs() <= 1).all()


def test_exploration_follows_the_inverse_precision():
    one = quadratic(3, batch=1, spread=1.0)
    n = 40_000
    parts = (one.value, 0 * one.mean, one.log_diagonal, one.lower)
    head = QuadraticHead(*(part.float().expand(n, -1) for part in parts), one.lower_index)
    precision = one.precision()[0].numpy()
    expected = np.linalg.inv(3 * precision / np.trace(precision) + NETWORKS.exploration_damping * np.eye(3))
    expected *= 3 * 0.1**2 / np.trace(expected)
    np.testing.assert_allclose(np.cov(head.sample(0.1).T), expected, atol=4e-4)


@pytest.mark.parametrize("sizes", [[4], [2, 3, 2]])
def test_softmax_head_against_every_joint_action(sizes):
    th.manual_seed(0)
    alpha, logits = th.tensor(0.7), th.randn(1, sum(sizes))
    head = SoftmaxHead(th.randn(1, 1), logits, sizes, alpha)
    joint = list(itertools.product(*map(range, sizes)))
    q = th.cat([head.q_value(th.tensor([action])) for action in joint]).flatten()
    pi = (q / alpha).softmax(0)
    assert head.value.item() == pytest.approx(float(alpha * (q / alpha).logsumexp(0)), abs=1e-5)
    assert head.entropy().item() == pytest.approx(float(-(pi * pi.log()).sum()), abs=1e-5)
    assert tuple(head.best_action()[0].tolist()) == joint[q.argmax()]

    drawn = SoftmaxHead(None, logits.expand(20_000, -1), sizes, alpha).sample()
    shares = [(drawn == th.tensor(action)).all(1).float().mean() for action in joint]
    np.testing.assert_allclose(shares, pi, atol=0.015)
