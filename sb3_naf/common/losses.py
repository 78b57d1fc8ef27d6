"""Losses, as pure functions of tensors shaped (batch, 1) unless stated otherwise."""

import torch as th
from torch.nn import functional as F

TD_LOSSES = {"mse": F.mse_loss, "huber": F.huber_loss, "mae": F.l1_loss}
CLONING_SHARPNESS = 1.5
# Bounds the log of a weight.
CLONING_LIMIT = 2.0


def td_loss(q_value: th.Tensor, target: th.Tensor, kind: str) -> th.Tensor:
    """The mean squared, Huber or absolute error of Q(s, a) against r + gamma V'(s')."""
    assert q_value.shape == target.shape
    return TD_LOSSES[kind](q_value, target)  # type: ignore[operator]


def box_penalty(mean: th.Tensor) -> th.Tensor:
    """mean of max(|mu| - 1, 0)^2 over (batch, d). Unlike a tanh, it always leaves mu a gradient back into the box."""
    return F.mse_loss(mean, mean.detach().clamp(-1, 1))


def expectile_loss(value: th.Tensor, target: th.Tensor, expectile: float) -> th.Tensor:
    """mean of 2 |expectile - 1(V > target)| (V - target)^2: V settles on that expectile of its targets."""
    assert value.shape == target.shape
    error = value - target
    return (th.where(error < 0, 2 * expectile, 2 - 2 * expectile) * error * error).mean()


def weighted_cloning(mean: th.Tensor, actions: th.Tensor, advantage: th.Tensor, rows: th.Tensor) -> th.Tensor:
    """
    sum of w |mu - a|^2 over the rows marked 1, where w sums to 1 and grows exponentially with the advantage.

    Advantages count in units of their root mean square. Every row keeps some weight: with none where the
    advantage is negative, errors in V hide whole regions of an expert's log.
    """
    assert mean.shape == actions.shape and advantage.shape == rows.shape
    with th.no_grad():
        spread = ((rows * advantage.square()).sum() / rows.sum().clamp(min=1)).sqrt()
        weights = rows * (CLONING_SHARPNESS * advantage / (spread + 1e-8)).clamp(-CLONING_LIMIT, CLONING_LIMIT).exp()
        weights = weights / weights.sum().clamp(min=1e-8)
    return (weights * (mean - actions).square()).sum()


def nac_losses(
    value: th.Tensor,
    log_prob: th.Tensor,
    entropy: th.Tensor,
    temperature: th.Tensor,
    target: th.Tensor,
    one_sided: bool,
    expectile: float,
    policy_coef: float,
    weights: th.Tensor | None = None,
) -> tuple[th.Tensor, th.Tensor]:
    """
    The policy and value terms of Gao et al. (2018), as losses whose gradients are::

        (grad Q - grad V) (Q - target)        and        grad V (V - target - alpha H)

    where Q - V = alpha log pi(a|s).

    :param value: V(s)
    :param log_prob: log pi(a|s)
    :param entropy: The exact H(pi(.|s)). With -log pi(a|s) in its place, the sum is soft Q-learning.
    :param temperature: alpha, a scalar
    :param target: r + gamma V'(s')
    :param one_sided: Keep the policy term only where target > Q
    :param expectile: Weigh the value term by twice this where V is too low, and twice 1 - this where too high
    :param policy_coef: The weight of the policy term
    :param weights: Importance weights of the rows
    """
    assert value.shape == log_prob.shape == entropy.shape == target.shape
    with th.no_grad():
        excess = value - target
        q_error = excess.addcmul(temperature, log_prob)
        policy_slope = (q_error.clamp_(max=0) if one_sided else q_error).mul_(temperature).mul_(policy_coef)
        # Up to a factor of 2 (1 - expectile).
        value_slope = F.leaky_relu_(excess.addcmul_(temperature, entropy, value=-1), expectile / (1 - expectile))
        if weights is not None:
            policy_slope, value_slope = policy_slope * weights, value_slope * weights
        # A squared error has half its gradient where its target is half as far.
        value_target = value.sub(value_slope, alpha=1 - expectile)
    return (log_prob * policy_slope).mean(), F.mse_loss(value, value_target)


def importance_weights(log_prob: th.Tensor, behaviour_log_prob: th.Tensor, clip: float) -> th.Tensor:
    """min(pi(a|s) / b(a|s), clip), without a gradient."""
    assert log_prob.shape == behaviour_log_prob.shape
    return (log_prob - behaviour_log_prob).detach().exp().clamp(max=clip)
