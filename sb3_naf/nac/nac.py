from typing import Any, ClassVar

import torch as th
from gymnasium import spaces
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv

from sb3_naf.common import arguments, losses
from sb3_naf.common.algorithm import QAlgorithm
from sb3_naf.common.heads import GaussianHead
from sb3_naf.common.mixins import EpsilonMixin, TemperatureMixin
from sb3_naf.common.update import LossTerms
from sb3_naf.nac.objective import Scored, SoftHead, one_sided_losses, paper_losses
from sb3_naf.nac.policies import CnnPolicy, MlpPolicy, MultiInputPolicy, NACPolicy


class NAC(TemperatureMixin, EpsilonMixin, QAlgorithm):
    """
    Normalized Actor-Critic (Gao et al. 2018, https://arxiv.org/abs/1802.05313): one objective that learns from
    demonstrations and from the environment. It takes the arguments of ``QAlgorithm``, ``ent_coef`` from
    ``TemperatureMixin``, the ``exploration_*`` schedule from ``EpsilonMixin``, and:

    :param importance_clip: Weigh samples by min(pi / b, this), with b cloned from the data. None: no b, no weights.
    :param kl_coef: What it costs to leave the demonstrator's b, as a share of the values' root mean square
    :param one_sided: Never push a demonstrated action down. False gives the paper's two terms, and no others.
    :param expectile: V tracks this expectile of its targets, except on importance-weighted demonstrations
    :param policy_coef: The weight of the policy term, which counts in layers that V shares. The paper: 1.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {
        "MlpPolicy": MlpPolicy,
        "CnnPolicy": CnnPolicy,
        "MultiInputPolicy": MultiInputPolicy,
    }
    action_spaces = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
    other_actions_remedy = "It needs a Box, or Discrete, MultiDiscrete or MultiBinary actions."
    default_n_steps = 1
    default_tau = 0.03
    default_demo_fraction = 0.25
    acts_with_average = True
    loss_settings = ("one_sided", "expectile", "policy_coef", "importance_clip", "kl_coef")

    def __init__(
        self,
        policy: str | type[NACPolicy],
        env: GymEnv | str | None,
        *args: Any,
        importance_clip: float | None = 1.0,
        kl_coef: float = 0.01,
        one_sided: bool = True,
        expectile: float = 0.7,
        policy_coef: float = 100.0,
        **kwargs: Any,
    ):
        self.importance_clip = importance_clip
        self.kl_coef = kl_coef
        self.one_sided = one_sided
        self.expectile = expectile
        self.policy_coef = policy_coef
        self._estimates_behaviour = importance_clip is not None
        super().__init__(policy, env, *args, **kwargs)

    def _own_policy_kwargs(self) -> dict[str, Any]:
        return {**super()._own_policy_kwargs(), "estimate_behaviour": self._estimates_behaviour}

    def _check_settings(self) -> None:
        super()._check_settings()
        arguments.require_range("expectile", self.expectile, 0, 1, exclusive=True)
        arguments.require_range("policy_coef", self.policy_coef, 0)
        arguments.require_size("kl_coef", self.kl_coef)
        if self.importance_clip is not None:
            arguments.require_range("importance_clip", self.importance_clip, 0, exclusive=True)
            if not self.policy_kwargs.get("estimate_behaviour", self._estimates_behaviour):
                raise ValueError("importance_clip needs a network of its own. Pass it when you first build the model.")

    def _sync_policy(self) -> None:
        super()._sync_policy()
        if isinstance(self.action_space, spaces.Box):
            self.policy.exploration_std.fill_(self.action_noise is None)

    def _loss(self, head: SoftHead, actions: th.Tensor, target: th.Tensor, demonstrated: th.Tensor) -> LossTerms:
        terms, rows = {}, Scored(actions, demonstrated, target - head.value.detach(), *head.score(actions))
        if self.importance_clip is not None and head.behaviour is not None:
            cloning_score, cloned_log_prob = head.behaviour.score(actions)
            terms["behaviour_loss"] = -cloning_score.mean()
            log_ratio = rows.log_prob - cloned_log_prob
            rows = rows._replace(log_ratio=log_ratio, weights=log_ratio.exp().clamp_(max=self.importance_clip))
        if self.one_sided:
            policy_loss, terms["value_loss"] = one_sided_losses(head, rows, self.expectile, self.kl_coef)
        else:
            policy_loss, terms["value_loss"] = paper_losses(head, rows, self.expectile)
        terms["policy_loss"] = policy_loss * (self.policy_coef * head.temperature)
        if isinstance(head, GaussianHead):
            terms["box_penalty"] = losses.box_penalty(head.mean)
        return terms
