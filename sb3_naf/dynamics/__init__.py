"""Models of the machine."""
