"""The methods that NAC is compared with, on the same base and for the same discrete action spaces."""

from sb3_naf.baselines.base import HardQSettings, SoftQSettings
from sb3_naf.baselines.bc import BC
from sb3_naf.baselines.dqfd import DQfD
from sb3_naf.baselines.pcl import PCL
from sb3_naf.baselines.q_learning import QLearning
from sb3_naf.baselines.soft_q_learning import SoftQLearning

__all__ = ["BC", "PCL", "DQfD", "HardQSettings", "QLearning", "SoftQLearning", "SoftQSettings"]
