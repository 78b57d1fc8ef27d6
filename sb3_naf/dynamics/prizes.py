"""A reward that is the same at every step but an episode's last, where it takes one of a few values."""

from typing import NamedTuple

import torch as th

from sb3_naf.dynamics.transitions import Transitions, spaced

#: The most values that a last reward may take, and the end states that are kept for each.
MOST_VALUES, N_EACH = 3, 32


class Prizes(NamedTuple):
    """
    An end pays what the nearest one seen did. A fit's small errors, paid at every step, would outweigh such a goal,
    and it would take the rarer kind of end for outliers.

    :param table: Rows of an end state, its reward, and the reward of the steps that end nothing
    """

    table: th.Tensor

    @property
    def usual(self) -> th.Tensor:
        return self.table[0, -1]

    def __call__(self, next_states: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """The reward if the episode goes on, and what its end would add."""
        ends, prizes, usual = self.table[:, :-2], self.table[:, -2:-1], self.usual
        nearest = (ends.square().sum(1) - 2 * next_states.detach() @ ends.T).argmin(-1)
        return usual, prizes[nearest] - usual


def no_table(n_states: int) -> th.Tensor:
    return th.full((MOST_VALUES * N_EACH, n_states + 2), th.nan)


def table_of(steps: Transitions) -> th.Tensor:
    """That of ``Prizes``, which is NaN if the steps' rewards are of another kind."""
    table, ended = no_table(steps.states.shape[1]), steps.terminated > 0
    usual, values = steps.rewards[~ended].unique(), steps.rewards[ended].unique()
    if len(usual) != 1 or not 0 < len(values) <= MOST_VALUES:
        return table
    rows = th.cat((steps.next_states, steps.rewards[:, None], usual.expand(len(ended), 1)), 1)
    kinds = [rows[ended & (steps.rewards == value)].unique(dim=0) for value in values]
    rows = th.cat([kind[spaced(len(kind), N_EACH)] for kind in kinds])
    return rows[th.arange(len(table)) % len(rows)].float()
