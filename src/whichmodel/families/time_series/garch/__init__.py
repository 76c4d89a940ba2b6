"""Conditional variance models."""
