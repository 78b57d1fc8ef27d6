"""Each thing that a user calls, on small and large inputs, beside SB3's SAC or beside the least that it could cost."""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch as th
from gymnasium.spaces import Box
from stable_baselines3 import SAC
from stable_baselines3.common.vec_env import DummyVecEnv

from sb3_naf import NAF, Controller, DemoReplayBuffer, record_demonstrations
from sb3_naf.export import _quietly

SMALL, LARGE = (3, 1), (300, 50)


class Plant(gym.Env):
    """A stable linear machine of any size, whose own steps cost next to nothing."""

    def __init__(self, n_readings, n_actions):
        self.observation_space, self.action_space = Box(-np.inf, np.inf, (n_readings,)), Box(-1, 1, (n_actions,))
        self.response = np.random.default_rng(0).normal(0, 0.3 / n_actions**0.5, (n_readings, n_actions))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state, self.age = self.np_random.normal(size=len(self.response)), 0
        return self.observe(), {}

    def step(self, action):
        self.state = 0.9 * self.state + self.response @ action + self.np_random.normal(0, 0.02, len(self.state))
        self.age += 1
        return self.observe(), -float(np.mean(self.state**2)), False, self.age == 50, {}

    def observe(self):
        return self.state.astype(np.float32)


class Camera(Plant):
    """The same, with its readings as the rows of a grey frame."""

    def __init__(self):
        super().__init__(84, 2)
        self.observation_space = Box(0, 255, (84, 84, 1), np.uint8)

    def observe(self):
        return np.repeat(np.clip(128 + 40 * self.state, 0, 255).astype(np.uint8), 84).reshape(84, 84, 1)


