"""Numbers and tables as the docs show them."""

import numpy as np


def number(value, digits=None):
    """By default with a decimal below 20."""
    if np.isinf(value):
        return "never"
    digits = int(abs(value) < 20 and value % 1 != 0) if digits is None else digits
    # Adding 0 turns a rounded -0 into 0.
    return f"{round(float(value), digits) + 0:,.{digits}f}".replace("-", "\N{MINUS SIGN}")


def spread(values, digits=None, average=np.mean):
    """The average, with the least and the most."""
    if not len(values):
        return ""
    middle, low, high = (number(x, digits) for x in (average(values), min(values), max(values)))
    return middle if low == high else f"{middle} ({low} to {high})"


def table(rows):
    """From a dict for each row. Columns that are empty throughout are left out."""
    header = [
        name for name in dict.fromkeys(name for row in rows for name in row) if any(row.get(name) for row in rows)
    ]
    lines = [header, ["---"] * len(header), *([row.get(name, "") for name in header] for row in rows)]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines) if rows else ""


def paragraphs(parts):
    return "\n\n".join(part for part in parts if part)
