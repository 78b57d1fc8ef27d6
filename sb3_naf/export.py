"""A policy as one ONNX file, which gives what ``predict`` gives and needs no torch."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch as th
from torch import nn

from sb3_naf.actions import constant
from sb3_naf.demonstrations import arrays
from sb3_naf.limits import ApprovedFunction
from sb3_naf.networks.policies import QPolicy
from sb3_naf.storage.files import File, replacing


class _Deployed(nn.Module):
    """
    From raw observations, and a past if the policy needs one, to the greedy actions and the next past.

    :param statistics: Those of ``VecNormalize``, if the policy trained under one
    """

    def __init__(self, policy: QPolicy, statistics: dict[str, Any] | None):
        super().__init__()
        self.policy, self.statistics = policy, statistics or {}
        # As a submodule, so that its weights are exported.
        self.approved = policy.approved.cpu() if isinstance(policy.approved, nn.Module) else None
        self.spaces: Any = arrays.parts(policy.history.observation_space)
        network = policy.acting_net
        means = {
            key: part.mean.numpy() for key, part in zip(network.standardised_keys, network.standardisers, strict=True)
        }
        self._means = {key: policy.history.reading(mean[None])[0] for key, mean in means.items()}

    def _prepared(self, key: Any, reading: th.Tensor) -> th.Tensor:
        is_finite = reading.abs() < np.inf if reading.is_floating_point() else None
        if (running := arrays.parts(self.statistics.get("obs_rms", {})).get(key)) is not None:
            reading, limit = reading.double(), self.statistics["clip_obs"]
            spread = np.sqrt(running.var + self.statistics["epsilon"])
            reading = ((reading - constant(running.mean, reading)) / constant(spread, reading)).clamp(-limit, limit)
            reading = reading.float()
        # The mean of training is the best guess that needs no memory.
        return (
            reading if is_finite is None else th.where(is_finite, reading, constant(self._means.get(key, 0.0), reading))
        )

    def forward(self, *inputs: th.Tensor) -> tuple[th.Tensor, ...]:
        policy = self.policy
        obs: Any = arrays.joined(
            {key: self._prepared(key, part) for key, part in zip(self.spaces, inputs, strict=False)}
        )
        if not (policy.needs_past or policy.limits):
            return (policy.best_actions(obs),)
        past = inputs[-1] if policy.needs_past else th.zeros(inputs[0].shape[0], policy.history.width, dtype=th.float64)
        view = policy.history.view(obs, past)
        allowed = policy.allowed_at(view, past) if policy.limits else None
        actions = policy.best_actions(view, allowed)
        if not policy.needs_past:
            return (actions,)
        return actions, policy.history.after(view, past, actions.reshape(actions.shape[0], -1))


def export(policy: QPolicy, statistics: dict[str, Any] | None, destination: File) -> None:
    """See ``QAlgorithm.export``."""
    if isinstance(policy.approved, ApprovedFunction) and policy.limits.max_drift is not None:
        raise ValueError(
            f"The approved Python function {policy.approved.name} cannot be exported, and max_drift is measured from "
            "it. Call approve() to measure from the policy itself, or set limits without max_drift."
        )
    try:
        import onnxscript  # noqa: F401
    except ImportError as error:
        raise ImportError('Exporting needs onnx and onnxscript. In a clone, run: pip install ".[export]"') from error
    module = _Deployed(deepcopy(policy).cpu(), statistics).eval()
    # Two rows, since the exporter takes a size of 1 for a constant.
    inputs = {
        "observation" if key is None else key: th.as_tensor(
            np.zeros((2, *space.shape), space.dtype) + getattr(space, "start", 0)
        )
        for key, space in module.spaces.items()
    }
    outputs = ["action"]
    if policy.needs_past:
        inputs["state"], outputs = th.zeros(2, policy.history.width, dtype=th.float64), ["action", "next_state"]
    if taken := {"action", "next_state", *["state"] * policy.needs_past} & module.spaces.keys():
        raise ValueError(
            f"The exported file needs the name {taken.pop()!r} itself. Rename that key of the observations."
        )
    batch = th.export.Dim("batch")
    with _quietly():
        program: Any = th.onnx.export(
            module,
            tuple(inputs.values()),
            input_names=list(inputs),
            output_names=outputs,
            dynamic_shapes=(tuple({0: batch} for _ in inputs),),
            dynamo=True,
            verbose=False,
        )
    # The exporter notes each node's stack trace, with the paths of this machine.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    # It also leaves constants behind in a loop's body, each of which onnxruntime would warn of.
    for body in (program.model.graph, *program.model.graph.subgraphs()):
        for name in [name for name, value in body.initializers.items() if not value.uses()]:
            del body.initializers[name]
    with replacing(destination) as file:
        file.write(program.model_proto.SerializeToString())


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter's warnings are all about torch's own internals."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yield
    finally:
        logger.setLevel(level)
