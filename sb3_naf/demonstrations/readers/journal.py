"""Reads the journal of a ``Controller`` or of ``learn``, also while it is being written."""

from pathlib import Path
from typing import Any

import numpy as np

from sb3_naf.demonstrations import arrays
from sb3_naf.demonstrations.ends import End, EndRule
from sb3_naf.demonstrations.episodes import Episodes
from sb3_naf.demonstrations.report import Cut, Report
from sb3_naf.demonstrations.steps import Steps, jumps
from sb3_naf.storage import journal


def is_journal(folder: Path) -> bool:
    return (folder / journal.HEADER).is_file()


def read_journal(folder: Path, rule: EndRule) -> Episodes:
    """An episode also stops at a glitch, and wherever the machine moved between one step and the next."""
    name, records = str(folder), journal.read(folder)[1]
    if not len(records) or records["glitch"].all():
        raise ValueError(f"{name}: this journal holds no good step yet. Let its run take some.")

    def column(field: str) -> Any:
        """One environment's steps after another's."""
        parts = arrays.parts(journal.unpacked(records[field])).items()
        return arrays.joined({key: part.swapaxes(0, 1).reshape(-1, *part.shape[2:]) for key, part in parts})

    step = journal.Step(*map(column, journal.Step._fields))
    step.is_first[:: len(records)] = True
    stops = step.terminated | step.truncated | np.roll(step.is_first, -1)
    linked, last = ~stops & ~jumps(step.obs, step.next_obs, name), np.flatnonzero(stops)
    steps = Steps(name, step.obs, step.actions, step.rewards, step.next_obs, ~step.glitch, linked)
    ends = np.where(step.terminated[last], End.TERMINATED, End.TRUNCATED)
    episodes = steps.cut(last, ends, np.diff(last, prepend=-1), rule)
    if step.glitch.any():
        first = int(records["glitch"].any(1).argmax()) + 1
        episodes.report = Report((Cut("glitch", int(step.glitch.sum()), first, f"{name}, step {first}"),))
    return episodes
