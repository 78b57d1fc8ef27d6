"""The logs, and one run of a method on one of them."""

import json
import subprocess
import tempfile
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3 import SAC
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.torch_layers import create_mlp
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks import controllers
from benchmarks.from_logs.timeline import Timeline
from sb3_naf import NAC, NAF, DemoReplayBuffer, record_demonstrations
from sb3_naf.common.losses import CLONING_ROUNDING

LANDER = "LunarLanderContinuous-v3"
# The task, the share of random actions, and the episodes that make about 10,000 transitions.
LOGS = {
    "Lander, clean": (LANDER, 0, 50),
    "Lander, 50% random": (LANDER, 0.5, 40),
    "Pendulum, 50% random": ("Pendulum-v1", 0.5, 50),
    "MountainCar, noisy": ("MountainCarContinuous-v0", 0, 60),
}
OURS = {"NAC": NAC, "NAF": NAF}
CLONES = {"Mean cloning": th.nn.MSELoss(), "Median cloning": th.nn.SmoothL1Loss(beta=CLONING_ROUNDING)}
D3RLPY = ("IQL", "AWAC", "TD3+BC")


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
    train = _clone if method in CLONES else partial(_d3rlpy, d3rlpy_python) if method in D3RLPY else _sb3
    result = train(demos, n_episodes=n_episodes, compiled=compiled, **settings)
    return {
        **settings,
        **result,
        "log": log,
        "transitions": len(demos),
        "logged": demos.episode_returns.mean().round(1),
    }


def returns(*arguments):
    """Without the times, which say little while other runs share the machine."""
    return {name: value for name, value in run(*arguments).items() if name != "seconds"}


def step_time(method, d3rlpy_python, compiled, n_steps):
    """An online step with its update, once start-up and compiling are over."""
    *_, start, end = run("Lander, 50% random", method, 0, 100, (300, 300 + n_steps), 1, d3rlpy_python, compiled)[
        "seconds"
    ]
    return {"milliseconds": round(1000 * (end - start) / n_steps, 2)}


def _clone(demos, method, env_id, seed, offline, online, n_episodes, compiled):
    """Regression on the logged actions, whose bounds are symmetric in every task here."""
    th.manual_seed(seed)
    timeline, observations, limit = Timeline(env_id, n_episodes), demos.observations, demos.action_space.high
    mean, deviation = observations.mean(0), observations.std(0)
    inputs, targets = th.tensor((observations - mean) / deviation), th.tensor(demos.actions / limit)
    network = th.nn.Sequential(*create_mlp(inputs.shape[1], targets.shape[1], [64, 64]))
    optimizer = th.optim.Adam(network.parameters(), 1e-3, fused=True)
    for rows in th.randint(len(inputs), (offline, 128)):
        optimizer.zero_grad()
        CLONES[method](network(inputs[rows]), targets[rows]).backward()
        optimizer.step()

    def predict(obs, deterministic):
        return limit * network(th.tensor((obs - mean) / deviation)).detach().clamp(-1, 1).numpy(), None

    timeline.mark(SimpleNamespace(predict=predict))
    return timeline.result


def _pretrained_sac(demos, env_id, offline, compiled, **settings):
    """With NAC's sizes and rates, and the log's units standardised as they are for every other method."""
    env = VecNormalize(make_vec_env(env_id), training=False, clip_reward=np.inf, epsilon=0)
    env.obs_rms.mean, env.obs_rms.var = demos.observations.mean(0), demos.observations.var(0)
    env.ret_rms.var = np.mean(demos.rewards**2)
    model = SAC(
        "MlpPolicy",
        env,
        learning_rate=1e-3,
        learning_starts=0,
        batch_size=128,
        tau=0.03,
        replay_buffer_class=DemoReplayBuffer,
        replay_buffer_kwargs={"demonstrations": demos},
        policy_kwargs={"net_arch": [64, 64], "optimizer_kwargs": {"fused": True} if compiled else {}},
        **settings,
    )
    model.set_logger(Logger(None, []))
    model.train(offline, model.batch_size)
    return model, SimpleNamespace(predict=lambda obs, **options: model.predict(env.normalize_obs(obs), **options))


def _sb3(demos, method, env_id, seed, offline, online, n_episodes, compiled):
    timeline, settings = Timeline(env_id, n_episodes), {"seed": seed, "stats_window_size": online[-1]}
    if method in OURS:
        settings |= {"offline_steps": offline, "compile": compiled}
        model = policy = OURS[method]("MlpPolicy", env_id, demonstrations=demos, **settings).learn(0)
    else:
        model, policy = _pretrained_sac(demos, env_id, offline, compiled, **settings)
    timeline.mark(policy)
    for step in online:
        model.learn(step - model.num_timesteps, reset_num_timesteps=False)
        timeline.mark(policy)
    while_learning = [episode["r"] for episode in model.ep_info_buffer]
    return {**timeline.result, "return while learning": np.mean(while_learning).round(1) if while_learning else None}


def _d3rlpy(python, demos, **settings):
    columns = {"terminals": demos.terminated, "timeouts": demos.truncated, "rewards": demos.rewards}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(Path(folder, "log.npz"), observations=demos.observations, actions=demos.actions, **columns)
        command = [python, "-m", "benchmarks.from_logs.d3rlpy_run", folder, json.dumps(settings)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return json.loads(Path(folder, "result.json").read_text())
