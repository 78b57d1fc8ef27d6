"""Reads Minari datasets through Minari."""

import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_naf.demonstrations import arrays
from sb3_naf.demonstrations.ends import End, EndRule
from sb3_naf.demonstrations.environment import Environment
from sb3_naf.demonstrations.episodes import Episodes, damaged
from sb3_naf.demonstrations.readers.imitation_objects import join_episodes

#: These wrote images as arrays and did not say so. Later versions take them for JPEG.
RAW_IMAGE_VERSIONS = ("0.4.", "0.5.0", "0.5.1", "0.5.2")


def _import_minari(source: Any) -> Any:
    try:
        import minari
    except ImportError as error:
        raise ImportError(f'{source}: Minari datasets need, in a clone of sb3-naf: pip install ".[minari]"') from error
    return minari


def find_dataset(dataset_id: str) -> Path:
    """The data folder of a local dataset. Nothing is downloaded."""
    folder = _import_minari(dataset_id).storage.get_dataset_path(dataset_id)
    if not folder.is_dir():
        raise FileNotFoundError(
            f"{dataset_id}: there is no such path, and no local Minari dataset at {folder}. "
            f"To fetch a published one, run: minari download {dataset_id}"
        )
    return folder / "data"


def read_folder(folder: Path, env: Environment, rule: EndRule) -> Episodes:
    """Read the folder that holds a dataset's ``metadata.json``."""
    minari = _import_minari(folder)
    with damaged(folder / "metadata.json", ValueError, OSError):
        metadata = json.loads((folder / "metadata.json").read_bytes())
    if not {"observation_space", "action_space"} <= set(metadata):
        raise ValueError(
            f"{folder}: metadata.json does not list the spaces, so Minari would run the code that its env_spec names. "
            "If you trust the dataset, pass the result of minari.load_dataset instead."
        )
    version = metadata.get("minari_version")
    if isinstance(version, str) and version not in minari.supported_dataset_versions:
        raise ValueError(
            f"{folder}: it was written by Minari {version}, which the installed Minari {minari.__version__} does not "
            f"read. Install one that does: pip install minari=={version}"
        )
    with damaged(folder, ValueError, KeyError, AssertionError):
        dataset = minari.MinariDataset(folder)
    return read_dataset(dataset, str(folder), env, rule)


def read_dataset(dataset: Any, name: str, env: Environment, rule: EndRule) -> Episodes:
    """Read a ``MinariDataset``, or the part of it that a filter has left."""
    arrays.check_memory(int(dataset.total_steps) * arrays.row_bytes(env.observation_space), name)
    storage = dataset.storage
    if getattr(storage, "jpeg_encoding", False) and storage.metadata["minari_version"].startswith(RAW_IMAGE_VERSIONS):
        raw = type(storage)(storage.data_path, storage.observation_space, storage.action_space, jpeg_encoding=False)
        dataset = type(dataset)(raw, dataset.episode_indices)

    def episodes() -> Iterator[Any]:
        with damaged(name, ValueError, KeyError, OSError):
            yield from dataset.iterate_episodes()

    if not isinstance(dataset.action_space, arrays.ARRAY_SPACES):
        raise ValueError(f"{name}: its actions are in {dataset.action_space}. Only those of one array can be read.")
    recorded = dataset.observation_space
    result = read_episodes(episodes, len(dataset), name, env, rule, recorded)
    plain = all(isinstance(part, arrays.ARRAY_SPACES) for part in arrays.parts(recorded).values())
    result.signatures = arrays.signature(recorded) if plain else "", arrays.signature(dataset.action_space)
    return result


def read_episodes(
    episodes: Callable[[], Iterable[Any]], count: int, name: str, env: Environment, rule: EndRule, recorded: Any = None
) -> Episodes:
    """
    Read ``count`` of Minari's ``EpisodeData``. They are gone through twice, so as not to hold images twice.

    ``recorded`` is the space of their observations, if it is known.
    """

    def states(episode: Any) -> Any:
        return _as_shown(episode.observations, recorded, env.observation_space)

    sizes, actions, rewards, ends = [], [], [], []
    with arrays.progress_bar(count, "Reading episodes") as progress:
        for number, episode in enumerate(episodes()):
            if (early := np.flatnonzero(np.logical_or(episode.terminations, episode.truncations)[:-1])).size:
                raise ValueError(f"{name}: episode {number}, step {early[0]}: the episode ends, but more steps follow.")
            used = arrays.matching_parts(states(episode), env.observation_space, name)
            sizes.append([len(part) for part in used.values()])
            actions.append(np.asarray(episode.actions))
            rewards.append(np.asarray(episode.rewards))
            ends.append(End.TERMINATED if np.any(episode.terminations) else End.TRUNCATED)
            progress.update()
    return join_episodes(name, map(states, episodes()), sizes, actions, rewards, ends, rule)


def _as_shown(values: Any, recorded: Any, shown: spaces.Space) -> Any:
    """Observations with the keys that ``shown`` has, and flattened where it has one array for several."""
    if isinstance(shown, spaces.Dict) and isinstance(values, Mapping):
        inner = arrays.parts(recorded)
        return {key: _as_shown(values[key], inner.get(key), shown[key]) for key in shown.spaces if key in values}
    if isinstance(shown, spaces.Box) and isinstance(values, Mapping | tuple):
        return np.hstack(list(_flat_parts(values, recorded)))
    return np.asarray(values) if isinstance(values, list) else values


def _flat_parts(values: Any, space: Any) -> Iterator[np.ndarray]:
    """The blocks of columns that ``FlattenObservation`` joins. Text is left out."""
    if isinstance(values, Mapping | tuple):
        keys = list(getattr(space, "spaces", values)) if isinstance(values, Mapping) else range(len(values))
        for key in keys:
            yield from _flat_parts(values[key], None if space is None else space[key])
    elif isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        yield np.stack([np.asarray(spaces.flatten(space, value)) for value in values])
    elif (array := np.asarray(values)).dtype.kind in "biuf":
        yield array.reshape(len(array), -1)
