"""Reads the folders of Arrow files that imitation's ``serialize.save`` and ``Demonstrations.save`` write."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from sb3_naf.demonstrations import arrays
from sb3_naf.demonstrations.ends import End, EndRule
from sb3_naf.demonstrations.episodes import Episodes, damaged, last_steps, locator
from sb3_naf.demonstrations.readers.imitation_objects import end_from_info, plain_info, true_return

#: The schema metadata in which our own datasets keep the signatures of their spaces
SPACES_KEY = b"sb3_naf.spaces"


def read_folder(folder: Path, rule: EndRule) -> Episodes:
    """Read the files that ``state.json`` lists, mapping one into memory at a time."""
    with damaged(folder / "state.json", ValueError, KeyError, TypeError):
        state = json.loads((folder / "state.json").read_bytes())
        names = [Path(entry["filename"]).name for entry in state["_data_files"]]

    def batches() -> Iterator[pa.RecordBatch]:
        for name in names:
            with damaged(folder / name, pa.ArrowException, OSError), pa.memory_map(str(folder / name)) as file:
                for batch in pa.ipc.open_stream(file):
                    batch.validate()
                    yield batch
                file.seek(file.size() - 4)
                if file.read() != bytes(4):  # Arrow itself accepts a stream that stops between two batches
                    raise OSError("the end-of-stream marker is missing")

    return read_batches(batches, str(folder), rule)


def read_batches(batches: Callable[[], Iterable[pa.RecordBatch]], name: str, rule: EndRule) -> Episodes:
    """
    Read a table with one row per episode.

    :param batches: Yields the table. It is called twice: the observations are read after all else is checked.
    :param name: The source's name
    :param rule: Settles the ends
    """
    lengths: list[int] = []
    ends: list[End] = []
    actions, rewards, returns, signatures = [], [], [], None
    for batch in filter(len, batches()):
        if missing := {"obs", "acts", "terminal"} - set(batch.schema.names):
            raise ValueError(f"{name}: this is not a dataset of trajectories; it lacks the columns {sorted(missing)}.")
        first, steps = len(lengths), _lengths(batch["acts"])
        lengths.extend(steps.tolist())
        for column, extra in (("obs", 1), ("rews", 0)):
            for part in arrays.parts(_by_key(batch[column])).values() if column in batch.schema.names else ():
                if (wrong := _lengths(part) != steps + extra).any():
                    row = wrong.argmax()
                    raise ValueError(
                        f"{name}: episode {first + row}: {steps[row]} actions need {steps[row] + extra} rows of "
                        f"{column}, not {_lengths(part)[row]}."
                    )
        actions.append(_values(batch["acts"], "action", name, lengths, first).copy())  # so that the file is unmapped
        if actions[-1].shape[1:] != actions[0].shape[1:]:
            raise ValueError(f"{name}: episode {first}: the actions change their shape to {actions[-1].shape[1:]}.")
        if "rews" in batch.schema.names:
            rewards.append(_values(batch["rews"], "reward", name, lengths, first).copy())
        with damaged(name, json.JSONDecodeError):
            for info in _last_infos(batch):
                ends.append(End.TRUNCATED if info is None else end_from_info(info))
                returns.append(true_return(info or {}))
        if SPACES_KEY in (batch.schema.metadata or {}):
            signatures = tuple(json.loads(batch.schema.metadata[SPACES_KEY]))
    if not lengths:
        raise ValueError(f"{name}: there are no transitions in it.")

    def states() -> Iterator[Any]:
        sizes, first = [length + 1 for length in lengths], 0
        for batch in filter(len, batches()):
            columns = arrays.parts(_by_key(batch["obs"]))
            yield arrays.joined(
                {key: _values(column, arrays.label(key), name, sizes, first) for key, column in columns.items()}
            )
            first += len(batch)

    steps = np.array(lengths)
    return Episodes(
        name,
        steps,
        rule.terminated(np.array(ends), steps, last_steps(name, steps)),
        states(),
        np.concatenate(actions),
        np.concatenate(rewards) if rewards else None,
        signatures=signatures,
        may_be_normalized=signatures is None,
        true_returns=np.array(returns),
    )


def _by_key(column: pa.Array) -> Any:
    """Dict observations, which only ``Demonstrations.save`` writes, are a struct with one field per key."""
    if pa.types.is_struct(column.type):
        return {field.name: part for field, part in zip(column.type, column.flatten(), strict=True)}
    return column


def _lengths(column: pa.Array) -> np.ndarray:
    return column.value_lengths().fill_null(0).to_numpy().astype(np.int64)


def _last_infos(batch: pa.RecordBatch) -> Iterator[Mapping[str, Any] | None]:
    """Each episode's last info, or None if the episode is unfinished."""
    infos = batch["infos"] if "infos" in batch.schema.names else [None] * len(batch)
    for terminal, episode in zip(batch["terminal"].to_pylist(), infos, strict=True):
        last = episode[len(episode) - 1].as_py() if terminal and episode is not None and episode.values else None
        yield plain_info(last) if terminal else None


def _values(column: pa.Array, what: str, name: str, sizes: list[int], first_episode: int) -> np.ndarray:
    """The rows of all episodes in a column of nested lists, as one array that shares the file's memory."""
    values = column.flatten()
    shape = [len(values)]
    while hasattr(values.type, "value_type") and len(values):
        width = len(values[0])
        if not pa.types.is_fixed_size_list(values.type):
            offsets = values.offsets.to_numpy()
            for rows in arrays.chunks(len(values), offsets.itemsize * 16):
                if (uneven := offsets[1:][rows] - offsets[rows] != width).any():
                    row = sum(sizes[:first_episode]) + (rows.start + uneven.argmax()) * shape[0] // len(values)
                    raise ValueError(f"{locator(name, np.array(sizes))(row)}: the {what} changes its shape.")
        shape.append(width)
        values = values.flatten()
    return values.to_numpy(zero_copy_only=False).reshape(shape)
