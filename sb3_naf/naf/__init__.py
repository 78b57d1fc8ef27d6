from sb3_naf.naf.naf import NAF
from sb3_naf.naf.policies import CnnPolicy, MlpPolicy, MultiInputPolicy

__all__ = ["NAF", "CnnPolicy", "MlpPolicy", "MultiInputPolicy"]
