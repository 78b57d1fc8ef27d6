"""Gymnasium's tasks with a scripted controller's log: the comparison from logs, and the checks in other units."""

from dataclasses import replace
from functools import partial

import gymnasium as gym
import numpy as np

from benchmarks import controllers
from benchmarks.tasks import classic
from benchmarks.tasks.task import Task
from sb3_naf import record_demonstrations

# Dense at first, where going online is most likely to undo the offline phase.
MARKS = (0, 250, 500, 1000, 2000, 5000, 10_000, 15_000)


def scripted(controller, n_episodes, random_fraction=0.0):
    def record(task, seed):
        env = task.env(seed)
        act = (lambda obs: controller((obs - env.offset) / env.gain)) if isinstance(env, OtherUnits) else controller
        return record_demonstrations(act, env, n_episodes, random_fraction=random_fraction, seed=1000 + seed)

    return record


def unsteady_push(task, seed):
    return scripted(partial(controllers.noisy_mountain_car, rng=np.random.default_rng(seed)), 60)(task, seed)


class OtherUnits(gym.Wrapper):
    """The same task, measured in other units."""

    def __init__(self, env, reward_gain=1.0, odd_observations=False, odd_actions=False):
        super().__init__(env)
        self.reward_gain, self.odd_actions = reward_gain, odd_actions
        size = env.observation_space.shape[0]
        self.gain = np.logspace(-3, 3, size) if odd_observations else np.ones(size)
        self.offset = 100 * self.gain * odd_observations
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (size,), np.float32)
        if odd_actions:
            self.action_space = gym.spaces.Box(-100, -20, (1,), np.float32)

    def show(self, obs):
        return (obs * self.gain + self.offset).astype(np.float32)

    def reset(self, **kwargs):
        obs, info = self.env.reset(**kwargs)
        return self.show(obs), info

    def step(self, action):
        assert self.action_space.contains(action), action
        obs, reward, *rest = self.env.step((action + 60) / 20 if self.odd_actions else action)
        return self.show(obs), reward * self.reward_gain, *rest


def in_units(task, name, **units):
    """Its scores are converted back."""
    return replace(
        task,
        name=f"{task.name}, {name}",
        kind="units",
        wrapper=partial(OtherUnits, **units),
        outcome=lambda episodes: episodes.returns / units.get("reward_gain", 1),
    )


def from_logs(name, env_id, logs, reward_fn=None):
    return Task(name, "logs", env_id, 20_000, logs=logs, reward_fn=reward_fn, fixed_marks=MARKS)


def check(name, env_id, budget, goal, controller, n_episodes, marks):
    logs = {"clean": scripted(controller, n_episodes)}
    return Task(name, "checks", env_id, budget, goal, 30, logs=logs, fixed_marks=marks)


lander = partial(controllers.lunar_lander, continuous=True)
# Each log has about 10,000 transitions.
FROM_LOGS = [
    from_logs(
        "Lander with a log",
        "LunarLanderContinuous-v3",
        {"half-random": scripted(lander, 40, 0.5), "clean": scripted(lander, 50)},
    ),
    from_logs("MountainCar with a log", "MountainCarContinuous-v0", {"noisy": unsteady_push}, classic.mountain_car),
    from_logs(
        "Pendulum with a log", "Pendulum-v1", {"half-random": scripted(controllers.pendulum, 50, 0.5)}, classic.pendulum
    ),
]
# And these about 5,000.
CHECKS = SWING_UP, CARTPOLE, ACROBOT = [
    check("Swing-up", "Pendulum-v1", 1000, -200, controllers.pendulum, 25, (0, 250, 500)),
    check("CartPole", "CartPole-v1", 20_000, 450, controllers.cartpole, 10, (0, 1000, 5000)),
    check("Acrobot", "Acrobot-v1", 20_000, -100, controllers.acrobot, 60, (0, 1000, 5000)),
]
UNITS = {
    "rewards times 1e4": {"reward_gain": 1e4},
    "rewards times 1e-3": {"reward_gain": 1e-3},
    "odd observations": {"odd_observations": True},
    "odd actions": {"odd_actions": True},
}
IN_UNITS = [
    in_units(task, name, **units)
    for task in (replace(SWING_UP, budget=8000, logs={}, fixed_marks=(8000,)), replace(CARTPOLE, budget=3000))
    for name, units in UNITS.items()
    if not (task.logs and "odd_actions" in units)
]
