"""A tank's level, with dead time, sensor noise and a drifting load. The level and the valve are in per cent."""

import gymnasium as gym
import numpy as np

from benchmarks.tasks.machine import Machine, register, tracking_error, unbounded
from benchmarks.tasks.scripted import PI, old_logs
from benchmarks.tasks.task import Task, largest, most_of_the_way

DEAD_TIME, INFLOW, OUTFLOW, SENSOR_NOISE = 3, 0.06, 0.4, 0.3
LOAD, LOAD_MEMORY, SET_POINTS = 0.25, 0.99, (30, 70)


def holding_valve(level):
    return OUTFLOW * np.sqrt(level) / INFLOW


class Tank(Machine):
    """It shows the level and its set point. The water in the pipe and the load are hidden."""

    observation_space = unbounded(2)
    action_space = gym.spaces.Box(0, 100, (1,), np.float32)

    def start(self, n):
        self.level, self.set_point = self.np_random.uniform(*SET_POINTS, (2, n, 1))
        self.load = self.np_random.normal(0, LOAD, (n, 1))
        self.pipe = [holding_valve(self.level)] * DEAD_TIME
        return self.read()

    def advance(self, actions):
        arriving, *self.pipe = *self.pipe, actions
        self.level = np.clip(self.level + INFLOW * arriving - OUTFLOW * np.sqrt(self.level) - self.load, 0, 100)
        self.load = self.noisy(LOAD_MEMORY * self.load, LOAD * np.sqrt(1 - LOAD_MEMORY**2))
        self.set_point = self.moved(self.set_point, *SET_POINTS, chance=0.02)
        return self.read()

    def read(self):
        return np.hstack([self.noisy(self.level, SENSOR_NOISE), self.set_point])

    @staticmethod
    def reward(observations, actions, next_observations, terminated):
        return -tracking_error(observations, next_observations, 1)


def controllers(env):
    """The old one has too much integral action, and swings."""
    return PI(env.action_space, 1.0, 0.15, lambda _: 47.0), PI(env.action_space, 3.7, 0.058, holding_valve)


TANK = Task(
    "Tank",
    "plants",
    register(Tank, 100),
    budget=3000,
    goal=most_of_the_way,
    n_episodes=50,
    reward_fn=Tank.reward,
    controllers=controllers,
    logs=old_logs(10, noise=0.1),
    stray=largest(1, centre=50),
    source=__file__,
)
