"""Which replay buffer an algorithm gets for the arguments that a script written for SB3 gives it."""

from typing import Any

from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.preprocessing import get_obs_shape

from sb3_naf.replay.buffer import DemoReplayBuffer


def choose_buffer(kind: Any, kwargs: dict[str, Any], optimize_memory_usage: bool) -> tuple[Any, dict, dict[str, Any]]:
    """The class, its arguments, and those among ``kwargs`` that are the algorithm's to keep."""
    kwargs = dict(kwargs)
    if optimize_memory_usage:
        if kwargs.get("handle_timeout_termination", True):
            raise ValueError(
                "optimize_memory_usage=True treats time limits as terminal. To save memory, lower buffer_size; or, if "
                "no time limit ends your episodes, pass replay_buffer_kwargs=dict(handle_timeout_termination=False)."
            )
        return kind or ReplayBuffer, kwargs, {}
    if kind in (None, ReplayBuffer, DictReplayBuffer, NStepReplayBuffer):
        kind = DemoReplayBuffer
    names = ("demonstrations", "demo_fraction", "n_steps", "gamma") if issubclass(kind, DemoReplayBuffer) else ()
    lifted = {name: kwargs.pop(name) for name in names if name in kwargs}
    return kind, kwargs, lifted


def check_fit(buffer: Any, observation_space: spaces.Space, action_space: spaces.Space, n_envs: int) -> None:
    """Raise unless a loaded buffer suits a model."""
    if not isinstance(buffer, ReplayBuffer):
        raise ValueError(f"The file holds a {type(buffer).__name__}. Give the one that save_replay_buffer wrote.")
    if buffer.n_envs != n_envs:
        raise ValueError(f"The buffer was filled by {buffer.n_envs} environments. Give the model as many.")
    if buffer.obs_shape != get_obs_shape(observation_space) or buffer.action_space != action_space:
        raise ValueError(
            f"The buffer holds {buffer.observation_space} and {buffer.action_space}, which are not this model's "
            "spaces. Load it into a model of the environment that filled it."
        )
