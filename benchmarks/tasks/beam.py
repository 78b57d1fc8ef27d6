"""The package's own BeamSteering, where each seed has its own optics."""

import numpy as np

from benchmarks.tasks.scripted import old_logs, steer
from benchmarks.tasks.task import Task, largest, success
from sb3_naf.envs.beam_steering import MAX_KICK, N_CORRECTORS


def minus_rms(observations, actions, next_observations, terminated):
    return -np.sqrt(np.mean(next_observations**2, axis=1))


BEAM = Task(
    "BeamSteering",
    "accelerators",
    "sb3_naf/BeamSteering-v0",
    budget=1000,
    goal=95,
    n_episodes=200,
    options=lambda seed: {"response_seed": seed},
    reward_fn=minus_rms,
    controllers=lambda env: [steer(env.action_space, env.response, gain) for gain in (0.05, 1)],
    logs=old_logs(12, noise=0.18),
    outcome=success,
    stray=largest(N_CORRECTORS),
    knobs=("kicks", -MAX_KICK, MAX_KICK),
    linear=True,
    source=__file__,
)
