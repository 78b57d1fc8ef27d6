"""Bounds on what a policy may do, and the best action inside them."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np
import torch as th
from gymnasium import spaces
from numpy.typing import ArrayLike

from sb3_naf.actions import constant
from sb3_naf.arguments import checked_distance
from sb3_naf.torch_internals import settle

#: The least and the greatest actions, each (batch, d).
Range = tuple[th.Tensor, th.Tensor]


@dataclass(frozen=True)
class Limits:
    """
    What a policy with ``Box`` actions may do, in the machine's units. A distance is a number, or an array in the
    shape of an action. Where the first two cannot both hold, ``max_change`` wins.

    :param max_change: How far an action may lie from the one before it in the episode
    :param max_drift: How far it may lie from that of the approved policy
    :param observations: The range to keep the readings in while learning. This rests on a forecast: it is no interlock.
    """

    max_change: ArrayLike | None = None
    max_drift: ArrayLike | None = None
    observations: spaces.Box | None = None

    def __post_init__(self) -> None:
        for name in ("max_change", "max_drift"):
            distance = checked_distance(name, getattr(self, name))
            # Not an array, so that records can be compared.
            object.__setattr__(self, name, distance.tolist() if isinstance(distance, np.ndarray) else distance)
        if not isinstance(self.observations, spaces.Box | None):
            raise ValueError(f"observations must be a Box with the readings' range, not {self.observations!r}.")

    def __bool__(self) -> bool:
        return self.max_change is not None or self.max_drift is not None or self.observations is not None

    def check(self, observation_space: spaces.Space, action_space: spaces.Space) -> None:
        if self and not isinstance(action_space, spaces.Box):
            raise ValueError(f"limits need Box actions, not {action_space}. Leave them out.")
        for name in ("max_change", "max_drift"):
            limit = checked_distance(name, getattr(self, name), action_space)
            if limit is not None and ((np.ravel(limit) > 0) & (np.ravel(limit) < 2 * _rounding(action_space))).any():
                raise ValueError(f"{name} is finer than {action_space} can resolve. Give that Box the dtype float64.")
        if self.observations is not None and self.observations.shape != observation_space.shape:
            raise ValueError(f"Limits.observations must have the shape of the readings, {observation_space}.")


def _rounding(space: Any) -> np.ndarray:
    """What is held back of a limit, so that an action still keeps it once it is rounded to the space's dtype."""
    return 4 * np.finfo(space.dtype).eps * np.maximum(np.abs(space.low), np.abs(space.high), dtype=np.float64).ravel()


class Limiter:
    """Works out the range of actions that some limits leave, in float64 and the machine's units."""

    def __init__(self, limits: Limits, space: Any):
        low, high = (bound.astype(np.float64).ravel() for bound in (space.low, space.high))
        self._bounds = low, high
        self.change, self.drift = (
            None if limit is None else np.maximum(np.ravel(limit) - _rounding(space), 0)
            for limit in (limits.max_change, limits.max_drift)
        )

    def allowed(self, has_acted: th.Tensor, last: th.Tensor, reference: th.Tensor | None) -> Range:
        low, high = (constant(bound, last).expand_as(last) for bound in self._bounds)
        if self.change is not None:
            near_low, near_high = _around(last, self.change, low, high)
            low, high = th.where(has_acted, near_low, low), th.where(has_acted, near_high, high)
        return (low, high) if reference is None or self.drift is None else _around(reference, self.drift, low, high)

    def near(self, action: th.Tensor, allowed: Range) -> Range:
        """The part of a range that ``max_change`` also allows after ``action``."""
        if self.change is None:
            return allowed
        low, high = _around(action.to(allowed[0]), self.change, *(constant(b, allowed[0]) for b in self._bounds))
        return clip(allowed[0], low, high), clip(allowed[1], low, high)


def _around(centre: th.Tensor, distance: Any, low: th.Tensor, high: th.Tensor) -> Range:
    """Where the two ranges do not meet, this is the point of the outer one that comes nearest."""
    reach = constant(distance, centre)
    return clip(centre - reach, low, high), clip(centre + reach, low, high)


def clip(x: th.Tensor, low: th.Tensor, high: th.Tensor) -> th.Tensor:
    return th.minimum(th.maximum(x, low), high)


