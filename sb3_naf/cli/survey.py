"""``sb3-naf inspect`` without an environment: describes a raw log."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from sb3_naf.cli.shared import new_figure
from sb3_naf.demonstrations.logs import headers, tables
from sb3_naf.demonstrations.logs.columns import EPISODE, STEP, TAG, VALUE, Field, find_layout
from sb3_naf.demonstrations.logs.options import LogOptions
from sb3_naf.demonstrations.logs.order import merge_repeats, sort_rows
from sb3_naf.demonstrations.logs.rows import RowReader, Rows
from sb3_naf.demonstrations.logs.sentinels import sentinels
from sb3_naf.demonstrations.logs.times import is_off, usual_rise

MAX_PLOTS = 12

#: Each column or tag by title: the rows that it is in, and its values there, with infinity for the bad ones.
Series = dict[str, tuple[np.ndarray, np.ndarray]]


def survey(path: Path, options: LogOptions, plot: Path | None) -> None:
    """Print a log's clock, its columns and the spaces that they suggest, and draw them."""
    if not path.exists() or not tables.is_log(path):
        raise ValueError(f"{path} is not a log, or a folder of logs. Other demonstrations need --env.")
    reader = RowReader(str(path), options, lambda _: np.float64)
    found = list(tables.open_tables(path))
    found = [table for table in found if not headers.is_notes(table)] or found[:1]
    logs = [(table, _header(table, options)) for table in found]
    header = max((header for _, header in logs), key=lambda header: STEP in header.layout)
    alike = [
        (table, other) for table, other in logs if 2 * len(header.layout.keys() & other.layout) > len(header.layout)
    ]
    everywhere = set(header.layout).intersection(*(other.layout for _, other in alike))
    left_out = {other.titles[c] for _, other in logs for key, c in other.layout.items() if key not in everywhere}
    for table, other in alike:
        reader.read(table, replace(other, layout={key: c for key, c in other.layout.items() if key in everywhere}))
    rows = reader.result()
    n_rows = len(rows)
    sort_rows(rows)
    if not rows.tags:
        merge_repeats(rows)
    timing, gaps = _timing(rows)
    series = _series(rows, options)
    lines = [str(path), f"Rows      {n_rows:,}", *timing]
    if EPISODE in rows.titles:
        lines.append(f"Episodes  {len(np.unique(rows.groups)):,}, by {rows.titles[EPISODE]!r}")
    if left_out:
        lines.append(f"Left out  {sorted(left_out)[:30]}, which only some files or sheets have")
    lines += ["", *_columns(series), "", *_spaces(series, options, header.titles)]
    print("\n".join([*lines, "", str(rows.places.report)] if rows.places.report else lines))
    if plot:
        _plot(rows, series, gaps, plot)


def _header(table: tables.Table, options: LogOptions) -> headers.Header:
    """A header in which every column is read, the unknown ones under the role "other"."""
    if not table.top:
        raise ValueError(f"{table.name}: it is empty.")
    titles, start = headers.first_numbers(table) if table.is_text else (table.top[0], 1)
    try:
        layout = find_layout(titles, ("step", "episode"), [None], options.columns)
    except LookupError as error:
        raise ValueError(f"{table.name}: {error.args[0]}. The header seems to be {titles[:30]}.") from None
    with suppress(LookupError):
        layout |= find_layout(titles, ("tag", "value"), [None], options.columns)
    header = headers.completed_header(table, titles, start, layout, options.columns)
    if "episode" not in options.columns and (title := headers.shared_by(table, header)):
        layout[EPISODE] = titles.index(title)
    if TAG not in layout:
        free = [column for column in range(len(titles)) if column not in layout.values()]
        if isinstance(table, tables.ArrowTable):  # a second column of times has no range in numbers
            free = [column for column in free if not pa.types.is_temporal(table.table.schema[column].type)]
        layout |= {Field("other", titles[column] or f"column {column}"): column for column in free}
    return header


def _timing(rows: Rows) -> tuple[list[str], np.ndarray]:
    """The clock in words, and the rows that a gap follows."""
    if rows.clock is None:
        return ["Clock     none found, so gaps cannot be seen; name one as step in --columns"], np.zeros(0, dtype=int)
    rises = np.where(np.diff(rows.groups) == 0, np.diff(rows.clock), 0)
    usual, unit = usual_rise(rises), "" if rows.kind == "numbers" else " s"
    gaps = np.flatnonzero((rises > 0) & is_off(rises, usual))
    span: Any = [f"{time:.10g}{unit}" for time in (rows.clock.min(), rows.clock.max())]
    if rows.kind == "timestamps":
        span = np.array([rows.clock.min(), rows.clock.max()]).astype(np.int64).astype("datetime64[s]")
    lines = [f"Clock     {rows.titles[STEP]!r}, from {span[0]} to {span[1]}", f"Period    {usual:.6g}{unit}"]
    if not len(gaps):
        return [*lines, "Gaps      none"], gaps
    first = rows.places.locate(rows.records[gaps[0] + 1])[1]
    return [*lines, f"Gaps      {len(gaps):,}, the first at {first}; the longest is {rises.max():.6g}{unit}"], gaps


