"""Learners with SB3's interface: this package's, rl-zoo's and SBX's."""

import argparse
import contextlib
import io
import tempfile
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
from gymnasium.spaces import Box
from stable_baselines3 import SAC
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from benchmarks.methods.method import Learner
from sb3_naf import DemoReplayBuffer, Limits


class Model(Learner):
    def __init__(self, task, seed, model):
        self.task, self.seed, self.model = task, seed, model
        model.set_logger(Logger(None, []))

    def pretrain(self, n_updates):
        self.model.pretrain(n_updates)

    def learn(self, n_steps):
        self.model.learn(n_steps, reset_num_timesteps=False)

    def predict(self, observation, *args, **kwargs):
        scaler = self.model.get_vec_normalize_env()
        return self.model.predict(scaler.normalize_obs(observation) if scaler else observation, *args, **kwargs)


def ours(algorithm, task, env, seed, log, policy="MlpPolicy", reward_fn=False, first_reading=None, **settings):
    if first_reading is not None:
        low, high = np.full((2, *env.observation_space.shape), [[-np.inf], [np.inf]], np.float32)
        low[0], high[0] = first_reading
        settings["limits"] = Limits(observations=Box(low, high))
    settings |= {"reward_fn": task.reward_fn} if reward_fn else {}
    return Model(task, seed, algorithm(policy, env, demonstrations=log, seed=seed, device="cpu", **settings))


def vectorised(env, standardise):
    venv = DummyVecEnv([lambda: env])
    return VecNormalize(venv) if standardise else venv


@cache
def zoo_entry(algorithm, env_id):
    import yaml

    package, folder = ("sb3_naf", "zoo") if algorithm == "naf" else ("rl_zoo3", "hyperparams")
    entries = yaml.safe_load((Path(find_spec(package).origin).parent / folder / f"{algorithm}.yml").read_text())
    return entries.get(env_id, entries["default"])


def zoo(task, env, seed, log, algorithm, standardise, **settings):
    import rl_zoo3.train

    from sb3_naf.zoo import register

    register()
    options = {"hyperparams": settings, "n_timesteps": -1, "eval_freq": -1, "seed": seed, "verbose": 0, "device": "cpu"}
    with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
        manager = rl_zoo3.train.ExperimentManager(argparse.Namespace(), algorithm, task.env_id, folder, **options)
        manager.create_envs = lambda *args, **kwargs: vectorised(env, standardise)
        model = manager.setup_experiment()[0]
    # The schedules run over the length that the zoo wrote them for, and not over each call of learn.
    for name in {"lr_schedule", "exploration_schedule"} & vars(model).keys():
        own = getattr(model, name)
        setattr(model, name, lambda _, own=own: own(1 - model.num_timesteps / manager.n_timesteps))
    return Model(task, seed, model)


def sbx_sac(task, env, seed, log, standardise, **settings):
    import sbx

    return Model(task, seed, sbx.SAC("MlpPolicy", vectorised(env, standardise), seed=seed, **settings))


class SacOnLog(Model):
    """SAC with the log in its buffer, in the log's standardised units."""

    def __init__(self, task, env, seed, log, **settings):
        env = VecNormalize(vectorised(env, False), training=False, clip_reward=np.inf, epsilon=0)
        env.obs_rms.mean, env.obs_rms.var = log.observations.mean(0), log.observations.var(0)
        env.ret_rms.var = np.mean(log.rewards**2)
        settings |= {"replay_buffer_class": DemoReplayBuffer, "replay_buffer_kwargs": {"demonstrations": log}}
        super().__init__(task, seed, SAC("MlpPolicy", env, learning_starts=0, seed=seed, device="cpu", **settings))

    def pretrain(self, n_updates):
        self.model.train(n_updates, self.model.batch_size)
