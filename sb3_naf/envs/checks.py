"""Checks on what the environments are given."""

from typing import Any

import gymnasium as gym


def checked_action(action: Any, space: gym.Space) -> int:
    if not space.contains(action):
        raise ValueError(f"{action!r} is not an action in {space}.")
    return int(action)


def checked_render_mode(render_mode: str | None) -> str | None:
    if render_mode not in (None, "rgb_array"):
        raise ValueError(f"render_mode must be None, 'rgb_array' or, through gym.make, 'human'; got {render_mode!r}.")
    return render_mode
