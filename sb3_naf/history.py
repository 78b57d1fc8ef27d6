"""What a policy remembers of an episode, and what its networks see of that."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import get_action_dim, is_image_space

from sb3_naf.actions import constant
from sb3_naf.demonstrations import Demonstrations
from sb3_naf.demonstrations.arrays import bounds


def is_stackable(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and not is_image_space(space)


class History:
    """
    A *view* is what the networks see: the last ``length`` readings and then the last ``length`` actions, each newest
    first and in the machine's units. Before an episode's start, its first reading and the central action stand in.
    With a length of 0, it is the observation as it is.

    A *past* is one float64 row for each environment: 1 once the episode has a step, then its last actions (one at
    least), then its earlier readings. So zeros start an episode.
    """

    def __init__(self, length: int, observation_space: Any, action_space: Any):
        self.length, self.observation_space = length, observation_space
        self.n_readings = spaces.flatdim(observation_space) if length else 0
        self.n_actions = get_action_dim(action_space)
        self._split = 1 + max(length, 1) * self.n_actions
        self.width = self._split + (length - 1) * self.n_readings
        low, high = (np.broadcast_to(bound, action_space.shape).ravel() for bound in bounds(action_space))
        self._centre = (low.astype(np.float64) + high) / 2
        self.view_space = observation_space
        if length:
            dtype: Any = np.float64 if observation_space.dtype == np.float64 else np.float32
            pairs = (observation_space.low, low), (observation_space.high, high)
            least, most = (
                np.concatenate([np.tile(part.ravel(), length) for part in pair]).astype(dtype) for pair in pairs
            )
            self.view_space = spaces.Box(least, most, dtype=dtype)

    def view(self, obs: Any, past: th.Tensor) -> Any:
        if not self.length:
            return obs
        actions = th.where(
            past[:, :1] > 0, past[:, 1 : self._split], constant(np.tile(self._centre, self.length), past)
        )
        view = th.cat((self._readings(obs, past), actions), 1)
        return view if self.view_space.dtype == np.float64 else view.float()

    def _readings(self, obs: th.Tensor, past: th.Tensor) -> th.Tensor:
        now = obs.double().reshape(obs.shape[0], -1)
        if self.length == 1:
            return now
        return th.cat((now, th.where(past[:, :1] > 0, past[:, self._split :], now.repeat(1, self.length - 1))), 1)

    def after(self, view: Any, past: th.Tensor, actions: th.Tensor) -> th.Tensor:
        """The past once ``actions``, which are flat and in the machine's units, have been taken in ``view``."""
        columns = [th.ones_like(past[:, :1]), actions.double()]
        if self.length > 1:
            readings = self.length * self.n_readings
            columns += [view[:, readings : -self.n_actions].double(), view[:, : readings - self.n_readings].double()]
        return th.cat(columns, 1)

    def past_of(self, views: th.Tensor) -> th.Tensor:
        """As much of the past behind some views as the limits need. Without a history, they show none."""
        if not self.length:
            return views.new_zeros(len(views), self.width)
        first = self.length * self.n_readings
        return th.cat((th.ones_like(views[:, :1]), views[:, first : first + self.n_actions]), 1)

    def last_action(self, past: th.Tensor) -> tuple[th.Tensor, th.Tensor]:
        """Whether there is one, and what it was."""
        return past[:, :1] > 0, past[:, 1 : 1 + self.n_actions]

    def reading(self, views: Any) -> Any:
        """The newest observation of each view."""
        if not self.length:
            return views
        return views[:, : self.n_readings].reshape(len(views), *self.observation_space.shape)

    def widened(self, demos: Demonstrations) -> Demonstrations:
        """Demonstrations whose observations are views."""
        if not self.length:
            return demos
        states: Any = demos.states
        counts = demos.episode_lengths + 1
        rows, first = np.arange(len(states)), np.repeat(np.cumsum(counts) - counts, counts)
        # The action that led to each state.
        led_here = np.tile(self._centre, (len(rows), 1))
        led_here[demos.state_index + 1] = demos.actions.reshape(len(demos), -1)
        earlier = np.maximum(rows[:, None] - np.arange(self.length), first[:, None])
        columns = [part.astype(self.view_space.dtype)[earlier].reshape(len(rows), -1) for part in (states, led_here)]
        return replace(demos, observation_space=self.view_space, states=np.hstack(columns))

    def narrowed(self, demos: Demonstrations) -> Demonstrations:
        """The reverse of ``widened``."""
        if not self.length:
            return demos
        return replace(demos, observation_space=self.observation_space, states=self.reading(demos.states))

    def normalize_past(self, past: np.ndarray, wrapper: Any) -> None:
        _normalize(past[:, self._split :], wrapper, self.observation_space.shape)

    def normalizer(self, wrapper: Any) -> Any:
        """What applies a ``VecNormalize`` to views."""
        return _ViewNormalizer(self, wrapper) if self.length and wrapper is not None else wrapper


class _ViewNormalizer:
    def __init__(self, history: History, wrapper: Any):
        self.history, self.wrapper = history, wrapper

    def normalize_reward(self, rewards: np.ndarray) -> np.ndarray:
        return self.wrapper.normalize_reward(rewards)

    def normalize_obs(self, views: np.ndarray) -> np.ndarray:
        history, views = self.history, views.copy()
        _normalize(views[:, : history.length * history.n_readings], self.wrapper, history.observation_space.shape)
        return views


def _normalize(readings: np.ndarray, wrapper: Any, shape: tuple[int, ...]) -> None:
    """In place, for rows of several readings each."""
    readings[:] = wrapper.normalize_obs(readings.reshape(-1, *shape)).reshape(readings.shape)