def best_within(peak: th.Tensor, precision: Callable[[], th.Tensor], low: th.Tensor, high: th.Tensor) -> th.Tensor:
    """
    argmin (a - peak)^T P (a - peak) with low <= a <= high, by projected Newton steps. Clipping would not do: when
    one action is held back, those that P couples to it should make up for it.

    :param precision: Gives P, (batch, d, d), if it is needed
    """
    best, dim, exporting = clip(peak, low, high), peak.shape[1], th.compiler.is_exporting()
    if dim == 1 or (not exporting and th.equal(best, peak)):
        return best
    matrix, identity = precision().to(peak.dtype), th.eye(dim, dtype=peak.dtype, device=peak.device)
    lengths = constant([0.0, *(0.25 ** np.arange(12))], peak).repeat(peak.shape[0], 1)

    def improved(best: th.Tensor) -> th.Tensor:
        slope = (matrix * (best - peak)[:, None]).sum(2)
        free = 1 - (((best <= low) & (slope >= 0)) | ((best >= high) & (slope <= 0))).to(peak.dtype)
        reduced = matrix * free[:, None] * free[:, :, None] + identity * (1 - free[:, None])
        step = -(_eliminate if exporting else th.linalg.solve)(reduced, slope * free) * free
        # Each action's way to its bound is a candidate too, a little further so that it arrives.
        to_bound = (th.where(step > 0, high, low) - best) / (step + (step == 0).to(step.dtype)) * (1 + 1e-6)
        tried = th.cat((lengths, to_bound.clamp(0, 1)), 1)[:, :, None] * step[:, None]
        points = clip(best[:, None] + tried, low[:, None], high[:, None])
        moves = points - best[:, None]
        costs = ((moves @ matrix / 2 + slope[:, None]) * moves).sum(2)
        return points.gather(1, costs.argmin(1)[:, None, None].expand(-1, 1, dim))[:, 0]

    return settle(improved, best, most_rounds=2 * dim + 2, tolerance=1e-9)


def _eliminate(matrix: th.Tensor, right: th.Tensor) -> th.Tensor:
    """Solves positive definite systems by Gauss-Jordan elimination, since ONNX has no solver."""
    system, identity = th.cat((matrix, right[:, :, None]), 2), th.eye(right.shape[1]).to(matrix)
    for i in range(right.shape[1]):
        row = system[:, i : i + 1] / system[:, i : i + 1, i : i + 1]
        system = system - (system[:, :, i : i + 1] - identity[:, i : i + 1]) * row
    return system[:, :, -1]


class ApprovedFunction:
    """
    The old controller, as the reference of ``max_drift``.

    :param function: From one observation to one action. It is called once for each step, so it may have state.
    """

    def __init__(self, function: Callable[[Any], Any] | None, name: str):
        self.function, self.name = function, name
        self.held: Any = None

    def __call__(self, observations: list[Any], space: spaces.Space) -> np.ndarray:
        if self.held is not None:
            return self.held
        if self.function is None:
            raise ValueError(f"The approved function {self.name} could not be saved. Give it to approve() again.")
        actions = [np.asarray(self.function(obs), np.float64) for obs in observations]
        for action in actions:
            if action.size != spaces.flatdim(space) or not np.isfinite(action).all():
                raise ValueError(f"The approved function {self.name} must return an action in {space}, not {action}.")
        return np.stack([action.ravel() for action in actions])

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            pickled = cloudpickle.dumps(self.function)
        except Exception:  # it may hold a connection to the plant
            pickled = cloudpickle.dumps(None)
        return _approved_function, (pickled, self.name)


@contextmanager
def held(approved: Any, actions: th.Tensor | None) -> Iterator[None]:
    """Has an approved function repeat this step's actions, should a subclass's ``predict`` ask for them again."""
    if not isinstance(approved, ApprovedFunction) or actions is None:
        yield
        return
    approved.held = actions.cpu().numpy()
    try:
        yield
    finally:
        approved.held = None


def _approved_function(pickled: bytes, name: str) -> ApprovedFunction:
    """Saved models name this function by its import path."""
    return ApprovedFunction(pickle.loads(pickled), name)
