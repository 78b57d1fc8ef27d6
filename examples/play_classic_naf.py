"""Load the model that classic_naf.py saved, and play it without noise."""

import argparse

import gymnasium as gym
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor

from sb3_naf import NAF

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--render", action="store_true", help="show a window")
env = Monitor(gym.make("Pendulum-v1", render_mode="human" if parser.parse_args().render else None))

mean, deviation = evaluate_policy(NAF.load("runs/classic_naf"), env, n_eval_episodes=10, deterministic=True)
print(f"Return without noise: {mean:.0f} +/- {deviation:.0f}")
