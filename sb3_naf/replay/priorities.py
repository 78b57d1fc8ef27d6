"""The priorities of one store of transitions, and a sum tree to sample by them."""

from typing import Any

import numpy as np

from sb3_naf.storage.files import Padded


class SumTree:
    """
    Finds leaves by their cumulative mass. Each operation takes a whole batch through one level at a time.

    :param capacity: The number of leaves
    :param masses: Those of the first leaves. The others have none.
    """

    def __init__(self, capacity: int, masses: np.ndarray):
        self.depth = (capacity - 1).bit_length()
        # Node 1 is the root, and node i has the children 2i and 2i + 1.
        self.nodes = np.zeros(2 << self.depth)
        self.leaves = self.nodes[1 << self.depth :]
        self.leaves[: len(masses)] = masses
        for level in reversed(range(self.depth)):
            children = self.nodes[2 << level : 4 << level]
            self.nodes[1 << level : 2 << level] = children[::2] + children[1::2]

    @property
    def total(self) -> float:
        return float(self.nodes[1])

    def set(self, leaves: np.ndarray, masses: np.ndarray) -> None:
        self.leaves[leaves] = masses
        nodes = leaves + (1 << self.depth)
        for _ in range(self.depth):
            # Summed anew, so that rounding errors do not add up over a run.
            sums = self.nodes.take(nodes) + self.nodes.take(nodes ^ 1)
            nodes >>= 1
            self.nodes[nodes] = sums

    def find(self, positions: np.ndarray) -> np.ndarray:
        """The leaf at each of ``positions``, between 0 and ``total``. It is never one without mass."""
        nodes = np.ones(len(positions), np.int64)
        for _ in range(self.depth):
            nodes <<= 1
            left = self.nodes.take(nodes)
            go_right = (positions >= left) & (self.nodes.take(nodes + 1) > 0)
            positions = positions - left * go_right
            nodes += go_right
        return nodes - (1 << self.depth)


class Priorities:
    """
    The last TD error of each transition. Saved replay buffers name this class by its import path.

    :param capacity: The number of transitions
    """

    def __init__(self, capacity: int):
        self.largest = 1.0
        self.errors = np.full(capacity, self.largest, np.float32)
        self._tree: tuple[tuple[float, float], SumTree] | None = None
        self._changed: list[np.ndarray] = []

    def report(self, rows: np.ndarray, errors: np.ndarray | float) -> None:
        self.errors[rows] = errors
        self.largest = float(np.max(errors, initial=self.largest))
        self._changed.append(rows)
        # Changes wait for the next draw. If nothing draws, building the tree afresh becomes the cheaper way.
        if len(self._changed) > len(self.errors):
            self._tree, self._changed = None, []

    def renew(self, rows: np.ndarray) -> None:
        """Give new transitions the largest error so far, so that they are soon replayed."""
        self.report(rows, self.largest)

    def tree(self, n_filled: int, floor: float, alpha: float) -> SumTree:
        """The tree of (error + floor) ** alpha over the first ``n_filled`` transitions."""

        def masses(rows: np.ndarray | slice) -> np.ndarray:
            return (self.errors[rows].astype(np.float64) + floor) ** alpha

        if self._tree is None or self._tree[0] != (floor, alpha):
            self._tree = (floor, alpha), SumTree(len(self.errors), masses(slice(n_filled)))
        elif self._changed:
            rows = np.concatenate(self._changed)
            self._tree[1].set(rows, masses(rows))
        self._changed = []
        return self._tree[1]

    def __getstate__(self) -> dict[str, Any]:
        reported = np.flatnonzero(self.errors != 1).max(initial=-1) + 1
        return {**vars(self), "errors": Padded(self.errors, reported, fill=1), "_tree": None, "_changed": []}
