"""NAF and NAC for Stable-Baselines3."""

from sb3_naf import envs  # noqa: F401  (registers the ids)
from sb3_naf.algorithm import QAlgorithm
from sb3_naf.controller import Controller
from sb3_naf.demonstrations import Demonstrations, RecordingError, load_demonstrations, record_demonstrations
from sb3_naf.learning.assessment import Assessment
from sb3_naf.learning.objective import Objective, TDObjective
from sb3_naf.limits import Limits
from sb3_naf.nac import NAC
from sb3_naf.naf import NAF
from sb3_naf.replay.batch import Batch
from sb3_naf.replay.buffer import DemoReplayBuffer
from sb3_naf.settings import Settings, setting
from sb3_naf.storage.migrations import register_moved_modules

__all__ = [
    "NAC",
    "NAF",
    "Assessment",
    "Batch",
    "Controller",
    "DemoReplayBuffer",
    "Demonstrations",
    "Limits",
    "Objective",
    "QAlgorithm",
    "RecordingError",
    "Settings",
    "TDObjective",
    "load_demonstrations",
    "record_demonstrations",
    "setting",
]

register_moved_modules()
