"""NAF's losses on imagined steps: the greedy action and one near it, from each replayed state."""

import torch as th
from torch.nn import functional as F

from sb3_naf.networks.heads import QuadraticHead

_TINY = 1e-12


def alternatives(best: th.Tensor, noise: th.Tensor, probe_std: float) -> th.Tensor:
    """The two actions to imagine, as (2, batch, d), given standard normal noise."""
    return th.stack((best, best.add(noise, alpha=probe_std).clamp_(-1, 1)))


def advantage_losses(
    head: QuadraticHead,
    actions: th.Tensor,
    gain: th.Tensor,
    reward_gain: th.Tensor,
    centring: th.Tensor,
    step_size: float,
) -> tuple[th.Tensor, th.Tensor]:
    """
    The losses of mu and of P that fit A(s, a) to ``gain``: the second action's return less the greedy one's.

    The error's gradient in mu is P (a - mu) times the error, and P vanishes wherever Q is not concave. So mu follows
    that gradient without P, to a target inside the box. Neither gradient depends on the errors' size.

    :param reward_gain: The part of ``gain`` that is the step's own reward
    :param centring: Take this times mu off that target, if the gains are wholly in ``doubt``
    """
    best, other = actions
    error = gain - head.advantage_around(best, other)
    with th.no_grad():
        offset = other - best
        # Clipping noisy targets holds mu off the bounds. The gain in this unit ends that as the quadratic comes to fit.
        unit = ((error.square() + gain.square()) * offset.square()).mean().add_(_TINY).sqrt_()
        target = best.addcmul(error / unit, offset, value=step_size).clamp_(-1, 1)
        target.addcmul_(head.mean, centring * doubt(gain, reward_gain, error, offset), value=-1)
    return F.mse_loss(head.mean, target) * best.shape[1], (error.square().mean() + _TINY).log()


def doubt(gain: th.Tensor, reward_gain: th.Tensor, error: th.Tensor, offset: th.Tensor) -> th.Tensor:
    """
    1 for gains that could be V's errors alone, and 0 for gains with a plain cause: they follow the step's own reward,
    or fit A and one slope that all states share. So a plant that needs large actions is not held near the centre.
    """
    by_slope = ((error * offset).mean(0).square() / (offset.square().mean(0) + _TINY)).sum()
    # A slope fits noise too, by one row's share for each action.
    freedom = max(len(offset) - offset.shape[1], 1) / len(offset)
    unfitted = ((error.square().mean() - by_slope) / (freedom * gain.square().mean() + _TINY)).clamp_(0, 1)
    unrewarded = 1 - F.cosine_similarity(gain, reward_gain, 0).relu_().square_()
    return (unfitted * unrewarded).square_()


def value_target(greedy: th.Tensor, one_step: th.Tensor, n_step: th.Tensor, advantage_limit: float) -> th.Tensor:
    """
    The imagined greedy step's return, plus a share of what the real episode went on to show: ``n_step - one_step``.

    Imagined steps alone climb V's own errors, and V runs high. Real returns check that, but they include the cost of
    the exploring actions. So they count less as single actions matter more.
    """
    spread = (greedy - greedy.mean()).abs().mean()
    share = 1 - (greedy - one_step).abs().mean() / (advantage_limit * spread + _TINY)
    return greedy.addcmul(n_step - one_step, share.clamp_(min=0))
