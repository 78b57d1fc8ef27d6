"""What loading needs to know about an environment, found without resetting or stepping it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecFrameStack, VecNormalize, VecTransposeImage

from sb3_naf.demonstrations import arrays
from sb3_naf.demonstrations.stacking import FrameStack

#: The wrappers that are known to take one step for each of their own.
ONE_STEP_WRAPPERS = {"Monitor", "RolloutInfoWrapper"} | {
    name for name in dir(gym.wrappers) if not re.search("Skip|Atari|Repeat", name)
}


@dataclass(frozen=True)
class Environment:
    """
    :param observation_space: What a model is shown, before any ``VecNormalize``
    :param action_space: What the environment accepts
    :param step_limit: The time limit, if there is one
    :param stacks: How frames are stacked, for each part of the observation that is a stack
    :param skipping_wrapper: A wrapper around the time limit that may take several of its steps for one
    :param statistics: The running statistics of its observations, if it is under ``VecNormalize``
    """

    observation_space: spaces.Space
    action_space: spaces.Space
    step_limit: int | None
    stacks: dict[str | None, FrameStack]
    skipping_wrapper: str | None = None
    statistics: Any = None


def describe(env: str | gym.Env | VecEnv | tuple[spaces.Space, spaces.Space]) -> Environment:
    """Describe an environment, given as an id, an Env, a VecEnv, or only its observation and action spaces."""
    if isinstance(env, tuple) and len(env) == 2 and all(isinstance(space, spaces.Space) for space in env):
        arrays.check_supported(*env)
        return Environment(*env, step_limit=None, stacks={})
    if isinstance(env, str):
        with gym.make(env) as made:
            return describe(made)
    if not isinstance(env, gym.Env | VecEnv):
        raise TypeError(
            "env must be an environment id, a gymnasium.Env, a VecEnv or (observation_space, action_space), "
            f"not {type(env).__name__}."
        )
    arrays.check_supported(env.observation_space, env.action_space)
    space = raw_observation_space(env)
    stacks = {key: stack for key, part in arrays.parts(space).items() if (stack := _frame_stack(env, key, part))}
    normalizers = (wrapper for wrapper in vec_wrappers(env) if isinstance(wrapper, VecNormalize) and wrapper.norm_obs)
    statistics = next((wrapper.obs_rms for wrapper in normalizers), None)
    limit = _attribute(env, "_max_episode_steps")
    return Environment(space, env.action_space, limit, stacks, limit and _skipping_wrapper(env), statistics)


def _skipping_wrapper(env: gym.Env | VecEnv) -> str | None:
    # Only the wrappers' names can be had from an environment in another process
    text = str(env) if isinstance(env, gym.Env) else env.env_method("__str__", indices=0)[0]
    # rl-zoo puts a PatchedTimeLimit in the place of Gymnasium's.
    for name in re.findall(r"<(\w+)", re.split(r"<\w*TimeLimit<", text)[0]):
        if name not in ONE_STEP_WRAPPERS:
            return name
    return None


def vec_wrappers(env: gym.Env | VecEnv) -> Iterator[VecEnvWrapper]:
    """The VecEnv wrappers around an environment, outermost first."""
    while isinstance(env, VecEnvWrapper):
        yield env
        env = env.venv


def raw_observation_space(env: gym.Env | VecEnv) -> spaces.Space:
    """The observation space with its images as uint8 again: ``VecNormalize`` replaces theirs, in a Dict in place."""
    by_key = arrays.parts(env.observation_space)
    for wrapper in vec_wrappers(env):
        if isinstance(wrapper, VecNormalize):
            for key, part in by_key.items():
                if len(part.shape) == 3 and part == spaces.Box(-wrapper.clip_obs, wrapper.clip_obs, part.shape):
                    by_key[key] = spaces.Box(0, 255, part.shape, np.uint8)
    return by_key[None] if None in by_key else spaces.Dict(list(by_key.items()))


def _attribute(env: gym.Env | VecEnv, name: str) -> Any:
    """An attribute of any Gymnasium wrapper; None if there is none, or if parallel environments differ in it."""
    try:
        if isinstance(env, gym.Env):
            return env.get_wrapper_attr(name)
        values = set(env.get_attr(name)) if env.has_attr(name) else set()  # asking blindly kills a subprocess
    except (AttributeError, NotImplementedError):
        return None
    return values.pop() if len(values) == 1 else None


def _frame_stack(env: gym.Env | VecEnv, key: str | None, space: Any) -> FrameStack | None:
    transposed = False
    for wrapper in vec_wrappers(env):
        if isinstance(wrapper, VecTransposeImage) and not wrapper.skip:
            transposed = key is None or key in wrapper.image_space_keys
        elif isinstance(wrapper, VecFrameStack):
            stacker = wrapper.stacked_obs if key is None else wrapper.stacked_obs.sub_stacked_observations[key]
            axis = (stacker.repeat_axis + transposed) % len(space.shape)
            return FrameStack(stacker.n_stack, axis, repeat_first=False)
    # Gymnasium's own wrapper: FrameStackObservation from 1.0, FrameStack before
    size = _attribute(env, "stack_size") or _attribute(env, "num_stack")
    padding = _attribute(env, "padding_type") or "reset"
    if space.shape[:1] == (size,) and padding in ("reset", "zero"):
        return FrameStack(size, 0, repeat_first=padding == "reset")
    return None
