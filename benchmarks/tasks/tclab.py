"""
The TCLab board's two heaters and two thermometers, as a linear twin of a real log. Temperatures are in °C.

The logs are APMonitor's (APMonitor/arduino, Apache 2.0 licence).
"""

from functools import cache
from pathlib import Path

import gymnasium as gym
import numpy as np
from scipy.optimize import least_squares
from scipy.signal import cont2discrete, dlsim

from benchmarks.tasks.machine import Machine, register, tracking_error, unbounded
from benchmarks.tasks.scripted import PI, old_logs
from benchmarks.tasks.task import Task, largest, most_of_the_way

FILES = FITTED, LEFT_OUT = "tclab_steps.txt", "tclab_random.txt"
PERIOD, ROOM, SENSOR_NOISE, SET_POINTS = 10.0, 21.0, 0.1, ([38, 32], [52, 42])


def system(constants, period):
    """The heaters cool to the room and warm each other, and each thermometer lags its heater."""
    *gains, cooling, coupling, lag = np.exp(constants)
    one, zero = np.eye(2), np.zeros((2, 2))
    flows = np.block([[coupling * (one[::-1] - one) - cooling * one, zero], [one / lag, -one / lag]])
    return cont2discrete((flows, np.vstack([np.diag(gains), zero]), np.hstack([zero, one]), zero), period)


def errors(constants, log):
    """Of a whole log simulated from its heaters alone, on an even clock."""
    times, rises = log[:, 0], log[:, 3:5] - log[0, 3:5]
    return (dlsim(system(constants, np.diff(times).mean()), log[:, 1:3])[1] - rises).ravel()


@cache
def twin(folder):
    """The constants that fit one log, and their root mean square error on the other."""
    fitted, left_out = (np.loadtxt(Path(folder, name), delimiter=",", skiprows=1) for name in FILES)
    constants = least_squares(errors, np.log([4e-3, 2e-3, 5e-3, 1e-3, 20]), args=(fitted,)).x
    return constants, np.sqrt(np.mean(errors(constants, left_out) ** 2))


class TCLab(Machine):
    """It shows the thermometers and their set points. The heaters' own temperatures are hidden."""

    observation_space = unbounded(4)
    action_space = gym.spaces.Box(0, 100, (2,), np.float32)

    def __init__(self, folder):
        self.flows, self.heating, *_ = system(twin(folder)[0], PERIOD)

    def start(self, n):
        temperatures, self.set_points = self.np_random.uniform(*SET_POINTS, (2, n, 2))
        self.rises = np.tile(temperatures - ROOM, 2)
        return self.read()

    def advance(self, actions):
        self.rises = self.rises @ self.flows.T + actions @ self.heating.T
        self.set_points = self.moved(self.set_points, *SET_POINTS, chance=0.02)
        return self.read()

    def read(self):
        return np.hstack([self.noisy(ROOM + self.rises[:, 2:], SENSOR_NOISE), self.set_points])

    @staticmethod
    def reward(observations, actions, next_observations, terminated):
        return -tracking_error(observations, next_observations, 2)


def controllers(env):
    """The old one is sluggish. The tuned one knows the heating that holds each set point."""
    holding = np.linalg.inv(np.linalg.solve(np.eye(4) - env.flows, env.heating)[2:])
    return (
        PI(env.action_space, 2.0, 0.1, lambda _: 40.0),
        PI(env.action_space, (11.3, 19.7), 0.0, lambda set_points: (set_points - ROOM) @ holding.T),
    )


ENV_ID = register(TCLab, 100)


def tclab(folder):
    return Task(
        "TCLab",
        "plants",
        ENV_ID,
        budget=3000,
        goal=most_of_the_way,
        n_episodes=50,
        options=lambda seed: {"folder": folder},
        reward_fn=TCLab.reward,
        controllers=controllers,
        logs=old_logs(10, noise=0.15),
        stray=largest(2, centre=ROOM),
        facts=lambda: {"error in °C on the log left out": round(float(twin(folder)[1]), 2)},
        source=__file__,
        needs=FILES,
    )