def _series(rows: Rows, options: LogOptions) -> Series:
    series: Series = {}
    for code, tag in enumerate(rows.tags):
        index = np.flatnonzero(rows.values[TAG] == code)
        series[tag] = index, rows.values[VALUE][index]
    everywhere = np.arange(len(rows))
    for key, values in rows.of("other").items():
        for number, column in enumerate(values.reshape(len(rows), -1).T):
            series[f"{key.key}" if values.ndim == 1 else f"{key.key}_{number}"] = everywhere, column
    for _, values in series.values():
        values[sentinels(values, options.bad_values)] = np.inf
    return series


def _columns(series: Series) -> list[str]:
    lines = [f"{'Column':<32}{'Numbers':>10}{'Empty':>8}{'Bad':>8}{'Least':>12}{'Greatest':>12}"]
    for title, (_, values) in series.items():
        good = values[np.isfinite(values)]
        counts = f"{len(good):>10,}{np.isnan(values).sum():>8,}{np.isinf(values).sum():>8,}"
        extent = f"{good.min():>12.6g}{good.max():>12.6g}" if len(good) else "  no numbers"
        lines.append(f"{title!r:<32}{counts}{extent}{'  never varies' if len(good) and not np.ptp(good) else ''}")
    return lines


def _spaces(series: Series, options: LogOptions, header: list[str]) -> list[str]:
    good = {title: values[np.isfinite(values)] for title, (_, values) in series.items()}
    titles = [title if len(good.get(title, ())) else "" for title in header]  # by position too
    titles += [title for title in series if len(good[title]) and title not in titles]
    try:
        layout = find_layout(titles, ("obs", "action"), [None], options.columns)
        if not all(titles[column] for column in layout.values()):
            raise LookupError("one of those given has no numbers")
    except LookupError as error:
        hint = """--columns '{"obs": [...], "action": [...]}'"""
        return [f"To get the spaces, name the readings and the actions ({error.args[0]}): {hint}"]
    lines = ["Spaces that hold the data. Put the machine's true limits in place of these:"]
    for role, name in (("obs", "observation_space"), ("action", "action_space")):
        chosen = [titles[column] for key, column in layout.items() if key.role == role]
        low, high = zip(*(_round_bounds(good[title]) for title in chosen), strict=True)
        lines.append(f"{name} = Box(np.float32({list(low)}), np.float32({list(high)}))  # {chosen}")
    return lines + never_varying([repr(title) for title in chosen if not np.ptp(good[title])])


def _round_bounds(values: np.ndarray) -> tuple[float, float]:
    """Round numbers that enclose the values, and differ."""
    low, high = float(values.min()), float(values.max())
    digits = -int(np.floor(np.log10(high - low or abs(high) or 1)))
    low, high = np.floor(low * 10.0**digits), np.ceil(high * 10.0**digits)
    return round(float(low) / 10.0**digits, digits), round(float(max(high, low + 1)) / 10.0**digits, digits)


def never_varying(actions: list[str]) -> list[str]:
    """The lines that warn of these actions, if there are any."""
    warning = f"Actions that never vary, so that the data cannot show their effect: {', '.join(actions)}"
    return ["", warning] if actions else []


def _plot(rows: Rows, series: Series, gaps: np.ndarray, path: Path) -> None:
    shown = [(title, index, values) for title, (index, values) in series.items() if np.isfinite(values).any()]
    shown = shown[:MAX_PLOTS]
    times: Any = np.arange(len(rows)) if rows.clock is None else rows.clock
    if rows.kind == "timestamps":
        times = (times * 1000).astype(np.int64).astype("datetime64[ms]")
    with new_figure(path, 12, 0.6 + 1.4 * max(1, len(shown))) as figure:
        panels = figure.subplots(max(1, len(shown)), sharex=True, squeeze=False)[:, 0]
        for panel, (title, index, values) in zip(panels, shown, strict=False):
            panel.plot(times[index], np.where(np.isfinite(values), values, np.nan), ".", markersize=2)
            marks = {"tab:orange": times[gaps], "tab:red": times[index[np.isinf(values)]]}
            for colour, at in marks.items():
                panel.vlines(at[:1000], 0, 1, colour, linewidth=0.7, transform=panel.get_xaxis_transform())
            panel.set_ylabel(title[:24], parse_math=False)
        panels[0].set_title("Gaps are orange, and bad cells red")
        panels[-1].set_xlabel(rows.titles.get(STEP, "Row"), parse_math=False)
