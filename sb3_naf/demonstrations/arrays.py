"""Arrays that belong to a space: their shapes, their valid values and the memory they take."""

import math
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from gymnasium import spaces
from tqdm import tqdm

Observations = np.ndarray | dict[str, np.ndarray]
#: Turns a row number into words for an error message, such as "log.csv: episode 3, step 7".
Locator = Callable[[int], str]

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
CHUNK_BYTES = 2**24
PROGRESS_DELAY_SECONDS = 2.0
CONTAINER_MEMORY_LIMIT = Path("/sys/fs/cgroup/memory.max")


def parts(value: Any) -> dict[Any, Any]:
    """A Dict space or observation by key; any other as a dict with the one key ``None``."""
    return dict(value.items()) if isinstance(value, Mapping) else {None: value}


def joined(by_key: dict[Any, Any]) -> Any:
    """The inverse of :func:`parts`."""
    return by_key.get(None, by_key)


def take(observations: Observations, rows: Any) -> Any:
    """Index an array, or each array of a dict."""
    return joined({key: array[rows] for key, array in parts(observations).items()})


def label(key: str | None) -> str:
    """What error messages call one part of an observation."""
    return "observation" if key is None else f"observation {key!r}"


def check_supported(observation_space: spaces.Space, action_space: spaces.Space) -> None:
    """Refuse spaces whose values are not arrays, or one dict of arrays."""
    for space in (*parts(observation_space).values(), action_space):
        if not isinstance(space, ARRAY_SPACES):
            raise ValueError(
                f"Demonstrations cannot hold {space}. Use Box, Discrete, MultiDiscrete or MultiBinary spaces, or for "
                "observations one Dict of them. Wrap the environment in gymnasium.wrappers.FilterObservation to drop "
                "Text, and in FlattenObservation to flatten what is nested; a Minari dataset is then read to match."
            )


def matching_parts(observations: Any, space: spaces.Space, name: str) -> dict[Any, Any]:
    """The parts of ``observations`` that ``space`` has, or an error if one is missing."""
    found, wanted = parts(observations), parts(space)
    if not wanted.keys() <= found.keys():
        have, want = ("plain arrays" if None in keys else f"dicts of {list(keys)}" for keys in (found, wanted))
        raise ValueError(f"{name}: the observations are {have}, the environment's are {want}. Is it the right one?")
    return {key: found[key] for key in wanted}


def row_bytes(space: spaces.Space) -> int:
    """The size of one value of the space."""
    return sum(math.prod(part.shape) * part.dtype.itemsize for part in parts(space).values())


