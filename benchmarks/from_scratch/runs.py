"""The methods, one run of a method on a task, and what its steps cost."""

import argparse
import contextlib
import io
import tempfile
import time

import gymnasium as gym
import numpy as np
from rl_zoo3.exp_manager import ExperimentManager
from stable_baselines3.common.callbacks import ConvertCallback
from stable_baselines3.common.logger import Logger

from sb3_naf import NAC, NAF

SHORT_WARM_UP = 100
PUBLISHED = {
    "imagination": False,
    "n_steps": 1,
    "gradient_steps": 5,
    "tau": 0.001,
    "policy_kwargs": {
        "net_arch": [200, 200],
        "shared_trunk": True,
        "squash_mean": True,
        "layer_norm": False,
        "normalize_observations": False,
    },
}
OURS = {
    "NAF": (NAF, {}),
    "NAF, no imagination": (NAF, {"imagination": False}),
    "NAC": (NAC, {}),
    "Published NAF": (NAF, PUBLISHED),
}
PEERS = ("DDPG", "TD3", "SAC", "TQC")


def build(task, method, seed, short_warm_up):
    """The model, and the length of the run that its schedules are written for."""
    settings = {"gradient_steps": task.gradient_steps} if task.gradient_steps else {}
    if method in OURS:
        algorithm, own = OURS[method]
        env = gym.make(task.env_id, **task.env_kwargs(seed))
        model, length = algorithm("MlpPolicy", env, seed=seed, device="cpu", **own | settings), task.budget
    else:
        settings |= {"learning_starts": SHORT_WARM_UP} if short_warm_up else {}
        options = {"eval_freq": -1, "env_kwargs": task.env_kwargs(seed), "seed": seed, "verbose": 0, "device": "cpu"}
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stdout(io.StringIO()):
            arguments = argparse.Namespace(), method.lower(), task.env_id, folder
            zoo = ExperimentManager(*arguments, hyperparams=settings, **options)
            model, length = zoo.setup_experiment()[0], zoo.n_timesteps
    model.set_logger(Logger(None, []))
    return model, length


def run(task, method, seed, short_warm_up, sped_up, share=1.0):
    """The scores at the task's marks, for a share of its budget. ``sped_up`` changes the updates by rounding alone."""
    model, length = build(task, method, seed, short_warm_up)
    if sped_up and method in OURS:
        model.compile = True
    elif sped_up:
        for network in (model.actor, model.critic):
            network.optimizer.param_groups[0]["fused"] = True
    scores, marks = [task.score(model, seed)], set(task.marks.tolist())

    def on_step(*_):
        if model.num_timesteps in marks:
            scores.append(task.score(model, seed))
        return model.num_timesteps < share * task.budget

    model.learn(length, ConvertCallback(on_step))
    return {"scores": [round(score, 2) for score in scores], "learning_starts": model.learning_starts}


def step_times(task, methods, n_turns, n_updates):
    """Each method's milliseconds a step, while it warms up and once it learns. They take turns, as they ship."""

    def time_steps(model, n_steps):
        before, start = model.num_timesteps, time.perf_counter()
        model.learn(n_steps, reset_num_timesteps=False)
        return 1000 * (time.perf_counter() - start) / (model.num_timesteps - before)

    models = {method: build(task, method, 0, short_warm_up=True)[0] for method in methods}
    warming_up = {method: time_steps(model, SHORT_WARM_UP - 4) for method, model in models.items()}
    for model in models.values():
        time_steps(model, 6)
    n_steps = max(1, n_updates // (task.gradient_steps or 1))
    turns = [{method: time_steps(model, n_steps) for method, model in models.items()} for _ in range(n_turns)]
    return {m: [round(warming_up[m], 3), round(np.median([turn[m] for turn in turns]), 3)] for m in methods}
