"""
highway-env's racetrack, with its two lanes taken as one, and its centre line as a table.

As in highway-env's pictures, y points down, so positive offsets and angles are to the right.
"""

import math
from functools import cache

import numpy as np
from highway_env.envs.racetrack_env import RacetrackEnv

HALF_WIDTH = 5.0  # m
SPACING = 0.1  # m between the rows of the table


def wrap(angle: float) -> float:
    """The same angle, between -π and π."""
    return math.remainder(angle, math.tau)


class Track:
    """Finds a car on the road in microseconds, where highway-env measures the distance to every lane."""

    def __init__(self) -> None:
        self.network = RacetrackEnv({"other_vehicles": 0}).road.network
        # The sections are stored in driving order. The road's centre is the right edge of each one's first lane.
        lanes = [section[0] for exits in self.network.graph.values() for section in exits.values()]
        self.rows: list[tuple[float, float, float]] = []  # x, y, heading
        for before, lane in zip(np.roll(lanes, 1), lanes, strict=True):
            # Neighbouring sections overlap by up to a metre, so each starts where the one before it ends.
            start, _ = lane.local_coordinates(before.position(before.length, HALF_WIDTH / 2))
            # On a bend, the centre line is longer or shorter than the lane beside it.
            stretch = math.dist(lane.position(0, HALF_WIDTH / 2), lane.position(SPACING, HALF_WIDTH / 2)) / SPACING
            for distance in np.arange(start, lane.length, SPACING / stretch):
                x, y = lane.position(distance, HALF_WIDTH / 2)
                self.rows.append((float(x), float(y), float(lane.heading_at(distance))))

    def locate(self, x: float, y: float, row: int) -> tuple[int, float]:
        """
        The row that is level with a point, and the point's offset from the centre line.

        :param row: A row nearby, to search from
        """
        for _ in range(8):  # bounded, as the search can alternate between two rows where sections join
            centre_x, centre_y, heading = self.rows[row]
            dx, dy, cos, sin = x - centre_x, y - centre_y, math.cos(heading), math.sin(heading)
            ahead = round((dx * cos + dy * sin) / SPACING)
            if ahead == 0:
                break
            row = (row + ahead) % len(self.rows)
        return row, dy * cos - dx * sin

    def heading(self, row: int, ahead: float = 0.0) -> float:
        """The road's direction, ``ahead`` metres after a row."""
        return self.rows[(row + round(ahead / SPACING)) % len(self.rows)][2]


@cache
def racetrack() -> Track:
    return Track()
