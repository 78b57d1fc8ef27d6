"""Focusing a beam to a requested size with three quadrupoles, simulated by Cheetah. Sizes are in micrometres."""

import gymnasium as gym
import numpy as np
import torch as th

from benchmarks.tasks.machine import Machine, register, tracking_error, unbounded
from benchmarks.tasks.scripted import Scripted, old_logs, within
from benchmarks.tasks.task import Task, largest, last_reward, most_of_the_way

NOMINAL, MAX_CHANGE, MAX_STRENGTH, SCREEN_NOISE = np.array([10.0, -10.0, 5.0]), 2.0, 30.0, 2.0


class Focusing(Machine):
    """It shows the two sizes, the three strengths and the two sizes asked for. The seed draws the incoming beam."""

    observation_space = unbounded(7)
    action_space = gym.spaces.Box(-MAX_CHANGE, MAX_CHANGE, (3,), np.float32)

    def __init__(self, seed=0):
        import cheetah

        sizes = th.tensor(np.random.default_rng(seed).uniform(0.8, 1.2, 4) * [5e-4, 1e-4, 5e-4, 1e-4]).float()
        names = ("sigma_x", "sigma_px", "sigma_y", "sigma_py")
        self.beam = cheetah.ParameterBeam.from_parameters(energy=th.tensor(1e8), **dict(zip(names, sizes, strict=True)))
        self.magnets = [cheetah.Quadrupole(th.tensor(0.12)) for _ in NOMINAL]
        self.drifts = [cheetah.Drift(th.tensor(length)) for length in (0.4, 0.4, 1.5)]

    def sizes(self, strengths):
        beam = self.beam
        for magnet, drift, k1 in zip(self.magnets, self.drifts, th.tensor(strengths.T).float(), strict=True):
            magnet.k1 = k1
            beam = drift.track(magnet.track(beam))
        return 1e6 * th.stack([beam.sigma_x, beam.sigma_y], dim=1).numpy()

    def jacobians(self, strengths, nudge=0.05):
        nudged = strengths[:, None] + nudge * np.eye(4, 3, k=-1)
        sizes = self.sizes(nudged.reshape(-1, 3)).reshape(-1, 4, 2)
        return (sizes[:, 1:] - sizes[:, :1]).transpose(0, 2, 1) / nudge

    def start(self, n):
        self.wanted = self.sizes(NOMINAL + self.np_random.uniform(-3, 3, (n, 3)))
        self.strengths = NOMINAL + self.np_random.uniform(-5, 5, (n, 3))
        return self.advance(0)

    def advance(self, actions):
        self.strengths = np.clip(self.strengths + actions, -MAX_STRENGTH, MAX_STRENGTH)
        return np.hstack([self.noisy(self.sizes(self.strengths), SCREEN_NOISE), self.strengths, self.wanted])

    @staticmethod
    def reward(observations, actions, next_observations, terminated):
        return -tracking_error(observations, next_observations, 2)


def controllers(env):
    """The old one has the slopes at the nominal setting alone. The tuned one takes Newton steps in the true optics."""

    def newton(jacobians, gain):
        def law(seen):
            changes = np.linalg.pinv(jacobians(seen[:, 2:5])) @ (seen[:, 5:] - seen[:, :2])[..., None]
            return within(gain * changes[..., 0], MAX_CHANGE)

        return Scripted(env.action_space, law)

    nominal = env.jacobians(NOMINAL[None])
    return newton(lambda strengths: nominal, 0.1), newton(env.jacobians, 0.8)


FOCUSING = Task(
    "Focusing",
    "accelerators",
    register(Focusing, 10),
    budget=1000,
    goal=most_of_the_way,
    n_episodes=100,
    options=lambda seed: {"seed": seed},
    reward_fn=Focusing.reward,
    controllers=controllers,
    logs=old_logs(24, noise=0.3),
    outcome=last_reward,
    stray=largest(2),
    knobs=("strengths", NOMINAL - 10, NOMINAL + 10),
    source=__file__,
)
