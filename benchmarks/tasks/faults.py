"""Tasks whose machine misbehaves while it is learnt on. Scoring is on the sound one."""

from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np

from benchmarks.tasks.beam import BEAM
from benchmarks.tasks.classic import CLASSIC
from benchmarks.tasks.tank import TANK


class Glitching(gym.Wrapper):
    """One reading in a hundred, and one reward in a hundred, is wild, stuck or NaN."""

    last = None

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        if self.last is None:
            # Its own numbers, so that the machine's are those of a clean run.
            self.rng = np.random.default_rng(self.np_random.bit_generator.seed_seq.spawn(1)[0])
        stuck, self.last = self.last or (observation, reward), (observation, reward)
        observation, entry = observation.copy(), self.rng.integers(len(observation))
        if self.rng.random() < 0.01:
            observation[entry] = self.rng.choice([1e6, stuck[0][entry], np.nan])
        if self.rng.random() < 0.01:
            reward = self.rng.choice([-1e6, stuck[1], np.nan])
        return observation, reward, *rest


class Rewired(gym.ActionWrapper):
    """Up to ``step``, the actions are multiplied by ``gains``. Then the machine changes into the one that is scored."""

    def __init__(self, env, gains, step):
        super().__init__(env)
        self.gains, self.steps_left = np.float32(gains), step

    def action(self, action):
        self.steps_left -= 1
        return action * self.gains if self.steps_left >= 0 else action


def faulty(task, fault, while_learning, budget, **changes):
    name = f"{task.name}, {fault}"
    return replace(task, name=name, kind="faults", while_learning=while_learning, budget=budget, logs={}, **changes)


def offset(amount):
    return lambda env: gym.wrappers.TransformReward(env, lambda reward: reward + amount)


PENDULUM = CLASSIC[0]
FLIPPED, AFTER_CHANGE = np.where(np.arange(10) == 2, -1, 1), tuple(range(300, 500, 25))
FAULTS = [
    faulty(BEAM, "glitches", Glitching, 300),
    faulty(PENDULUM, "glitches", Glitching, 1000),
    *(faulty(PENDULUM, f"rewards plus {amount:,}", offset(amount), 1000) for amount in (100, 1000)),
    faulty(BEAM, "a sign flips at step 300", partial(Rewired, gains=FLIPPED, step=300), 500, fixed_marks=AFTER_CHANGE),
]
#: The range of the tank's level under `Limits.observations`: five beyond its set points.
TANK_RANGE = [25, 75]
LIMITED_TANK = replace(TANK, name="Tank with limits", kind="limits", budget=1000, logs={"noisy": TANK.logs["noisy"]})
