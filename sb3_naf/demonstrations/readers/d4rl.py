"""Reads a mapping of arrays with D4RL's names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from sb3_naf.demonstrations import arrays
from sb3_naf.demonstrations.episodes import End, EndRule, Episodes, damaged
from sb3_naf.demonstrations.readers.steps import as_arrays, as_flags, check_rows, read_steps

KEYS = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")


def read_hdf5(path: Path, rule: EndRule) -> Episodes:
    """Read a file as D4RL publishes them."""
    try:
        import h5py
    except ImportError as error:
        raise ImportError(f"{path}: reading HDF5 needs: pip install h5py") from error
    with damaged(path, OSError), h5py.File(path, "r") as file:
        return read_mapping(file, str(path), rule)


def read_mapping(source: Mapping[str, Any], name: str, rule: EndRule) -> Episodes:
    """Read ``KEYS`` from a dict or an open HDF5 file, and ignore the rest."""
    missing = [key for key in ("observations", "actions", "terminals") if key not in source]
    if "next_observations" not in source and "timeouts" not in source:
        missing.append("timeouts or next_observations")  # nothing else shows where a time limit cut an episode
    if missing:
        raise ValueError(f"{name}: it has the keys {list(source)} and lacks {missing}. The keys are {list(KEYS)}.")
    given = {key: source[key] for key in KEYS if key in source}
    stored = [part for value in given.values() for part in arrays.parts(value).values()]
    arrays.check_memory(sum(getattr(part, "nbytes", 0) for part in stored if not isinstance(part, np.ndarray)), name)
    data = {key: as_arrays(value, f"{name}: {key}") for key, value in given.items()}
    check_rows(name, len(data["actions"]), **data)

    ends = np.zeros(len(data["actions"]), dtype=np.int8)
    for key, end in (("timeouts", End.TRUNCATED), ("terminals", End.TERMINATED)):  # a termination wins
        if key in data:
            ends[as_flags(data[key], key, lambda row: f"{name}: row {row}")] = end
    return read_steps(
        name, data["observations"], data["actions"], data.get("rewards"), data.get("next_observations"), ends, rule
    )
