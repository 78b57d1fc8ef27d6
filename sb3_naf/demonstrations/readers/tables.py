"""Gets columns of numbers out of CSV and Parquet files. What they mean is the business of ``log``."""

import re
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NoReturn

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from sb3_naf.demonstrations import arrays
from sb3_naf.demonstrations.episodes import damaged

#: The header must be among this many rows at the top of a CSV file.
HEADER_ROWS = 200
#: Room for rows that are longer than those from which DuckDB took the width.
SPARE_COLUMNS = 4
#: What reading a CSV file takes, in bytes of memory per byte of text.
CSV_MEMORY_FACTOR = 6
#: The remedy for a bad cell, which may be in a footer or a repeated header.
REMOVE = "or remove its episode, or the line if it is not a step."
#: Written with this many digits, a separator may be a decimal mark or group thousands.
_THOUSANDS = "[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}"
#: How R, Python, SQL and spreadsheets write an empty cell.
_EMPTY = ("na", "<na>", "n/a", "#n/a", "none", "null")
#: A cell that goes on after its closing quote, as in: "Rig A" log. DuckDB refuses it, or if lenient drops a character.
_QUOTED_WORDS = re.compile(r'(^|[,;|\t])( *)"([^\s",;|][^"]*)"(?= *[^\s",;|])')


