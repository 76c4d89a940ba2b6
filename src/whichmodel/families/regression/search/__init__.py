"""The search for the best subsets of a formula's terms."""
