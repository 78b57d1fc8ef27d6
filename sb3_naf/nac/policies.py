"""NAC's policies. Saved models name these classes by their import path."""

from stable_baselines3.common.torch_layers import CombinedExtractor, NatureCNN

from sb3_naf.networks.policies import QPolicy
from sb3_naf.networks.q_networks import GaussianNetwork


class NACPolicy(QPolicy):
    """NAC's policy for flat observations. See ``QPolicy`` for the parameters."""

    box_network = GaussianNetwork


MlpPolicy = NACPolicy


class CnnPolicy(NACPolicy):
    """NAC's policy for images."""

    default_extractor = NatureCNN


class MultiInputPolicy(NACPolicy):
    """NAC's policy for ``Dict`` observations."""

    default_extractor = CombinedExtractor
