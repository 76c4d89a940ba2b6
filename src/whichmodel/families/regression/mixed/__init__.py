"""Regressions with random effects, fitted by maximum marginal likelihood."""
