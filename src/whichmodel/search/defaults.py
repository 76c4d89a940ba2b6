"""Defaults that `--help` shows. They are separate so that reading them does not import NumPy."""

DEFAULT_MAX_COMPONENTS = 9
DEFAULT_MAX_CLASSES = 6
DEFAULT_REPLICATES = 999
DEFAULT_MAX_STATES = 5
