"""The logs, and one run of a method on one of them."""

import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
from stable_baselines3 import SAC
from stable_baselines3.common.logger import Logger

from benchmarks import controllers
from benchmarks.from_logs.timeline import Timeline
from sb3_naf import NAC, NAF, DemoReplayBuffer, record_demonstrations

LANDER = "LunarLanderContinuous-v3"
# The task, the share of random actions, and the episodes that make about 10,000 transitions.
LOGS = {
    "Lander, clean": (LANDER, 0, 50),
    "Lander, 50% random": (LANDER, 0.5, 40),
    "Pendulum, 50% random": ("Pendulum-v1", 0.5, 50),
    "MountainCar, noisy": ("MountainCarContinuous-v0", 0, 60),
}
OURS = {"NAC": NAC, "NAF": NAF}
D3RLPY = ("Cloning", "IQL", "AWAC", "TD3+BC")


def record(log, seed):
    env_id, random_fraction, n_episodes = LOGS[log]
    controller = {
        LANDER: partial(controllers.lunar_lander, continuous=True),
        "Pendulum-v1": controllers.pendulum,
        "MountainCarContinuous-v0": partial(controllers.noisy_mountain_car, rng=np.random.default_rng(seed)),
    }[env_id]
    return record_demonstrations(controller, env_id, n_episodes, random_fraction=random_fraction, seed=1000 + seed)


def random_return(log, n_episodes):
    env = gym.make(LOGS[log][0])
    env.action_space.seed(0)
    episodes = record_demonstrations(lambda obs: env.action_space.sample(), env, n_episodes, seed=0)
    return {"returns": [episodes.episode_returns.mean().round(1)]}


def run(log, method, seed, offline, online, n_episodes, d3rlpy_python, compiled):
    env_id, demos = LOGS[log][0], record(log, seed)
    settings = {"method": method, "env_id": env_id, "seed": seed, "offline": offline, "online": online}
    train = partial(_d3rlpy, d3rlpy_python) if method in D3RLPY else partial(_sb3, compiled=compiled)
    result = train(demos, n_episodes=n_episodes, **settings)
    return {
        **settings,
        **result,
        "log": log,
        "transitions": len(demos),
        "logged": demos.episode_returns.mean().round(1),
    }


def _sb3(demos, method, env_id, seed, offline, online, n_episodes, compiled):
    timeline = Timeline(env_id, n_episodes)
    if method in OURS:
        settings = {"offline_steps": offline, "seed": seed, "compile": compiled}
        model = OURS[method]("MlpPolicy", env_id, demonstrations=demos, **settings).learn(0)
    else:
        model = SAC(
            "MlpPolicy",
            env_id,
            learning_rate=1e-3,
            learning_starts=0,
            batch_size=128,
            replay_buffer_class=DemoReplayBuffer,
            replay_buffer_kwargs={"demonstrations": demos},
            policy_kwargs={"net_arch": [64, 64]},
            seed=seed,
        )
        model.set_logger(Logger(None, []))
        model.train(offline, model.batch_size)
    timeline.mark(model)
    for step in online:
        timeline.mark(model.learn(step - model.num_timesteps, reset_num_timesteps=False))
    while_learning = [episode["r"] for episode in model.ep_info_buffer]
    return {
        **timeline.result,
        "compiled": compiled and method in OURS,
        "return while learning": np.mean(while_learning).round(1) if while_learning else None,
    }


def _d3rlpy(python, demos, **settings):
    columns = {"terminals": demos.terminated, "timeouts": demos.truncated, "rewards": demos.rewards}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "log.npz"), observations=demos.observations, actions=demos.actions, **columns)
        command = [python, "-m", "benchmarks.from_logs.d3rlpy_run", folder, json.dumps(settings)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return json.loads(Path(folder, "result.json").read_text())
