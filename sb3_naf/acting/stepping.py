"""Stepping a ``VecEnv`` so that what comes back is true and finite."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.noise import ActionNoise, VectorizedActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, VecNormalize, unwrap_vec_normalize

from sb3_naf.checks import find_fault
from sb3_naf.demonstrations.arrays import parts


class NotFiniteError(ValueError):
    def __init__(self, what: str, step: int):
        super().__init__(
            f"The environment returned {what} with a NaN or an infinity at step {step}. It was not stored and the "
            "model is intact: save it, fix the environment, and go on with learn(..., reset_num_timesteps=False)."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return ValueError, self.args


class _KeepingLast(gym.Wrapper):
    """Copies an episode's last observation, which an environment that reuses one array overwrites as it resets."""

    def reset(self, **kwargs: Any) -> Any:
        # As given: not every environment takes options.
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Any:
        obs, reward, terminated, truncated, info = self.env.step(action)
        return deepcopy(obs) if terminated or truncated else obs, reward, terminated, truncated, info


class Stepper:
    """Steps one ``VecEnv``."""

    def __init__(self, env: VecEnv):
        self.env, self._normalizer = env, unwrap_vec_normalize(env)
        self._inner = env.unwrapped if isinstance(env.unwrapped, DummyVecEnv) else None
        self._keeping: list[Any] = []

    def step(self, actions: np.ndarray, number: int) -> tuple[Any, np.ndarray, np.ndarray, list[Any]]:
        """``env.step``, but a NaN raises, and leaves the statistics of ``VecNormalize`` as they were."""
        normalizer = self._normalizer
        if normalizer is None:
            return self._checked_step(actions, number)
        with statistics_kept_on_error(normalizer):
            return self._checked_step(actions, number)

    def _checked_step(self, actions: np.ndarray, number: int) -> tuple[Any, np.ndarray, np.ndarray, list[Any]]:
        new_obs, rewards, dones, infos = self._step(actions)
        normalizer = self._normalizer
        # VecNormalize can clip an infinity away, but the buffer would store it.
        raw_obs, raw_rewards = (new_obs, rewards) if normalizer is None else (normalizer.old_obs, normalizer.old_reward)
        if fault := find_fault(raw_obs, raw_rewards, infos):
            raise NotFiniteError(fault, number)
        return new_obs, rewards, dones, infos

    def _step(self, actions: np.ndarray) -> Any:
        inner = self._inner
        if inner is None:
            return self.env.step(actions)
        # Wrapped for this step alone, so that the user's ``envs`` stay what they were.
        own = inner.envs
        if [wrapper.env for wrapper in self._keeping] != own:
            self._keeping = [_KeepingLast(env) for env in own]
        inner.envs = self._keeping
        try:
            return self.env.step(actions)
        finally:
            inner.envs = own


@contextmanager
def statistics_kept_on_error(normalizer: VecNormalize | None) -> Iterator[None]:
    means = [] if normalizer is None else [normalizer.ret_rms, *parts(vars(normalizer).get("obs_rms", {})).values()]
    # Updates rebind the arrays, so they need no copy.
    states = [vars(mean).copy() for mean in means]
    try:
        yield
    except NotFiniteError:
        for mean, state in zip(means, states, strict=True):
            vars(mean).update(state)
        raise


def noise_for(n_envs: int, noise: ActionNoise | None) -> ActionNoise | None:
    """A saved model's noise may be for another number of environments. SB3 vectorises a single one again."""
    if isinstance(noise, VectorizedActionNoise) and (noise.n_envs != n_envs or n_envs == 1):
        return noise.noises[0]
    return noise
