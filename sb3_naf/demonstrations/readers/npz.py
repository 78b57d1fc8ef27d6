"""Reads ``.npz`` files, in imitation's older layout or as a mapping of arrays, without ever unpickling."""

import math
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import numpy as np

from sb3_naf.demonstrations import arrays
from sb3_naf.demonstrations.ends import End, EndRule
from sb3_naf.demonstrations.episodes import Episodes, damaged, last_steps
from sb3_naf.demonstrations.readers import d4rl
from sb3_naf.demonstrations.steps import as_flags


def read_npz(path: Path, rule: EndRule) -> Episodes:
    """Read the file. ``infos`` are pickled, so they are skipped."""
    name = str(path)
    with _open(path) as archive:
        keys = [member.removesuffix(".npy") for member in archive.namelist()]
        if "obs" not in keys or "episode_starts" in keys:
            known = _load(archive, d4rl.wanted_keys(keys))
            return d4rl.read_mapping(dict.fromkeys(keys) | known, name, rule)
        if missing := {"acts", "indices", "terminal"} - set(keys):
            raise ValueError(f"{name}: it lacks imitation's {sorted(missing)}. Other data needs the keys {d4rl.KEYS}.")
        data = _load(archive, ("acts", "rews", "indices", "terminal"))
        with archive.open("obs.npy") as file:
            n_states = _header(file, archive, "obs")[0][0]

    lengths = np.diff(data["indices"].astype(np.int64), prepend=0, append=len(data["acts"]))
    if len(data["terminal"]) != len(lengths) or n_states != len(data["acts"]) + len(lengths):
        raise ValueError(
            f"{name}: {len(lengths)} episodes with {len(data['acts'])} actions do not match its {n_states} "
            f"observations and {len(data['terminal'])} terminal flags. Each episode has one observation more."
        )
    terminal = as_flags(data["terminal"], "terminal", lambda episode: f"{name}: episode {episode}")
    terminated = rule.terminated(np.where(terminal, End.DONE, End.TRUNCATED), lengths, last_steps(name, lengths))
    return Episodes(
        name, lengths, terminated, _stream(path, "obs"), data["acts"], data.get("rews"), may_be_normalized=True
    )


@contextmanager
def _open(path: Path) -> Iterator[zipfile.ZipFile]:
    with damaged(path, zipfile.BadZipFile, zlib.error, EOFError), zipfile.ZipFile(path) as archive:
        yield archive


def _header(file: IO[bytes], archive: zipfile.ZipFile, key: str) -> tuple[tuple[int, ...], bool, np.dtype]:
    major, _ = np.lib.format.read_magic(file)
    read = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    shape, fortran_order, dtype = read(file)
    if dtype.hasobject:
        raise ValueError(
            f"{archive.filename}: {key} is pickled, and reading it could run code. Save it as an array of numbers; "
            "or, if you trust the file, pass dict(numpy.load(path, allow_pickle=True))."
        )
    return shape or (1,), fortran_order, dtype


def _load(archive: zipfile.ZipFile, keys: Iterable[str]) -> dict[str, np.ndarray]:
    result = {}
    for key in (key for key in keys if f"{key}.npy" in archive.namelist()):
        with archive.open(f"{key}.npy") as file:
            shape, _, dtype = _header(file, archive, key)
            arrays.check_memory(math.prod(shape) * dtype.itemsize, str(archive.filename))
            file.seek(0)
            result[key] = np.atleast_1d(np.lib.format.read_array(file, allow_pickle=False))
    return result


def _stream(path: Path, key: str) -> Iterator[np.ndarray]:
    """An array in pieces, so that images are not held twice."""
    with _open(path) as archive, archive.open(f"{key}.npy") as file:
        shape, fortran_order, dtype = _header(file, archive, key)
        if fortran_order:
            yield _load(archive, (key,))[key]
            return
        size = math.prod(shape[1:]) * dtype.itemsize
        for rows in arrays.chunks(shape[0], size):
            yield np.frombuffer(file.read((rows.stop - rows.start) * size), dtype).reshape(-1, *shape[1:])
