"""NAF and NAC for Stable-Baselines3."""

from sb3_naf import envs  # noqa: F401  (registers the ids)
from sb3_naf.common.assessment import Assessment
from sb3_naf.common.buffers import DemoReplayBuffer
from sb3_naf.demonstrations import Demonstrations, RecordingError, load_demonstrations, record_demonstrations
from sb3_naf.nac import NAC
from sb3_naf.naf import NAF

__all__ = [
    "NAC",
    "NAF",
    "Assessment",
    "DemoReplayBuffer",
    "Demonstrations",
    "RecordingError",
    "load_demonstrations",
    "record_demonstrations",
]
