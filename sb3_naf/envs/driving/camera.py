"""The view from above the car: a rotated crop of one picture of the track, which is drawn once."""

import math
from functools import cache

import numpy as np
import pygame
from highway_env.road.graphics import LaneGraphics, WorldSurface

from sb3_naf.envs.driving.car import TOP_SPEED, Car
from sb3_naf.envs.driving.track import HALF_WIDTH, racetrack

_VIEW, _AHEAD = 42.0, 36.0  # m: the frame's side, and how much of it lies ahead of the car
_MARGIN = 60.0  # m around the centre line, so that a crashed car's view is still inside the picture
_SCALE = 8  # pixels a metre in the picture
_GRASS, _CAR, _BAR = (20, 50, 20), (255, 200, 60), (255, 255, 255)
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)


@cache
def _picture(grey: bool) -> tuple[np.ndarray, np.ndarray]:
    """The track as [y, x, channel], and the position of its top left corner."""
    track = racetrack()
    centres = np.array(track.rows)[:, :2]
    size = tuple(int(side) for side in (np.ptp(centres, axis=0) + 2 * _MARGIN) * _SCALE)
    surface = WorldSurface(size, 0, pygame.Surface(size))
    surface.origin, surface.scaling = centres.min(axis=0) - _MARGIN, _SCALE
    surface.fill(_GRASS)
    for centre in centres[::5]:  # highway-env draws the markings alone, with the same ground on both sides
        pygame.draw.circle(surface, surface.GREY, surface.vec2pix(centre), surface.pix(HALF_WIDTH))
    for lane in track.network.lanes_list():
        LaneGraphics.display(lane, surface)
    colours = pygame.surfarray.array3d(surface).swapaxes(0, 1)
    if not grey:
        return np.ascontiguousarray(colours), surface.origin
    # Averaged over a frame's pixel, or the thin markings would flicker.
    shades = colours @ _LUMA
    for axis in (0, 1):
        shades = sum(np.roll(shades, shift, axis) for shift in range(-2, 2)) / 4
    return np.ascontiguousarray(shades.round()[..., None], np.uint8), surface.origin


class Camera:
    """
    Looks down on the car, which is near the bottom and points up. A bar along the bottom edge shows the speed.

    :param size: The frame's side in pixels
    :param grey: One channel in place of three
    """

    def __init__(self, size: int, grey: bool) -> None:
        self.size, self.grey = size, grey
        metres = (np.arange(size, dtype=np.float32) + 0.5) * (_VIEW / size)
        self.ahead, self.right = (_AHEAD - metres)[:, None], metres - _VIEW / 2
        self.body = np.nonzero((abs(self.ahead) < Car.LENGTH / 2) & (abs(self.right) < Car.WIDTH / 2))
        self.car_colour, self.bar_colour = (np.round(_LUMA @ c) if grey else c for c in (_CAR, _BAR))

    def frame(self, car: Car) -> np.ndarray:
        picture, origin = _picture(self.grey)
        x, y = ((car.position - origin) * _SCALE).tolist()
        cos, sin = math.cos(car.heading) * _SCALE, math.sin(car.heading) * _SCALE
        columns = ((x + self.ahead * cos) - self.right * sin).astype(np.int32)
        rows = ((y + self.ahead * sin) + self.right * cos).astype(np.int32)
        _, width, channels = picture.shape
        frame = picture.reshape(-1, channels).take(rows * width + columns, axis=0, mode="clip")
        frame[self.body] = self.car_colour
        bar = frame[-(self.size // 21) :]
        bar[:] = 0
        bar[:, : round(self.size * car.speed / TOP_SPEED)] = self.bar_colour
        return frame
