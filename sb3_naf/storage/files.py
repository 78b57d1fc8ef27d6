"""Writing a file whole or not at all, and no larger than what it holds."""

import io
import os
import pickle
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch as th

File = str | Path | io.BufferedIOBase


@contextmanager
def replacing(destination: File, suffix: str = "") -> Iterator[Any]:
    """
    A binary file that takes the place of ``destination`` once it is complete and on the disk.

    :param destination: A path, or an open file, which is passed through
    :param suffix: Added to a path that has none, as SB3 does
    """
    if not isinstance(destination, str | os.PathLike):
        yield destination
        return
    path = Path(destination)
    # Resolved, so that a link keeps pointing at the file.
    path = (path if path.suffix else Path(f"{path}{suffix}")).resolve()
    if path.exists() and not path.is_file():
        with open(path, "wb") as device:
            yield device
        return
    draft = path.with_name(f".partial-{uuid.uuid4().hex}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(draft, "xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    except OSError as error:
        advice = "Any earlier file there is unchanged. Free some space or choose another path, and save again."
        raise OSError(error.errno, f"Could not write {path}: {error.strerror or error}. {advice}") from error
    finally:
        with suppress(OSError):
            draft.unlink()
    sync_folder(path.parent)


def sync_folder(folder: Path) -> None:
    """Make a new name in a folder outlast a power cut, on the systems that can."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def replacing_from_memory(destination: File, suffix: str = "") -> Iterator[io.BytesIO]:
    """For torch's writer, which turns a full disk into an error that does not say so."""
    yield (content := io.BytesIO())
    with replacing(destination, suffix) as file:
        file.write(content.getbuffer())


def save_tensors(content: Any, destination: File) -> None:
    with replacing_from_memory(destination) as file:
        th.save(content, file)


def save_pickle(content: Any, destination: File, suffix: str = "") -> None:
    with replacing(destination, suffix) as file:
        pickle.dump(content, file, pickle.HIGHEST_PROTOCOL)


class Padded:
    """Pickles as the first ``n_rows`` of an array, and unpickles as a whole one, with ``fill`` in the other rows."""

    def __init__(self, array: np.ndarray, n_rows: int, fill: Any = 0):
        self.arguments = array[:n_rows], len(array), fill

    def __reduce__(self) -> tuple[Any, ...]:
        return pad, self.arguments


def pad(rows: np.ndarray, capacity: int, fill: Any) -> np.ndarray:
    """Saved replay buffers name this function by its import path."""
    if len(rows) == capacity:
        return rows
    # The system gives zeros no memory until they are written to.
    array = np.zeros((capacity, *rows.shape[1:]), rows.dtype)
    if fill != 0:
        array.fill(fill)
    array[: len(rows)] = rows
    return array


def filled_rows(buffer: Any) -> dict[str, Any]:
    """The attributes of any SB3 replay buffer, with each array set to pickle only as far as it is filled."""
    # One more, where optimize_memory_usage keeps the last next observation.
    n_rows = buffer.size() + buffer.optimize_memory_usage

    def trimmed(value: Any) -> Any:
        if type(value) is dict:
            return {key: trimmed(part) for key, part in value.items()}
        if isinstance(value, np.ndarray) and value.shape[:2] == (buffer.buffer_size, buffer.n_envs):
            return Padded(value, n_rows, {} if value.dtype == object else 0)
        return value

    return trimmed(vars(buffer))
