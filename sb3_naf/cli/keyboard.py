"""Records episodes that someone plays at the keyboard."""

import json
from contextlib import suppress
from typing import Any

import gymnasium as gym
import numpy as np

from sb3_naf.demonstrations import Demonstrations, arrays
from sb3_naf.demonstrations.environment import Environment
from sb3_naf.demonstrations.recording import Recorder
from sb3_naf.interrupts import InterruptGuard


class _Enough(Exception):
    """Leaves Gymnasium's loop, which has no other way out than closing the window."""


class _Recorded(gym.Wrapper):
    def __init__(self, env: gym.Env, recorder: Recorder, n_episodes: int, seed: int | None) -> None:
        super().__init__(env)
        self.recorder, self.n_episodes = recorder, n_episodes
        env.reset(seed=seed)  # once: `play` would start every episode from the seed that it is given

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self.recorder.start(0, observation)
        return observation, info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.recorder.step(0, action, float(reward), observation)
        if terminated or truncated:
            self.recorder.finish(0, bool(terminated))
            count, rewards = len(self.recorder.finished), self.recorder.finished[-1][2]
            print(f"Episode {count} of {self.n_episodes}: {len(rewards)} steps, return {rewards.sum():.6g}")
            if count == self.n_episodes:
                raise _Enough
        return observation, reward, terminated, truncated, info


def record_keyboard(
    env: gym.Env,
    layout: Environment,
    n_episodes: int,
    keys: list[str],
    noop: str | None,
    fps: int | None,
    seed: int | None,
) -> Demonstrations:
    """
    Open a window and record until there are enough episodes, or until Escape, Ctrl-C or the window's closing.

    :param env: An environment with ``render_mode="rgb_array"``
    :param layout: The environment that the result is laid out for
    :param n_episodes: The number of episodes
    :param keys: Bindings such as ``left=0`` or ``up+left=[1,-1]``; if there are none, the environment's own
    :param noop: The action while no bound key is down; by default, the one nearest to zero
    :param fps: Steps per second; by default, the environment's
    :param seed: Seeds the environment
    """
    try:
        import pygame
        from gymnasium.utils.play import play
    except (ImportError, gym.error.DependencyNotInstalled) as error:
        raise ImportError('Recording from the keyboard needs, in a clone of sb3-naf: pip install ".[play]"') from error

    recorder, space = Recorder(layout, env.observation_space), env.action_space
    pygame.display.init()  # key names need it
    try:
        bindings = {}
        for binding in keys:
            names, _, value = binding.rpartition("=")
            try:
                codes = tuple(pygame.key.key_code(name) for name in names.split("+"))
            except ValueError as error:
                raise ValueError(f"--keys {binding}: write KEY=ACTION, with a key such as a, left or space.") from error
            bindings[codes] = _action(value, space)
        if not bindings:
            try:
                bindings = env.get_wrapper_attr("get_keys_to_action")()
            except AttributeError:
                raise ValueError(f"Bind keys to the actions in {space}, as in: --keys left=0 right=1") from None
        idle = _nearest_to_zero(space) if noop is None else _action(noop, space)
        try:
            with suppress(_Enough, KeyboardInterrupt), InterruptGuard().installed():
                play(_Recorded(env, recorder, n_episodes, seed), fps=fps, keys_to_action=bindings, noop=idle)
        except Exception as error:
            raise recorder.failure(error) from error
    finally:
        pygame.quit()
    recorder.stop()
    if not recorder.finished:
        raise ValueError("No step was taken, so nothing was saved.")
    return recorder.result()


def _action(text: str, space: Any) -> Any:
    with suppress(ValueError, TypeError):
        given = np.reshape(json.loads(text), space.shape)
        action = given.astype(space.dtype)[()]
        if np.allclose(action, given) and space.contains(action):
            return action
    raise ValueError(f"{text!r} is not an action in {space}. Write a number, or a list such as [1,-0.5].")


def _nearest_to_zero(space: Any) -> Any:
    return np.clip(np.zeros(space.shape), *arrays.bounds(space)).astype(space.dtype)[()]
