"""Turns a column's cells into numbers, flags or labels. An empty cell becomes NaN, and a bad one infinity."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

#: How R, Python, SQL and spreadsheets write an empty cell.
EMPTY = ("", "na", "<na>", "n/a", "#n/a", "nan", "none", "null")
TRUTHS = {"true": 1, "false": 0, "yes": 1, "no": 0, "y": 1, "n": 0, "on": 1, "off": 0}
NUMBER = re.compile(r"[-+]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][-+]?[0-9]+)?")
#: Written with this many digits, a separator may be a decimal mark or group thousands.
_EITHER = re.compile(r"[-+]?[1-9][0-9]{0,2}([.,])[0-9]{3}")
_GROUPED = re.compile(r"[-+]?[1-9][0-9]{0,2}([.,' \xa0\u202f])[0-9]{3}(\1[0-9]{3})*((?!\1)[.,][0-9]*)?")
_NEGATIVE = re.compile(r"\((.+)\)|(.+)-|\N{MINUS SIGN}(.+)")


class DoubtfulNumber(Exception):
    """A cell, the argument, may be a thousand times greater than it seems."""


def by_text(cells: pa.Array, parse: Callable[[str], Any]) -> np.ndarray:
    """``parse`` for every cell, called once for each distinct text."""
    coded = cells.fill_null("").dictionary_encode()
    return np.array([parse(text) for text in coded.dictionary.to_pylist()]).take(coded.indices.to_numpy(), axis=0)


def _holds(cells: pa.Array, character: str) -> bool:
    text = cells.buffers()[2]
    return text is not None and character.encode() in text.to_pybytes()


class Numbers:
    """
    Reads the numbers of one file.

    :param sample: Cells from the top of the file, which show its decimal mark
    :param decimal: The decimal mark, if the user gave it
    """

    def __init__(self, sample: Sequence[pa.Array], decimal: str | None) -> None:
        self.stated, self.mark = decimal is not None, decimal or "."
        texts = [cells for cells in sample if pa.types.is_string(cells.type)]
        if decimal is None and any(_holds(cells, ",") for cells in texts):
            bare = [text.strip(" ()-\N{MINUS SIGN}") for cells in texts for text in cells.drop_null().to_pylist()]
            found = list(filter(NUMBER.fullmatch, bare))
            sure = set(".,") & set("".join(text for text in found if not _EITHER.fullmatch(text)))
            if "," in "".join(found):
                self.mark = sure.pop() if len(sure) == 1 else ""

    def __call__(self, cells: pa.Array) -> np.ndarray:
        """One float per row, or one row of floats for a column of lists."""
        if pa.types.is_nested(cells.type):
            return _lists(cells)
        if not pa.types.is_string(cells.type):
            return cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
        text, mark = cells, self.mark
        if mark == "," and _holds(cells, ",") and not _holds(cells, "."):
            valid, offsets, letters = cells.buffers()
            buffers = [valid, offsets, pa.py_buffer(letters.to_pybytes().replace(b",", b"."))]
            text, mark = pa.Array.from_buffers(pa.string(), len(cells), buffers, offset=cells.offset), "."
        if mark != ".":
            return by_text(cells, self._number)
        if pc.min(lengths := pc.binary_length(text)).as_py() == 0:
            text = pc.if_else(pc.equal(lengths, 0), None, text)
        with suppress(pa.ArrowInvalid):
            text[:16].cast(pa.float64())  # a cast is slow where every cell fails
            return text.cast(pa.float64()).to_numpy(zero_copy_only=False)

        text = pc.ascii_trim_whitespace(text)
        plain = pc.match_substring_regex(text, r"^[-+]?[0-9]+\.?[0-9]*([eE][-+]?[0-9]+)?$").fill_null(False)
        values = pc.if_else(plain, text, None).cast(pa.float64()).to_numpy(zero_copy_only=False, writable=True)
        # True and False are numbers only in a column of switches
        odd = by_text(cells.filter(pc.invert(plain)), self._number if plain.true_count else self._switch)
        values[~plain.to_numpy(zero_copy_only=False)] = odd
        return values

    def _switch(self, text: str) -> float:
        return {"true": 1.0, "false": 0.0}.get(text.strip().lower(), self._number(text))

    def _number(self, cell: str) -> float:
        text = cell.strip()
        if text.lower() in EMPTY:
            return np.nan
        if negative := _NEGATIVE.fullmatch(text):
            text = "-" + "".join(negative.groups(""))
        either, grouped = _EITHER.fullmatch(text), _GROUPED.fullmatch(text)
        if either and either[1] != self.mark and not self.stated:
            raise DoubtfulNumber(cell)
        if grouped and not (either and either[1] == self.mark):
            text = text.replace(grouped[1], "")
        return float(text.replace(",", ".")) if NUMBER.fullmatch(text) else np.inf


def _lists(cells: pa.Array) -> np.ndarray:
    present = cells.is_valid().to_numpy(zero_copy_only=False)
    while hasattr(cells, "value_lengths"):
        if len(cells.value_lengths().drop_null().unique()) > 1:
            raise pa.ArrowInvalid("its lists differ in length")
        cells = cells.flatten()
    flat = cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    result = np.full((len(present), max(1, len(flat) // max(1, present.sum()))), np.nan)
    result[present] = flat.reshape(result[present].shape)
    return result


def flag(cell: str) -> float:
    """One cell of ``flags``."""
    text = cell.strip().lower()
    if text in EMPTY:
        return np.nan
    return float(text.replace(",", ".")) if NUMBER.fullmatch(text) else TRUTHS.get(text, np.inf)


def flags(cells: pa.Array) -> np.ndarray:
    """Numbers, with 1 and 0 for words such as yes and no."""
    return by_text(cells.cast(pa.string()), flag).astype(float)


def marked(cells: pa.Array, marks: Sequence[Any]) -> np.ndarray:
    """1 where a cell is one of the marks, and 0 where it is something else."""
    words, values = {str(mark).lower() for mark in marks}, {flag(str(mark)) for mark in marks} - {np.inf}

    def parse(cell: str) -> float:
        text = cell.strip().lower()
        return 1.0 if text in words or flag(text) in values else np.nan if text in EMPTY else 0.0

    return by_text(cells.cast(pa.string()), parse)


class Labels:
    """Numbers the labels of a column in the order in which they appear. An empty cell is -1."""

    def __init__(self) -> None:
        self.codes: dict[str, int] = {}

    def __call__(self, cells: pa.Array) -> np.ndarray:
        return by_text(cells.cast(pa.string()), self._code).astype(np.int32)

    def _code(self, cell: str) -> int:
        label = re.sub(r"^([0-9]+)[.,]0+$", r"\1", cell.strip())  # a spreadsheet may write 12 as 12.0
        return self.codes.setdefault(label, len(self.codes)) if label else -1
