"""Gymnasium's short tasks and its locomotion, with the rewards that can be worked out from their observations."""

import numpy as np

from benchmarks.tasks.task import Task


def pendulum(observations, actions, next_observations, terminated):
    cos, sin, speed = observations.T
    return -(np.arctan2(sin, cos) ** 2 + 0.1 * speed**2 + 0.001 * actions[:, 0] ** 2)


def upright(observations, actions, next_observations, terminated):
    return np.where(terminated, 0.0, 1.0)


def reacher(observations, actions, next_observations, terminated):
    return -np.linalg.norm(next_observations[:, 8:10], axis=1) - np.sum(actions**2, axis=1)


def mountain_car(observations, actions, next_observations, terminated):
    return 100.0 * terminated - 0.1 * actions[:, 0] ** 2


def pusher(observations, actions, next_observations, terminated):
    tip, puck, goal = np.split(next_observations[:, 14:], 3, axis=1)
    distances = 0.5 * np.linalg.norm(puck - tip, axis=1) + np.linalg.norm(puck - goal, axis=1)
    return -distances - 0.1 * np.sum(actions**2, axis=1)


CLASSIC = [
    Task("Pendulum", "classic", "Pendulum-v1", 5000, -200, 30, reward_fn=pendulum),
    Task("InvertedPendulum", "classic", "InvertedPendulum-v5", 10_000, 950, 10, reward_fn=upright),
    Task("Reacher", "classic", "Reacher-v5", 10_000, -6, 30, reward_fn=reacher),
    Task("MountainCarContinuous", "classic", "MountainCarContinuous-v0", 20_000, 90, 10, reward_fn=mountain_car),
    Task("LunarLanderContinuous", "classic", "LunarLanderContinuous-v3", 30_000, 200, 10),
    Task("Pusher", "classic", "Pusher-v5", 30_000, -40, 10, reward_fn=pusher),
    Task("InvertedDoublePendulum", "classic", "InvertedDoublePendulum-v5", 20_000, 9100, 10),
]
DISCRETE = [
    Task(f"{name}, no log", "discrete", env_id, budget, goal, 10)
    for name, env_id, budget, goal in (
        ("CartPole", "CartPole-v1", 50_000, 475),
        ("Acrobot", "Acrobot-v1", 100_000, -100),
        ("LunarLander", "LunarLander-v3", 100_000, 200),
    )
]
GAIT_MARKS = (*range(0, 100_000, 5000), *range(100_000, 10**6, 25_000))
# The zoo's settings and the published figures are for version 4.
LOCOMOTION = [
    Task(name, "locomotion", f"{name}-v4", 100_000, n_episodes=5, fixed_marks=GAIT_MARKS)
    for name in ("HalfCheetah", "Hopper", "Walker2d", "Ant")
]
