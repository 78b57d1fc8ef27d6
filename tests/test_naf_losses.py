import numpy as np
import pytest
import torch as th

from sb3_naf.learning import losses

TUNING = losses.Cloning()


def minimiser(loss):
    """The best constant on a fine grid."""
    grid = th.linspace(-2, 2, 401)
    return grid[th.stack([loss(x) for x in grid]).argmin()].item()


def test_td_losses_fit_the_mean_and_the_median():
    targets = th.tensor([[0.0], [0.3], [1.5]])
    fits = [minimiser(lambda x, kind=kind: losses.td_loss(x.expand(3, 1), targets, kind)) for kind in ("mse", "mae")]
    assert fits == pytest.approx([0.6, 0.3], abs=0.005)


def test_the_expectile_of_a_fair_coin_is_its_level():
    coin = th.tensor([[0.0], [1.0]])
    assert minimiser(lambda x: losses.expectile_loss(x.expand(2, 1), coin, 0.7)) == pytest.approx(0.7, abs=0.005)


def test_the_box_penalty_pulls_back_only_what_is_outside():
    mean = th.tensor([[-3.0, -1.0, 0.5, 1.5]], requires_grad=True)
    losses.box_penalty(mean).backward()
    assert mean.grad.tolist() == [[-1.0, 0.0, 0.0, 0.25]]


@pytest.mark.parametrize("unit", [1e-3, 1e4])
def test_cloning_favours_the_better_demonstrated_action_and_ignores_online_rows(unit):
    actions, advantage, rows = th.tensor([[1.0, -1.0, 0.3], [unit, -unit, 1e9], [1.0, 1.0, 0.0]]).unsqueeze(2)
    fit = minimiser(lambda x: losses.weighted_cloning(x.expand(3, 1), actions, advantage, rows, TUNING))
    # The slope towards the worse action, e^-1, is balanced inside the rounded tip of the better one's, e.
    assert fit == pytest.approx(1 - TUNING.rounding * np.exp(-2), abs=0.005)
    assert losses.weighted_cloning(th.zeros(3, 1), actions, advantage, 0 * rows, TUNING) == 0


def test_advantages_do_not_weigh_a_log_that_mu_already_matches():
    mean, advantage = th.full((2, 1), 1e-3, requires_grad=True), th.tensor([[1.0], [-1.0]])
    losses.weighted_cloning(mean, th.zeros(2, 1), advantage, th.ones(2, 1), TUNING).backward()
    assert mean.grad[0] / mean.grad[1] == pytest.approx(1, abs=0.02)


def test_cloning_fits_the_median_and_so_ignores_stray_actions():
    actions = th.tensor([0.5] * 6 + [-1.0, -1.0, -0.8, 1.0]).unsqueeze(1)
    fit = minimiser(lambda x: losses.median_cloning(x.expand(10, 1), actions, TUNING.rounding).sum())
    assert fit == pytest.approx(0.5, abs=0.04)
