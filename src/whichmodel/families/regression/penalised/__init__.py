"""The solver for regressions with random effects or smooths: arrays in, frozen estimates out."""
