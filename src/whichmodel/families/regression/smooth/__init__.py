"""Penalised splines, s(x): their columns, fitted curves and presentation."""
