"""One update: the gradient, its clipping, the optimiser's step and the target's. Plain, taped or compiled."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch as th
from stable_baselines3.common.torch_layers import FlattenExtractor

from sb3_naf import torch_internals as fast
from sb3_naf.learning.objective import TD_ERRORS, LossTerms, Objective
from sb3_naf.networks.policies import QPolicy
from sb3_naf.replay.batch import Batch
from sb3_naf.settings import Settings
from sb3_naf.tapes import Tapes, is_stock

_ADAM_KEYS = ("betas", "eps", "weight_decay", "amsgrad", "maximize")


class Updater:
    """Updates a policy's networks in place. It owns no state: that stays in the policy and its optimiser."""

    def __init__(self, policy: QPolicy, settings: Settings):
        self.policy, self.settings = policy, settings
        self.parameters: list[th.Tensor] = []
        self.adam: fast.FusedAdam | None = None
        self.graphs: dict[Any, Callable[..., Any]] = {}
        self.tapes = Tapes()
        self._online: list[th.Tensor] = list(policy.q_net.parameters())
        self._target: list[th.Tensor] = list(policy.q_net_target.parameters())
        self._in_advantage = [name.startswith("advantage_net.") for name, _ in policy.q_net.named_parameters()]
        self._extractor = policy.q_net.features_extractor
        # Of all the modules, only the extractor can have dropout or batch norm.
        self._has_modes = type(self._extractor) is not FlattenExtractor
        self._running_stats = list(self._extractor.buffers())
        self._target_running_stats = list(policy.q_net_target.features_extractor.buffers())
        self._optimizer_state: Any = None
        self._bound_to: Any = None
        self._rate_values = 0.0, 0.0, 0.0
        self._rates = [th.zeros((), device=policy.device) for _ in self._rate_values]

    def __call__(self, objective: Objective, batch: Batch, tau: float, advantage_tau: float) -> LossTerms:
        """Make one update, and move the target by ``tau``, but its advantage trunk by ``advantage_tau``."""
        self._bind_optimizer()
        if self._has_modes:
            self._extractor.train()
        try:
            if self.settings.compile:
                terms = self._compiled_update(objective, batch, tau, advantage_tau)
            else:
                plain = partial(self._gradients, objective)
                is_taped = self.policy.is_small and is_stock(objective)
                grads, terms = self.tapes(self.policy, plain, batch, key=type(objective)) if is_taped else plain(batch)
                self._step(grads, tau, advantage_tau)
        finally:
            if self._has_modes:
                self._extractor.eval()
        if tau and self._running_stats:
            fast.copy_each_(self._target_running_stats, self._running_stats)
        return terms

    def _bind_optimizer(self) -> None:
        """Follow the user, who may freeze layers, edit the optimiser, or load a state dict into it."""
        optimizer = self.policy.optimizer
        groups = optimizer.param_groups
        setup = [p.requires_grad for group in groups for p in group["params"]], [groups[0].get(k) for k in _ADAM_KEYS]
        if optimizer.state is self._optimizer_state and setup == self._bound_to:
            return
        self._optimizer_state, self._bound_to = optimizer.state, setup
        self.graphs.clear()
        self.tapes.clear()
        self.parameters = [p for group in groups for p in group["params"] if p.requires_grad]
        fits = fast.FusedAdam.fits(optimizer, self.parameters)
        self.adam = fast.FusedAdam(optimizer, self.parameters, self.settings.compile) if fits else None

    def _gradients(self, objective: Objective, batch: Batch) -> tuple[list[th.Tensor], LossTerms]:
        terms = objective(batch, self.policy)
        first, *others = (term for name, term in terms.items() if name != TD_ERRORS)
        grads = list(th.autograd.grad(sum(others, first), self.parameters, materialize_grads=True))
        if decay := self.settings.weight_decay:
            with th.no_grad():
                grads = list(fast.add_each(grads, self.parameters, alpha=decay))
        if (limit := self.settings.max_grad_norm) is not None:
            norm = th.linalg.vector_norm(th.stack(fast.norm_each(grads)))
            grads = list(fast.mul_each(grads, limit / norm.clamp(min=limit)))
        return grads, {name: term.detach() for name, term in terms.items()}

    def _step(self, grads: list[th.Tensor], tau: float, advantage_tau: float) -> None:
        optimizer = self.policy.optimizer
        with th.no_grad():
            if self.adam is None:
                for parameter, grad in zip(self.parameters, grads, strict=True):
                    parameter.grad = grad.clone(memory_format=th.contiguous_format)
                optimizer.step()
                optimizer.zero_grad()
            else:
                self.adam.step(grads, optimizer.param_groups[0]["lr"])
            if tau:
                rates = tau if tau == advantage_tau else self._per_parameter(tau, advantage_tau)
                fast.lerp_each_(self._target, self._online, rates)

    def _per_parameter(self, tau: Any, advantage_tau: Any) -> list[Any]:
        return [advantage_tau if in_advantage else tau for in_advantage in self._in_advantage]

    def _compiled_update(self, objective: Objective, batch: Batch, tau: float, advantage_tau: float) -> LossTerms:
        fields = {name: field for name, field in zip(batch._fields, batch, strict=True) if field is not None}
        layout = type(objective), len(batch.rewards), *fields
        if layout not in self.graphs:
            self.graphs[layout] = self._compile(objective, fields)
        # Rates enter as tensors, or every change of a schedule would compile again.
        rates = self.policy.optimizer.param_groups[0]["lr"], tau, advantage_tau
        if rates != self._rate_values:
            self._rate_values = rates
            for tensor, rate in zip(self._rates, rates, strict=True):
                tensor.fill_(rate)
        with th.no_grad():
            grads, terms = self.graphs[layout](*fields.values())
        if self.adam is None:
            self._step(grads, tau, advantage_tau)
        return terms

    def _compile(self, objective: Objective, example: dict[str, Any]) -> Callable[..., Any]:
        def plain(*fields: Any) -> tuple[list[th.Tensor], LossTerms]:
            return self._gradients(objective, Batch(**dict(zip(example, fields, strict=True))))

        saved_stats = [stat.clone() for stat in self._running_stats]
        gradients = fast.trace(plain, *example.values())
        for stat, saved in zip(self._running_stats, saved_stats, strict=True):
            stat.copy_(saved)
        adam, online, target = self.adam, self._online, self._target
        lr, taus = self._rates[0], self._per_parameter(*self._rates[1:])

        def update(*fields: Any) -> tuple[list[th.Tensor], LossTerms]:
            grads, terms = gradients(*fields)
            if adam is None:
                return grads, terms
            adam.step_in_graph(grads, lr)
            for old, new, tau in zip(target, online, taus, strict=True):
                old.lerp_(new, tau)
            return [], terms

        moments = [tensor for kind in (adam.state if adam else []) for tensor in kind]
        resident = *self.policy.parameters(), *self.policy.buffers(), *self._rates, *moments
        return fast.compile_update(update, self.policy.device, resident)
