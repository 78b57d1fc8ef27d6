"""``load_demonstrations``: picks the reader for each source."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

import gymnasium as gym
from stable_baselines3.common.vec_env import VecEnv

from sb3_naf.demonstrations import arrays
from sb3_naf.demonstrations.assembly import RewardFn, assemble
from sb3_naf.demonstrations.dataset import Demonstrations
from sb3_naf.demonstrations.environment import describe
from sb3_naf.demonstrations.episodes import EndRule, Episodes
from sb3_naf.demonstrations.readers import d4rl, imitation_folder, imitation_objects, npz


def load_demonstrations(
    source: Any,
    env: str | gym.Env | VecEnv,
    *,
    reward_fn: RewardFn | None = None,
    episode_end: Literal["terminated", "truncated"] | None = None,
    max_episode_steps: int | None = None,
    clip_actions: bool = False,
    check_spaces: bool = True,
) -> Demonstrations:
    """
    Read demonstrations, check them against an environment, and lay them out as it would show them.

    :param source: A path (a dataset folder of imitation's or Minari's, an ``.npz`` file, a CSV or Parquet log), a
        local Minari id, imitation's trajectories or transitions, a Minari dataset, a mapping with D4RL's names,
        ``Demonstrations``, or a list of any of these
    :param env: An id, an Env or a VecEnv. It is neither reset nor stepped.
    :param reward_fn: For sources without rewards: ``reward_fn(observations, actions, next_observations, terminated)``
        takes arrays with one row per transition and returns one reward per row
    :param episode_end: How the episodes ended whose end is neither marked in the data nor at the step limit
    :param max_episode_steps: The step limit under which the data was recorded, if it is not the environment's
    :param clip_actions: Clip Box actions to their bounds, as the environment did when they were recorded. By default
        an action outside them is an error, because wrong units look the same.
    :param check_spaces: Refuse observations far outside their bounds, and data recorded with another action space
    :return: The demonstrations
    """
    if episode_end not in (None, "terminated", "truncated"):
        raise ValueError(f"episode_end must be 'terminated' or 'truncated', not {episode_end!r}.")
    if max_episode_steps is not None and max_episode_steps < 1:
        raise ValueError(f"max_episode_steps must be at least 1, not {max_episode_steps}.")
    environment = describe(env)
    rule = EndRule(max_episode_steps or environment.step_limit, max_episode_steps is not None, episode_end)
    sources = list(_read(source, "source", rule))
    if reward_fn is not None and all(episodes.rewards is not None for episodes in sources):
        warnings.warn("reward_fn is not used: the demonstrations have rewards of their own.", stacklevel=2)

    if isinstance(source, Demonstrations):
        try:
            return source.fitted_to(environment.observation_space, environment.action_space)
        except ValueError:
            pass  # they need a copy, to stack frames or to clip actions, or else an error that names the options
    return assemble(sources, environment, reward_fn, clip_actions, check_spaces)


def _read(source: Any, name: str, rule: EndRule) -> Iterator[Episodes]:
    if isinstance(source, str | os.PathLike):
        yield _read_path(Path(source).expanduser(), rule)
    elif isinstance(source, Demonstrations):
        yield _read_demonstrations(source, name)
    elif isinstance(source, Mapping):
        yield d4rl.read_mapping(source, name, rule)
    elif _is_trajectory(source):
        yield imitation_objects.read_trajectories([source], name, rule)
    elif hasattr(source, "acts"):
        yield imitation_objects.read_transitions(source, name, rule)
    elif hasattr(source, "dataset") and hasattr(source.dataset, "with_format"):  # from imitation's serialize.load
        yield imitation_folder.read_batches(source.dataset.with_format("arrow")[:].to_batches, name, rule)
    elif isinstance(source, Sequence) and not isinstance(source, bytes):
        if not source:
            raise ValueError(f"{name}: the list of demonstrations is empty.")
        for are_trajectories, group in groupby(enumerate(source), lambda pair: _is_trajectory(pair[1])):
            numbers, items = zip(*group, strict=True)
            if are_trajectories:
                part = name if len(items) == len(source) else f"{name}[{numbers[0]}:{numbers[-1] + 1}]"
                yield imitation_objects.read_trajectories(items, part, rule)
            else:
                for number, item in zip(numbers, items, strict=True):
                    yield from _read(item, f"{name}[{number}]", rule)
    else:
        raise TypeError(
            f"{name}: cannot read demonstrations from a {type(source).__name__}. Pass a path, imitation's trajectories "
            "or transitions, a Minari dataset, a mapping with D4RL's names, or a list of these."
        )


def _is_trajectory(item: Any) -> bool:
    return hasattr(item, "acts") and hasattr(item, "terminal")


def _read_demonstrations(demos: Demonstrations, name: str) -> Episodes:
    terminated = demos.terminated[demos.terminated | demos.truncated]
    signatures = arrays.signature(demos.observation_space), arrays.signature(demos.action_space)
    return Episodes(
        name, demos.episode_lengths, terminated, [demos.states], demos.actions, demos.rewards, signatures=signatures
    )


def _read_path(path: Path, rule: EndRule) -> Episodes:
    if (path / "state.json").is_file():
        return imitation_folder.read_folder(path, rule)
    if not path.exists():
        raise FileNotFoundError(f"{path}: there is no such file or folder.")
    if path.suffix.lower() == ".npz":
        return npz.read_npz(path, rule)
    raise npz.pickle_error(path)
