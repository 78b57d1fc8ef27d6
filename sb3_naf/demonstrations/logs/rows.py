"""Reads the used columns of a log's tables, in one pass, and keeps count of the rows that are lost."""

import bisect
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from sb3_naf.demonstrations import arrays
from sb3_naf.demonstrations.logs import cells, columns
from sb3_naf.demonstrations.logs.columns import EPISODE, FLAG_ROLES, STEP, TAG, VALUE, Field
from sb3_naf.demonstrations.logs.headers import Header, find_header, is_notes, shared_by
from sb3_naf.demonstrations.logs.options import SECONDS, LogOptions
from sb3_naf.demonstrations.logs.tables import Table
from sb3_naf.demonstrations.logs.times import Clock
from sb3_naf.demonstrations.report import Cut, Report


@dataclass
class Places:
    """The lines of all of a log's tables, numbered through, and what was cut at them."""

    name: str
    starts: list[int] = field(default_factory=list)
    tables: list[tuple[str, str]] = field(default_factory=list)
    report: Report = field(default_factory=Report)

    def locate(self, record: int) -> tuple[int, str]:
        """A record's line in its table, and that in words."""
        table = bisect.bisect_right(self.starts, record) - 1
        (name, word), line = self.tables[table], int(record) - self.starts[table]
        within = name.removeprefix(self.name).strip("/\\ ")
        return line, f"{within}, {word} {line}" if within else f"{word} {line}"

    def refuse(self, records: np.ndarray, problem: str) -> None:
        """Raise an error at the first of these records, if there is one."""
        if len(records):
            raise ValueError(f"{self.name}: {self.locate(records[0])[1]}: {problem}")

    def cut(self, records: np.ndarray, reason: str, detail: str = "") -> None:
        """Count these records as lost."""
        if len(records):
            line, place = self.locate(records.min())
            first = f"{self.name}: {place}{f' ({detail})' if detail else ''}"
            self.report += Report((Cut(reason, len(records), line, first),))


