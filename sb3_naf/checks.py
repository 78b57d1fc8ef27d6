"""Keeping NaNs and infinities away from the weights."""

import math
from typing import Any

import numpy as np

Observation = np.ndarray | dict[str, np.ndarray]
DIVERGED = "The network has diverged. Load an earlier checkpoint and lower learning_rate."


def is_finite(values: Any) -> bool:
    if isinstance(values, dict):
        return all(map(is_finite, values.values()))
    values = np.asarray(values)
    if values.dtype.kind != "f":
        return True
    # It runs three times a step, and for a few numbers NumPy's overhead is most of the time.
    return all(map(math.isfinite, values.ravel().tolist())) if values.size < 64 else bool(np.isfinite(values).all())
