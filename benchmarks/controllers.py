"""Scripted controllers that stand in for a user's old one."""

import numpy as np


def cartpole(obs):
    return int(np.dot([0.5, 1.0, 10.0, 2.0], obs) > 0)


def acrobot(obs):
    """Push against the first link's swing, which pumps energy into both."""
    return 2 if obs[5] - 2 * obs[4] > 0 else 0


def mountain_car(obs):
    return 2 if obs[1] > 0 else 0
