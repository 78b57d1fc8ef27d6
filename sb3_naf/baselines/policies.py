"""The baselines' policies. Saved models name these classes by their import path."""

from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.torch_layers import CombinedExtractor, NatureCNN

from sb3_naf.baselines.networks import DuellingNetwork, SoftDuellingNetwork
from sb3_naf.networks.policies import QPolicy


class HardQPolicy(QPolicy):
    """The epsilon-greedy policy of ``QLearning``, ``DQfD`` and ``BC``. See ``QPolicy`` for the parameters."""

    discrete_network = DuellingNetwork

    def set_epsilon(self, rate: float) -> bool:
        self.acting_net.epsilon.fill_(rate)
        return True


class HardQCnnPolicy(HardQPolicy):
    """``HardQPolicy`` for images."""

    default_extractor = NatureCNN


class HardQMultiInputPolicy(HardQPolicy):
    """``HardQPolicy`` for ``Dict`` observations."""

    default_extractor = CombinedExtractor


class SoftQPolicy(QPolicy):
    """The softmax policy of ``SoftQLearning`` and ``PCL``. See ``QPolicy`` for the parameters."""

    discrete_network = SoftDuellingNetwork


class SoftQCnnPolicy(SoftQPolicy):
    """``SoftQPolicy`` for images."""

    default_extractor = NatureCNN


class SoftQMultiInputPolicy(SoftQPolicy):
    """``SoftQPolicy`` for ``Dict`` observations."""

    default_extractor = CombinedExtractor


Aliases = dict[str, type[BasePolicy]]
HARD: Aliases = {"MlpPolicy": HardQPolicy, "CnnPolicy": HardQCnnPolicy, "MultiInputPolicy": HardQMultiInputPolicy}
SOFT: Aliases = {"MlpPolicy": SoftQPolicy, "CnnPolicy": SoftQCnnPolicy, "MultiInputPolicy": SoftQMultiInputPolicy}
