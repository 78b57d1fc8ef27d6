"""Train NAF on Pendulum and NAC on CartPole, and save the models, a learning curve and a GIF to runs/demo."""

import os
from pathlib import Path

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from PIL import Image
from stable_baselines3.common.callbacks import EvalCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_naf import NAC, NAF, record_demonstrations

OUT = Path("runs/demo")
# The GIF needs no screen.
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
os.environ.setdefault("SDL_AUDIODRIVER", "dummy")


def mean_return(model, env_id):
    return evaluate_policy(model, make_vec_env(env_id, 10, seed=100), 10)[0]


def watch(env_id, every):
    return EvalCallback(make_vec_env(env_id, 5, seed=200), eval_freq=every, verbose=0, log_path=OUT / env_id)


def plot(axes, title, x_label, callback):
    axes.plot(callback.evaluations_timesteps, np.mean(callback.evaluations_results, axis=1), marker=".")
    axes.set(title=title, xlabel=x_label, ylabel="return")


def frames(model, env_id):
    with gym.make(env_id, render_mode="rgb_array") as env:
        obs, _ = env.reset(seed=3)
        for step in range(160):
            obs, _, terminated, _, _ = env.step(model.predict(obs, deterministic=True)[0])
            if step % 2 == 0:
                frame = Image.fromarray(env.render())
                yield np.asarray(frame.resize((frame.width * 200 // frame.height, 200)))
            if terminated:
                obs, _ = env.reset()


def old_controller(obs):
    return int(np.dot([0.5, 1.0, 10.0, 2.0], obs) > 0)


OUT.mkdir(parents=True, exist_ok=True)
figure = Figure(figsize=(12, 3.4), layout="constrained")
left, middle, right = figure.subplots(1, 3)

naf = NAF("MlpPolicy", gym.make("Pendulum-v1"), seed=0)
print(f"NAF on Pendulum, before: {mean_return(naf, 'Pendulum-v1'):.0f}")
naf.learn(1500, curve := watch("Pendulum-v1", 100), progress_bar=True)
print(f"NAF on Pendulum, after 1,500 steps: {mean_return(naf, 'Pendulum-v1'):.0f}")
plot(left, "NAF, Pendulum", "environment steps", curve)
naf.save(OUT / "naf_pendulum")

# Bad demonstrations: a scripted controller, with most of its actions replaced by random ones.
demos = record_demonstrations(old_controller, "CartPole-v1", n_episodes=40, random_fraction=0.6, seed=0)
nac = NAC("MlpPolicy", gym.make("CartPole-v1"), demonstrations=demos, seed=0)
print(f"Scripted CartPole demonstrations: {len(demos):,} steps, return {demos.episode_returns.mean():.0f}")
print(f"NAC on CartPole, before: {mean_return(nac, 'CartPole-v1'):.0f}")
nac.pretrain(callback=(curve := watch("CartPole-v1", 250)), progress_bar=True)
print(f"NAC on CartPole, after the demonstrations alone: {mean_return(nac, 'CartPole-v1'):.0f}")
plot(middle, "NAC, CartPole: offline", "updates", curve)
middle.axhline(demos.episode_returns.mean(), color="grey", linestyle="--", label="demonstrations")
middle.legend()
nac.learn(3000, curve := watch("CartPole-v1", 500), progress_bar=True)
print(f"NAC on CartPole, after 3,000 steps more: {mean_return(nac, 'CartPole-v1'):.0f}")
plot(right, "NAC, CartPole: then online", "environment steps", curve)
for axes in (middle, right):
    axes.set_ylim(0, 520)
nac.save(OUT / "nac_cartpole")

figure.savefig(OUT / "learning_curve.png")
pairs = zip(frames(naf, "Pendulum-v1"), frames(nac, "CartPole-v1"), strict=True)
first, *rest = (Image.fromarray(np.hstack(pair)) for pair in pairs)
first.save(OUT / "policies.gif", save_all=True, append_images=rest, duration=70, loop=0)
print(f"Saved the models, learning_curve.png and policies.gif to {OUT}")
