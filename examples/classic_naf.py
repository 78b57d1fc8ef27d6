"""The classic NAF run on Pendulum, by settings alone. play_classic_naf.py plays the model that this saves."""

import argparse

import gymnasium as gym
import numpy as np
from stable_baselines3.common.noise import NormalActionNoise
from torch import nn

from sb3_naf import NAF

EPISODE = 200


class FallingNoise(NormalActionNoise):
    """Gaussian noise whose deviation falls from 0.99 to 0 over 150 episodes."""

    def __init__(self):
        super().__init__(np.zeros(1), np.full(1, 0.99))
        self.steps = 0

    def __call__(self):
        episode, self.steps = self.steps // EPISODE, self.steps + 1
        return super().__call__() * max(1 - episode / 150, 0)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--episodes", type=int, default=200)
episodes = parser.parse_args().episodes

model = NAF(
    "MlpPolicy",
    gym.make("Pendulum-v1"),
    policy_kwargs={
        "net_arch": [32, 32, 32],
        "activation_fn": nn.ReLU,
        "squash_mean": True,
        "shared_trunk": True,
        "layer_norm": False,
        "normalize_observations": False,
    },
    learning_rate=1e-3,
    max_grad_norm=1.0,
    td_loss="mae",
    n_steps=1,
    batch_size=256,
    buffer_size=20_000,
    action_noise=FallingNoise(),
    target_update_interval=4 * EPISODE,
    seed=0,
)
model.learn(episodes * EPISODE, progress_bar=True)
print(f"Mean return of the last 20 episodes: {np.mean([info['r'] for info in model.ep_info_buffer][-20:]):.0f}")
model.save("runs/classic_naf")
