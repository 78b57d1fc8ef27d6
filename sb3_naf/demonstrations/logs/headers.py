"""Finds the row of a table that names its columns."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from sb3_naf.demonstrations.logs import cells, columns
from sb3_naf.demonstrations.logs.columns import (
    EPISODE,
    FLAG_ROLES,
    STEP,
    TAG,
    TAG_TABLE_ROLES,
    WIDE_ROLES,
    Field,
    Layout,
)
from sb3_naf.demonstrations.logs.options import SECONDS
from sb3_naf.demonstrations.logs.tables import Table
from sb3_naf.demonstrations.logs.times import written_as

_TIME_TITLE = re.compile(
    rf"((date|unix|epoch|elapsed).?)?time.?(stamp)?([\s_/]*(utc|{'|'.join(SECONDS)}|[(\[].*[)\]]))?(?<!times)",
    re.IGNORECASE,
)


@dataclass
class Header:
    """A table's titles, its first row of data in ``top``, and its used columns."""

    titles: list[str]
    start: int
    layout: Layout


def find_header(table: Table, keys: Sequence[str | None], named: Mapping[str, Any]) -> Header:
    """The first row that names the columns, or a ``LookupError`` that says what the likeliest row lacks."""
    if not table.top:
        raise LookupError("it is empty")
    vital = ("tag", "value") if named.get("tag") is not None else ("obs", "action")
    positions = [column for role in vital for column in columns.listed(named.get(role))]
    if table.is_text and positions and all(isinstance(column, Integral) for column in positions):
        candidates = [first_numbers(table, positions)]
    else:
        candidates = [(row, number + 1) for number, row in enumerate(table.top[: None if table.is_text else 1])]
    problems, kinds = [], [TAG_TABLE_ROLES] if "tag" in vital else [WIDE_ROLES, TAG_TABLE_ROLES]
    for titles, start in candidates:
        for roles in kinds:
            try:
                return completed_header(table, titles, start, columns.find_layout(titles, roles, keys, named), named)
            except LookupError as error:
                problems.append((sum(title[:1].isalpha() for title in titles), error.args[0], titles))
    _, problem, titles = max(problems, key=lambda problem: problem[0])
    raise LookupError(
        f"{problem}. The header seems to be {[title[:40] for title in titles[:30] if title]}. Name your own columns "
        "with columns={'obs': [...], 'action': [...], 'reward': ...}, or give their positions if there is no header. "
        "If that header is garbled, the file may be UTF-16 without a byte-order mark. Save it as UTF-8, with commas "
        "between cells and no stray quotes"
    )


def first_numbers(table: Table, positions: Sequence[int] = ()) -> tuple[list[str], int]:
    """The titles, made up if there are none, and the first row with a number in one of these columns, or in any."""
    width = Counter(map(len, table.top)).most_common(1)[0][0]
    counting = [str(column) for column in range(width)]  # pandas' titles for a frame that has none
    full = [(number, row) for number, row in enumerate(table.top) if positions or 2 * sum(map(bool, row)) > width]
    wordy = (number for number, row in full if len({cell for cell in row if cell[:1].isalpha()}) == width)
    after = 0 if positions else next(wordy, 0)  # title lines may have numbers too
    numeric = (
        number
        for number, row in full
        if number >= after
        and row != counting
        and any(map(cells.NUMBER.fullmatch, [row[c] for c in positions if c < len(row)] or row))
    )
    start = next(numeric, min(1, len(table.top) - 1))
    titles = max(
        table.top[:start], key=lambda row: len({c for c in row if c and not cells.NUMBER.fullmatch(c)}), default=[]
    )
    titles = titles if 2 * len(titles) > width else []
    return [*titles, *(f"column {column}" for column in range(len(titles), width))], start


