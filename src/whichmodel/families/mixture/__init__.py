"""Finite mixtures: Gaussian components, latent classes, and a prior on their number."""
