"""The tables and the figures, from whichever runs have finished."""
