"""Getting demonstrations in and out."""

from sb3_naf.demonstrations.dataset import Demonstrations
from sb3_naf.demonstrations.loading import load_demonstrations
from sb3_naf.demonstrations.recording import RecordingError, record_demonstrations

__all__ = ["Demonstrations", "RecordingError", "load_demonstrations", "record_demonstrations"]
