"""How far a model has come."""

from dataclasses import dataclass

import numpy as np


@dataclass
class Progress:
    """
    Counts over a model's whole life. Unlike SB3's, they go on across calls of ``learn``.

    :param n_updates: Updates, offline ones included
    :param n_steps: Steps of the machine
    :param n_episodes: Episodes that have ended
    :param most_transitions: The most transitions that an update has had: a model may be loaded without them
    :param demonstrated: Whether an update has had demonstrations
    """

    n_updates: int = 0
    n_steps: int = 0
    n_episodes: int = 0
    most_transitions: int = 0
    demonstrated: bool = False

    def count(self, dones: np.ndarray) -> None:
        """Count one step of each environment."""
        self.n_steps += len(dones)
        self.n_episodes += sum(map(bool, dones.tolist()))

    @property
    def episode_length(self) -> float:
        """The mean length, with the open episode counted as one."""
        return self.n_steps / (self.n_episodes + 1)
