"""n-step samples from flat arrays of transitions."""

from typing import Any, NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.type_aliases import DictReplayBufferSamples, ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize


class Returns(NamedTuple):
    """For each sampled start: the transition that it bootstraps from, the reward until then, and gamma^steps."""

    last: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray


def n_step_returns(
    windows: np.ndarray, rewards: np.ndarray, stops: np.ndarray, gamma: float, env: VecNormalize | None
) -> Returns:
    """
    Sum each window's rewards up to and including its first stop. The arrays are (batch, n_steps).

    :param windows: The indices of consecutive transitions
    :param rewards: Their raw rewards
    :param stops: Where no transition of the same episode follows. Its last column is overwritten.
    """
    stops[:, -1] = True
    extra_steps = stops.argmax(1)
    steps = np.arange(windows.shape[1])
    powers = (gamma**steps).astype(np.float32)
    if env is not None:
        rewards = env.normalize_reward(rewards)
    chosen = np.arange(0, windows.size, len(steps)) + extra_steps
    return Returns(windows.take(chosen), (rewards * powers).cumsum(1).take(chosen), gamma * powers.take(extra_steps))


def to_samples(
    observations: Any,
    actions: np.ndarray,
    next_observations: Any,
    terminated: np.ndarray,
    returns: Returns,
    env: VecNormalize | None,
    device: th.device,
) -> Any:
    """SB3's batch of tensors, from freshly gathered raw arrays."""
    if env is not None:
        observations, next_observations = env.normalize_obs(observations), env.normalize_obs(next_observations)

    def tensor(array: Any) -> Any:
        if isinstance(array, dict):
            return {key: tensor(part) for key, part in array.items()}
        return th.from_numpy(array) if device.type == "cpu" else th.from_numpy(array).to(device)

    columns = (c.astype(np.float32, copy=False)[:, None] for c in (terminated, returns.rewards, returns.discounts))
    kind = DictReplayBufferSamples if isinstance(observations, dict) else ReplayBufferSamples
    return kind(*map(tensor, (observations, actions, next_observations, *columns)))


def concatenate(first: Any, second: Any) -> Any:
    def join(a: Any, b: Any) -> Any:
        return {key: join(a[key], b[key]) for key in a} if isinstance(a, dict) else th.cat((a, b))

    return type(first)(*map(join, first, second))
