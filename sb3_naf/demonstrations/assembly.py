"""Checks the episodes of one or more sources against an environment, and joins them."""

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import spaces
from tqdm import tqdm

from sb3_naf.demonstrations import arrays
from sb3_naf.demonstrations.arrays import Observations
from sb3_naf.demonstrations.dataset import REWARD_SPACE, Demonstrations
from sb3_naf.demonstrations.environment import Environment
from sb3_naf.demonstrations.episodes import Episodes, locator
from sb3_naf.demonstrations.normalized import check_raw
from sb3_naf.demonstrations.report import Report

RewardFn = Callable[[Any, np.ndarray, Any, np.ndarray], Any]

#: Actions this far outside the bounds, as a share of the range, are rounding in the file and are clipped.
ROUNDING = 1e-3


def assemble(
    sources: list[Episodes], env: Environment, reward_fn: RewardFn | None, clip_actions: bool, check_spaces: bool
) -> Demonstrations:
    """Copy each source's observations once, into their place in the result. See ``load_demonstrations``."""
    for source in sources:
        _check_source(source, env, reward_fn, check_spaces)
    actions = [_actions(source, env.action_space, clip_actions) for source in sources]

    sizes = [int((source.lengths + 1).sum()) for source in sources]
    bytes_per_state = arrays.row_bytes(env.observation_space) + arrays.row_bytes(env.action_space) + 32
    arrays.check_memory(sum(sizes) * bytes_per_state, ", ".join(source.name for source in sources[:3]))
    by_key = arrays.parts(env.observation_space)
    states = arrays.joined({key: np.empty((sum(sizes), *part.shape), part.dtype) for key, part in by_key.items()})

    rewards, start = [], 0
    with arrays.progress_bar(sum(sizes), "Loading demonstrations") as progress:
        for source, source_actions, size in zip(sources, actions, sizes, strict=True):
            target = arrays.take(states, slice(start, start + size))
            _copy_states(source, env, target, progress)
            if check_spaces:
                check_raw(source, env, target)
                _check_ranges(source, env, target)
            rewards.append(_rewards(source, target, source_actions, reward_fn))
            start += size

    terminated = np.concatenate([_at_ends(source, source.terminated) for source in sources])
    return Demonstrations._of_checked(
        observation_space=env.observation_space,
        action_space=env.action_space,
        states=states,
        actions=np.concatenate(actions),
        rewards=np.concatenate(rewards),
        terminated=terminated,
        truncated=np.concatenate([_at_ends(source, ~source.terminated) for source in sources]),
        report=sum((source.report for source in sources), Report()),
    )


def _at_ends(source: Episodes, per_episode: np.ndarray) -> np.ndarray:
    flags = np.zeros(len(source.actions), dtype=bool)
    flags[np.cumsum(source.lengths) - 1] = per_episode
    return flags


def _check_source(source: Episodes, env: Environment, reward_fn: RewardFn | None, check_spaces: bool) -> None:
    if not len(source.lengths):
        raise ValueError(f"{source.name}: there are no transitions in it.")
    if (source.lengths < 1).any():
        raise ValueError(f"{source.name}: episode {(source.lengths < 1).argmax()} has no steps. Remove it.")
    if source.rewards is None and reward_fn is None:
        raise ValueError(
            f"{source.name}: there are no rewards in it. Supply them with load_demonstrations(source, env, "
            "reward_fn=f), where f(observations, actions, next_observations, terminated) returns one reward per row."
        )
    if check_spaces and source.signatures and source.signatures[1] != arrays.signature(env.action_space):
        raise ValueError(
            f"{source.name}: it was recorded with actions {source.signatures[1]}, the environment's are "
            f"{arrays.signature(env.action_space)}. If it is the right environment, pass check_spaces=False."
        )


def _actions(source: Episodes, space: Any, clip: bool) -> np.ndarray:
    where = locator(source.name, source.lengths, source.place)
    actions = arrays.converted(arrays.shaped(source.actions, space, "action", where), space, "action", where)
    if not isinstance(space, spaces.Box) or arrays.within(actions, space.low, space.high):
        return actions
    clipped = np.clip(actions, space.low, space.high)
    if not clip:
        width = space.high.astype(np.float64) - space.low
        arrays.refuse(
            np.abs(actions - clipped) > ROUNDING * np.where(np.isfinite(width), width, 0),
            actions,
            "action",
            where,
            f"outside {space}. If the environment clipped such actions when they were recorded, give "
            "load_demonstrations clip_actions=True. If not, the units or the environment are wrong.",
        )
    return clipped


