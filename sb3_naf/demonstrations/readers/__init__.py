"""One reader per format. Each returns ``Episodes`` and leaves the checks against the environment to the loader."""
