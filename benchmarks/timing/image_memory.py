"""Peak memory when training on 150,000 stacks of 84 x 84 x 4."""

import multiprocessing
import resource
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np

from sb3_naf import NAC, Demonstrations

N_EPISODES, LENGTH = 150, 1000


class Screen(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (84, 84, 4), np.uint8)
    action_space = gym.spaces.Discrete(9)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        return self.observation_space.sample(), 1.0, False, False, {}


def make_dataset(path, n_episodes):
    rng, n = np.random.default_rng(0), n_episodes * LENGTH
    episode = rng.integers(0, 256, (LENGTH + 1, 84, 84, 4), np.uint8)
    Demonstrations(
        observation_space=Screen.observation_space,
        action_space=Screen.action_space,
        states=np.tile(episode, (n_episodes, 1, 1, 1)),
        actions=rng.integers(9, size=n),
        rewards=rng.random(n),
        terminated=np.zeros(n, bool),
        truncated=np.arange(1, n + 1) % LENGTH == 0,
    ).save(path)


def image_memory(args):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "demos"
        # In another process, so that making the data does not count.
        arguments = path, 1 if args.quick else N_EPISODES
        maker = multiprocessing.get_context("spawn").Process(target=make_dataset, args=arguments)
        maker.start()
        maker.join()
        model = NAC("CnnPolicy", Screen(), demonstrations=path, offline_steps=60, buffer_size=10_000, device="cpu")
        model.learn(160)
    return {
        "transitions": len(model.demonstrations),
        "data GB": round(model.demonstrations.states.nbytes / 1e9, 2),
        "peak GB": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, 2),
    }