def completed_header(table: Table, titles: list[str], start: int, layout: Layout, named: Mapping[str, Any]) -> Header:
    """The header with its row of units, if it has one, and with a step column that only its cells reveal."""
    for row in table.top[start : start + 1] if table.is_text and start else ():
        start += not any(re.match(r"[-+(\N{MINUS SIGN}]?[.,]?\d[\d.,:/eE+\-TZ )]*$", text) for text in row)  # units
    for number, title in enumerate(columns.listed(named.get("exclude"))) if TAG in layout else ():
        with suppress(LookupError):  # then it is a tag, not a column such as the readings' quality
            layout[Field("exclude", None, number)] = columns.find_column(titles, title)
    if "step" not in named and STEP not in layout:
        found = _time_columns(titles, table.top[start:], layout)
        layout |= {Field("step", None, number): column for number, column in enumerate(found)}
    return Header(titles, start, layout)


def _time_columns(titles: list[str], rows: list[list[str]], layout: Layout) -> list[int]:
    """The unused column that is called time or holds times, after the column of dates if it has none itself."""
    free = {c: [row[c] for row in rows if row[c:] and row[c]] for c in range(len(titles)) if c not in layout.values()}
    episodic = any(key.role in ("episode", "next_obs", *FLAG_ROLES) for key in layout)
    forms, named, varied = {}, [], []
    for column, texts in free.items():
        forms[column], even = written_as(texts[:30])
        share = 0.9 if forms[column] == "dates" or 2 * len(texts) <= len(rows) else 0.25
        if texts and _TIME_TITLE.fullmatch(titles[column]):
            named.append(column)
        # Among episodes, uneven times may only say when a row was written
        elif (even or not episodic) and len(set(texts)) > len(rows) * share:
            varied.append(column)
    found = [column for column in named + varied if forms[column] == "timestamps"] or named
    found = found or [column for form in ("times of day", "dates") for column in varied if forms[column] == form]
    dates = [column for column in free if forms[column] == "dates" or titles[column].lower() == "date"]
    return dates[:1] + found[:1] if found and forms[found[0]] == "times of day" else found[:1]


def shared_by(table: Table, header: Header) -> str | None:
    """The title of an unused column whose few labels take turns, as those of several units in one log do."""
    layout = header.layout
    if {EPISODE, Field("next_obs")} & layout.keys():
        return None
    sample = [row for row in table.top[header.start :] if len(row) > max(layout.values(), default=0)]
    sample = [row for row in sample if TAG not in layout or row[layout[TAG]] == sample[0][layout[TAG]]]
    by_column = list(zip(*sample, strict=False))[: len(header.titles)]
    read = [c for key, c in layout.items() if key.role in ("obs", "action", "reward", "value")] or range(len(by_column))
    readings = np.array([[cells.flag(row[column]) for column in read[:20]] for row in sample])
    flagged = any(key.role in FLAG_ROLES for key in layout)
    for column, texts in enumerate(by_column):
        turn, labels = len(set(texts)), np.array(texts)
        if column in layout.values() or not 1 < turn <= len(labels) // 5 or np.mean(labels[1:] != labels[:-1]) < 0.4:
            continue
        in_turn = np.mean(labels[turn:] == labels[:-turn]) > 0.8
        may_count_steps = STEP not in layout and cells.NUMBER.fullmatch(texts[0])
        if in_turn and not may_count_steps:
            shared = _roughness(readings, labels) < 1.3  # a heartbeat bit gives 2
        else:
            shared = not flagged and (turn <= 3 or not may_count_steps) and _roughness(readings, labels) < 1 / 3
        if shared:
            return header.titles[column]
    return None


def _roughness(readings: np.ndarray, labels: np.ndarray) -> float:
    """How far the readings move from a row to the next of its label, as a multiple of that to the very next."""
    readings, order = np.where(np.isinf(readings), np.nan, readings), np.argsort(labels, kind="stable")
    moves = np.nansum(np.abs(np.diff(readings, axis=0)), axis=0)
    within = np.nansum(np.abs(np.diff(readings[order], axis=0))[labels[order][1:] == labels[order][:-1]], axis=0)
    ratios = (within / np.maximum(moves, 1e-30))[within > 0]  # a reading that the label only names says nothing
    return float(np.median(ratios)) if len(ratios) else 1


def is_notes(table: Table) -> bool:
    """Whether a sheet or a file has too few rows of numbers to be a log."""
    return sum(any(map(cells.NUMBER.fullmatch, row)) for row in table.top) < 5
