"""The demonstrations' side of a replay buffer."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common import save_util
from stable_baselines3.common.preprocessing import get_obs_shape
from stable_baselines3.common.vec_env import VecNormalize

from sb3_naf.actions import to_buffer
from sb3_naf.demonstrations import Demonstrations
from sb3_naf.replay.priorities import Priorities
from sb3_naf.replay.returns import concatenate, n_step_returns, to_samples
from sb3_naf.storage.migrations import BUFFER_FORMAT, check_format

_STORED_FIELDS = ("observation_space", "action_space", "states", "actions", "rewards", "terminated", "truncated")


class DemonstrationStore:
    """
    Samples demonstrations in place. They stay outside the buffer's ring, where online data would evict them
    and one column per environment would cut their episodes apart.

    :param demonstrations: Demonstrations that fit the buffer's spaces
    """

    # From the first prioritised draw on.
    priorities: Priorities | None = None

    def __init__(self, demonstrations: Demonstrations):
        self.demonstrations = demonstrations
        self._actions = to_buffer(demonstrations.actions, demonstrations.action_space)
        self._ends = demonstrations.terminated | demonstrations.truncated
        self._obs_shape: Any = get_obs_shape(demonstrations.observation_space)

    def sample(self, size: int, n_steps: int, gamma: float, env: VecNormalize | None, device: th.device) -> Any:
        return self.gather(np.random.randint(len(self.demonstrations), size=size), n_steps, gamma, env, device)

    def windows(self, first: np.ndarray, n_steps: int) -> tuple[np.ndarray, np.ndarray]:
        """The indices of ``n_steps`` transitions from each of ``first`` on, and where an episode ends."""
        windows = first[:, None] + np.arange(n_steps)
        return windows, self._ends.take(windows, mode="clip")

    def gather(self, first: np.ndarray, n_steps: int, gamma: float, env: VecNormalize | None, device: th.device) -> Any:
        demos = self.demonstrations
        windows, stops = self.windows(first, n_steps)
        returns = n_step_returns(windows, demos.rewards.take(windows, mode="clip"), stops, gamma, env)
        observations = self._states(demos.state_index[first])
        next_observations = self._states(demos.state_index[returns.last] + 1)
        terminated = demos.terminated[returns.last]
        return to_samples(observations, self._actions[first], next_observations, terminated, returns, env, device)

    def _states(self, rows: np.ndarray) -> Any:
        states = self.demonstrations.states
        if isinstance(states, dict):
            return {key: _gather(part, rows, self._obs_shape[key]) for key, part in states.items()}
        return _gather(states, rows, self._obs_shape)

    def __getstate__(self) -> dict[str, Any]:
        fields = {name: getattr(self.demonstrations, name) for name in _STORED_FIELDS}
        return {"format": BUFFER_FORMAT, "priorities": self.priorities, **fields}

    def __setstate__(self, state: dict[str, Any]) -> None:
        check_format("replay buffer", state["format"], BUFFER_FORMAT)
        DemonstrationStore.__init__(self, Demonstrations(**{name: state[name] for name in _STORED_FIELDS}))
        self.priorities = state.get("priorities")


def _gather(states: np.ndarray, rows: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    return np.ascontiguousarray(states[rows]).reshape(len(rows), *shape)


def demonstrated_rows(size: int, demo_fraction: float, has_demonstrations: bool, has_online: bool) -> int:
    """The demonstrations' share of a batch. A side that has no data leaves the batch to the other."""
    if has_demonstrations and has_online:
        return round(demo_fraction * size)
    if not has_demonstrations and not has_online:
        raise ValueError("The replay buffer is empty. Give it demonstrations, or take steps before sampling.")
    return size if has_demonstrations else 0


def mix(size: int, n_demonstrated: int, demonstrated: Callable[[int], Any], online: Callable[[int], Any]) -> Any:
    """A batch that starts with its demonstrations."""
    if n_demonstrated in (0, size):
        return demonstrated(size) if n_demonstrated else online(size)
    return concatenate(demonstrated(n_demonstrated), online(size - n_demonstrated))


class LeftOut:
    """Stands for the demonstrations in the ``replay_buffer_kwargs`` of a saved model."""


@cache
def leave_out_of_models() -> None:
    """
    SB3 writes ``replay_buffer_kwargs`` into every saved model and gives a buffer no say in it, so a shared model would
    carry the plant's whole log. This has SB3 write a ``LeftOut`` in its place.
    """
    write = save_util.data_to_json

    def write_without(data: dict[str, Any]) -> str:
        kwargs = data.get("replay_buffer_kwargs") or {}
        if isinstance(kwargs.get("demonstrations"), Demonstrations):
            data = {**data, "replay_buffer_kwargs": {**kwargs, "demonstrations": LeftOut()}}
        return write(data)

    save_util.data_to_json = write_without
