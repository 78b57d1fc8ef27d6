"""Reads a mapping of arrays with D4RL's names, or those of the first Stable-Baselines' expert files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sb3_naf.demonstrations import arrays
from sb3_naf.demonstrations.ends import End, EndRule, flagged_ends
from sb3_naf.demonstrations.episodes import Episodes, damaged
from sb3_naf.demonstrations.steps import Steps, as_arrays, as_flags, at_limit, check_rows, whole_steps

KEYS = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")
EXPERT_KEYS = ("obs", "actions", "rewards", "episode_starts")


def read_hdf5(path: Path, rule: EndRule) -> Episodes:
    """Read a file as D4RL publishes them."""
    try:
        import h5py
    except ImportError as error:
        raise ImportError(f"{path}: reading HDF5 needs: pip install h5py") from error
    with damaged(path, OSError), h5py.File(path, "r") as file:
        return read_mapping(file, str(path), rule)


def read_mapping(source: Mapping[str, Any], name: str, rule: EndRule) -> Episodes:
    """Read ``KEYS`` or ``EXPERT_KEYS`` from a dict or an open HDF5 file, and ignore the rest."""
    keys = EXPERT_KEYS if "obs" in source and "episode_starts" in source else KEYS
    if missing := [key for key in keys[:2] if key not in source]:
        raise ValueError(f"{name}: it has the keys {list(source)} and lacks {missing}. The keys are {list(keys)}.")
    given = {key: source[key] for key in keys if key in source}
    stored = [part for value in given.values() for part in arrays.parts(value).values()]
    to_read = sum(getattr(part, "nbytes", 0) for part in stored if not isinstance(part, np.ndarray))
    to_copy = sum(getattr(part, "nbytes", 0) for part in arrays.parts(given[keys[0]]).values())
    arrays.check_memory(max(to_read, to_copy), name)
    data = {key: as_arrays(value, f"{name}: {key}") for key, value in given.items()}
    check_rows(name, len(data["actions"]), **data)

    steps = whole_steps(name, data[keys[0]], data["actions"], data.get("rewards"), data.get("next_observations"))
    roles = {"terminals": "terminals", "timeouts": "truncated", "episode_starts": "done"}
    flags = {
        role: as_flags(data[key], key, lambda row: f"{name}: row {row}") for key, role in roles.items() if key in data
    }
    if "done" in flags:
        flags["done"] = np.append(flags["done"][1:], True)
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
