"""Writes demonstrations as a dataset folder in imitation's format."""

import json
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np
import pyarrow as pa

from sb3_naf.demonstrations import arrays
from sb3_naf.demonstrations.episodes import Episodes
from sb3_naf.demonstrations.readers.imitation_folder import SPACES_KEY
from sb3_naf.demonstrations.readers.imitation_objects import TIME_LIMIT_KEY
from sb3_naf.storage.files import sync_folder

#: Loading maps one file at a time, so this is about what it needs beyond the result.
FILE_BYTES = 2**26


def check_destination(path: str | os.PathLike) -> Path:
    """The absolute path, or an error if saving there would overwrite something or is not possible."""
    folder = Path(path).expanduser().resolve()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise FileExistsError(f"{path} already exists and is never overwritten. Choose a new name, or delete it first.")
    if folder == Path.cwd().resolve():
        raise FileExistsError(f"{path} is the current folder, which saving would replace. Name a folder in it.")
    parent = next(parent for parent in folder.parents if parent.exists())
    if not parent.is_dir() or not os.access(parent, os.W_OK):
        raise PermissionError(f"{path} cannot be created: {parent} is not a folder that you may write to.")
    return folder


def save(episodes: Episodes, path: str | os.PathLike) -> None:
    """Write beside ``path``, then rename. See ``Demonstrations.save``."""
    folder = check_destination(path)
    draft = folder.with_name(f".partial-{uuid.uuid4().hex}")
    try:
        draft.mkdir(parents=True)
        names = []
        for number, batch in enumerate(_batches(episodes)):
            names.append(f"data-{number:05d}.arrow")
            with _durable(draft / names[-1]) as file, pa.ipc.new_stream(file, batch.schema) as writer:
                writer.write_batch(batch)
        state: dict[str, object] = {
            "_data_files": [{"filename": name} for name in names],
            "_fingerprint": uuid.uuid4().hex[:16],
            "_format_columns": None,
            "_format_kwargs": {},
            "_format_type": None,
            "_output_all_columns": False,
            "_split": None,
        }
        # With no features listed, every version of `datasets` takes them from the Arrow schema
        for name, content in (("state.json", state), ("dataset_info.json", {})):
            with _durable(draft / name) as file:
                file.write(json.dumps(content, indent=2).encode() + b"\n")
        sync_folder(draft)
        if folder.exists():
            folder.rmdir()  # like the rename, this fails if the folder has been filled in the meantime
        draft.rename(folder)
        sync_folder(folder.parent)
    except OSError as error:
        problem = f"The demonstrations could not be saved to {path}: {error.strerror or error}. Nothing was written."
        raise OSError(error.errno, f"{problem} Make room, or choose another place, and save again.") from error
    finally:
        shutil.rmtree(draft, ignore_errors=True)


@contextmanager
def _durable(path: Path) -> Iterator[IO[bytes]]:
    with open(path, "wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def _batches(source: Episodes) -> Iterator[pa.RecordBatch]:
    """Groups of whole episodes, one row each, of about ``FILE_BYTES``."""
    (all_states,), edges = source.states, np.concatenate([[0], np.cumsum(source.lengths)])
    assert source.rewards is not None
    files = edges[:-1] * sum(part[:1].nbytes for part in arrays.parts(all_states).values()) // FILE_BYTES
    for episodes in np.split(np.arange(len(files)), np.flatnonzero(np.diff(files)) + 1):
        first, stop = episodes[0], episodes[-1] + 1
        steps, offsets = slice(edges[first], edges[stop]), edges[first : stop + 1] - edges[first]
        states = arrays.parts(arrays.take(all_states, slice(steps.start + first, steps.stop + stop)))
        obs = {key: _lists(part, offsets + np.arange(len(offsets))) for key, part in states.items()}

        terminated = source.terminated[episodes]
        infos = np.full(offsets[-1], "{}", dtype=object)
        infos[offsets[1:] - 1] = [json.dumps({TIME_LIMIT_KEY: not flag}) for flag in terminated]
        columns = {
            "obs": obs[None] if None in obs else pa.StructArray.from_arrays(list(obs.values()), list(obs)),
            "acts": _lists(source.actions[steps], offsets),
            "infos": _lists(infos, offsets),
            "terminal": pa.array(terminated),
            "rews": _lists(source.rewards[steps], offsets),
        }
        yield pa.RecordBatch.from_pydict(columns, metadata={SPACES_KEY: json.dumps(source.signatures)})


def _lists(rows: np.ndarray, offsets: np.ndarray) -> pa.Array:
    values = pa.array(rows.ravel())
    for width in reversed(rows.shape[1:]):
        values = pa.FixedSizeListArray.from_arrays(values, width)
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), values)
