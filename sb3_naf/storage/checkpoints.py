"""Nested dicts and lists of numbers, arrays and tensors, as an ``.npz`` file that holds no pickle."""

import json
from pathlib import Path
from typing import Any

import numpy as np
import torch as th
from stable_baselines3.common.running_mean_std import RunningMeanStd

from sb3_naf.storage.files import replacing


def write(content: Any, path: Path) -> None:
    stored: dict[str, Any] = {}

    def outline(value: Any) -> Any:
        if isinstance(value, th.Tensor | np.ndarray | np.generic):
            is_tensor = isinstance(value, th.Tensor)
            stored[name := str(len(stored))] = value.detach().cpu().numpy() if is_tensor else value  # type: ignore[union-attr]
            return {"tensor" if is_tensor else "array": name}
        if isinstance(value, RunningMeanStd):
            return {"statistics": outline(vars(value))}
        if isinstance(value, dict):
            # As pairs, since an optimiser's keys are numbers.
            return {"dict": [[key, outline(part)] for key, part in value.items()]}
        if isinstance(value, list | tuple):
            return {"tuple" if isinstance(value, tuple) else "list": [outline(part) for part in value]}
        return value

    text = json.dumps(outline(content))
    with replacing(path) as file:
        np.savez(file, outline=np.frombuffer(text.encode(), np.uint8), **stored)


def read(path: Path) -> Any:
    def filled(value: Any) -> Any:
        match value:
            case {"tensor": name}:
                return th.from_numpy(stored[name])
            case {"array": name}:
                return stored[name][()]
            case {"statistics": state}:
                statistics = RunningMeanStd()
                vars(statistics).update(filled(state))
                return statistics
            case {"dict": pairs}:
                return {key: filled(part) for key, part in pairs}
            case {"list": parts}:
                return list(map(filled, parts))
            case {"tuple": parts}:
                return tuple(map(filled, parts))
        return value

    with np.load(path) as stored:
        return filled(json.loads(stored["outline"].tobytes()))
