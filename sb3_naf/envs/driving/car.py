"""highway-env's bicycle model, with three-way controls and limited grip."""

import math

from highway_env.vehicle.kinematics import Vehicle

STEP = 0.2  # s
TOP_SPEED = 12.0  # m/s
ACCELERATION = 3.0  # m/s², of the throttle and of the brake
GRIP = 5.0  # m/s², sideways
FULL_LOCK = 0.15  # 1/m, the curvature of the tightest turn
_SUBSTEPS = 3  # highway-env's own 15 Hz


class Car(Vehicle):
    def __init__(self, x: float, y: float, heading: float, speed: float) -> None:
        super().__init__(None, [x, y], heading, speed)  # given a road, it would search all its lanes at every step

    def drive(self, steer: int, pedal: int) -> None:
        """
        Advance by one decision.

        :param steer: -1 for left, 0 or 1 for right
        :param pedal: -1 for the brake, 0 or 1 for the throttle
        """
        speed = min(max(self.speed + pedal * ACCELERATION * STEP, 0.0), TOP_SPEED)
        curvature = FULL_LOCK if FULL_LOCK * self.speed**2 <= GRIP else GRIP / self.speed**2
        slip = math.asin(curvature * self.LENGTH / 2)
        self.act({"steering": steer * math.atan(2 * math.tan(slip)), "acceleration": (speed - self.speed) / STEP})
        for _ in range(_SUBSTEPS):
            self.step(STEP / _SUBSTEPS)
        self.speed: float = speed  # without rounding errors, so that a stopped car stays where it is
