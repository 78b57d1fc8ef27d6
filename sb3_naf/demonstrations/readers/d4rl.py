"""Reads a mapping of arrays with D4RL's names, or those of the first Stable-Baselines' expert files."""

from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sb3_naf.demonstrations import arrays
from sb3_naf.demonstrations.ends import End, EndRule, flagged_ends
from sb3_naf.demonstrations.episodes import Episodes, damaged
from sb3_naf.demonstrations.logs.columns import FLAG_ROLES, ROLES
from sb3_naf.demonstrations.steps import Steps, as_arrays, as_flags, at_limit, check_rows, whole_steps

KEYS = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
#: The role of each key that holds flags.
FLAGS = {name: role for role in FLAG_ROLES for name in ROLES[role]} | {"episode_starts": "done"}
EXPERT_KEYS = ("obs", "actions", "rewards", "episode_starts")


def wanted_keys(present: Container[str]) -> tuple[str, ...]:
    """The keys to read. Without ``terminals``, the flags may have the names that they have in a log."""
    if "obs" in present and "episode_starts" in present:
        return EXPERT_KEYS
    return KEYS if "terminals" in present else (*KEYS, *FLAGS)


def read_hdf5(path: Path, rule: EndRule) -> Episodes:
    """Read a file as D4RL publishes them."""
    try:
        import h5py
    except ImportError as error:
        raise ImportError(f"{path}: reading HDF5 needs: pip install h5py") from error
    with damaged(path, OSError), h5py.File(path, "r") as file:
        return read_mapping(file, str(path), rule)


def read_mapping(source: Mapping[str, Any], name: str, rule: EndRule) -> Episodes:
    """Read ``wanted_keys`` from a dict or an open HDF5 file, and ignore the rest."""
    keys = wanted_keys(source)
    if missing := [key for key in keys[:2] if key not in source]:
        raise ValueError(f"{name}: it has the keys {list(source)} and lacks {missing}. The keys are {list(KEYS)}.")
    given = {key: source[key] for key in keys if key in source}
    stored = [part for value in given.values() for part in arrays.parts(value).values()]
    to_read = sum(getattr(part, "nbytes", 0) for part in stored if not isinstance(part, np.ndarray))
    to_copy = sum(getattr(part, "nbytes", 0) for part in arrays.parts(given[keys[0]]).values())
    arrays.check_memory(max(to_read, to_copy), name)
    data = {key: as_arrays(value, f"{name}: {key}") for key, value in given.items()}
    check_rows(name, len(data["actions"]), **data)

    steps = whole_steps(name, data[keys[0]], data["actions"], data.get("rewards"), data.get("next_observations"))
    roles = {key: role for key, role in FLAGS.items() if key in data}
    flags = {role: as_flags(data[key], key, lambda row: f"{name}: row {row}") for key, role in roles.items()}
    if "episode_starts" in data:
        flags["done"] = np.append(flags["done"][1:], True)
    elif "done" in flags and not {"terminated", "terminals"} & flags.keys():  # it may or may not mark time limits
        flags["terminals"] = flags.pop("done")
    ends, settled = flagged_ends(flags, ~steps.linked, rule)
    ends[~steps.linked & (ends == End.NONE)] = End.TRUNCATED
    _cut_at_limit(ends, steps, flags, rule)
    ends[-1] = ends[-1] or End.TRUNCATED
    last = np.flatnonzero(ends)
    steps.linked[last] = False
    return steps.cut(last, ends[last], np.diff(last, prepend=-1), settled)


def _cut_at_limit(ends: np.ndarray, steps: Steps, flags: dict[str, np.ndarray], rule: EndRule) -> None:
    """Mark the time limits that the data leaves unmarked."""
    marked = steps.next_observations is not None or "done" in flags or np.any(flags.get("truncated", False))
    if rule.limit is not None and (rule.limit_is_stated or not marked):
        ends[at_limit(np.roll(ends, 1) != End.NONE, np.arange(len(ends)), rule.limit)] = End.TRUNCATED
    elif not marked and rule.fallback is None and ("truncated" not in flags or not ends.any()):
        raise ValueError(
            f"{steps.name}: it has no timeouts or next_observations to show where a time limit cut an episode. Give "
            "load_demonstrations max_episode_steps= that limit, or episode_end= if no end is left unmarked."
        )
