"""Keeping a model and the statistics of its ``VecNormalize`` together: its weights mean nothing without them."""

import math
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecNormalize

from sb3_naf.demonstrations import Demonstrations
from sb3_naf.demonstrations.arrays import parts

_STATISTICS = "obs_rms", "ret_rms", "clip_obs", "epsilon"


@dataclass
class Normalization:
    """
    How a model has seen its data. A field is None until it has trained, or if its file does not say.

    :param wrapped: Whether anything was normalised
    :param rewards: Whether the rewards were
    :param statistics: The wrapper's attributes that decide how
    :param has_seen_demonstrations: Whether the statistics include the present demonstrations
    """

    wrapped: bool | None = None
    rewards: bool | None = None
    statistics: dict[str, Any] | None = None
    has_seen_demonstrations: bool = True

    def remember(self, wrapper: VecNormalize | None) -> None:
        """Note the statistics of the wrapper that the model has been training under."""
        if self.wrapped and wrapper is not None and self._fits(wrapper):
            self.statistics = _statistics(wrapper)

    def restore(self, wrapper: VecNormalize | None) -> None:
        """Give those statistics to a wrapper that the model has just been handed."""
        if self.statistics and wrapper is not None and self._fits(wrapper):
            vars(wrapper).update(deepcopy(self.statistics))

    def _fits(self, wrapper: VecNormalize) -> bool:
        if self.statistics is None:
            return not _is_new(wrapper)
        own, given = (
            parts(state["obs_rms"]) if "obs_rms" in state else {} for state in (self.statistics, vars(wrapper))
        )
        return own.keys() == given.keys()

    def check(self, wrapper: VecNormalize | None) -> None:
        """Raise unless a trained network would read its data in the units that it was trained in."""
        if self.wrapped and wrapper is None:
            raise ValueError("This model trained under VecNormalize. Give it an environment with that wrapper.")
        if self.wrapped is False and _normalizes(wrapper):
            raise ValueError(
                "This model trained in the data's own units. Give it the environment without VecNormalize: it "
                "standardises observations and rewards itself."
            )
        if self.wrapped is not False and wrapper is not None and _normalizes(wrapper) and not self._fits(wrapper):
            if self.statistics is None:
                raise ValueError("This VecNormalize has seen no data. Load the statistics that the model trained with.")
            raise ValueError("This VecNormalize normalises other readings. Give it the norm_obs and keys of training.")

    def start_training(self, wrapper: VecNormalize | None, demonstrations: Callable[[], Any], is_trained: bool) -> None:
        if wrapper is None and self.wrapped is False:
            return
        rewards = wrapper is not None and wrapper.norm_reward
        if is_trained:
            self.check(wrapper)
            if self.rewards not in (None, rewards):
                raise ValueError(f"This model trained under VecNormalize with norm_reward={self.rewards}. Keep that.")
        is_due = (
            wrapper is not None and wrapper.training and (wrapper.ret_rms.count < 1 or not self.has_seen_demonstrations)
        )
        if is_due and (demos := demonstrations()) is not None:
            _show(demos, wrapper)
            self.has_seen_demonstrations = True
        self.wrapped, self.rewards = _normalizes(wrapper), rewards
        self.statistics = _statistics(wrapper) if self.wrapped else None

    def to_export(self, wrapper: VecNormalize | None) -> dict[str, Any] | None:
        """The statistics that the networks read through."""
        self.remember(wrapper)
        if self.wrapped is None and _normalizes(wrapper):  # the weights came from set_parameters
            self.check(wrapper)
            return _statistics(wrapper)
        if self.wrapped and self.statistics is None:
            raise ValueError("This file lacks the statistics of its VecNormalize. Load it with that wrapper to export.")
        return self.statistics

    def reward_unit(self, wrapper: VecNormalize | None) -> float:
        """What the rewards of training were divided by. Evaluation scripts turn ``norm_reward`` off; values stay."""
        if wrapper is not None and (wrapper.norm_reward if self.rewards is None else self.rewards):
            return math.sqrt(wrapper.ret_rms.var + wrapper.epsilon)
        return 1.0


def _show(demos: Demonstrations, wrapper: Any) -> None:
    """Add demonstrations to the statistics of a wrapper, as if it had run them."""
    if wrapper.norm_obs:
        for key, statistics in parts(wrapper.obs_rms).items():
            part = parts(demos.states)[key]
            # In slices: the variance of a large set of images would take eight times its memory.
            for chunk in np.array_split(part, min(len(part), 1 + part.size // 2**22)):
                statistics.update(chunk.astype(np.float64))
    returns, running = np.empty(len(demos)), 0.0
    for step, (reward, end) in enumerate(zip(demos.rewards.tolist(), demos.terminated | demos.truncated, strict=True)):
        returns[step] = running = running * wrapper.gamma + reward
        if end:
            running = 0.0
    wrapper.ret_rms.update(returns)


def _statistics(wrapper: Any) -> dict[str, Any]:
    # Not copies: they go on with the wrapper's.
    return {name: vars(wrapper)[name] for name in _STATISTICS if name in vars(wrapper)}


def _normalizes(wrapper: VecNormalize | None) -> bool:
    return wrapper is not None and (wrapper.norm_obs or wrapper.norm_reward)


def _is_new(wrapper: VecNormalize) -> bool:
    is_blank = not any(part.mean.any() for part in parts(vars(wrapper).get("obs_rms", {})).values())
    return wrapper.ret_rms.count < 1 and (wrapper.training or is_blank)
