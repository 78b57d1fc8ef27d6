"""Reads Minari datasets through Minari."""

import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from sb3_naf.demonstrations import arrays
from sb3_naf.demonstrations.environment import Environment
from sb3_naf.demonstrations.episodes import End, EndRule, Episodes, damaged
from sb3_naf.demonstrations.readers.imitation_objects import join_episodes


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
    arrays.check_supported(dataset.observation_space, dataset.action_space)
    arrays.check_memory(int(dataset.total_steps) * arrays.row_bytes(env.observation_space), name)

    def episodes() -> Iterator[Any]:
        with damaged(name, ValueError, KeyError, OSError):
            yield from dataset.iterate_episodes()

    result = read_episodes(episodes, len(dataset), name, rule)
    result.signatures = arrays.signature(dataset.observation_space), arrays.signature(dataset.action_space)
    return result


def read_episodes(episodes: Callable[[], Iterable[Any]], count: int, name: str, rule: EndRule) -> Episodes:
    """Read ``count`` of Minari's ``EpisodeData``. They are gone through twice, so as not to hold images twice."""
    sizes, actions, rewards, ends = [], [], [], []
    with arrays.progress_bar(count, "Reading episodes") as progress:
        for number, episode in enumerate(episodes()):
            if (early := np.flatnonzero(np.logical_or(episode.terminations, episode.truncations)[:-1])).size:
                raise ValueError(f"{name}: episode {number}, step {early[0]}: the episode ends, but more steps follow.")
            sizes.append([len(part) for part in arrays.parts(episode.observations).values()])
            actions.append(np.asarray(episode.actions))
            rewards.append(np.asarray(episode.rewards))
            ends.append(End.TERMINATED if np.any(episode.terminations) else End.TRUNCATED)
            progress.update()
    return join_episodes(name, (episode.observations for episode in episodes()), sizes, actions, rewards, ends, rule)
