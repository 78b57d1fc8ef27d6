"""
Does it learn on every seed, with default settings? Run ``python -m benchmarks.learning [EXPERIMENT ...]``.

Finished runs are kept in ``benchmarks/results``: delete an experiment's file to measure it again.
"""

import argparse
import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np

from benchmarks import controllers
from benchmarks.harness import RESULTS, evaluate, run_jobs
from sb3_naf import NAC, NAF, record_demonstrations

# The algorithm, its scripted demonstrator, and the episodes that make about 5,000 transitions.
TASKS = {
    "Pendulum-v1": (NAF, controllers.pendulum, 25),
    "CartPole-v1": (NAC, controllers.cartpole, 10),
    "Acrobot-v1": (NAC, controllers.acrobot, 60),
}
NAC_STEPS = [0, 1000, 5000, 20_000]
LOG_STEPS = [0, 250, 500, 1000]
UNITS = {
    "rewards x 1e4": {"reward_gain": 1e4},
    "rewards x 1e-3": {"reward_gain": 1e-3},
    "observations": {"odd_observations": True},
    "actions": {"odd_actions": True},
}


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


def run(env_id, seed, steps, random_fraction=None, units=None, algorithm=None, **settings):
    """Returns after each number of ``steps``, in the task's own units; with demonstrations if a fraction is given."""
    usual, controller, n_episodes = TASKS[env_id]
    algorithm = algorithm or usual
    result, demos = {}, None

    def make_env():
        return OtherUnits(gym.make(env_id), **units or {})

    env = make_env()
    if random_fraction is not None:
        demos = record_demonstrations(
            lambda obs: controller((obs - env.offset) / env.gain),
            env,
            n_episodes,
            random_fraction=random_fraction,
            seed=1000 + seed,
        )
        result["demonstrator"] = demos.episode_returns.mean() / env.reward_gain
        result["transitions"] = len(demos)
    settings = {"compile": algorithm is NAC, **settings}
    model = algorithm("MlpPolicy", env, demonstrations=demos, seed=seed, device="cpu", **settings)
    for step in steps:
        model.learn(step - model.num_timesteps, reset_num_timesteps=False)
        result[f"{step} steps"] = evaluate(model, make_env) / env.reward_gain
    return {name: round(float(value), 1) for name, value in result.items()}


def experiments():
    """For each experiment: its rows, each with its number of seeds, its run, and the return that every seed needs."""
    pendulum, cartpole = partial(run, "Pendulum-v1"), partial(run, "CartPole-v1", random_fraction=0)
    return {
        "pendulum": {"NAF": (20, partial(pendulum, steps=[2000, 5000]), {"5000 steps": -200})},
        "nac_demonstrations": {
            task: (
                5,
                partial(run, task, steps=NAC_STEPS, random_fraction=0),
                {f"{step} steps": goal for step in NAC_STEPS},
            )
            for task, goal in [("CartPole-v1", 450), ("Acrobot-v1", -100)]
        },
        "units": {
            f"NAF, {name}": (3, partial(pendulum, steps=[8000], units=units), {"8000 steps": -200})
            for name, units in UNITS.items()
        }
        | {
            f"NAC, {name}": (3, partial(cartpole, steps=[0, 3000], units=units), {"0 steps": 450, "3000 steps": 450})
            for name, units in UNITS.items()
            if name != "actions"
        },
        "clean_log": {
            kind.__name__: (
                5,
                partial(pendulum, steps=LOG_STEPS, random_fraction=0, algorithm=kind),
                {f"{step} steps": -200 for step in LOG_STEPS},
            )
            for kind in (NAF, NAC)
        },
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="EXPERIMENT", help=f"any of {', '.join(experiments())}")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--results", type=Path, default=RESULTS)
    args = parser.parse_args()
    misses = 0
    for name in args.names or experiments():
        rows = experiments()[name]
        jobs = {f"{row}, seed {s}": partial(job, seed=s) for row, (n, job, _) in rows.items() for s in range(n)}
        runs = run_jobs(args.results / f"{name}.json", jobs, args.workers)
        for row, (n_seeds, _, goals) in rows.items():
            for column in runs[f"{row}, seed 0"]:
                values = np.array([runs[f"{row}, seed {seed}"][column] for seed in range(n_seeds)])
                line = f"{name} | {row} | {column}: mean {values.mean():.0f}, {values.min():.0f} to {values.max():.0f}"
                if column in goals:
                    misses += np.sum(values < goals[column])
                    line += f"; {np.sum(values >= goals[column])} of {n_seeds} reach {goals[column]}"
                print(line)
    sys.exit(int(misses > 0))


if __name__ == "__main__":
    main()
