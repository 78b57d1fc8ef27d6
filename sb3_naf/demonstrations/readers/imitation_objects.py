"""Reads imitation's ``Trajectory`` and ``Transitions`` by their fields, so that imitation need not be installed."""

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from sb3_naf.demonstrations import arrays
from sb3_naf.demonstrations.episodes import End, EndRule, Episodes
from sb3_naf.demonstrations.readers.steps import as_arrays, as_flags, check_rows, read_steps

TIME_LIMIT_KEY = "TimeLimit.truncated"
_PICKLED_BOOLS = {"AA==": False, "AQ==": True}


def end_from_info(info: Any) -> End:
    """How an episode that imitation marks as terminal ended, given its last info as a dict or as jsonpickle text."""
    if isinstance(info, str):
        info = json.loads(info) if TIME_LIMIT_KEY in info else None  # as plain JSON: jsonpickle would run code
    flag = info.get(TIME_LIMIT_KEY) if isinstance(info, Mapping) else None
    if isinstance(flag, dict):  # a NumPy bool
        text = json.dumps(flag)
        flag = flag.get("value", next((value for code, value in _PICKLED_BOOLS.items() if f'"{code}"' in text), None))
    if flag not in (True, False):
        return End.DONE
    return End.TRUNCATED if flag else End.TERMINATED


def _end(infos: Any, step: int) -> End:
    # Trajectories from imitation's loader decode an info, and run what is in it, when it is indexed
    infos = getattr(infos, "_encoded_list", infos)
    return End.DONE if infos is None else end_from_info(infos[step])


def join_episodes(
    name: str,
    states: Iterable[Any],
    sizes: list[list[int]],
    actions: list[np.ndarray],
    rewards: list[Any],
    ends: list[End],
    rule: EndRule,
) -> Episodes:
    """Check and join lists that have one item per episode. ``sizes`` are the lengths of each part of ``states``."""
    if not actions:
        raise ValueError(f"{name}: there are no transitions in it.")
    for number, episode_actions in enumerate(actions):
        episode, n_steps = f"{name}: episode {number}", len(episode_actions)
        for size in sizes[number]:
            if size != n_steps + 1:
                raise ValueError(f"{episode}: {n_steps} actions need {n_steps + 1} observations, not {size}.")
        if episode_actions.shape[1:] != actions[0].shape[1:]:
            raise ValueError(f"{episode}: actions have shape {episode_actions.shape[1:]}, not {actions[0].shape[1:]}.")
        if (rewards[number] is None) != (rewards[0] is None):
            raise ValueError(f"{episode}: only some episodes have rewards. Pass those as a list of their own.")
        check_rows(episode, n_steps, rewards=rewards[number])
    lengths = np.array([len(episode_actions) for episode_actions in actions])
    all_rewards = None if rewards[0] is None else np.concatenate(rewards)
    terminated = rule.terminated(np.array(ends), lengths, name)
    return Episodes(name, lengths, terminated, states, np.concatenate(actions), all_rewards)


def read_trajectories(trajectories: Sequence[Any], name: str, rule: EndRule) -> Episodes:
    """Read objects with ``obs``, ``acts``, ``terminal``, and perhaps ``rews`` and ``infos``."""
    states = [as_arrays(item.obs, f"{name}: episode {number}") for number, item in enumerate(trajectories)]
    return join_episodes(
        name,
        states,
        [[len(part) for part in arrays.parts(episode).values()] for episode in states],
        [as_arrays(item.acts, f"{name}: episode {number}") for number, item in enumerate(trajectories)],
        [getattr(item, "rews", None) for item in trajectories],
        [_end(getattr(item, "infos", None), -1) if item.terminal else End.TRUNCATED for item in trajectories],
        rule,
    )


def read_transitions(transitions: Any, name: str, rule: EndRule) -> Episodes:
    """Read an object with ``obs``, ``acts``, ``next_obs``, ``dones``, and perhaps ``rews`` and ``infos``."""
    fields = [field for field in ("obs", "acts", "next_obs", "dones", "rews") if hasattr(transitions, field)]
    if not {"next_obs", "dones"} <= set(fields):
        raise ValueError(f"{name}: next_obs and dones are missing. Pass Transitions, or the trajectories themselves.")
    data = {field: as_arrays(getattr(transitions, field), f"{name}: {field}") for field in fields}
    check_rows(name, len(data["acts"]), **data)
    ends = np.zeros(len(data["acts"]), dtype=np.int8)
    for row in np.flatnonzero(as_flags(data["dones"], "dones", lambda row: f"{name}: row {row}")):
        ends[row] = _end(getattr(transitions, "infos", None), int(row))
    return read_steps(name, data["obs"], data["acts"], data.get("rews"), data["next_obs"], ends, rule)
