"""Puts columns that were sampled at different moments on one clock, by holding each one's latest value."""

from dataclasses import replace

import numpy as np

from sb3_naf.demonstrations import arrays
from sb3_naf.demonstrations.logs.columns import FLAG_ROLES, TAG, VALUE, Field
from sb3_naf.demonstrations.logs.options import LogOptions
from sb3_naf.demonstrations.logs.order import merge_repeats
from sb3_naf.demonstrations.logs.rows import Rows
from sb3_naf.demonstrations.logs.sentinels import sentinels
from sb3_naf.demonstrations.logs.times import is_off, usual_rise

#: A silence of this many of the usual intervals is an outage, not a value that stayed as it was.
PATIENCE = 5
#: The clock may have this many ticks for each moment in the log, or ``ALWAYS_TICKS`` if that is more.
MAX_TICKS_PER_MOMENT = 100
ALWAYS_TICKS = 10_000


def resampled(rows: Rows, codes: dict[Field, int], options: LogOptions) -> Rows:
    """
    One row for each tick of the period. A tick sees no reading that is later than itself.

    :param rows: Sorted rows
    :param codes: In a log with one row a tag, the code of each used tag
    :param options: They have the period
    """
    name = rows.places.name
    if rows.clock is None:
        raise ValueError(f"{name}: period and tags need a column of times. Name it with columns={{'step': ...}}.")
    for key in codes or rows.values:
        if key.role == "next_obs" or (key.role in FLAG_ROLES and (codes or (rows.values[key] == 1).any())):
            raise ValueError(
                f"{name}: {rows.titles[key]} belongs to a single step, and cannot be held until the next tick. Leave "
                f"out period, or give load_demonstrations columns={{{key.role!r}: None}}."
            )
    clock, new_group = rows.clock, rows.groups[1:] != rows.groups[:-1]
    rises = np.where(new_group, 0, np.diff(clock))
    period = options.period_in(rows.unit) if options.period is not None else _own_period(rises[rises > 0], name)
    ticks, latest = _ticks(clock, new_group, rises, period, name, len(codes or rows.values))

    fields = codes or [key for key in rows.values if key.role not in FLAG_ROLES]
    series = {key: _readings(rows, key, codes) for key in fields}
    n_moments = 1 + np.count_nonzero((rises > 0) | new_group)
    # Nothing that is logged only on change repeats a value, and seldom does everything change at once
    polled = any(_repeats(readings) for readings, _ in series.values()) or all(
        len(readings) > 0.6 * n_moments for readings, _ in series.values()
    )
    closing = clock[np.searchsorted(rows.groups, rows.groups, side="right") - 1]
    result = replace(rows, records=rows.records[latest], groups=rows.groups[latest], clock=ticks, tags=[], values={})
    result.short, result.spoilt = np.zeros((2, len(ticks)), dtype=bool)
    for key, (readings, arrivals) in series.items():
        held = np.searchsorted(arrivals, latest, side="right") - 1
        unseen = (held < 0) | (readings.groups[held] != result.groups)
        stale = ticks >= _expiry(readings, closing[arrivals], period, polled)[held]
        result.spoil(unseen | stale, "tick without a recent reading", rows.titles[key])
        result.values[key] = values = readings.values[VALUE][held]
        if values.ndim == 1:  # so that the report gives the line of a bad reading, not of the tick's last one
            bad = np.isinf(values) | sentinels(values, options.bad_values)
            result.records[bad] = readings.records[held[bad]]
    return result


def _readings(rows: Rows, key: Field, codes: dict[Field, int]) -> tuple[Rows, np.ndarray]:
    """The readings of a column or a tag, each moment once, and the row at which each arrives."""
    values = rows.values[VALUE if codes else key]
    present = rows.values[TAG] == codes[key] if codes else ~np.isnan(values).reshape(len(rows), -1).all(axis=1)
    if not present.any():
        raise ValueError(f"{rows.places.name}: {rows.titles[key]} is empty in every row. Name another column.")
    readings = replace(rows, values={VALUE: values})
    readings.keep(present)
    assert readings.clock is not None
    new = np.append(True, (np.diff(readings.clock) != 0) | (np.diff(readings.groups) != 0))
    readings.values[VALUE][readings.short] = np.inf
    merge_repeats(readings)
    values = readings.values[VALUE]
    values[readings.spoilt] = values[np.isnan(values)] = np.inf
    return readings, np.flatnonzero(present)[new]


