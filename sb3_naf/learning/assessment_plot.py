"""The figure of an assessment."""

from typing import Any

import numpy as np

from sb3_naf.learning.estimate import Paths

#: More panels than this in a column could not be read.
MOST_PANELS = 8


def plot_episode(title: str, logged_actions: np.ndarray, greedy_actions: np.ndarray, paths: Paths | None) -> Any:
    """A column of readings, if there is a model, and one of actions."""
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("plot() needs matplotlib. Install it with: pip install matplotlib") from error

    columns = {"action": {"logged": logged_actions, "the policy's, at the logged readings": greedy_actions}}
    if paths is not None:
        columns["action"]["the policy's, on its own path"] = paths.actions
        readings = {"logged": paths.logged, "predicted from the logged actions": paths.predicted}
        columns = {"reading": {**readings, "expected under the policy": paths.imagined}, **columns}
    sizes = [min(lines["logged"][0].size, MOST_PANELS) for lines in columns.values()]
    figure = pyplot.figure(figsize=(6 * len(columns), 1.5 + 1.3 * max(sizes)), layout="constrained")
    figure.suptitle(title)
    sides = figure.subfigures(1, len(columns), squeeze=False)[0]
    for side, size, (kind, lines) in zip(sides, sizes, columns.items(), strict=True):
        panels = side.subplots(size, sharex=True, squeeze=False)[:, 0]
        for index, panel in enumerate(panels):
            for (label, values), style in zip(lines.items(), ("k-", "C1--", "C0-"), strict=False):
                panel.plot(values.reshape(len(values), -1)[:, index], style, label=label)
            panel.set_ylabel(f"{kind} {index}")
        panels[0].legend(fontsize="small")
        panels[-1].set_xlabel("step")
    return figure
