"""Turns single frames into the stacks that a frame-stacking wrapper would have shown."""

from dataclasses import dataclass

import numpy as np

from sb3_naf.demonstrations import arrays


@dataclass(frozen=True)
class FrameStack:
    """
    :param size: The number of frames in a stack, oldest first
    :param axis: The axis of one observation along which they are joined
    :param repeat_first: Whether an episode's first frame stands in for those before it; if not, zeros do
    """

    size: int
    axis: int
    repeat_first: bool

    def newest(self, states: np.ndarray) -> np.ndarray:
        """A view of the newest frame of every stack."""
        return np.split(states, self.size, axis=self.axis + 1)[-1]

    def fill(self, states: np.ndarray, steps: np.ndarray) -> None:
        """
        Write the older frames of every stack, in place.

        :param states: Stacks of whole episodes, with their newest frames written
        :param steps: Each row's position in its episode
        """
        *older, newest = np.split(states, self.size, axis=self.axis + 1)
        for rows in arrays.chunks(len(states), states[0].nbytes):
            for age, slot in enumerate(reversed(older), start=1):
                frames = newest[np.arange(rows.start, rows.stop) - np.minimum(age, steps[rows])]
                if not self.repeat_first:
                    frames[steps[rows] < age] = 0
                slot[rows] = frames