def _repeats(readings: Rows) -> bool:
    values = readings.values[VALUE]
    return len(values) > PATIENCE and np.mean((values[1:] == values[:-1]) & np.isfinite(values[1:])) > 0.1


def _own_period(rises: np.ndarray, name: str) -> float:
    usual = usual_rise(rises)
    if not len(rises) or np.mean(np.abs(rises - usual) > usual / 1000) > 0.1:
        raise ValueError(
            f"{name}: its tags are not on one clock. Give load_demonstrations a period, such as period='1s'."
        )
    return usual


def _ticks(
    clock: np.ndarray, new_group: np.ndarray, rises: np.ndarray, period: float, name: str, width: int
) -> tuple[np.ndarray, np.ndarray]:
    """The times of the ticks, which pause in an outage, and the latest row that each has seen."""
    moving = rises[rises > 0]
    patience = PATIENCE * max(period, np.quantile(moving, 0.9, method="lower") if len(moving) else 0)
    first = np.flatnonzero(np.append(True, new_group | (rises > patience)))
    sizes = np.diff(first, append=len(clock))
    group_starts = np.flatnonzero(np.append(True, new_group))
    origins = clock[group_starts[np.searchsorted(group_starts, first, side="right") - 1]]

    rounding = 4 * np.spacing(np.abs(clock).max()) / period + 1e-9
    elapsed = (clock - np.repeat(origins, sizes)) / period
    seen_at = np.ceil(elapsed - rounding)
    counts = np.maximum(np.floor(elapsed[first + sizes - 1] + rounding) - seen_at[first] + 1, 0)
    if not counts.sum() <= max(ALWAYS_TICKS, MAX_TICKS_PER_MOMENT * (len(moving) + len(first))):
        raise ValueError(
            f"{name}: that period would make {counts.sum():.3g} rows of {len(moving) + len(first):,} moments, and the "
            f"limit is {MAX_TICKS_PER_MOMENT} for each. Give a longer period=; the clock usually rises by "
            f"{usual_rise(moving):.6g}."
        )
    if counts.max() < 2:
        raise ValueError(f"{name}: it spans less than one period. A clock in plain numbers is taken for seconds.")
    arrays.check_memory(int(counts.sum()) * (64 + 24 * width), name)
    counts = counts.astype(np.int64)
    shifts = np.cumsum(counts) - counts - seen_at[first]
    numbers = np.arange(counts.sum())
    latest = np.searchsorted(seen_at + np.repeat(shifts, sizes), numbers, side="right") - 1
    return np.repeat(origins, counts) + (numbers - np.repeat(shifts, counts)) * period, latest


def _expiry(readings: Rows, closing: np.ndarray, period: float, polled: bool) -> np.ndarray:
    """
    The time from which each reading is no longer held. Only a column that is sampled at even intervals has one.

    In a polled log a missing sample is a gap. In another the value may have stayed as it was, so only a long silence
    is, and not at an extreme, where a valve can rest.

    :param closing: For each reading, the time at which its episode's log ends
    """
    assert readings.clock is not None
    values = readings.values[VALUE].reshape(len(readings), -1)[:, 0]
    goes_on, rises = np.diff(readings.groups) == 0, np.diff(readings.clock)
    usual, silent = usual_rise(rises[goes_on]), np.zeros(len(values), dtype=bool)
    evenness = np.mean(~is_off(rises[goes_on], usual)) if np.count_nonzero(goes_on) >= PATIENCE else 0
    waits = np.where(np.append(goes_on, False), np.append(rises, 0), closing + usual - readings.clock)
    if polled and evenness > 0.5:
        silent = waits >= 1.5 * usual
    elif evenness > 0.95:
        finite = values[np.isfinite(values)]
        inside = (values > finite.min(initial=np.inf)) & (values < finite.max(initial=-np.inf))
        silent = inside & (waits > PATIENCE * max(usual, period))
    return np.where(silent, readings.clock + 0.999 * max(usual, period), np.inf)
