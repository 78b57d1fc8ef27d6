"""Puts a log's rows in the order in which they happened, each moment once."""

import numpy as np

from sb3_naf.demonstrations import arrays
from sb3_naf.demonstrations.logs.columns import EPISODE, FLAG_ROLES, STEP
from sb3_naf.demonstrations.logs.rows import Rows
from sb3_naf.demonstrations.logs.times import is_off, usual_rise, without_clock_changes

NOT_A_CLOCK = 'If the column means something else, give load_demonstrations columns={"step": None}.'


def sort_rows(rows: Rows) -> None:
    """Order the rows by episode and time. Where a count starts again, a new group begins."""
    if rows.clock is None:
        return _check_labels(rows)
    _drop_unplaced(rows)
    if np.count_nonzero(rows.clock[1:] < rows.clock[:-1]) > np.count_nonzero(rows.clock[1:] > rows.clock[:-1]):
        rows.keep(slice(None, None, -1))
    if (rows.groups[1:] < rows.groups[:-1]).any():
        _, first, inverse = np.unique(rows.groups, return_index=True, return_inverse=True)
        rows.groups = first[inverse]
        rows.keep(np.argsort(rows.groups, kind="stable"))
    if rows.local:
        rows.clock = without_clock_changes(rows.clock)
    falls = (rows.clock[1:] < rows.clock[:-1]) & (rows.groups[1:] == rows.groups[:-1])
    if rows.kind != "timestamps" and not rows.tags and (restarts := _restarts(rows, falls)) is not None:
        rows.groups = np.cumsum(np.append(False, restarts | (rows.groups[1:] != rows.groups[:-1])), dtype=np.int32)
    elif falls.any():
        order = np.lexsort((rows.clock, rows.groups))
        _check_one_run(rows, order)
        rows.keep(order)


def _check_one_run(rows: Rows, order: np.ndarray) -> None:
    """Refuse evenly timed runs that sorting would shuffle into each other, as it would those of two units."""
    if rows.tags or rows.clock is None or not rows.values:
        return
    filled = ~np.isnan(next(iter(rows.values.values())).reshape(len(rows), -1)[:, 0])  # a run may hold other columns
    rises = np.diff(rows.clock[filled])
    usual = usual_rise(rises)
    if 3 * np.count_nonzero(is_off(rises, usual)) >= len(rises):
        return
    n_close = np.count_nonzero((rises > 0) & (rises < 0.6 * usual))
    rises = np.diff(rows.clock[order := order[filled[order]]])
    close = (rises > 0) & (rises < 0.6 * usual)
    if np.count_nonzero(close) > 5 + 2 * n_close:
        rows.places.refuse(
            rows.records[order[1:][close]],
            "its time falls between those of another run of rows, as if several units or days shared the log. Name "
            "the column that tells them apart with columns={'episode': ...}, or pass their files as a list.",
        )


def _check_labels(rows: Rows) -> None:
    if EPISODE not in rows.titles:
        return
    if (unlabelled := rows.groups < 0).any():
        rows.spoil(unlabelled & rows.short, "line with too few or too many cells")
        rows.spoil(unlabelled, "empty cell", rows.titles[EPISODE])
        before = np.maximum.accumulate(np.where(unlabelled, unlabelled.argmin(), np.arange(len(rows))))
        after = np.minimum.accumulate(np.where(unlabelled, before[-1], np.arange(len(rows)))[::-1])[::-1]
        rows.groups = rows.groups[np.where(rows.actionless()[before], after, before)]  # a final row ends its episode
    starts = np.flatnonzero(np.diff(rows.groups, prepend=-2))
    rows.places.refuse(
        rows.records[np.delete(starts, np.unique(rows.groups[starts], return_index=True)[1])],
        "an earlier episode's name comes back. Name the column of times or steps with columns={'step': ...}, or sort "
        "the rows by episode.",
    )


