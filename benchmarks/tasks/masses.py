"""Two masses, joined by a spring, follow set points that change. Each of two motors pushes both."""

import gymnasium as gym
import numpy as np

from benchmarks.tasks.machine import Machine, register, tracking_error, unbounded
from benchmarks.tasks.scripted import Scripted, old_logs
from benchmarks.tasks.task import Task, largest, most_of_the_way

STEP, DAMPING = 0.1, 0.4
STIFFNESS, MOTORS = np.array([[2.0, -1.0], [-1.0, 2.0]]), np.array([[6.0, 2.0], [2.0, 6.0]])


class TwoMasses(Machine):
    """It shows the positions, the speeds and the set points."""

    observation_space = unbounded(6)
    action_space = gym.spaces.Box(-1, 1, (2,), np.float32)

    def start(self, n):
        self.positions, self.set_points = self.np_random.uniform(-1, 1, (2, n, 2))
        self.speeds = np.zeros((n, 2))
        return np.hstack([self.positions, self.speeds, self.set_points])

    def advance(self, actions):
        self.speeds = self.speeds + STEP * (actions @ MOTORS - self.positions @ STIFFNESS - DAMPING * self.speeds)
        self.positions = self.positions + STEP * self.speeds
        self.set_points = self.moved(self.set_points, -1, 1, chance=0.03)
        return np.hstack([self.positions, self.speeds, self.set_points])

    @staticmethod
    def reward(observations, actions, next_observations, terminated):
        return -tracking_error(observations, next_observations, 2) - 0.02 * np.mean(actions**2, axis=1)


def controllers(env):
    """The old one is a soft PD loop on each mass. The tuned one also cancels the springs and the motors' coupling."""

    def old(seen):
        positions, speeds, set_points = np.split(seen, 3, axis=1)
        return 0.6 * (set_points - positions) - 0.15 * speeds

    def tuned(seen):
        positions, speeds, set_points = np.split(seen, 3, axis=1)
        forces = 30 * (set_points - positions) - 6.8 * speeds + positions @ STIFFNESS
        return forces @ np.linalg.inv(MOTORS)

    return Scripted(env.action_space, old), Scripted(env.action_space, tuned)


MASSES = Task(
    "TwoMasses",
    "plants",
    register(TwoMasses, 100),
    budget=3000,
    goal=most_of_the_way,
    n_episodes=50,
    reward_fn=TwoMasses.reward,
    controllers=controllers,
    logs=old_logs(10, noise=0.15),
    stray=largest(2),
    source=__file__,
)
