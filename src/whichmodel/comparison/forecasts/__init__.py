"""Tests of held-out losses against a benchmark."""