class ArrowTable:
    """A table with typed columns, of which each may hold one number or one list of numbers per row."""

    def __init__(self, table: pa.Table, name: str) -> None:
        self.table, self.name = table, name

    def headers(self) -> list[list[str]]:
        """The rows that may be the header."""
        return [self.table.column_names]

    def select(self, header: int, columns: list[int]) -> int:
        """Settle which row is the header and which columns hold numbers, and count the rows of data."""
        return len(self.table)

    def row_name(self, row: int) -> str:
        """What error messages call a row of data."""
        return f"row {row}"

    def labels(self, column: int) -> np.ndarray:
        """A column of any type as integers that are equal where its cells are; -1 where they are empty."""
        return _codes(self.table.column(column))

    def numbers(self, column: int) -> np.ndarray:
        """A column as a float64 array with one row per row of data, and NaN for what is empty."""
        values, what = self.table.column(column).combine_chunks(), f"{self.name}: {self.table.column_names[column]}"
        present = values.is_valid().to_numpy(zero_copy_only=False)
        while hasattr(values, "value_lengths"):
            if len(values.value_lengths().drop_null().unique()) > 1:
                raise ValueError(f"{what}: the lists in this column differ in length.")
            values = values.flatten()
        try:
            flat = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        except pa.ArrowException as error:
            raise ValueError(f"{what}: this column must hold numbers ({error}).") from error
        if not hasattr(self.table.column(column).type, "value_field"):
            return flat[:, None]
        result = np.full((len(present), len(flat) // max(1, present.sum())), np.nan)
        result[present] = flat.reshape(result[present].shape)
        return result


class CsvTable:
    """The cells of a CSV file as text in DuckDB, whose reader finds the dialect. It has ``ArrowTable``'s methods."""

    def __init__(self, database: duckdb.DuckDBPyConnection, lines: list[int], ends_in_newline: bool, name: str) -> None:
        self.database, self.lines, self.ends_in_newline, self.name = database, lines, ends_in_newline, name
        self.fields = database.table("cells").columns

    def headers(self) -> list[list[str]]:
        rows = self.database.sql(f"FROM cells WHERE rowid < {HEADER_ROWS} ORDER BY rowid").fetchall()
        return [[(cell or "").strip() for cell in row] for row in rows]

    def select(self, header: int, columns: list[int]) -> int:
        self.header = self.headers()[header]
        width = max(column for column, title in enumerate(self.header) if title) + 1
        if not self.ends_in_newline:
            self._check_last_line(header, width, max(columns))
        empty = " AND ".join(f"{self._text(column)} = ''" for column in range(width))
        no_number = " AND ".join(f"{self._number(column)} IS NULL" for column in columns)
        units = f"rowid = {header + 1} AND {no_number}"
        self.database.execute(f"DELETE FROM cells WHERE rowid <= {header} OR ({empty}) OR ({units})")
        for column in range(width, len(self.fields)):
            if row := self._first(f"{self._text(column)} != ''"):
                self._refuse(row, None, "this line has more cells than the header has names. Name or remove them.")
        self._check_separators(columns)
        self.rows = self._column("rowid").to_numpy()
        return len(self.rows)

    def row_name(self, row: int) -> str:
        return f"line {self.lines[self.rows[row]]}"

    def labels(self, column: int) -> np.ndarray:
        return _codes(self._column(f"nullif(regexp_replace({self._text(column)}, '[.,]0+$', ''), '')"))

    def numbers(self, column: int) -> np.ndarray:
        values = self._column(self._number(column))
        if values.null_count and (row := self._first(f"{self._text(column)} != '' AND {self._number(column)} IS NULL")):
            self._refuse(row, column, f"which is not a number. Write it like -1234.5, {REMOVE}")
        return values.to_numpy()[:, None]

    def _check_last_line(self, header: int, width: int, last_needed: int) -> None:
        """A short last line is cut, unless it lacks only unused cells and other rows stop at the same one."""
        ((row, *cells),) = self.database.sql("SELECT rowid, * FROM cells ORDER BY rowid DESC LIMIT 1").fetchall()
        if None not in cells[:width]:
            return
        length = cells.index(None)
        as_short = f"{self.fields[length]} IS NULL AND {self.fields[length - 1]} IS NOT NULL"
        if length <= last_needed or not self._first(f"rowid > {header} AND rowid < {row} AND {as_short}"):
            remedy = "Copy it again or delete the line; if the line is whole, end it with a newline."
            self._refuse(row, None, f"the file stops in the middle of this line. {remedy}")

    def _check_separators(self, columns: list[int]) -> None:
        """Refuse 1,234 and 1.234 unless the other numbers show which of the two marks is the decimal one."""

        def first(mark: str, doubtful: bool) -> tuple[int, int] | None:
            for column in columns:
                text = self._text(column)
                test = f"contains({self.fields[column]}, '{mark}') AND {self._number(column)} IS NOT NULL"
                if row := self._first(f"{test} AND regexp_full_match({text}, '{_THOUSANDS}') = {doubtful}"):
                    return row, column
            return None

        comma, point = first(",", doubtful=False), first(".", doubtful=False)
        for mark, settled in ((",", comma and not point), (".", not comma)):
            if not settled and (cell := first(mark, doubtful=True)):
                problem = f"and the file does not show if {mark!r} is a decimal mark or groups thousands."
                self._refuse(*cell, f"{problem} Save it with decimal points and no thousands separators.")

    def _text(self, column: int) -> str:
        text = f"coalesce(trim({self.fields[column]}), '')"
        return f"(CASE WHEN strlen({text}) < 5 AND lower({text}) IN {_EMPTY} THEN '' ELSE {text} END)"

    def _number(self, column: int) -> str:
        text = self._text(column)
        return (
            f"coalesce(try_cast({self.fields[column]} AS DOUBLE), "
            f"try_cast(translate({text}, ',\N{MINUS SIGN}', '.-') AS DOUBLE), "
            f"CASE WHEN lower({text}) IN ('true', 'yes') THEN 1 WHEN lower({text}) IN ('false', 'no') THEN 0 END)"
        )

    def _column(self, expression: str) -> pa.ChunkedArray:
        return pa.table(self.database.sql(f"SELECT {expression} FROM cells")).column(0)

    def _first(self, condition: str) -> int | None:
        found = self.database.sql(f"SELECT rowid FROM cells WHERE {condition} LIMIT 1").fetchall()
        return found[0][0] if found else None

    def _refuse(self, row: int, column: int | None, problem: str) -> NoReturn:
        if column is not None:
            (cells,) = self.database.sql(f"FROM cells WHERE rowid = {row}").fetchall()
            problem = f"{self.header[column]} is {cells[column]!r}, {problem}"
        raise ValueError(f"{self.name}: line {self.lines[row]}: {problem}")


def _codes(column: Any) -> np.ndarray:
    values = column.combine_chunks()
    return pc.dictionary_encode(values).indices.cast(pa.int64()).fill_null(-1).to_numpy()


def open_parquet(path: Path) -> ArrowTable:
    """Read a Parquet file."""
    with damaged(path, pa.ArrowException, OSError), pq.ParquetFile(path) as file:
        groups = map(file.metadata.row_group, range(file.num_row_groups))
        n_values = sum(group.column(i).num_values for group in groups for i in range(group.num_columns))
        arrays.check_memory(n_values * 8 * 4, str(path))  # as float64, in the table and on the way to the result
        return ArrowTable(file.read(), str(path))


def _read_cells(database: duckdb.DuckDBPyConnection, file: Path) -> str:
    """Make the table ``cells`` and return the delimiter. Left to itself, DuckDB would skip rows of another width."""
    options = "header = false, null_padding = true, quote = '\"', escape = '\"'"
    query = f"SELECT Delimiter, len(Columns) FROM sniff_csv(?, {options}, all_varchar = true, ignore_errors = true)"
    ((delimiter, width),) = database.execute(query, [str(file)]).fetchall()
    fields = {f"column{number}": "VARCHAR" for number in range(width + SPARE_COLUMNS)}
    # The odd nullstr tells an empty cell from one that a short row lacks
    database.execute(
        f"CREATE TABLE cells AS FROM read_csv(?, {options}, delim = ?, columns = {fields}, auto_detect = false, "
        "nullstr = '\\N', parallel = false)",
        [str(file), delimiter],
    )
    return delimiter


def _first_lines(database: duckdb.DuckDBPyConnection, lines: list[int], delimiter: str, path: Path) -> list[int]:
    """The line on which each row begins. A quoted cell may span lines, but may not swallow rows."""
    ((n_rows,),) = database.sql("SELECT count(*) FROM cells").fetchall()
    if n_rows == len(lines):
        return lines
    text = f"concat({', '.join(database.table('cells').columns)})"
    spans = dict(database.sql(f"SELECT rowid, {text} FROM cells WHERE contains({text}, chr(10))").fetchall())
    first_lines, position = [], 0
    for row in range(n_rows):
        first_lines.append(lines[position])
        continued = spans.get(row, "").partition("\n")[2]
        position += 1 + spans.get(row, "").count("\n")
        if continued.count(delimiter) > 2 or (row == n_rows - 1 and position != len(lines)):
            raise ValueError(f"{path}: line {first_lines[-1]}: a quote opens here and swallows rows. Remove it.")
    return first_lines


@contextmanager
def open_csv(path: Path) -> Iterator[CsvTable]:
    """Read a CSV file."""
    arrays.check_memory(path.stat().st_size * CSV_MEMORY_FACTOR, str(path))
    config: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
    with (
        tempfile.TemporaryDirectory() as folder,
        duckdb.connect(config=config | {"temp_directory": folder}) as database,
    ):
        database.execute(f"SET enable_progress_bar_print = {sys.stdout.isatty()}")
        # DuckDB gets a copy: it would take the user's path as a pattern, and it does not tell line numbers
        copy, lines, line = Path(folder, "log.csv"), [], ""
        with open(path, encoding="utf-8-sig", errors="replace") as text, open(copy, "w", encoding="utf-8") as out:
            for number, line in enumerate(text, start=1):
                if "\0" in line:
                    raise ValueError(
                        f"{path}: line {number} has NUL bytes, as UTF-16 and damaged files do. Save it as UTF-8."
                    )
                if not line.isspace():
                    lines.append(number)
                    out.write(_QUOTED_WORDS.sub(r"\1\2'\3'", line) if '"' in line else line)
        if not lines:
            raise ValueError(f"{path}: the file is empty.")
        try:
            delimiter = _read_cells(database, copy)
        except duckdb.Error as error:
            where = re.search(r"Error on Line: (\d+)", str(error))
            at = f"line {lines[min(int(where[1]), len(lines)) - 1]}" if where else "the file"
            raise ValueError(
                f"{path}: {at} cannot be read as CSV. Look for a stray quote or surplus cells, and save it as UTF-8."
            ) from error
        yield CsvTable(database, _first_lines(database, lines, delimiter, path), line.endswith("\n"), str(path))
