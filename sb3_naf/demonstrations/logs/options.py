"""The options of ``load_demonstrations`` that concern logs."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from numbers import Real
from typing import Any

from sb3_naf.demonstrations.logs.columns import ROLES

SECONDS = {"us": 1e-6, "ms": 1e-3, "s": 1, "sec": 1, "second": 1, "min": 60, "minute": 60, "h": 3600, "hour": 3600}
SECONDS |= {f"{unit}s": SECONDS[unit] for unit in ("second", "minute", "hour")} | {
    "ns": 1e-9,
    "d": 86400,
    "days": 86400,
}


@dataclass(frozen=True)
class LogOptions:
    """See ``load_demonstrations``."""

    columns: Mapping[str, Any] = field(default_factory=dict)
    period: str | float | timedelta | None = None
    dayfirst: bool | None = None
    decimal: str | None = None
    bad_values: Sequence[float] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.columns, Mapping):
            raise TypeError(f"columns must be a dict such as {{'obs': [...], 'action': ...}}, not {self.columns!r}.")
        if unknown := set(self.columns) - set(ROLES):
            raise ValueError(f"columns has the unknown keys {sorted(unknown)}. Its keys are {list(ROLES)}.")
        if self.period is not None and not 0 < self.period_in(1) < math.inf:
            raise ValueError(f"period must be a time such as '5s', '100ms' or '2min', above 0, not {self.period!r}.")
        if self.dayfirst not in (None, True, False):
            raise ValueError(f"dayfirst must be True or False, not {self.dayfirst!r}.")
        if self.decimal not in (None, ".", ","):
            raise ValueError(f"decimal must be '.' or ',', not {self.decimal!r}.")
        values = () if self.bad_values is None else self.bad_values
        if not hasattr(values, "__len__") or not all(isinstance(value, Real) for value in values):
            raise ValueError(f"bad_values must be a list of numbers, not {self.bad_values!r}.")

    def period_in(self, unit: float) -> float:
        """The period on a clock whose unit is this many seconds. A plain number is in that unit already."""
        if isinstance(self.period, timedelta):
            return self.period.total_seconds() / unit
        if isinstance(self.period, Real):
            return float(self.period)
        match = re.fullmatch(r"\s*(\d*\.?\d+(?:e-?\d+)?)\s*([a-z]*)\s*", str(self.period).lower())
        if not match:
            return math.nan
        return float(match[1]) * (SECONDS.get(match[2], math.nan) / unit if match[2] else 1)
