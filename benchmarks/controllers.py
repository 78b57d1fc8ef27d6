"""Scripted controllers that stand in for a user's old one."""

from types import SimpleNamespace

import numpy as np


def cartpole(obs):
    return int(np.dot([0.5, 1.0, 10.0, 2.0], obs) > 0)


def acrobot(obs):
    """Push against the first link's swing, which pumps energy into both."""
    return 2 if obs[5] - 2 * obs[4] > 0 else 0


def mountain_car(obs):
    return 2 if obs[1] > 0 else 0


def noisy_mountain_car(obs, rng):
    """Push along with the car's motion, unsteadily."""
    return np.clip([0.6 * np.sign(obs[1]) + 0.5 * rng.normal()], -1, 1)


def pendulum(obs):
    """Pump energy until the pendulum is nearly upright, then hold it with a PD law."""
    cos, sin, speed = obs
    if cos > 0.85:
        return np.clip([-10 * np.arctan2(sin, cos) - 2 * speed], -2, 2)
    missing_energy = 15 * (1 - cos) - speed**2 / 2
    return np.clip([missing_energy * np.copysign(1, speed)], -2, 2)


def lunar_lander(obs, continuous=False):
    """Gymnasium's own heuristic, which reads nothing of its environment but this flag."""
    from gymnasium.envs.box2d.lunar_lander import heuristic

    return heuristic(SimpleNamespace(unwrapped=SimpleNamespace(continuous=continuous)), obs)