@dataclass
class Rows:
    """
    :param places: Names the rows
    :param records: Each row's number in ``places``
    :param values: Each used column, with NaN for an empty cell and infinity for a bad one
    :param titles: What the log calls each column
    :param groups: Rows of one episode label have one number; -1 if the label is empty
    :param clock: The step column, if there is one, in seconds if it has times
    :param short: Whether each row's line lacks used cells, or has too many
    :param spoilt: Whether each row has been counted as lost, and only keeps its place
    :param kind: What the step column holds. See ``Clock``.
    :param local: Whether it holds timestamps that may follow summer time
    :param tags: In a log with one row a tag, the tags that the codes in ``values[TAG]`` stand for
    """

    places: Places
    records: np.ndarray
    values: dict[Field, np.ndarray]
    titles: dict[Field, str]
    groups: np.ndarray
    clock: np.ndarray | None
    short: np.ndarray
    spoilt: np.ndarray
    kind: str = ""
    local: bool = False
    tags: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.records)

    def keep(self, rows: Any) -> None:
        """Keep only these rows, in this order."""
        for name in ("records", "groups", "clock", "short", "spoilt"):
            if getattr(self, name) is not None:
                setattr(self, name, getattr(self, name)[rows])
        for key in self.values:
            self.values[key] = self.values[key][rows]

    def spoil(self, rows: np.ndarray, reason: str, detail: str = "") -> None:
        """Count these rows as lost, unless they are already."""
        self.places.cut(self.records[rows & ~self.spoilt], reason, detail)
        self.spoilt |= rows

    def of(self, *roles: str) -> dict[Field, np.ndarray]:
        """The columns that have these roles."""
        return {key: values for key, values in self.values.items() if key.role in roles}

    def actionless(self) -> np.ndarray:
        """Whether each row has neither an action nor a reward, as an episode's final observation has."""
        result = np.full(len(self), bool(self.of("action")))
        for values in self.of("action", "reward").values():
            result &= np.isnan(values) if values.ndim == 1 else np.isnan(values).all(axis=1)
        return result

    @property
    def unit(self) -> float:
        """The seconds in one unit of the clock. A title such as ``Time (min)`` gives it, or the size of Unix time."""
        if self.kind != "numbers" or self.clock is None:
            return 1
        unix = [unit for unit in (1e-3, 1e-6, 1e-9) if 1e9 < self.clock[len(self) // 2] * unit < 4e9]
        return SECONDS.get(["", *re.findall("[a-z]+", self.titles[STEP].lower())][-1], unix[0] if unix else 1)


class _Column:
    """An array that grows in place. Blocks that were joined afterwards would hold twice the memory."""

    def __init__(self, first: np.ndarray) -> None:
        self.data, self.dtype, self.shape = bytearray(), first.dtype, first.shape[1:]

    def array(self) -> np.ndarray:
        return np.frombuffer(self.data, self.dtype).reshape(-1, *self.shape)


class RowReader:
    """
    Collects the rows of one table after another.

    :param name: What messages call the log
    :param options: The user's options
    :param dtype: The type in which to keep a column's numbers
    """

    def __init__(self, name: str, options: LogOptions, dtype: Callable[[Field], Any]) -> None:
        self.places, self.options, self.dtype = Places(name), options, dtype
        self.clock, self.labels = Clock(), {EPISODE: cells.Labels(), TAG: cells.Labels()}
        self.titles: dict[Field, str] = {}
        self.columns: dict[Any, _Column] = {}
        self.seams: list[int] = []
        self.end = 0
        exclude = options.columns.get("exclude")
        self.exclude = dict(exclude) if isinstance(exclude, Mapping) else dict.fromkeys(columns.listed(exclude))

    def read(self, table: Table, header: Header) -> None:
        """Add a table's rows."""
        if header.start == len(table.top):  # a day without rows, which cannot show its clock
            return
        if self.titles and (odd := self.titles.keys() ^ header.layout.keys()):
            raise ValueError(f"{table.name}: it and the files before it differ in their {odd.pop().role} columns.")
        self.titles = {key: header.titles[column] for key, column in header.layout.items()}
        offset, wanted, numbers = self.end, sorted(set(header.layout.values())), None
        self.places.starts.append(offset)
        self.places.tables.append((table.name, table.row_word))
        for lines, batch in table.batches(header.start, wanted):
            if len(lines):
                by_field = {key: batch[wanted.index(column)] for key, column in header.layout.items()}
                sample = [column[:1000] for key, column in by_field.items() if key not in self.labels]
                numbers = numbers or cells.Numbers(sample, self.options.decimal)
                self._add((lines + offset).astype(np.int32), by_field, numbers, table.is_text)
                self.end = offset + int(lines[-1])
        self.places.cut(offset + np.array(table.footer), "last line that is no whole row")
        self.seams += [offset, *(offset + line for line in table.seams)]
        self.end = max(self.end, self.seams[-1], offset + max(table.footer, default=0)) + 1

    def _add(self, records: np.ndarray, by_field: dict[Field, pa.Array], numbers: cells.Numbers, is_text: bool) -> None:
        short = np.zeros(len(records), dtype=bool)
        for key, column in by_field.items():
            if is_text and column.null_count and key.role not in (*FLAG_ROLES, "exclude"):
                short |= column.is_null().to_numpy(zero_copy_only=False)
            try:
                if key == STEP:
                    self.clock.add([part for other, part in by_field.items() if other.role == "step"], numbers)
                elif key.role != "step":
                    self._append(key, self._parse(key, by_field, numbers))
            except cells.DoubtfulNumber as error:
                self.places.refuse(
                    records[column.to_numpy(zero_copy_only=False) == error.args[0]],
                    f"{self.titles[key]} is {error.args[0]!r}, and the file does not show if that mark is decimal or "
                    "groups thousands. Give load_demonstrations the decimal mark: decimal=',' or decimal='.'.",
                )
                raise
            except pa.ArrowException as error:
                raise ValueError(f"{self.places.name}: {self.titles[key]} must hold numbers ({error}).") from error
        self._append("records", records)
        self._append("short", short)

    def _append(self, key: Any, block: np.ndarray) -> None:
        column = self.columns.setdefault(key, _Column(block))
        if block.shape[1:] != column.shape:
            raise ValueError(f"{self.places.name}: the lists in {self.titles[key]} differ in length.")
        column.data += block.tobytes()

    def _parse(self, key: Field, by_field: dict[Field, pa.Array], numbers: cells.Numbers) -> np.ndarray:
        column = by_field[key]
        if key in self.labels:
            return self.labels[key](column)
        if key.role == "exclude":
            return _excluded(column, list(self.exclude.values())[key.number])
        values = cells.flags(column) if key.role in FLAG_ROLES else numbers(column)
        with np.errstate(over="ignore"):
            values = values.astype(self.dtype(key))
        if key == VALUE and (self.exclude or np.isinf(values).any()):
            tags = self.labels[TAG](by_field[TAG])
            for code in np.setdiff1d(tags[np.isinf(values)], tags[np.isfinite(values)]):  # perhaps True and False
                values[tags == code] = numbers(column.filter(tags == code))
            for title, marks in self.exclude.items():
                codes = [c for tag, c in self.labels[TAG].codes.items() if columns.loose(tag) == columns.loose(title)]
                values[np.isin(tags, codes)] = _excluded(column.filter(np.isin(tags, codes)), marks)
        return values

    def result(self) -> Rows:
        """The rows that have been read."""
        if not self.columns:
            raise ValueError(f"{self.places.name}: there are no rows below the header.")
        pa.default_memory_pool().release_unused()
        values = {key: self.columns.pop(key).array() for key in list(self.columns)}
        records, short = values.pop("records"), values.pop("short")
        try:
            clock = self.clock.values(self.options.dayfirst) if STEP in self.titles else None
        except LookupError as error:
            problem = "the dates do not show whether the day or the month comes first, as in 03/04/2026"
            self.places.refuse(records[[error.args[0]]], f"{problem}. Give load_demonstrations dayfirst=True or False.")
        groups = values.pop(EPISODE, np.zeros(len(records), dtype=np.int8))
        if clock is None and len(self.seams) > 1:  # only a clock can show that one file goes on from another
            parts = np.searchsorted(self.seams, records, side="right")
            groups = np.where(groups < 0, -1, parts * (int(groups.max()) + 1) + groups)
        local = self.clock.kind == "timestamps" and not self.clock.zoned
        spoilt, tags = np.zeros(len(records), dtype=bool), list(self.labels[TAG].codes)
        return Rows(
            self.places, records, values, self.titles, groups, clock, short, spoilt, self.clock.kind, local, tags
        )


def _excluded(column: pa.Array, marks: Any) -> np.ndarray:
    return cells.flags(column) if marks is None else cells.marked(column, columns.listed(marks))


def read_rows(
    tables: Iterable[Table], name: str, options: LogOptions, keys: Sequence[str | None], dtype: Callable[[Field], Any]
) -> Rows:
    """The used columns of all of a log's tables. Sheets and files of notes are passed over."""
    reader, notes = RowReader(name, options, dtype), []
    with arrays.progress_bar(None, "Reading files") as progress:
        for table in tables:
            try:
                header = find_header(table, keys, options.columns)
            except LookupError as error:
                notes.append(ValueError(f"{table.name}: {error.args[0]}."))
                if is_notes(table):
                    continue
                if not table.is_sheet:
                    raise notes[-1] from None
                reader.places.report += Report((Cut("sheet without these columns", 1, 1, table.name),))
                continue
            if "episode" not in options.columns and (title := shared_by(table, header)):
                raise ValueError(
                    f"{table.name}: the labels in {title!r} take turns, as if several units shared the log. Give "
                    f"load_demonstrations columns={{'episode': {title!r}}}, or {{'episode': None}} if it is one."
                )
            reader.read(table, header)
            progress.update()
    if notes and not reader.titles:
        raise notes[0]
    return reader.result()
