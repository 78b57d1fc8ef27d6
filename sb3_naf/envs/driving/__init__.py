"""Driving on highway-env's racetrack, from frames or from a state vector."""

try:
    import highway_env  # noqa: F401
except ImportError as error:
    raise ImportError('The driving environments need, in a clone of sb3-naf: pip install ".[driving]"') from error

from sb3_naf.envs.driving.env import Driving, DrivingState

__all__ = ["Driving", "DrivingState"]
