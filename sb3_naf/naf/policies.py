"""NAF's policies. Saved models name these classes by their import path."""

from stable_baselines3.common.torch_layers import CombinedExtractor, NatureCNN

from sb3_naf.common.policies import QPolicy


class NAFPolicy(QPolicy):
    """NAF's policy for flat observations. See ``QPolicy`` for the parameters."""


MlpPolicy = NAFPolicy


class CnnPolicy(NAFPolicy):
    """NAF's policy for images."""

    default_extractor = NatureCNN


class MultiInputPolicy(NAFPolicy):
    """NAF's policy for ``Dict`` observations."""

    default_extractor = CombinedExtractor
