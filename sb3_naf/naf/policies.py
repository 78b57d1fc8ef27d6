"""NAF's policies. Saved models name these classes by their import path."""

from typing import Any

import torch as th
from stable_baselines3.common.torch_layers import CombinedExtractor, NatureCNN

from sb3_naf.dynamics.local_model import LocalModel
from sb3_naf.networks.policies import QPolicy
from sb3_naf.settings import NETWORKS


class NAFPolicy(QPolicy):
    """
    NAF's policy for flat observations. It takes the parameters of ``QPolicy``, and:

    :param imagination: Whether it has a ``local_model``, which only training uses. The algorithm decides that.
    """

    def __init__(self, *args: Any, imagination: bool = False, **kwargs: Any):
        super().__init__(*args, **kwargs)
        self.local_model: LocalModel | None = None
        if imagination:
            self.set_imagination(True)

    def configure(self, settings: Any) -> None:
        if settings.has_model != (self.local_model is not None):
            self.set_imagination(settings.has_model)
        self.max_lead = settings.max_lead * settings.exploration_std * settings.imagination
        super().configure(settings)

    def make_room_for(self, state_dict: dict[str, th.Tensor], choices: dict[str, Any]) -> None:
        has_model = any(name.startswith("local_model.") for name in state_dict)
        own = dict(self.q_net.named_parameters(prefix="q_net"))
        fits = all(name in state_dict and state_dict[name].shape == own[name].shape for name in own)
        if fits and has_model != (self.local_model is not None):
            if choices.get("imagination"):
                raise ValueError("These parameters were built without a local model. Leave imagination at None.")
            self.set_imagination(has_model)

    def set_imagination(self, imagination: bool) -> None:
        """Add a new local model or remove the present one, with what goes with it."""
        groups = self.optimizer.param_groups
        if self.local_model is not None:
            leaving = set(self.local_model.parameters())
            groups[0]["params"] = [weight for weight in groups[0]["params"] if weight not in leaving]
            for weight in leaving:
                self.optimizer.state.pop(weight, None)
        self.local_model = None
        self.tapes.clear()
        if imagination:
            sizes = self.q_net.features_extractor.features_dim, self.q_net.sizes[0]
            self.local_model = LocalModel(*sizes).to(self.device)
            groups[0]["params"].extend(self.local_model.parameters())
        for network in (self.q_net, self.q_net_target):
            network.set_norm_floor(NETWORKS.imagining_norm_floor if imagination else NETWORKS.norm_floor)
        # What is fitted to the transitions, and so can memorise them.
        trained = {weight for group in groups for weight in group["params"]}
        fitted = [part for part in (self.local_model, self.q_net.value_net) if part is not None]
        self.fitted_weights: list[Any] = [w for part in fitted for w in part.parameters() if w in trained]

    def _get_constructor_parameters(self) -> dict[str, Any]:
        return {**super()._get_constructor_parameters(), "imagination": self.local_model is not None}


MlpPolicy = NAFPolicy


class CnnPolicy(NAFPolicy):
    """NAF's policy for images."""

    default_extractor = NatureCNN


class MultiInputPolicy(NAFPolicy):
    """NAF's policy for ``Dict`` observations."""

    default_extractor = CombinedExtractor
