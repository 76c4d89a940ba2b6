"""Repeat a comparison over simulated or resampled data."""
