"""Finds the row of a table that names its columns."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from numbers import Integral
from typing import Any

from sb3_naf.demonstrations.logs import cells, columns
from sb3_naf.demonstrations.logs.columns import EPISODE, STEP, TAG, TAG_TABLE_ROLES, WIDE_ROLES, Field, Layout
from sb3_naf.demonstrations.logs.tables import Table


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
    positions = [c for role in ("obs", "action", "tag", "value") for c in columns.listed(named.get(role))]
    if table.is_text and positions and all(isinstance(column, Integral) for column in positions):
        candidates = [first_numbers(table, positions)]
    else:
        candidates = [(row, number + 1) for number, row in enumerate(table.top[: None if table.is_text else 1])]
    problems, kinds = [], [TAG_TABLE_ROLES] if named.get("tag") is not None else [WIDE_ROLES, TAG_TABLE_ROLES]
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
        "If that header is garbled, save it in UTF-8, with commas between cells and no stray quotes"
    )


def first_numbers(table: Table, positions: Sequence[int] = ()) -> tuple[list[str], int]:
    """The titles, made up if there are none, and the first row with a number in one of these columns, or in any."""
    width = Counter(map(len, table.top)).most_common(1)[0][0]
    counting = [str(column) for column in range(width)]  # pandas' titles for a frame that has none
    full = [(number, row) for number, row in enumerate(table.top) if positions or 2 * sum(map(bool, row)) > width]
    numeric = (
        number
        for number, row in full
        if row != counting and any(map(cells.NUMBER.fullmatch, [row[c] for c in positions if c < len(row)] or row))
    )
    start = next(numeric, min(1, len(table.top) - 1))
    titles = max(table.top[:start], key=lambda row: len(set(row) - {""}), default=[])
    titles = titles if 2 * len(titles) > width else []
    return [*titles, *(f"column {column}" for column in range(len(titles), width))], start


def completed_header(table: Table, titles: list[str], start: int, layout: Layout, named: Mapping[str, Any]) -> Header:
    """The header with its row of units, if it has one, and with a step column that only its cells reveal."""
    for row in table.top[start : start + 1] if table.is_text and start else ():
        start += not any(re.match(r"[-+(\N{MINUS SIGN}]?[.,]?\d[\d.,:/eE+\-TZ )]*$", text) for text in row)  # units
    for number, title in enumerate(columns.listed(named.get("exclude"))) if TAG in layout else ():
        with suppress(LookupError):  # then it is a tag, not a column such as the readings' quality
            layout[Field("exclude", None, number)] = columns.find_column(titles, title)
    sample = table.top[start:]
    if "step" not in named and STEP not in layout:
        found = columns.time_columns(titles, sample, set(layout.values()))
        layout |= {Field("step", None, number): column for number, column in enumerate(found)}
    return Header(titles, start, layout)


def shared_by(table: Table, header: Header) -> str | None:
    """The title of an unused column that seems to tell several units' rows apart."""
    if {EPISODE, TAG, Field("next_obs")} & header.layout.keys():
        return None
    sample = table.top[header.start :]
    column = columns.alternating_column(sample, set(header.layout.values()))
    if column is None or (STEP not in header.layout and cells.NUMBER.fullmatch(sample[0][column])):
        return None  # without a clock, numbers that take turns may be a count of steps
    return header.titles[column]


def is_notes(table: Table) -> bool:
    """Whether a sheet or a file has too few rows of numbers to be a log."""
    return sum(any(map(cells.NUMBER.fullmatch, row)) for row in table.top) < 5