def _copy_states(source: Episodes, env: Environment, states: Observations, progress: tqdm) -> None:
    locate = locator(source.name, source.lengths + 1, source.place)
    by_key, targets = arrays.parts(env.observation_space), arrays.parts(states)
    single_frames: dict[str | None, bool] = {}
    start = 0

    def where(row: int) -> str:
        return locate(start + row)

    for piece in source.states:
        for key, values in arrays.matching_parts(piece, env.observation_space, source.name).items():
            space, target, what = by_key[key], targets[key], arrays.label(key)
            image = space.dtype == np.uint8
            frames = env.stacks[key].newest(target) if key in env.stacks else target
            view = arrays.arranged(values, frames.shape[1:], image) if key in env.stacks else None
            if single_frames.setdefault(key, view is not None) != (view is not None):
                raise ValueError(f"{where(0)}: the {what} changes its shape to {values.shape[1:]}.")
            if view is None:
                view, frames = arrays.shaped(values, space, what, where, image), target
            frames[start : start + len(view)] = arrays.converted(view, space, what, where)
        start += len(values)
        progress.update(len(values))

    if start != len(target):
        raise ValueError(f"{source.name}: expected {len(target)} observations, found {start}. The data is damaged.")
    for key in (key for key, single in single_frames.items() if single):
        sizes = source.lengths + 1
        env.stacks[key].fill(targets[key], np.arange(start) - np.repeat(np.cumsum(sizes) - sizes, sizes))


def _check_ranges(source: Episodes, env: Environment, states: Observations) -> None:
    """Catch another environment's data. Environments overstep their own bounds a little, so only a lot counts."""
    if source.signatures and source.signatures[0] == arrays.signature(env.observation_space):
        return
    where = locator(source.name, source.lengths + 1, source.place)
    for key, space in arrays.parts(env.observation_space).items():
        # VecFrameStack's bounds are not in the order of its values
        if key in env.stacks or space.dtype.kind != "f" or not (space.bounded_below & space.bounded_above).any():
            continue
        values, width = arrays.parts(states)[key], space.high.astype(np.float64) - space.low
        if arrays.within(values, space.low - width, space.high + width):
            continue
        problem = (
            f"far outside {space}. Check the environment, the units and the order of the values. If the "
            "environment does leave its bounds like this, give load_demonstrations check_spaces=False."
        )
        for rows in arrays.chunks(len(values), arrays.row_bytes(space)):
            far = (values[rows] < space.low - width) | (values[rows] > space.high + width)
            arrays.refuse(far, values[rows], arrays.label(key), where, problem, rows.start)


def _rewards(source: Episodes, states: Observations, actions: np.ndarray, reward_fn: RewardFn | None) -> np.ndarray:
    rewards, where = source.rewards, locator(source.name, source.lengths, source.place)
    if rewards is None:
        assert reward_fn is not None
        index = np.arange(len(actions)) + np.repeat(np.arange(len(source.lengths)), source.lengths)
        terminated, computed = _at_ends(source, source.terminated), []
        for rows in arrays.chunks(len(index), sum(part[0].nbytes for part in arrays.parts(states).values())):
            before, after = arrays.take(states, index[rows]), arrays.take(states, index[rows] + 1)
            result = np.asarray(reward_fn(before, actions[rows].copy(), after, terminated[rows]))
            if result.shape not in ((len(index[rows]),), (len(index[rows]), 1)):
                raise ValueError(
                    f"{source.name}: reward_fn returned shape {result.shape} for {len(index[rows])} transitions. "
                    "It is given arrays with one row per transition, and must return one reward per row."
                )
            computed.append(result.ravel())
        rewards = np.concatenate(computed)
    if rewards.size != len(actions):
        raise ValueError(f"{source.name}: {len(actions)} actions need as many rewards, not shape {rewards.shape}.")
    return arrays.converted(rewards.ravel(), REWARD_SPACE, "reward", where)
