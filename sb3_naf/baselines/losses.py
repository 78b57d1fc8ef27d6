"""The baselines' losses, as pure functions of tensors shaped (batch, 1) unless stated otherwise."""

import torch as th
from torch.nn import functional as F


def squared_error(q_value: th.Tensor, target: th.Tensor) -> th.Tensor:
    """mean of 1/2 (Q(s, a) - target)^2. The gradient reaches the target too, if it has one."""
    assert q_value.shape == target.shape
    return 0.5 * F.mse_loss(q_value, target)


def cross_entropy(log_prob: th.Tensor) -> th.Tensor:
    """mean of -log pi(a|s)"""
    return -log_prob.mean()


def large_margin(q_values: list[th.Tensor], actions: th.Tensor, demonstrated: th.Tensor, margin: float) -> th.Tensor:
    """
    mean of max_a [Q(s, a) + margin 1(a != a_E)] - Q(s, a_E), counting 0 for rows that are not demonstrated.

    With several factors, each that differs from a_E adds a margin.

    :param q_values: For each factor, Q of its choices up to a constant, (batch, choices)
    :param actions: a_E, (batch, factors)
    :param demonstrated: 1 for demonstrated rows, and 0 for others
    :param margin: The lead that a_E must have
    """
    assert actions.shape == (len(demonstrated), len(q_values))
    shortfalls = []
    for factor, expert in zip(q_values, actions.split(1, dim=1), strict=True):
        margins = th.full_like(factor, margin).scatter(1, expert, 0.0)
        shortfalls.append((factor + margins).max(1, keepdim=True).values - factor.gather(1, expert))
    return (demonstrated * sum(shortfalls[1:], shortfalls[0])).mean()


def path_target(target: th.Tensor, log_probs: th.Tensor, discounts: th.Tensor, temperature: th.Tensor) -> th.Tensor:
    """
    target - alpha sum_{j >= 1} gamma^j log pi(a_j|s_j). Since Q(s, a) = V(s) + alpha log pi(a|s), this minus
    Q(s_0, a_0) is the inconsistency of a path of d steps (Nachum et al. 2017)::

        -V(s_0) + gamma^d V'(s_d) + sum_{j >= 0} gamma^j (r_j - alpha log pi(a_j|s_j))

    :param target: sum_{j >= 0} gamma^j r_j + gamma^d V'(s_d)
    :param log_probs: log pi(a_j|s_j) for j >= 1, (batch, steps)
    :param discounts: gamma^j, or 0 past the end of the path, (batch, steps)
    :param temperature: alpha, a scalar
    """
    assert log_probs.shape == discounts.shape and target.shape == (len(log_probs), 1)
    return target - temperature * (discounts * log_probs).sum(1, keepdim=True)