def log_of(env, n_rows):
    env.action_space.seed(0)
    return record_demonstrations(lambda _: env.action_space.sample(), env, n_episodes=n_rows // 50, seed=0)


def build(algorithm, make_env, n_envs=1, log=None, **settings):
    """With default settings. SAC gets a log in its buffer, and NAF makes no offline updates unless asked to."""
    if log is not None and algorithm is SAC:
        settings |= {"replay_buffer_class": DemoReplayBuffer, "replay_buffer_kwargs": {"demonstrations": log}}
    elif log is not None:
        settings |= {"demonstrations": log, "offline_steps": 0}
    policy = "CnnPolicy" if make_env is Camera else "MlpPolicy"
    return algorithm(policy, DummyVecEnv([make_env] * n_envs), buffer_size=20_000, seed=0, device="cpu", **settings)


def learning(scale):
    """The peer starts to update at step 100, as does NAF wherever it has no model of the machine."""
    for name, make_env, n_envs, n_rows, n_steps in (
        ("3 readings, 1 action", partial(Plant, *SMALL), 1, 0, 1000),
        ("3 readings, 1 action, after a log", partial(Plant, *SMALL), 1, 1000, 1000),
        ("3 readings, 1 action, 16 environments", partial(Plant, *SMALL), 16, 0, 8000),
        ("300 readings, 1 action", partial(Plant, 300, 1), 1, 0, 400),
        ("3 readings, 50 actions", partial(Plant, 3, 50), 1, 0, 200),
        ("300 readings, 50 actions", partial(Plant, *LARGE), 1, 0, 400),
        ("300 readings, 50 actions, after a log, 16 environments", partial(Plant, *LARGE), 16, 1000, 4000),
        ("images", Camera, 1, 0, 110),
    ):
        log = log_of(make_env(), n_rows) if n_rows else None
        ours, peer = (partial(build(kind, make_env, n_envs, log).learn, int(n_steps * scale)) for kind in (NAF, SAC))
        yield f"`learn({n_steps})`: {name}", ours, "SAC", peer, 1


def offline(scale):
    for shape, n_rows in ((SMALL, 1000), (SMALL, 100_000), (LARGE, 20_000)):
        make_env, n_updates = partial(Plant, *shape), int(500 * scale)
        train, held_out = log_of(make_env(), max(int(n_rows * scale), 250)).split(0.2)
        model, peer = (build(kind, make_env, log=train) for kind in (NAF, SAC))
        peer.learn(0)
        name = f"{n_rows:,} rows of {shape[0]} readings"
        pretrain = partial(peer.train, n_updates, peer.batch_size)
        yield f"`pretrain(500)`: {name}", partial(model.pretrain, n_updates), "SAC", pretrain, 1

        def act_through_an_episode(model=model, rows=held_out.observations[: 16 * 64]):
            return [model.predict(rows, deterministic=True) for _ in range(50)]

        floor = "`predict` along an episode"
        yield f"`assess`: a fifth of {name}", partial(model.assess, held_out), floor, act_through_an_episode, 1


def acting(scale, folder):
    for shape in (SMALL, LARGE):
        make_env, name = partial(Plant, *shape), "{} readings, {} action{}".format(*shape, "s" * (shape[1] > 1))
        model, peer = (build(kind, make_env, gradient_steps=0, learning_starts=0) for kind in (NAF, SAC))
        rows = np.random.default_rng(0).normal(size=(10_000, shape[0])).astype(np.float32)
        for label, obs, n_turns in (("1 row", rows[0], 2000), ("10,000 rows", rows, 5)):
            calls = [partial(each.predict, obs, deterministic=True) for each in (model, peer)]
            yield f"`predict`: {label}, {name}", calls[0], "SAC", calls[1], n_turns
        for journal in (None, folder / f"journal {shape[0]}"):
            with Controller(model, journal) as controller:

                def step(controller=controller, obs=rows[0]):
                    controller.ask(obs)
                    controller.tell(obs, 0.0)

                label = f"`ask` and `tell`, no updates{', a journal' * bool(journal)}: {name}"
                yield label, step, "SAC's `predict`", partial(peer.predict, rows[0]), 1000
        ours, theirs = folder / "naf.zip", folder / "sac.zip"
        yield f"`save`: {name}", partial(model.save, ours), "SAC", partial(peer.save, theirs), 5
        yield f"`load`: {name}", partial(NAF.load, ours), "SAC", partial(SAC.load, theirs), 5

        def export_actor(actor=peer.actor, example=rows[:2]):
            layers = th.nn.Sequential(actor.latent_pi, actor.mu, th.nn.Tanh())
            with _quietly():
                th.onnx.export(layers, (th.tensor(example),), folder / "sac.onnx", dynamo=True, verbose=False)

        if scale == 1:
            yield f"`export`: {name}", partial(model.export, folder / "naf.onnx"), "SAC's actor", export_actor, 3


def commands(folder):
    def python(*arguments):
        return partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True, cwd=folder)

    def command(*arguments):
        return python("-c", "from sb3_naf.cli import main; main()", *arguments)

    table = np.random.default_rng(0).normal(size=(100_000, 3))
    np.savetxt(folder / "log.csv", table, "%.4f", ",", header="obs_0,obs_1,action", comments="")
    importing = "importing SB3", python("-c", "import stable_baselines3"), 3
    yield "`import sb3_naf`", python("-c", "import sb3_naf"), *importing
    yield "`sb3-naf --help`", command("--help"), *importing
    yield "`sb3-naf inspect`: 100,000 rows", command("inspect", "log.csv"), *importing[:2], 1
    yield "`sb3-naf export`", command("export", "naf.zip"), *importing[:2], 1
    recording = "record", "--model", "pendulum.zip", "--algo", "naf", "--env", "Pendulum-v1", "recorded"
    NAF("MlpPolicy", "Pendulum-v1").save(folder / "pendulum.zip")
    yield "`sb3-naf record`", command(*recording), *importing[:2], 1
    training = "--env", "Pendulum-v1", "-n", "1000", "--eval-freq", "-1"
    theirs = python("-m", "rl_zoo3.train", "--algo", "sac", *training)
    yield "`sb3-naf train`: 1,000 steps", command("train", "--algo", "naf", *training), "rl-zoo's SAC", theirs, 1


def cases(quick, folder):
    """Each is a name, our call, the other's name, its call, and the number of turns that the two take."""
    scale = 0.002 if quick else 1
    yield from learning(scale)
    yield from offline(scale)
    yield from acting(scale, folder)
    yield from () if quick else commands(folder)


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def interfaces(args):
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, ours, beside, other, n_turns in cases(args.quick, Path(folder)):
            own, others = np.median([[seconds(ours), seconds(other)] for _ in range(1 if args.quick else n_turns)], 0)
            rows.append({"call": name, "seconds": own, "beside": beside, "its seconds": others})
    return rows
