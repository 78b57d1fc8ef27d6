"""Orbit correction in a FODO line simulated by Cheetah. Positions are in micrometres, and kicks in microradians."""

from functools import cache

import gymnasium as gym
import numpy as np
import torch as th

from benchmarks.tasks.beam import minus_rms
from benchmarks.tasks.machine import Machine, register, unbounded
from benchmarks.tasks.scripted import old_logs, steer
from benchmarks.tasks.task import Task, largest, last_reward

N, MAX_CHANGE, MAX_KICK = 8, 200.0, 1000.0
MISALIGNMENT, MONITOR_NOISE = 200.0, 10.0
DESIGN = 3.0 * (-1.0) ** np.arange(N)


def track(strengths, kicks, offsets):
    """The orbit at the monitors, for each row of correctors' kicks and quadrupoles' offsets."""
    import cheetah

    def tensor(value):
        return th.tensor(value, dtype=th.float64)

    beam, orbit = cheetah.ParameterBeam.from_parameters(energy=tensor(1e8), dtype=th.float64), []
    for k1, kick, offset in zip(strengths, 1e-6 * kicks.T, 1e-6 * offsets.T, strict=True):
        misalignment = tensor(np.stack([offset, 0 * offset], axis=1))
        for element in (
            cheetah.HorizontalCorrector(tensor(0.1), angle=tensor(kick), dtype=th.float64),
            cheetah.Quadrupole(tensor(0.2), k1=tensor(k1), misalignment=misalignment, dtype=th.float64),
            cheetah.Drift(tensor(2.0), dtype=th.float64),
        ):
            beam = element.track(beam)
        orbit.append(1e6 * beam.mu_x.numpy())
    return np.stack(orbit, axis=1)


@cache
def responses(strengths):
    """The optics are linear, so one tracking of unit kicks and unit offsets gives every orbit exactly."""
    return np.split(track(strengths, *np.split(np.eye(2 * N), 2, axis=1)).T, 2, axis=1)


class Fodo(Machine):
    """The seed draws the quadrupoles' errors of strength, and each episode their offsets."""

    observation_space = unbounded(N)
    action_space = gym.spaces.Box(-MAX_CHANGE, MAX_CHANGE, (N,), np.float32)
    reward = staticmethod(minus_rms)

    def __init__(self, seed=0):
        self.strengths = tuple(DESIGN * np.random.default_rng(seed).normal(1, 0.1, N))
        self.response, self.offset_response = responses(self.strengths)

    def start(self, n):
        self.kicks, self.offsets = np.zeros((n, N)), self.np_random.normal(0, MISALIGNMENT, (n, N))
        return self.advance(0)

    def advance(self, actions):
        self.kicks = np.clip(self.kicks + actions, -MAX_KICK, MAX_KICK)
        return self.noisy(self.kicks @ self.response.T + self.offsets @ self.offset_response.T, MONITOR_NOISE)


def controllers(env):
    """The old one trusts the design optics, and is timid."""
    return steer(env.action_space, responses(tuple(DESIGN))[0], 0.1), steer(env.action_space, env.response)


FODO = Task(
    "FODO",
    "accelerators",
    register(Fodo, 10),
    budget=1000,
    goal=lambda old, tuned: 2 * tuned,
    n_episodes=100,
    options=lambda seed: {"seed": seed},
    reward_fn=minus_rms,
    controllers=controllers,
    logs=old_logs(24, noise=0.15),
    outcome=last_reward,
    stray=largest(N),
    knobs=("kicks", -MAX_KICK, MAX_KICK),
    linear=True,
    source=__file__,
)