def _drop_unplaced(rows: Rows) -> None:
    """A row without a time or a label has no place in the order. The clock shows the gap that it leaves."""
    assert rows.clock is not None
    untimed = np.isnan(rows.clock)
    if 3 * np.count_nonzero(untimed) > 2 * len(rows):
        problem = f"{rows.titles[STEP]} is empty, or not a number or a time such as 2026-03-25 08:00:05, in most rows."
        rows.places.refuse(rows.records[untimed], f"{problem} {NOT_A_CLOCK}")
    if untimed.any() and rows.kind == "numbers":  # a final observation needs no step of its own
        finals = np.flatnonzero((untimed & rows.actionless())[1:] & (np.diff(rows.groups) == 0)) + 1
        starts_again = np.append(rows.clock, -np.inf)[finals + 1] <= rows.clock[finals - 1]
        finals = finals[starts_again | (np.append(rows.groups, -1)[finals + 1] != rows.groups[finals])]
        rows.clock[finals] = rows.clock[finals - 1] + np.nan_to_num(usual_rise(np.diff(rows.clock)), nan=1)
        untimed = np.isnan(rows.clock)
    if (lost := untimed | (rows.groups < 0)).any():
        rows.spoil(lost & rows.short, "line with too few or too many cells")
        rows.spoil(untimed, "unreadable time", rows.titles[STEP])
        rows.spoil(lost, "empty cell", rows.titles.get(EPISODE, ""))
        if lost.all():
            rows.places.refuse(rows.records, "the episode is empty, as in every row. Name another column for it.")
        rows.keep(~lost)


def _restarts(rows: Rows, falls: np.ndarray) -> np.ndarray | None:
    """
    The rows after which the step column starts again, or None if it is one clock with its rows out of order.

    It starts again if it mostly falls back to its least value or after an episode's end, and it gives a step twice
    with different readings or, in a log without labels, the ends are marked.
    """
    assert rows.clock is not None
    ended = rows.actionless()
    ended &= ended[-1]
    for flags in rows.of(*FLAG_ROLES).values():
        ended |= flags == 1
    if not (falls.any() or ended.any()):
        return None
    rises = np.diff(rows.clock)
    usual = np.nan_to_num(usual_rise(rises), nan=1)
    if 3 * np.count_nonzero((rises > 0) & is_off(rises, usual)) > np.count_nonzero(rises > 0):  # shuffled
        return None
    del rises
    at_origin = rows.clock[1:] < rows.clock.min() + usual / 2
    restarts = falls | (ended[:-1] & (rows.clock[1:] == rows.clock[:-1]) & (at_origin | ~ended[1:]))
    if 2 * np.count_nonzero(restarts & (at_origin | ended[:-1])) <= np.count_nonzero(restarts):
        return None
    if EPISODE in rows.titles or not ended.any():
        return restarts if _gives_a_step_twice(rows, usual) else None
    return restarts


def _gives_a_step_twice(rows: Rows, usual: float) -> bool:
    assert rows.clock is not None
    order = np.lexsort((rows.clock, rows.groups))
    for chunk in arrays.chunks(len(order) - 1, 128):
        one, other = order[chunk], order[1:][chunk]
        same = (rows.clock[other] - rows.clock[one] < usual / 2) & (rows.groups[one] == rows.groups[other])
        changes = (_finite(values[one[same]]) - _finite(values[other[same]]) for values in rows.values.values())
        if any((np.abs(change) > 0).any() for change in changes):
            return True
    return False


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isinf(values), np.nan, values)


def merge_repeats(rows: Rows) -> None:
    """Make one row of those with the same time. If they disagree, nothing shows which is true, and it is lost."""
    if rows.clock is None:
        return
    repeat = np.append(False, (rows.clock[1:] == rows.clock[:-1]) & (rows.groups[1:] == rows.groups[:-1]))
    if not repeat.any():
        return
    actionless = rows.actionless()
    if actionless[-1]:  # an episode may begin at the time of the last one's final observation
        repeat[1:] &= ~actionless[:-1] | actionless[1:]
    shared = np.flatnonzero(repeat | np.roll(repeat, -1))
    if not len(shared):
        return
    starts, conflict = np.flatnonzero(~repeat[shared]), np.zeros(len(rows), dtype=bool)
    for values in rows.values.values():
        known = _finite(values[shared])
        least, most = np.fmin.reduceat(known, starts), np.fmax.reduceat(known, starts)
        conflict[shared[starts]] |= (least < most).reshape(len(starts), -1).any(axis=1)
        values[shared[starts]] = np.where(np.isnan(least), np.fmax.reduceat(values[shared], starts), least)
    of_a_conflict = conflict[shared[starts]][np.cumsum(~repeat[shared]) - 1]
    rows.places.cut(rows.records[shared[of_a_conflict]], "different rows at one time")
    rows.places.cut(rows.records[shared[repeat[shared] & ~of_a_conflict]], "repeated row")
    rows.spoilt |= conflict
    rows.keep(~repeat)
