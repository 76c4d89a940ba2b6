"""Exponential smoothing in innovations state-space form."""
