import json
import shutil
from importlib.metadata import version
from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
from gymnasium import spaces

from sb3_naf.demonstrations import Demonstrations

DATA = Path(__file__).parents[1] / "data" / "demonstrations"
VECTOR = spaces.Box(-10, 10, (2,))
TORQUE = spaces.Box(-1, 1, (1,))
IMAGE = spaces.Box(0, 255, (8, 6, 3), np.uint8)


def copy_minari(source, target):
    """Minari refuses a later version's datasets, though these have the same layout in all that we support."""
    shutil.copytree(source, target)
    for file in target.glob("**/data/metadata.json"):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"minari_version": version("minari")}))
    return target


class Noise(gym.Env):
    """Shows random values of any space. Episodes terminate after `length` steps."""

    def __init__(self, observation_space=VECTOR, action_space=TORQUE, length=5):
        self.observation_space, self.action_space, self.length = observation_space, action_space, length
        self.taken = []

    def reset(self, *, seed=None, options=None):
        if seed is not None:
            self.observation_space.seed(seed)
        self.steps = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        self.steps += 1
        self.taken.append(action)
        return self.observation_space.sample(), float(self.steps), self.steps == self.length, False, {}


class Faulty(Noise):
    """Has one fault once it has taken `n_taken` actions."""

    def __init__(self, fault, n_taken, error=OSError):
        super().__init__()
        self.fault, self.error = (fault, n_taken), error

    def has(self, fault):
        return self.fault == (fault, len(self.taken))

    def fail(self, fault):
        if self.has(fault):
            raise self.error("unplugged")

    def reset(self, *, seed=None, options=None):
        self.fail("reset")
        observation, info = super().reset(seed=seed)
        return np.array([0, np.nan]) if self.has("first observation") else observation, info

    def step(self, action):
        observation, reward, *rest = super().step(action)
        self.fail("step")
        if self.has("observation"):
            observation[1] = np.nan
        return observation, np.inf if self.has("reward") else reward, *rest

    def close(self):
        self.fail("close")


def samples(space, n):
    values = [space.sample() for _ in range(n)]
    if isinstance(space, spaces.Dict):
        return {key: np.array([value[key] for value in values]) for key in space.spaces}
    return np.array(values)


def random_demos(observation_space=VECTOR, action_space=TORQUE, lengths=(3, 1, 4), terminal=(1, 0, 0), seed=0):
    observation_space.seed(seed)
    action_space.seed(seed)
    n_steps, last = sum(lengths), np.cumsum(lengths) - 1
    terminated, truncated = np.zeros((2, n_steps), dtype=bool)
    terminated[last], truncated[last] = terminal, np.logical_not(terminal)
    return Demonstrations(
        observation_space=observation_space,
        action_space=action_space,
        states=samples(observation_space, n_steps + len(lengths)),
        actions=samples(action_space, n_steps),
        rewards=np.random.default_rng(seed).normal(size=n_steps),
        terminated=terminated,
        truncated=truncated,
    )


def plant(n_rows=120, start="2026-03-25 08:00", period="5s"):
    """A historian's log. A row's level gives away its number, and its valve and reward follow from that."""
    rows = np.arange(n_rows)
    columns = {"level": 40 + rows / 8, "setpoint": 50.5 - 5 * (rows // 60), "valve": rows * 37 % 100 + 0.5}
    return pd.DataFrame({"time": pd.date_range(start, periods=n_rows, freq=period), **columns, "reward": -rows / 4})


def as_mapping(demos):
    return {
        "observations": demos.observations,
        "actions": demos.actions.copy(),
        "rewards": demos.rewards.copy(),
        "next_observations": demos.next_observations,
        "terminals": demos.terminated.copy(),
        "timeouts": demos.truncated.copy(),
    }


def assert_same(actual, expected):
    for field in ("states", "state_index", "actions", "rewards", "terminated", "truncated"):
        got, wanted = getattr(actual, field), getattr(expected, field)
        if not isinstance(wanted, dict):
            got, wanted = {"": got}, {"": wanted}
        assert got.keys() == wanted.keys()
        for key in wanted:
            np.testing.assert_array_equal(got[key], wanted[key], err_msg=field, strict=True)


class Touch:
    """Creates a file when it is unpickled."""

    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return open, (self.path, "w")
