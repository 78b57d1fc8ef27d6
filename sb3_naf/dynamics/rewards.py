"""What a step earns: by the user's function, or by a fit to the rewards seen."""

from collections.abc import Callable
from typing import NamedTuple

import torch as th
from torch import nn

from sb3_naf.dynamics import evidence
from sb3_naf.dynamics.peak import Peak
from sb3_naf.dynamics.regression import Functions, Regression
from sb3_naf.dynamics.settings import Modelling
from sb3_naf.dynamics.transitions import Scale, Transitions

#: From states, actions, next states and whether the episode ended, as ``Transitions`` has them, to rewards.
RewardFunction = Callable[[th.Tensor, th.Tensor, th.Tensor, th.Tensor], th.Tensor]


class FittedReward(nn.Module):
    """A peak, and a regression for what that leaves over. All that it takes and gives is standardised."""

    def __init__(self, n_states: int, n_actions: int, settings: Modelling):
        super().__init__()
        self.peak = Peak(n_states, n_actions, settings)
        groups = [1] * n_states + [2] * n_actions + [3] * n_states
        self.rest = Regression(groups, 1, settings.most_reward_variance, settings)

    def fit(self, steps: Transitions, folds: th.Tensor, follows: th.Tensor) -> "FittedDraws":
        """Fit standardised steps, and return the reward without each fold. The peak has too few weights to need it."""
        shown = slice(self.peak.n_states)
        steps = steps._replace(states=steps.states[:, shown], next_states=steps.next_states[:, shown])
        inputs = steps.actions, steps.next_states, steps.terminated[:, None]
        errors = self.peak.fit(inputs, steps.rewards[:, None], follows)
        fitted = self.rest.fit(th.cat((steps.states, steps.actions, steps.next_states), 1), errors, folds, follows)
        return FittedDraws(self.peak, self.peak.mean.float(), fitted.held_out, None)

    def best(self, n_copies: int) -> "FittedDraws":
        return FittedDraws(self.peak, self.peak.mean.float(), self.rest.best(n_copies), None)

    def draw(self, n_draws: int, generator: th.Generator | None) -> "FittedDraws":
        shifts = evidence.deviations(self.peak.root, n_draws, generator).T.unsqueeze(2)
        return FittedDraws(self.peak, self.peak.mean.float(), self.rest.draw(n_draws, generator), shifts)


class FittedDraws(NamedTuple):
    """Several rewards that fit the data. ``shifts`` move the peak's ``parameters``, to first order."""

    peak: Peak
    parameters: th.Tensor
    rest: Functions
    shifts: th.Tensor | None

    def __call__(
        self, states: th.Tensor, actions: th.Tensor, next_states: th.Tensor, may_end: bool
    ) -> tuple[th.Tensor, th.Tensor | float]:
        """The reward if the episode goes on, and what its end would add."""
        states, next_states = states[..., : self.peak.n_states], next_states[..., : self.peak.n_states]
        rewards, slopes = self.peak.forward(self.parameters, actions, next_states, 0 * actions[..., :1].detach())
        rewards = rewards + self.rest(th.cat((states, actions, next_states), -1))
        rewards = rewards if self.shifts is None else rewards.baddbmm(slopes, self.shifts)
        return rewards, self.peak.bonus(self.parameters)


class KnownReward:
    """
    The user's function on standardised steps, with a gradient from finite differences.

    :param scales: Those of the states, the actions and the rewards
    :param read: Which of the states', actions' and next states' entries it depends on
    """

    def __init__(self, function: RewardFunction, scales: tuple[Scale, Scale, Scale], read: th.Tensor, nudge: float):
        state, action, self.reward = scales
        self.function, self.nudge = function, nudge
        self.sizes = [len(scale.mean) for scale in (state, action, state)]
        self.mean, self.unit = (
            th.cat((state.mean, action.mean, state.mean)),
            th.cat((state.unit, action.unit, state.unit)),
        )
        self.directions = th.eye(len(read), dtype=th.float64)[read]

    def __call__(
        self, states: th.Tensor, actions: th.Tensor, next_states: th.Tensor, may_end: bool
    ) -> tuple[th.Tensor, th.Tensor | float]:
        """The reward if the episode goes on, and what its end would add."""
        inputs = th.cat((states, actions, next_states), -1)
        rows, shape = inputs.detach().flatten(0, -2).double(), (*inputs.shape[:-1], -1)
        rewards = self.evaluate(rows, False)
        bonus = (self.evaluate(rows, True) - rewards).float().view(shape) if may_end else 0.0
        result = rewards.float().view(shape)
        if inputs.requires_grad and len(self.directions):
            slopes = ((self.nudged(rows) - rewards).T @ self.directions).float().view(shape) / self.nudge
            result = result + ((inputs - inputs.detach()) * slopes).sum(-1, keepdim=True)
        return result, bonus

    def nudged(self, rows: th.Tensor) -> th.Tensor:
        """The rewards after a small step along each direction, as (directions, rows)."""
        moved = rows + self.nudge * self.directions[:, None]
        return self.evaluate(moved.flatten(0, 1), False).view(len(moved), -1)

    def evaluate(self, rows: th.Tensor, ended: bool) -> th.Tensor:
        states, actions, next_states = th.addcmul(self.mean, rows, self.unit).split(self.sizes, 1)
        rewards = self.reward.forward(self.function(states, actions, next_states, th.full((len(rows),), ended)))
        # An imagined step may leave the function's domain, which is then no place to go.
        return rewards.nan_to_num(-10.0, -10.0, -10.0)


def check_reward(function: RewardFunction, steps: Transitions, settings: Modelling) -> None:
    """Raise unless ``function`` gives the rewards that were seen, but for a few glitches."""
    ended = steps.terminated > 0
    computed = function(steps.states, steps.actions, steps.next_states, ended)
    tolerance = settings.reward_tolerance * steps.rewards.std(correction=0) + 1e-4 * steps.rewards.abs()
    wrong = ~((computed - steps.rewards).abs() <= tolerance + 1e-12)
    # The ends by themselves, or a missing bonus would pass as a glitch.
    for kind, rows in (("steps", ~ended), ("steps that ended an episode", ended)):
        if (n_wrong := int(wrong[rows].sum())) > max(settings.reward_misses * int(rows.sum()), 1):
            row = int((wrong & rows).nonzero()[0])
            raise ValueError(
                f"reward_fn disagrees with the rewards seen on {n_wrong} of {int(rows.sum())} {kind}: on one it gives "
                f"{computed[row]:.6g} for a true {steps.rewards[row]:.6g}. It takes (observations, actions, "
                "next_observations, terminated) in the environment's units. Correct it, or set reward_fn=None to "
                "have the reward learnt."
            )