def chunks(n_rows: int, bytes_per_row: int) -> Iterator[slice]:
    """Slices that cover the rows, each small enough that a temporary copy of it does not matter."""
    size = max(1, CHUNK_BYTES // max(1, bytes_per_row))
    return (slice(start, min(start + size, n_rows)) for start in range(0, n_rows, size))


def progress_bar(total: int | None, title: str) -> tqdm:
    """A bar that shows only once the work has taken a while."""
    return tqdm(total=total, desc=title, delay=PROGRESS_DELAY_SECONDS, leave=False)


def check_memory(n_bytes: int, name: str) -> None:
    """Refuse an allocation that the machine, or the container, cannot hold."""
    available = psutil.virtual_memory().available
    if CONTAINER_MEMORY_LIMIT.is_file() and (limit := CONTAINER_MEMORY_LIMIT.read_text().strip()).isdigit():
        available = min(available, int(limit) - psutil.Process().memory_info().rss)
    if n_bytes > available:
        raise MemoryError(
            f"{name}: the demonstrations need {n_bytes / 1e9:,.1f} GB of memory and {available / 1e9:,.1f} GB are "
            "available. Load fewer episodes or smaller observations."
        )


def arranged(array: np.ndarray, shape: tuple[int, ...], image: bool = False) -> np.ndarray | None:
    """
    A view of the array whose rows have the given shape, or None if they cannot be that.

    :param array: One value per row
    :param shape: The shape of a row. Axes of length one are added or dropped.
    :param image: Whether the channels may be moved between the first and the last axis
    """
    if [n for n in array.shape[1:] if n != 1] == [n for n in shape if n != 1]:
        return array.reshape(len(array), *shape)
    if image and array.ndim == 4:
        for moved in (np.moveaxis(array, 3, 1), np.moveaxis(array, 1, 3)):
            if moved.shape[1:] == shape:
                return moved
    return None


def shaped(array: np.ndarray, space: Any, what: str, where: Locator, image: bool = False) -> np.ndarray:
    """:func:`arranged` for a space, with an error in place of None."""
    result = arranged(array, space.shape, image)
    if result is None:
        raise ValueError(
            f"{where(0)}: the {what} has shape {array.shape[1:]}, the environment's has {space.shape}. "
            "Pass the environment that the data comes from, with the same wrappers."
        )
    return result


def bounds(space: Any) -> tuple[Any, Any]:
    """The least and the greatest value of each component."""
    if isinstance(space, spaces.Box):
        return space.low, space.high
    if isinstance(space, spaces.MultiBinary):
        return 0, 1
    return space.start, space.start + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1


def refuse(bad: np.ndarray, values: np.ndarray, what: str, where: Locator, problem: str, first_row: int = 0) -> None:
    """Raise an error that names the first of ``values`` for which ``bad`` is set, if there is one."""
    if bad.any():
        index = np.unravel_index(np.argmax(bad), bad.shape)
        component = str([int(i) for i in index[1:]]) if values[0].size > 1 else ""
        raise ValueError(f"{where(first_row + int(index[0]))}: {what}{component} is {values[index]!s}, {problem}")


def within(values: np.ndarray, low: Any, high: Any) -> bool:
    """Whether all values lie within the tightest of the bounds: a quick way past comparing them one by one."""
    return bool(values.min() >= np.max(low) and values.max() <= np.min(high))


def converted(array: np.ndarray, space: Any, what: str, where: Locator) -> np.ndarray:
    """
    The array in the space's dtype, copied only if that differs.

    Values must be finite and, in an integer space, whole; in a discrete space they must be members.
    """
    if array.dtype.kind not in "biuf":
        raise ValueError(f"{where(0)}: each {what} must be numbers of one shape, not {array.dtype} values.")
    with np.errstate(invalid="ignore", over="ignore"):
        result = array.astype(space.dtype, copy=False)
    for rows in chunks(len(array), row_bytes(space)):
        given, cast = array[rows], result[rows]
        if cast.dtype.kind == "f":
            with np.errstate(over="ignore"):
                bad = ~np.isfinite(cast.astype(np.float32, copy=False))  # the networks compute in float32
            refuse(bad, given, what, where, "not a finite number. Correct it or remove the episode.", rows.start)
        elif result is not array:
            problem = f"which is not in {space}. Use raw values from the same environment."
            refuse(cast != given, given, what, where, problem, rows.start)
        if not isinstance(space, spaces.Box):
            low, high = bounds(space)
            problem = f"which is not in {space}. Is it the right environment?"
            refuse((cast < low) | (cast > high), given, what, where, problem, rows.start)
    return result


def signature(space: Any) -> str:
    """Text that two array spaces share when they have the same kind and bounds, whatever their dtypes."""
    if isinstance(space, spaces.Dict):
        return ", ".join(f"{key}: {signature(space[key])}" for key in sorted(space.keys()))
    limits = []
    for limit in map(np.ravel, bounds(space)):
        limits.append(" ".join(f"{value:.6g}" for value in (limit[:1] if (limit == limit[0]).all() else limit) + 0.0))
    return f"{'Box' if isinstance(space, spaces.Box) else 'discrete'} from [{limits[0]}] to [{limits[1]}]"
