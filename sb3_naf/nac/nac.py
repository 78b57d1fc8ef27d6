from typing import Any, ClassVar

import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv

from sb3_naf.common import arguments, losses
from sb3_naf.common.algorithm import QAlgorithm
from sb3_naf.common.heads import SoftmaxHead
from sb3_naf.common.mixins import EpsilonMixin, TemperatureMixin
from sb3_naf.common.update import LossTerms
from sb3_naf.nac.policies import CnnPolicy, MlpPolicy, MultiInputPolicy, NACPolicy


class NAC(TemperatureMixin, EpsilonMixin, QAlgorithm):
    """
    Normalized Actor-Critic (Gao et al. 2018, https://arxiv.org/abs/1802.05313): one objective that learns from
    demonstrations and from the environment. It takes the arguments of ``QAlgorithm``, ``ent_coef`` from
    ``TemperatureMixin``, the ``exploration_*`` schedule from ``EpsilonMixin``, and:

    :param one_sided: Apply the policy term only to actions that did better than Q expected. The paper: False.
    :param expectile: V tracks this expectile of its targets. The paper: 0.5, their mean.
    :param policy_coef: The weight of the policy term, which counts in layers that V shares. The paper: 1.
    :param importance_clip: Weigh samples by min(pi / b, this), with b cloned from the data. None: no weights.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    action_spaces = (spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
    other_actions_remedy = "It needs Discrete, MultiDiscrete or MultiBinary actions. Use NAF for a Box."
    default_n_steps = 3
    default_tau = 0.01
    loss_settings = ("one_sided", "expectile", "policy_coef", "importance_clip")

    def __init__(
        self,
        policy: str | type[NACPolicy],
        env: GymEnv | str,
        *args: Any,
        one_sided: bool = True,
        expectile: float = 0.7,
        policy_coef: float = 100.0,
        importance_clip: float | None = None,
        **kwargs: Any,
    ):
        self.one_sided = one_sided
        self.expectile = expectile
        self.policy_coef = policy_coef
        self.importance_clip = importance_clip
        self._estimates_behaviour = importance_clip is not None
        super().__init__(policy, env, *args, **kwargs)

    def _setup_model(self) -> None:
        # load() compares the saved policy_kwargs with the user's, so they must stay as given.
        given = self.policy_kwargs
        if self._estimates_behaviour:
            self.policy_kwargs = {**given, "estimate_behaviour": True}
        super()._setup_model()
        self.policy_kwargs = given

    def _check_settings(self) -> None:
        super()._check_settings()
        arguments.require_range("expectile", self.expectile, 0, 1, exclusive=True)
        arguments.require_range("policy_coef", self.policy_coef, 0)
        if self.importance_clip is not None:
            arguments.require_range("importance_clip", self.importance_clip, 0, exclusive=True)
            if not self._estimates_behaviour:
                raise ValueError("importance_clip needs a network of its own. Pass it when you first build the model.")

    def _loss(self, head: SoftmaxHead, actions: th.Tensor, target: th.Tensor, demonstrated: th.Tensor) -> LossTerms:
        log_prob, weights, terms = head.log_prob(actions), None, {}
        if self.importance_clip is not None and head.behaviour is not None:
            behaviour_log_prob = head.behaviour.log_prob(actions)
            weights = losses.importance_weights(log_prob, behaviour_log_prob, self.importance_clip)
            terms["behaviour_loss"] = -behaviour_log_prob.mean()
        with th.no_grad():
            entropy = head.entropy()
        terms["policy_loss"], terms["value_loss"] = losses.nac_losses(
            head.value,
            log_prob,
            entropy,
            head.temperature,
            target,
            self.one_sided,
            self.expectile,
            self.policy_coef,
            weights,
        )
        return terms
