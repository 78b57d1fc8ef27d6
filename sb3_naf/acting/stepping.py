"""Stepping a ``VecEnv`` so that what comes back is true and finite."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import gymnasium as gym
import numpy as np
from stable_baselines3.common.noise import ActionNoise, VectorizedActionNoise
from stable_baselines3.common.vec_env import DummyVecEnv, VecEnv, unwrap_vec_normalize

from sb3_naf.acting.glitches import Screen
from sb3_naf.demonstrations.arrays import parts

#: Marks the info of a step whose last observation may have been overwritten.
UNSURE = "sb3_naf.unsure"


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

    def step(self, actions: np.ndarray, obs: Any, screen: Screen) -> tuple[Any, np.ndarray, np.ndarray, list[Any]]:
        """``env.step`` from ``obs``, with true last observations, and no glitch in ``VecNormalize``'s statistics."""
        if self._normalizer is None:
            result = self._step(actions)
        else:
            with statistics_screened(self._normalizer, screen) as spoilt:
                result = self._step(actions)
        new_obs, _, dones, infos = result
        for row in dones.nonzero()[0].tolist():
            last = parts(infos[row].get("terminal_observation"))
            # Another process overwrites it before we can copy it. A time limit would then bootstrap from a new episode.
            may_be_lost = self._inner is None and infos[row].get("TimeLimit.truncated")
            if may_be_lost and _equal(last, new_obs, row) and not _equal(last, obs, row):
                infos[row][UNSURE] = True
            # It was normalised by the statistics that were undone, or clipped, which would hide a glitch.
            if self._normalizer is not None and (spoilt or self._was_clipped(last, infos[row])):
                infos[row][UNSURE] = True
        return result

    def _was_clipped(self, last: dict[Any, Any], info: dict[str, Any]) -> bool:
        wrapper: Any = self._normalizer
        keys = parts(wrapper.obs_rms) if wrapper.norm_obs and info.get("TimeLimit.truncated") else ()
        # A tighter clip than SB3's cuts ordinary readings too.
        return any((np.abs(last[key]) >= max(wrapper.clip_obs, 10.0)).any() for key in keys)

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


def _equal(one: dict[Any, Any], batch: Any, row: int) -> bool:
    return all(np.array_equal(one.get(key), part[row]) for key, part in parts(batch).items())  # type: ignore[arg-type]


@contextmanager
def statistics_screened(normalizer: Any, screen: Screen) -> Iterator[list[Any]]:
    """Undoes what a glitch does to ``VecNormalize``. The list then holds the readings' statistics, if it did so."""
    of_readings, spoilt = list(parts(vars(normalizer).get("obs_rms", {})).values()), list[Any]()
    # Updates rebind the arrays, so they need no copy.
    before = {mean: vars(mean).copy() for mean in (normalizer.ret_rms, *of_readings)}
    returns = normalizer.returns
    yield spoilt
    if not screen.readings_are_sound(normalizer.old_obs):
        spoilt += of_readings
    rewards_are_sound = screen.rewards_are_sound(normalizer.old_reward)
    if not rewards_are_sound:
        normalizer.returns = returns
    for mean in spoilt if rewards_are_sound else [*spoilt, normalizer.ret_rms]:
        vars(mean).update(before[mean])


def noise_for(n_envs: int, noise: ActionNoise | None) -> ActionNoise | None:
    """A saved model's noise may be for another number of environments. SB3 vectorises a single one again."""
    if isinstance(noise, VectorizedActionNoise) and (noise.n_envs != n_envs or n_envs == 1):
        return noise.noises[0]
    return noise
