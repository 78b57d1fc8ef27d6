from sb3_naf.nac.nac import NAC
from sb3_naf.nac.policies import CnnPolicy, MlpPolicy, MultiInputPolicy

__all__ = ["NAC", "CnnPolicy", "MlpPolicy", "MultiInputPolicy"]
