"""
Logs: tables with one row per step, or per reading.

``tables`` opens them, ``rows`` reads the columns that ``columns`` finds, ``order`` and ``resampling`` put the rows on a
clock, and ``log`` marks where their episodes end.
"""
