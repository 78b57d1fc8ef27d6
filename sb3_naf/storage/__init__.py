"""Writing files so that none is ever lost, and opening those of earlier releases."""
